"""The real upgrade from 1.0: install, restart, write, ALTER EXTENSION UPDATE."""

import hashlib

import pytest

from rig import installation, replay
from rig.cache import CHECKOUT
from rig.install import released_installation
from rig.load import Load
from rig.pipeline import Pipeline

RELEASE_1_0 = "dc9ddb4"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="1.0 is built from git's history"),
]


def work(session, n):
    session.sql("INSERT INTO t (id, card) VALUES (%s, 'secret')", n)
    session.sql("SELECT cdc.produce('mail:out', %s), cdc.produce('mail:copy', '')", str(n))
    if n % 10 == 0:
        # The mask has to follow its column through a swap of names, in the rows' own transaction.
        swap = "ALTER TABLE t RENAME card TO x; ALTER TABLE t RENAME note TO card;"
        swap += "ALTER TABLE t RENAME x TO note;"
        session.sql(f"{swap} UPDATE t SET card = 'plain' WHERE id = {n}; {swap}")


def test_nothing_is_lost_repeated_or_unmasked(new_server, kafka):
    install = released_installation(RELEASE_1_0)
    server = new_server(install=install)
    db = server.create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY, card text, note text)")
    hidden = {"mask": {"card": "sha256"}, "options": {"mask.salt": "pepper"}}
    live = Pipeline(db, kafka).add(**hidden)
    live.call("stream_create", "local")
    live.call("stream_create", "mail", is_changelog=False)
    live.call("changelog_add", "t", "local:t", **hidden)
    live.call("changelog_add", "t", f"{live.name}:paused", pause=True, **hidden)
    live.call("gateway_create", "far", conninfo="host=far.invalid password=swordfish")

    with Load(db, work) as load:
        load.advance()
        db.wait_for("SELECT sum(records_pending) > 0 FROM cdc.changelog_list()")
        server.set({"cdc.enabled": "off"})
        db.wait_for("SELECT count(pid) FROM cdc.status", equals=0)

        # 1.0 commits a draft if DDL finds the changelog locked.
        with db.session() as operator:
            operator.sql("BEGIN; SELECT cdc.changelog_pause(changelog => 'local:t')")
            db.sql("ALTER TABLE t ADD extra int")
            load.advance()
            operator.sql("ROLLBACK")
        assert db.value("SELECT count(*) FROM cdc.changelog_draft") > 0
        install.take_extension_from(installation())

    server.admin.sql("ALTER SYSTEM RESET cdc.enabled")
    server.restart()
    with Load(db, work, load.last + 1) as load:
        load.advance()
        [fix] = db.column("SELECT fix FROM cdc.doctor() WHERE NOT ok")
        with db.raises("55000", fix):
            db.sql("SELECT cdc.changelog_list()")
        db.sql(fix)
        load.advance()
    db.sql("SELECT cdc.changelog_resume('t')")
    db.flush()

    digest = hashlib.sha256(b"peppersecret").hexdigest()
    ids = list(range(1, load.last + 1))
    for records in db.read("local:t"), kafka.read(live.topic()), kafka.read(f"{live.name}.paused"):
        assert [r.key_json["id"] for r in records if r.op == "c"] == ids
        assert [r.key_json["id"] for r in records if r.op == "u"] == ids[9::10]
        assert not any(b"secret" in r.value for r in records)
        assert (
            replay(records)[1,]["card"]
            == replay(records)[ids[-1] // 10 * 10 - 1,]["card"]
            == digest
        )
    assert [int(r.value) for r in db.read("mail:out")] == ids
    assert db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok") == []

    rows = db.run("pg_dump", "--data-only").stdout
    assert "cdc.gateway" in rows and "swordfish" not in rows and "pepper" not in rows
    assert "swordfish" in db.run("pg_dump").stdout
