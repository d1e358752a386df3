"""Prometheus's checker of metrics and rules."""

import shutil
from pathlib import Path

from .cache import cached
from .process import run


def promtool() -> Path:
    """Debian's package is unpacked in the cache, since to install it would start a service."""
    if found := shutil.which("promtool"):
        return Path(found)

    def unpack(directory: Path) -> None:
        directory.mkdir()
        # Newer releases have a package for the tool alone.
        if run(["apt-get", "download", "promtool"], check=False, cwd=directory).returncode != 0:
            run(["apt-get", "download", "prometheus"], cwd=directory)
        [package] = directory.glob("*.deb")
        run(["dpkg-deb", "--extract", package, directory])

    return cached("promtool", unpack) / "usr/bin/promtool"
