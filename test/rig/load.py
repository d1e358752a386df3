"""An application that keeps working while a test does something else."""

import itertools
import threading
from collections.abc import Callable

from .database import Database
from .waiting import wait_until


class Load:
    """Calls step(session, n) for n from 1 until the block ends.  An error fails the test."""

    def __init__(self, db: Database, step: Callable[[Database, int], object], first: int = 1):
        self.last = first - 1
        self._error: BaseException | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(db, step), daemon=True)

    def _run(self, db: Database, step: Callable[[Database, int], object]) -> None:
        try:
            with db.session() as session:
                for n in itertools.count(self.last + 1):
                    step(session, n)
                    self.last = n
                    if self._stop.wait(0.002):
                        return
        except BaseException as error:
            self._error = error

    def advance(self, steps: int = 20) -> None:
        """Waits for that many more steps."""
        goal = self.last + steps
        wait_until(lambda: self._error or self.last >= goal, "the application")
        if self._error:
            raise self._error

    def __enter__(self) -> "Load":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._error:
            raise self._error
