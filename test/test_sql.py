"""Runs each pg_regress and pgTAP file in a database of its own."""

import shutil
from pathlib import Path

import pytest

from rig.cache import CHECKOUT


def pytest_generate_tests(metafunc):
    folder = {"test_regress": "sql", "test_pgtap": "test/pgtap"}[metafunc.function.__name__]
    scripts = sorted((CHECKOUT / folder).glob("*.sql"))
    metafunc.parametrize("script", scripts, ids=[script.stem for script in scripts])


def test_regress(server, script, tmp_path):
    """As `make installcheck` would.  What it printed is left in results/."""
    postgresql = server.install.postgresql
    pg_regress = Path(postgresql.config("pgxs")).parents[1] / "test/regress/pg_regress"
    output = f"{script.stem}.out"
    done = server.admin.run(
        pg_regress,
        f"--bindir={server.install.bindir}",
        f"--inputdir={CHECKOUT}",
        f"--outputdir={tmp_path}",
        *["--dbname=contrib_regression", "--load-extension=cdc", "--encoding=UTF8", "--no-locale"],
        script.stem,
        check=False,
        cwd=CHECKOUT,
    )
    if (tmp_path / "results").exists():
        shutil.copytree(tmp_path / "results", CHECKOUT / "results", dirs_exist_ok=True)
    if done.returncode != 0:
        diffs = "".join(file.read_text() for file in tmp_path.glob("regression.diffs"))
        pytest.fail(f"see results/{output}\n{diffs}{done.stdout}{done.stderr}", pytrace=False)


def test_pgtap(db, script):
    db.sql("CREATE EXTENSION pgtap")
    done = db.run("pg_prove", "--failures", script, check=False, cwd=CHECKOUT)
    assert done.returncode == 0, done.stdout + done.stderr
