"""Child processes, with their ports and directories, none of which outlive the run."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .waiting import wait_until

Command = Sequence[str | Path]
S = TypeVar("S", bound="Service")

HOST = "127.0.0.1"

# PostgreSQL refuses to run as root.
SERVER_USER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

# The kernel signals a child when the thread that started it ends, so one lasting thread starts all.
_parent_thread = ThreadPoolExecutor(1)
_reservations: list[socket.socket] = []


def free_port() -> int:
    """A loopback port on which nothing listens, reserved until this run ends.

    It lies below the ports of outgoing connections, so it stays free while its service is down.
    Holding the UDP port of the same number keeps other runs from choosing it.
    """
    while True:
        address = (HOST, random.SystemRandom().randrange(10000, 32000))
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return address[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def give_to_server_user(path: Path) -> Path:
    if SERVER_USER:
        os.chown(path, SERVER_USER.pw_uid, SERVER_USER.pw_gid)
    return path


def as_server_user(command: Command) -> Command:
    if not SERVER_USER:
        return command
    user = [f"--reuid={SERVER_USER.pw_uid}", f"--regid={SERVER_USER.pw_gid}", "--clear-groups"]
    return ["setpriv", *user, "--pdeathsig=keep", *command]


def run(command: Command, check: bool = True, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end.  If it fails, the error holds its output."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if check and done.returncode != 0:
        line = " ".join(map(str, command))
        raise RuntimeError(f"{line} exited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done


def spawn(command: Command, **options: Any) -> subprocess.Popen[Any]:
    """Starts a process that is killed when this run ends, however it ends."""
    options.setdefault("stdin", subprocess.DEVNULL)
    command = ["setpriv", "--pdeathsig=KILL", *command]
    return _parent_thread.submit(subprocess.Popen, command, **options).result()


def children(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    """Stops one process of a server for the time of the block."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Service(ABC):
    """A long-running program with a temporary directory and a log.  `with` closes it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.directory = Path(tempfile.mkdtemp(prefix=f"cdc-{name}-"))
        self.log_path = self.directory / "log"
        self.log_path.touch()
        self.process: subprocess.Popen[Any] | None = None

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self) -> int:
        assert self.process, f"{self.name} was never started"
        return self.process.pid

    def log(self, since: int = 0) -> str:
        """What was logged after `since`, a result of log_position()."""
        with self.log_path.open("rb") as file:
            file.seek(since)
            return file.read().decode(errors="replace")

    def log_position(self) -> int:
        return self.log_path.stat().st_size

    @abstractmethod
    def start(self: S) -> S:
        """Returns once the program answers."""

    def launch(
        self, command: Command, ready: Callable[[], object], env: Mapping[str, str] | None = None
    ) -> None:
        assert not self.running, f"{self.name} is running already"
        since = self.log_position()
        with self.log_path.open("ab") as log:
            self.process = spawn(command, stdout=log, stderr=log, cwd=self.directory, env=env)
        wait_until(
            lambda: not self.running or ready(),
            lambda: f"{self.name} to start:\n{self.log(since)[-5000:]}",
            timeout=300,
        )
        if not self.running:
            raise RuntimeError(f"{self.name} did not start:\n{self.log(since)[-5000:]}")

    def send(self, number: signal.Signals) -> None:
        """Signals the program, and then its children."""
        if self.running:
            for pid in [self.pid, *children(self.pid)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def freeze(self) -> None:
        """Connections stay open, and nothing answers on them."""
        self.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def kill(self) -> None:
        if self.process:
            self.freeze()  # or it could start a child that the next signal misses
            self.send(signal.SIGKILL)
            self.process.wait()

    def revive(self) -> None:
        """Undoes freeze() and kill()."""
        self.thaw()
        if not self.running:
            self.start()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
