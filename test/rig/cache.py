"""The directory outside the checkout that holds downloads and private installations."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

if "CDC_CACHE" not in os.environ:
    sys.exit("run this through test/run or test/with-tools, which install what it needs")
CACHE = Path(os.environ["CDC_CACHE"])


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps out other runs, of this checkout or another, that ask for the same name."""
    with open(CACHE / f"{name}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """The cache's directory `name`, which `fill` creates unless an earlier run finished it."""
    directory = CACHE / name
    complete = directory / ".complete"
    with locked(name):
        if not complete.exists():
            shutil.rmtree(directory, ignore_errors=True)
            fill(directory)
            complete.touch()
    return directory
