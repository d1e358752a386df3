"""Builds PostgreSQL with assertions, from the distribution's source package."""

import os
import sys
import tempfile
from pathlib import Path

from .process import Command, run

FEATURES = ["--enable-cassert", "--with-libxml", "--with-lz4", "--with-ssl=openssl"]
OMITTED = ["--without-readline", "--without-icu"]


def _fetch_source(package: str, work: Path) -> Path:
    """Unpacks the version of the release's own suite.  The system's package lists stay as they are.

    A mirror keeps that version, whereas each security update removes the one before.
    """
    codename = run(["sh", "-c", ". /etc/os-release && echo $VERSION_CODENAME"]).stdout.strip()
    targets = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    listed = [line.split() for line in run(["apt-get", *targets]).stdout.splitlines()]
    mirror = next(uri for release, uri in listed if release == codename)
    (work / "sources.list").write_text(f"deb-src {mirror} {codename} main\n")
    (work / "lists/partial").mkdir(parents=True)
    settings = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": work / "lists",
        "Dir::Cache": work,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run([*apt, "update"])
    run([*apt, "source", "--download-only", package], cwd=work)

    # The upstream tarball alone: the distribution's patches fix the directories of its own build.
    [tarball] = work.glob("*.orig.tar.bz2")
    source = work / "source"
    source.mkdir()
    run(["tar", "-xf", tarball, "-C", source, "--strip-components=1"])
    return source


def build_with_assertions(major: int, prefix: Path) -> None:
    print(f"building PostgreSQL {major} with assertions in {prefix}", file=sys.stderr)
    env = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}
    with tempfile.TemporaryDirectory() as work:
        source = _fetch_source(f"postgresql-{major}", Path(work))
        steps: list[Command] = [
            ["./configure", f"--prefix={prefix}", *FEATURES, *OMITTED, "CFLAGS=-O1 -g1"],
            ["make", "-s", f"-j{os.cpu_count()}", "world-bin"],
            ["make", "-s", "install-world-bin"],
        ]
        for step in steps:
            run(step, cwd=source, env=env)
