"""Large values that an update leaves as they are, in the stream and during a copy."""

import pytest

from rig import replay, wait_until
from rig.records import UNCHANGED

TOPIC = "s:public.t"
BODY = "b" * 9000


@pytest.fixture(autouse=True)
def table(db):
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, hits int, body text)")
    db.sql("ALTER TABLE t ALTER body SET STORAGE EXTERNAL")


def start_copy(db, rows):
    db.sql("INSERT INTO t SELECT g, 0, %s FROM generate_series(1, %s) g", BODY, rows)
    db.sql("SELECT cdc.changelog_add('t', 's', options => %s)", {"copy.max.rows.per.second": 10})
    wait_until(lambda: db.read(TOPIC))


def finish(db):
    db.sql("SELECT cdc.changelog_edit('t', options => '{}')")
    db.flush()


def test_a_placeholder_or_the_old_value_but_never_null(db):
    db.sql("ALTER TABLE t ADD nums int[], ALTER nums SET STORAGE EXTERNAL")
    db.sql("SELECT cdc.changelog_add('t', 's')")
    assert any("REPLICA IDENTITY FULL" in notice for notice in db.notices)
    db.flush()
    db.sql("INSERT INTO t VALUES (1, 0, %s, array_fill(7, ARRAY[3000]))", BODY)
    db.sql("UPDATE t SET hits = 1")
    db.sql("UPDATE t SET id = 2")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("UPDATE t SET hits = 2")
    db.flush()
    rows = [record.json["after"] for record in db.read(TOPIC) if record.op != "d"]
    assert [row["body"] for row in rows] == [BODY, UNCHANGED, UNCHANGED, BODY]
    assert all(row["nums"] is not None for row in rows)
    assert rows[3]["nums"] == rows[0]["nums"]


def test_an_update_ahead_of_the_scan_does_not_replace_the_row(db):
    start_copy(db, 100)
    db.sql("UPDATE t SET hits = 1")
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


@pytest.mark.parametrize("restart", [False, True])
def test_a_key_that_moves_behind_the_scan_is_read_again(db, restart):
    start_copy(db, 100)
    db.sql("UPDATE t SET id = -id WHERE id > 90")
    if restart:
        wait_until(lambda: any(record.op == "c" for record in db.read(TOPIC)))
        db.server.restart()
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


def test_hot_rows_do_not_starve_the_copy(db, tmp_path):
    db.server.set({"cdc.copy_chunk_rows": 2})
    start_copy(db, 40)
    script = tmp_path / "update.sql"
    script.write_text("UPDATE t SET hits = hits + 1 WHERE id >= 38;\n")
    with db.spawn("pgbench", "-n", "-c2", "-R500", "-T120", "-f", script) as writers:
        try:
            db.wait_for("SELECT max(hits) > 0 FROM t")
            finish(db)
        finally:
            writers.terminate()
    db.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", equals=0
    )
    db.flush()
    records = db.read(TOPIC)
    assert replay(records) == db.table("t")
    hits = [record.json["after"]["hits"] for record in records if record.key_json["id"] == 40]
    assert hits == sorted(hits)
