"""Deephaven, consuming one topic in each of the ways that its cdc module has."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from .cache import cached
from .java import QUICK_START
from .process import HOST, Service, free_port, run

VERSION = "42.7"


def _install(directory: Path) -> None:
    print(f"fetching {directory}", file=sys.stderr)
    run([sys.executable, "-m", "venv", directory])
    run([directory / "bin/pip", "install", "-q", f"deephaven-server=={VERSION}"])


def fetch() -> Path:
    """It is large, so it has a Python environment of its own, which only these tests fetch."""
    return cached(f"deephaven-{VERSION}", _install)


class Deephaven(Service):
    def __init__(self, brokers: str, registry: str, stream: str, schema: str, table: str) -> None:
        self._python = fetch() / "bin/python"
        super().__init__("deephaven")
        self._tables = self.directory / "tables.json"
        flags = [flag for flag in QUICK_START if not flag.endswith("GC")]  # It picks its own.
        self._task = {
            "host": HOST,
            "port": free_port(),
            "jvm": [*flags, f"-Duser.home={self.directory}"],
            "config": {"bootstrap.servers": brokers, "schema.registry.url": registry},
            "name": [stream, schema, table],
            "output": str(self._tables),
        }

    def start(self) -> "Deephaven":
        java = Path(shutil.which("java") or "java").resolve()
        environment = os.environ | {"JAVA_HOME": str(java.parents[1])}
        script = Path(__file__).with_name("deephaven_script.py")
        command = [self._python, "-I", script, json.dumps(self._task)]
        self.launch(command, self._tables.exists, environment)
        return self

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of "short", "long", "stream" and "raw", as of a moment ago."""
        assert self.running, self.log()[-5000:]
        return json.loads(self._tables.read_text())
