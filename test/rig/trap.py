"""Faults below a server: crashes inside libraries, a full disk and a wrong clock."""

from pathlib import Path

from .process import run
from .server import Server


class Trap:
    """Preloads trap.c, which lists the faults, into a server that is not started yet."""

    def __init__(self, server: Server) -> None:
        self.server = server
        library = server.directory / "trap.so"
        run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c"), "-ldl"])
        library.chmod(0o755)
        server.variables["LD_PRELOAD"] = f"{server.variables.get('LD_PRELOAD', '')} {library}"

    def arm(self, fault: str, argument: object) -> None:
        self.server.write_file("trap", f"{fault} {argument}").rename(self.server.data / "trap")

    def disarm(self) -> None:
        (self.server.data / "trap").unlink()
