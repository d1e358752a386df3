"""Java programs, whose jars Maven fetches into the cache."""

import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

from .cache import cached
from .process import run

COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

# A test's JVM is short-lived and shares its cores, so the optimising compiler would not pay.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx1g"]


def jars(name: str) -> Path:
    """A directory of all that maven/`name`.xml depends on."""
    pom = Path(__file__).with_name("maven") / f"{name}.xml"

    def fetch(directory: Path) -> None:
        print(f"fetching {name} into {directory}", file=sys.stderr)
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={directory}"]
        run(["mvn", "-q", "-B", "-f", pom, COPY_DEPENDENCIES, *options])

    return cached(f"{name}-{zlib.crc32(pom.read_bytes()):08x}", fetch)


def write_properties(path: Path, properties: Mapping[str, object]) -> Path:
    def text(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value).replace("\\", "\\\\")

    path.write_text("".join(f"{name}={text(value)}\n" for name, value in properties.items()))
    return path
