"""Builds the extension and installs it in a private copy of PostgreSQL.

The environment chooses which: PG is a major version (by default that of PG_CONFIG, or of the
pg_config on the path), SANITIZE=1 builds with AddressSanitizer and UBSan, and CASSERT=1 takes a
server that is built with assertions.
"""

import filecmp
import functools
import os
import shutil
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .cache import CACHE, CHECKOUT, cached, locked
from .cassert import build_with_assertions
from .process import run

MAJOR_VERSIONS = range(15, 19)
BUILD_INPUTS = [
    "Makefile",
    "test/goals.mk",
    "cdc.control",
    "src/**/*.[ch]",
    "src/*.map",
    "src/console/page/*",
    "cdc--*.sql",
    "test/rig/sanitize.h",
]
SANITIZER_FLAGS = (
    "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -include test/rig/sanitize.h"
)
CONDA_LIBRARIES = ["libcurl", "lz4-c", "openssl", "snappy", "zlib", "zstd"]
# Newer C libraries than this sysroot's do not link with conda-forge's build of the server.
CONDA_COMPILER = ["gcc_linux-64", "sysroot_linux-64=2.17"]


@dataclass(frozen=True)
class PostgreSQL:
    """An installed release, which the rig reads and never changes."""

    pg_config: Path
    from_conda: bool = False

    def config(self, item: str) -> str:
        return run([self.pg_config, f"--{item}"]).stdout.strip()

    @functools.cached_property
    def major(self) -> int:
        return int(self.config("version").split()[1].split(".")[0])

    def make(self, directory: Path, *arguments: str, env: Mapping[str, str] | None = None) -> None:
        """Runs a PGXS build, unaffected by any make that runs us.  Warnings are passed on."""
        env = {k: v for k, v in (env or os.environ).items() if not k.startswith("MAKE")}
        env["PATH"] = f"{self.config('bindir')}:{env['PATH']}"  # conda-forge's compiler is there
        command = ["make", "-s", f"-j{os.cpu_count()}", f"PG_CONFIG={self.pg_config}", *arguments]
        sys.stderr.write(run(command, cwd=directory, env=env).stderr)


def find_postgresql(major: int | None = None) -> PostgreSQL:
    """The system's release if it is the one wanted, and otherwise conda-forge's."""
    major = major or int(os.environ.get("PG") or 0) or None
    if pg_config := shutil.which(os.environ.get("PG_CONFIG", "pg_config")):
        system = PostgreSQL(Path(pg_config))
        if system.major == major or (major is None and system.major in MAJOR_VERSIONS):
            return system
    major = major or MAJOR_VERSIONS[-1]
    if major not in MAJOR_VERSIONS:
        sys.exit(f"PG={major}: choose one of {', '.join(map(str, MAJOR_VERSIONS))}")

    packages = [f"postgresql={major}", *CONDA_LIBRARIES, *CONDA_COMPILER]
    prefix = cached(f"postgresql-{major}", lambda prefix: create_environment(prefix, packages))
    return PostgreSQL(prefix / "bin/pg_config", from_conda=True)


def with_assertions(postgresql: PostgreSQL) -> PostgreSQL:
    """The same major release, built with --enable-cassert."""
    major = postgresql.major
    if postgresql.from_conda:
        sys.exit(f"CASSERT=1 needs the distribution's source, which has no PostgreSQL {major}")
    prefix = cached(f"postgresql-{major}-cassert", functools.partial(build_with_assertions, major))
    return PostgreSQL(prefix / "bin/pg_config")


def create_environment(prefix: Path, packages: list[str]) -> None:
    if not shutil.which("micromamba"):
        sys.exit(f"{packages[0]} needs micromamba on the path: see docs/testing.md")
    print(f"installing {packages[0]} in {prefix}", file=sys.stderr)
    channel = ["--override-channels", "-c", "conda-forge"]
    run(["micromamba", "create", "-y", "-q", "-p", prefix, *channel, *packages])


def sanitizer_preload() -> str:
    """The server is not instrumented, so AddressSanitizer has to be loaded ahead of it.

    It would start inside another library's first malloc, which may hold the C library's locale
    lock and then deadlocks.  An empty instrumented library that is initialised first avoids that.
    """

    def build(directory: Path) -> None:
        directory.mkdir()
        flags = ["-shared", "-fsanitize=address", "-Wl,-z,initfirst"]
        run(["gcc", *flags, "-o", directory / "first.so", "-xc", "-"], input="int first;")

    runtime = run(["gcc", "-print-file-name=libasan.so"]).stdout.strip()
    return f"{runtime}:{cached('asan', build)}/first.so"


