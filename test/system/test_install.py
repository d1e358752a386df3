"""Each way to install reaches a first record on a stock server, by the README's steps."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from rig import Installation
from rig.cache import CHECKOUT
from rig.install import PostgreSQL, find_postgresql
from rig.process import run

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def bare():
    """Makes a copy of a release without the extension, where the server's user can read it."""
    with tempfile.TemporaryDirectory(prefix="cdc-install-") as root:
        os.chmod(root, 0o755)

        def copy(postgresql):
            install = Installation(postgresql, Path(root))
            install.copy_server()
            return install

        yield copy


@pytest.fixture
def unpacked(tmp_path):
    find_postgresql().make(CHECKOUT, "dist", f"DIST_DIR={tmp_path}")
    [tarball] = tmp_path.glob("cdc-*.tar.gz")
    run(["tar", "-xzf", tarball, "-C", tmp_path])
    return tmp_path / tarball.name.removesuffix(".tar.gz")


def follow_the_readme(server):
    section = (CHECKOUT / "README.md").read_text().partition("\n## Install\n")[2].split("\n## ")[0]
    db = server.create_database(extension=False)
    for block in re.findall(r"```(?:pg)?sql\n(.*?)```", section, re.DOTALL):
        db.psql(block)
        if "cdc.doctor()" in block:
            server.restart()

    assert db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok") == []
    changelog = db.column("SELECT changelog FROM cdc.changelog_list()")[0]
    assert "c" in [record.op for record in db.read(changelog)]


@pytest.mark.slow
def test_from_a_clone_at_an_odd_path(bare, new_server, tmp_path):
    clone = tmp_path / "a clone (of cdc)"
    for name in run([CHECKOUT / "test/package/files", "--others"]).stdout.split("\0")[:-1]:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, clone / name)
    install = bare(find_postgresql())
    install.postgresql.make(clone)
    install.install(clone)

    server = new_server(stock=True, install=install)
    follow_the_readme(server)
    install.postgresql.make(clone, "installcheck", env=server.environment())


def test_from_the_tarball(bare, new_server, unpacked):
    install = bare(find_postgresql())
    install.install(unpacked)
    follow_the_readme(new_server(stock=True, install=install))

    provided = json.loads((unpacked / "META.json").read_text())["provides"]["cdc"]
    assert (unpacked / provided["file"]).exists() and (unpacked / provided["docfile"]).exists()


@pytest.mark.slow
def test_from_the_debian_package(bare, new_server, unpacked):
    """It is for the distribution's server, whichever release the other tests use."""
    postgresql = PostgreSQL(Path("/usr/bin/pg_config"))
    postgresql.make(unpacked, "deb")
    [package] = unpacked.glob(f"build/postgresql-{postgresql.major}-cdc_*.deb")
    assert "libzstd1" in run(["dpkg-deb", "--field", package, "Depends"]).stdout
    run(["apt-get", "install", "--simulate", package])

    install = bare(postgresql)
    run(["dpkg-deb", "--extract", package, install.root])
    follow_the_readme(new_server(stock=True, install=install))
