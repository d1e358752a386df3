"""The CPU time and private memory that some processes use while something is measured."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path


def seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    action(*arguments)
    return time.monotonic() - start


class Meter:
    """Samples the processes that `pids` names, ten times a second, for the length of a `with`."""

    def __init__(self, pids: Callable[[], Iterable[int]]) -> None:
        self._pids = pids
        self._ticks: dict[int, int] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.peak_megabytes = 0.0
        self.cpu_seconds = 0.0

    def __enter__(self) -> "Meter":
        self._sample()
        self._ticks_before = sum(self._ticks.values())
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        self._sample()
        ticks = sum(self._ticks.values()) - self._ticks_before
        self.cpu_seconds = ticks / os.sysconf("SC_CLK_TCK")

    def _watch(self) -> None:
        while not self._stop.wait(0.1):
            self._sample()

    def _sample(self) -> None:
        kilobytes = 0
        for pid in self._pids():
            with suppress(OSError, IndexError):  # it has just ended
                user, system = (
                    Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
                )
                self._ticks[pid] = int(user) + int(system)
                status = Path(f"/proc/{pid}/status").read_text()
                kilobytes += int(status.partition("RssAnon:")[2].split()[0])
        self.peak_megabytes = max(self.peak_megabytes, kilobytes / 1024)
