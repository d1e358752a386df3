"""Debian's packages of services, unpacked in the cache: to install one would start it."""

from pathlib import Path

from .cache import cached
from .process import run


def unpacked_program(path: str, *packages: str) -> Path:
    """A program of the first of the packages that this release of Debian has."""

    def unpack(directory: Path) -> None:
        directory.mkdir()
        for package in packages:
            if run(["apt-get", "download", package], check=False, cwd=directory).returncode == 0:
                break
        [archive] = directory.glob("*.deb")
        run(["dpkg-deb", "--extract", archive, directory])

    return cached(f"debian-{packages[0]}", unpack) / path


def promtool() -> Path:
    return unpacked_program("usr/bin/promtool", "promtool", "prometheus")
