"""Large values that an update leaves as they are, in the stream and during a copy."""

import json

import pytest

from rig import replay, wait_until
from rig.ddl import said
from rig.records import UNCHANGED

TOPIC = "s:public.t"
BODY = "b" * 9000
PLACEHOLDER = {"unchanged.values": "placeholder"}


@pytest.fixture(autouse=True)
def table(db):
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, hits int, body text)")
    db.sql("ALTER TABLE t ALTER body SET STORAGE EXTERNAL")


def start_copy(db, rows):
    db.sql("INSERT INTO t SELECT g, 0, %s FROM generate_series(1, %s) g", BODY, rows)
    db.sql(
        "SELECT cdc.changelog_add('t', 's', options => %s)",
        {"copy.max.rows.per.second": 10} | PLACEHOLDER,
    )
    wait_until(lambda: db.read(TOPIC))


def finish(db):
    db.sql("SELECT cdc.changelog_edit('t', options => %s)", PLACEHOLDER)
    db.flush()


def bodies(db):
    db.flush()
    return [record.json["after"]["body"] for record in db.read(TOPIC) if record.op in ("c", "u")]


def capture_stopped(db, statements):
    """Runs them while nothing is decoded."""
    db.server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT bool_or(active) FROM pg_replication_slots")
    for statement in statements:
        db.sql(statement)
    db.server.set({"cdc.enabled": None})


@pytest.mark.parametrize(
    "options, unchanged", [({}, BODY), (PLACEHOLDER, UNCHANGED)], ids=["read", "not"]
)
def test_an_update_has_the_value_that_it_leaves(db, options, unchanged):
    assert said(db, f"SELECT cdc.changelog_add('t', 's', options => '{json.dumps(options)}')") == ""
    db.sql("INSERT INTO t VALUES (1, 0, %s)", BODY)
    db.sql("UPDATE t SET hits = 1; UPDATE t SET id = 2")
    assert bodies(db) == [BODY, unchanged, unchanged]
    assert db.value("SELECT relreplident FROM pg_class WHERE relname = 't'") == "d"


@pytest.mark.parametrize(
    "then",
    [
        "VACUUM FULL t",
        "REINDEX TABLE t",
        "ALTER TABLE t ALTER id TYPE bigint",
        "ALTER TABLE t ADD r float8 DEFAULT random()",
    ],
)
def test_the_value_is_found_after_later_work(db, then):
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.sql("INSERT INTO t VALUES (1, 0, %s)", BODY)
    db.flush()
    capture_stopped(db, ["UPDATE t SET hits = 1", then])
    assert bodies(db) == [BODY, BODY]


def test_a_value_that_is_gone_leaves_a_placeholder_of_its_type(db):
    db.sql("ALTER TABLE t ADD doc jsonb, ALTER doc SET STORAGE EXTERNAL")
    db.sql("SELECT cdc.changelog_add('t', 's', format => 'debezium')")
    db.sql("INSERT INTO t VALUES (1, 0, %s, to_jsonb(%s::text))", BODY, BODY)
    db.flush()
    replace = "UPDATE t SET body = 'short', doc = '1'"
    capture_stopped(db, ["UPDATE t SET hits = 1", replace, "TRUNCATE t"])
    assert bodies(db) == [BODY, UNCHANGED, "short"]
    assert json.loads(db.read(TOPIC)[1].json["after"]["doc"]) == UNCHANGED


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
