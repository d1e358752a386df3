"""Java programs, whose jars Maven fetches into the cache."""

import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from .cache import cached
from .process import run

DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"

# A test's JVM is short-lived and shares its cores, so the optimising compiler would not pay.
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx1g"]


def _maven(goal: str, directory: Path, *options: str | Path) -> None:
    print(f"fetching {directory}", file=sys.stderr)
    directory.mkdir()
    goal = f"{DEPENDENCY_PLUGIN}:{goal}"
    run(["mvn", "-q", "-B", goal, f"-DoutputDirectory={directory}", *options], cwd=directory)


def jars(name: str) -> Path:
    """A directory of all that maven/`name`.xml depends on."""
    pom = Path(__file__).with_name("maven") / f"{name}.xml"
    return cached(
        f"{name}-{zlib.crc32(pom.read_bytes()):08x}",
        lambda into: _maven("copy-dependencies", into, "-f", pom, "-DincludeScope=runtime"),
    )


def unpacked(artifact: str) -> Path:
    """The contents of an archive, given as group:name:version:type:classifier."""
    return cached(
        "-".join(artifact.split(":")[1:3]),
        lambda into: _maven("unpack", into, f"-Dartifact={artifact}"),
    )


def classes(release: str, name: str) -> Path:
    """A directory with programs/`name`.java, compiled against the jars of `release`."""
    source = Path(__file__).with_name("programs") / f"{name}.java"
    return cached(
        f"{name}-{zlib.crc32(source.read_bytes()):08x}",
        lambda into: run(["javac", "-cp", f"{jars(release)}/*", "-d", into, source]),
    )


def java_command(flags: Sequence[str], libraries: Path, *more: Path) -> list[str]:
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *flags, quiet, "-cp", ":".join([f"{libraries}/*", *map(str, more)])]


def write_properties(path: Path, properties: Mapping[str, object]) -> Path:
    def text(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value).replace("\\", "\\\\")

    path.write_text("".join(f"{name}={text(value)}\n" for name, value in properties.items()))
    return path
