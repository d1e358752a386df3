"""Copying a table without a key: every row exactly once, as r or c."""

from collections import Counter

import pytest

from rig import wait_until

TOPIC = "s:public.t"
KEPT = "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^cdc_copy'"


@pytest.fixture(autouse=True)
def table(db):
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("CREATE TABLE t AS SELECT g / 2 AS n FROM generate_series(1, 1000) g")


def add_slowly(db, name="json"):
    options = {"copy.max.rows.per.second": 100}
    db.sql("SELECT cdc.changelog_add('t', 's', format => %s, options => %s)", name, options)
    wait_until(lambda: db.read(TOPIC))


def finish(db):
    db.sql("SELECT cdc.changelog_edit('t', options => '{}')")
    db.flush()


def rows_since_truncate(db):
    rows = Counter()
    for record in db.read(TOPIC):
        if record.op == "t":
            rows.clear()
        elif record.op in ("r", "c"):
            rows[record.json["after"]["n"]] += 1
    return rows


def test_while_writers_never_stop(db, tmp_path):
    db.server.set({"cdc.copy_chunk_rows": 50})
    script = tmp_path / "insert.sql"
    script.write_text("BEGIN;\nINSERT INTO t VALUES (random() * 9);\n\\sleep 5 ms\nCOMMIT;\n")
    with db.spawn("pgbench", "-n", "-c4", "-T120", "-f", script) as writers:
        try:
            db.wait_for("SELECT count(*) > 1010 FROM t")
            db.sql("SELECT cdc.changelog_add('t', 's')")
            db.wait_for_state(TOPIC, "replicating")
        finally:
            writers.terminate()
    db.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", equals=0
    )
    db.flush()
    assert {record.op for record in db.read(TOPIC)} <= {"r", "c"}
    assert rows_since_truncate(db) == Counter(db.column("TABLE t"))


def test_its_snapshot_outlasts_vacuum_and_lets_ddl_through(db):
    expected = Counter(db.column("TABLE t"))
    add_slowly(db)
    assert db.value(KEPT) == 1
    db.sql("DELETE FROM t")
    db.sql("VACUUM t")
    db.sql("SET LOCAL lock_timeout = '2s'; ALTER TABLE t ADD extra int")
    finish(db)
    assert rows_since_truncate(db) == expected
    db.wait_for(KEPT, equals=0)


@pytest.mark.parametrize("event", ["crash", "pause", "task", "rewrite"])
def test_an_interrupted_copy_starts_again_after_a_truncate(db, event):
    add_slowly(db)
    if event == "crash":
        db.server.crash()
    elif event == "pause":
        db.sql("SELECT cdc.changelog_pause('t')")
        db.wait_for(KEPT, equals=0)
        db.sql("SELECT cdc.changelog_resume('t')")
    elif event == "task":
        db.sql("SELECT pg_terminate_backend(pid) FROM cdc.status WHERE worker = 'task'")
    else:
        db.sql("VACUUM FULL t")
    db.sql("INSERT INTO t VALUES (-1)")
    finish(db)
    assert [record.op for record in db.read(TOPIC)].count("t") == 1
    assert rows_since_truncate(db) == Counter(db.column("TABLE t"))


def test_a_format_without_truncates_fails_rather_than_repeat(db):
    add_slowly(db, "delimited")
    db.server.restart()
    db.wait_for_state(TOPIC, "failed")
    assert "interrupted" in db.value("SELECT last_error FROM cdc.changelog_list('t')")
    before = len(db.read(TOPIC))
    db.sql("SELECT cdc.changelog_skip('t')")
    finish(db)
    assert len(db.read(TOPIC)) == before + 1000


def test_a_bad_row_can_be_skipped(db):
    db.server.set({"cdc.copy_chunk_rows": 50})
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("SELECT cdc.changelog_add('t', 's', filter => '1 / n < 9')")
    db.wait_for_state(TOPIC, "failed")
    db.sql("SELECT cdc.changelog_skip('t')")
    db.flush()
    assert rows_since_truncate(db) == Counter(db.column("SELECT n FROM t WHERE n > 0"))


def test_nobody_queues_behind_it_for_a_long_writer(db):
    db.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    with db.session() as writer:
        writer.sql("BEGIN; INSERT INTO t VALUES (-1)")
        db.sql("SELECT cdc.changelog_resume('t')")
        db.wait_for("SELECT waiting_on ~ 'lock on \"t\"' FROM cdc.status WHERE worker = 'task'")
        for _ in range(200):
            db.sql("SET LOCAL lock_timeout = 1; INSERT INTO t VALUES (-2)")
        writer.sql("COMMIT")
    db.flush()
    assert rows_since_truncate(db) == Counter(db.column("TABLE t"))


def test_a_partition_that_is_attached_just_before_its_lock(db):
    db.sql("""CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE late (n int);
              CREATE TABLE early PARTITION OF p FOR VALUES IN (1); INSERT INTO p VALUES (1)""")
    db.sql("SELECT cdc.changelog_add('p', 's', pause => true)")
    with db.session() as writer:
        writer.sql("BEGIN; INSERT INTO p VALUES (1)")
        db.sql("SELECT cdc.changelog_resume('p')")
        db.wait_for("SELECT waiting_on ~ 'lock on \"p\"' FROM cdc.status WHERE worker = 'task'")

        # A chunk reads its changelog after it has listed the partitions.
        db.sql("BEGIN; LOCK cdc.changelog")
        db.wait_for(
            """SELECT count(*) > 0 FROM pg_locks waits JOIN pg_locks holds USING (pid)
               WHERE NOT waits.granted AND holds.relation = 'p'::regclass"""
        )
        writer.sql("COMMIT")
    db.sql("ALTER TABLE p ATTACH PARTITION late DEFAULT; INSERT INTO late VALUES (2); COMMIT")
    db.flush()
    assert sorted(record.json["after"]["n"] for record in db.read("s:public.p")) == [1, 1, 2]


def test_it_waits_for_a_free_slot(db):
    db.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    db.flush()
    db.server.set({"cdc.copy_chunk_rows": 50})
    db.sql(
        """SELECT pg_create_physical_replication_slot('taken_' || n)
           FROM generate_series(2, current_setting('max_replication_slots')::int) n"""
    )
    db.sql("SELECT cdc.changelog_resume('t')")
    db.wait_for("SELECT waiting_on ~ 'slots are in use' FROM cdc.status WHERE worker = 'task'")
    db.sql("SELECT pg_drop_replication_slot('taken_2')")
    db.flush()
    assert Counter(copy.json["after"]["n"] for copy in db.read(TOPIC)) == Counter(
        db.column("TABLE t")
    )


def test_changes_survive_a_restart_behind_a_bucketed_copy(db):
    db.server.set({"cdc.copy_chunk_rows": 50})
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("SELECT cdc.changelog_add('t', 's', filter => '1 / n < 9')")
    db.wait_for("SELECT records_pending = 1000 FROM cdc.changelog_list('t')")
    db.server.crash()
    db.sql("INSERT INTO t VALUES (7)")
    db.wait_for("SELECT records_pending = 1001 FROM cdc.changelog_list('t')")
    db.sql("SELECT cdc.changelog_skip('t')")
    db.flush()
    assert rows_since_truncate(db) == Counter(db.column("SELECT n FROM t WHERE n > 0"))