class Installation:
    """A copy of PostgreSQL under `root`, with pgTAP.  Its paths are kept, so DESTDIR fits it."""

    def __init__(self, postgresql: PostgreSQL, root: Path, sanitize: bool = False) -> None:
        self.postgresql = postgresql
        self.major = postgresql.major
        self.root = root
        self.sanitize = sanitize
        self.bindir = self.path("bindir")

    def path(self, item: str) -> Path:
        """Where the copy keeps a directory that pg_config knows, such as `pkglibdir`."""
        return self.root / self.postgresql.config(item).lstrip("/")

    def copy_server(self) -> None:
        if self.postgresql.from_conda:
            # These programs know their directories by absolute paths, so a copy would not move.
            release = self.postgresql.config("version").split()[1]
            create_environment(self.bindir.parent, [f"postgresql={release}", *CONDA_LIBRARIES])
        else:
            unwanted = shutil.ignore_patterns("bitcode", "man", "*.a", "cdc.*", "cdc--*")
            for item in ("bindir", "pkglibdir", "sharedir"):
                source = self.postgresql.config(item)
                shutil.copytree(source, self.path(item), ignore=unwanted, dirs_exist_ok=True)

        # pgTAP is plain SQL, so the distribution's serves every release.
        extensions = self.path("sharedir") / "extension"
        if not (extensions / "pgtap.control").exists():
            for file in sorted(Path("/usr/share/postgresql").glob("*/extension/pgtap*")):
                shutil.copy(file, extensions)

    def install(self, directory: Path, *arguments: str) -> None:
        """Builds and installs the PGXS module in `directory`.

        Files that are the same stay in place, since another run's servers may be opening them.
        """
        install = "INSTALL=install --compare"
        self.postgresql.make(directory, "install", f"DESTDIR={self.root}", install, *arguments)

    @functools.cached_property
    def server_environment(self) -> dict[str, str]:
        env = {"PATH": f"{self.bindir}:/usr/bin:/bin", "LC_ALL": "C"}
        if self.sanitize:
            env["LD_PRELOAD"] = sanitizer_preload()
            env["ASAN_OPTIONS"] = "detect_leaks=0:abort_on_error=1:detect_stack_use_after_return=0"
            env["UBSAN_OPTIONS"] = "print_stacktrace=1:abort_on_error=1"
        return env

    def take_extension_from(self, other: "Installation") -> None:
        """As a package manager does: new files, while a running server keeps its library."""
        for item, pattern in ("pkglibdir", "cdc.so"), ("sharedir", "extension/cdc[.-]*"):
            for file in other.path(item).glob(pattern):
                target = self.path(item) / file.relative_to(other.path(item))
                target.unlink(missing_ok=True)
                shutil.copy(file, target)

    def knows_setting(self, name: str) -> bool:
        return name.encode() + b"\0" in (self.bindir / "postgres").read_bytes()


def mirror_sources(name: str) -> Path:
    """Brings build/`name` up to date, so that each kind of build keeps objects of its own."""

    def inputs(top: Path) -> set[Path]:
        return {file.relative_to(top) for pattern in BUILD_INPUTS for file in top.glob(pattern)}

    mirror = CHECKOUT / "build" / name
    wanted, present = inputs(CHECKOUT), inputs(mirror)
    for file in present - wanted:
        (mirror / file).unlink()
    for file in wanted:
        if file not in present or not filecmp.cmp(CHECKOUT / file, mirror / file, shallow=False):
            (mirror / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / file, mirror / file)
    return mirror


@functools.cache
def installation(major: int | None = None, sanitize: bool = False) -> Installation:
    """This checkout's installation for one release, with the extension as it is now."""
    postgresql = find_postgresql(major)
    sanitize = sanitize or bool(os.environ.get("SANITIZE"))
    kind = f"{postgresql.major}-asan" if sanitize else str(postgresql.major)
    if os.environ.get("CASSERT"):
        postgresql, kind = with_assertions(postgresql), f"{kind}-cassert"
    identity = f"{CHECKOUT} {postgresql.config('bindir')} {postgresql.config('version')}"
    name = f"install-{kind}-{zlib.crc32(identity.encode()):08x}"

    private = Installation(postgresql, CACHE / name, sanitize)
    cached(name, lambda root: private.copy_server())
    with locked(name):
        private.install(mirror_sources(kind), *([f"COPT={SANITIZER_FLAGS}"] if sanitize else []))
    return private


def released_installation(commit: str) -> Installation:
    """A private installation of the extension as it was at a commit."""
    postgresql = installation().postgresql
    name = f"release-{commit}-{zlib.crc32(str(postgresql.pg_config).encode()):08x}"

    def build(directory: Path) -> None:
        directory.mkdir()
        run(["git", "-C", CHECKOUT, "archive", "-o", directory / "source.tar", commit])
        run(["tar", "-xf", "source.tar"], cwd=directory)
        postgresql.make(directory, "COPT=-O0")

    source = cached(name, build)
    private = Installation(postgresql, CACHE / f"install-{name}")
    cached(private.root.name, lambda root: private.copy_server())
    private.install(source, "COPT=-O0")
    return private
