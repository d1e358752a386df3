"""Transactions that overlap with DDL on a type, which locks none of the tables that use it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from test_ddl import add, faults, said, versioned
from test_ddl_concurrent import (
    assert_labels_are_named,
    assert_sound,
    await_no_drafts,
    db,
    definitions,
    history,
    hued,
    labels,
    pair,
)
from test_ddl_locks import WAITING

from rig import replay

__all__ = ["db", "pair"]

RENAME = "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'"
OPEN_ALTER_TYPE = "BEGIN; ALTER TYPE hue ADD VALUE 'blue'"


@contextmanager
def waiting(db, session, statement, condition=f"SELECT ({WAITING}) > 0"):
    """The statement waits when the block begins, and must succeed after it."""
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(session.sql, statement)
        db.wait_for(condition)
        yield
        result.result()


def test_rows_behind_a_transactions_own_copy_do_not_outlast_another_rename(db, pair):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TYPE size AS ENUM ('s');
              CREATE TABLE t (id int PRIMARY KEY, h hue, z size);
              CREATE TABLE ballast (id int PRIMARY KEY)""")
    add(db)
    add(db, "ballast", "s:ballast")
    pair[1].sql("BEGIN; ALTER TYPE size RENAME VALUE 's' TO 'small'")
    pair[0].sql(f"BEGIN; {RENAME}; INSERT INTO t VALUES (1, 'pink', 's')")

    # So that the copy reads the row while capture is still busy with its transaction.
    pair[0].sql("INSERT INTO ballast SELECT generate_series(1, 300000)")
    pair[1].sql("COMMIT")
    pair[0].sql("COMMIT")
    assert_sound(db)


@pytest.mark.parametrize("first_to_commit", [0, 1])
@pytest.mark.parametrize(
    ("way", "alteration"),
    [
        ("column", RENAME),
        ("column", f"{RENAME}; ALTER TYPE size ADD VALUE 'm'"),
        ("column", f"{RENAME}; ALTER TYPE hue ADD VALUE 'red'"),
        ("partition", "ALTER TYPE spot DROP ATTRIBUTE h, ADD ATTRIBUTE h hue"),
        ("changelog", RENAME),
        ("changelog", f"{RENAME}; ALTER TYPE hue ADD VALUE 'red'"),
        ("changelog", "ALTER TYPE spot ADD ATTRIBUTE n int"),
        ("partition", RENAME),
        ("partition", "ALTER TYPE spot ADD ATTRIBUTE n int"),
    ],
)
def test_values_are_copied_again_though_the_table_only_came_to_use_their_type(
    db, pair, way, alteration, first_to_commit
):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TYPE size AS ENUM ('s');
              CREATE TYPE spot AS (h hue);
              CREATE TABLE t (id int PRIMARY KEY, z size) PARTITION BY LIST (id);
              CREATE TABLE t0 PARTITION OF t FOR VALUES IN (1)""")
    steps = {
        "column": "ALTER TABLE t ADD h hue, ADD p spot",
        "changelog": "SELECT cdc.changelog_add('t', 's:t')",
        "partition": "ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2)",
    }
    for name in ("column", "changelog"):
        if name != way:
            db.sql(steps[name])
    db.sql("CREATE TABLE t2 (LIKE t)")
    db.flush()
    table, id = ("t2", 2) if way == "partition" else ("t", 1)
    pair[0].sql(f"BEGIN; {steps[way]}; INSERT INTO {table} VALUES ({id}, NULL, 'red', '(red)')")
    pair[1].sql(f"BEGIN; {alteration}")
    for n in (first_to_commit, 1 - first_to_commit):
        pair[n].sql("COMMIT")
    db.flush()
    assert list(replay(db.read("s:t")).values()) == db.dicts("SELECT id, z, h, p::text FROM t")
    assert not faults(db)


@pytest.mark.parametrize(
    ("ddl", "copies"),
    [
        (RENAME, 1),
        ("ALTER TYPE hue ADD VALUE 'blue' BEFORE 'red'", 0),
        ("ALTER TYPE hue RENAME TO colour", 0),
        ("ALTER TYPE spot RENAME ATTRIBUTE h TO g", 0),
        ("DROP TYPE hue CASCADE; CREATE TYPE hue AS ENUM ('x'); ALTER TABLE t ADD h hue", 1),
    ],
)
def test_a_transaction_does_not_take_its_own_changes_for_anothers(db, ddl, copies):
    hued(db)
    db.sql("CREATE TYPE spot AS (h hue); ALTER TABLE t ADD p spot")
    notices = said(
        db,
        f"""BEGIN; ALTER TABLE t ADD x int; {ddl};
            SAVEPOINT s; ALTER TABLE t ADD y int; ROLLBACK TO s;
            INSERT INTO t VALUES (2); COMMIT""",
    )
    assert notices.count("will copy") == copies
    assert not faults(db)


def test_a_rolled_back_or_earlier_rename_asks_for_no_copy(db):
    hued(db)
    db.sql("CREATE TYPE size AS ENUM ('s')")
    notices = said(
        db,
        """BEGIN; ALTER TYPE size RENAME VALUE 's' TO 'small'; ALTER TABLE t ADD z size;
            INSERT INTO t VALUES (2); COMMIT""",
    )
    assert "will copy" not in notices
    notices = said(db, f"BEGIN; ALTER TABLE t ADD x int; SAVEPOINT s; {RENAME}; ROLLBACK TO s")
    assert notices.count("will copy") == 1
    assert "will copy" not in said(db, "INSERT INTO t VALUES (3); COMMIT")


@pytest.mark.parametrize(
    "then", ["INSERT INTO t VALUES (2, 'pink')", "ALTER TABLE t RENAME h TO g"]
)
def test_a_transaction_goes_on_to_a_table_that_has_come_to_use_its_type(db, pair, then):
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY)")
    add(db)
    pair[0].sql(f"BEGIN; {RENAME}")
    pair[1].sql("ALTER TABLE t ADD h hue; INSERT INTO t VALUES (1, 'red')")
    pair[0].sql(f"{then}; COMMIT")
    assert_sound(db)
    assert_labels_are_named(db)


def test_a_row_names_a_label_that_was_added_while_its_column_was(db, pair):
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY)")
    add(db)
    pair[0].sql("BEGIN; ALTER TABLE t ADD h hue; INSERT INTO t VALUES (1, 'red')")
    pair[1].sql("ALTER TYPE hue ADD VALUE 'blue'")
    pair[0].sql("INSERT INTO t VALUES (2, 'blue'); COMMIT")
    named = [labels(definitions(db)[version]) for version, _ in versioned(db)]
    assert named == [["red"], ["red", "blue"]]


def test_an_old_writer_names_its_version_after_capture_has_restarted(db, pair):
    hued(db)
    db.flush()
    pair[0].sql("BEGIN; INSERT INTO t VALUES (2, 'red')")
    pair[1].sql("ALTER TYPE hue ADD VALUE 'blue'")
    altered = db.value("SELECT pg_current_wal_insert_lsn()::text")
    db.wait_for(
        "SELECT confirmed_flush_lsn >= %s::pg_lsn FROM pg_replication_slots"
        " WHERE database = current_database()",
        altered,
    )
    db.server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT bool_or(active) FROM pg_replication_slots")
    db.server.set({"cdc.enabled": None})
    pair[1].sql("INSERT INTO t VALUES (3, 'blue')")
    pair[0].sql("COMMIT")
    pair[1].sql("INSERT INTO t VALUES (4, 'blue')")
    assert [(v, row["id"]) for v, row in versioned(db)] == [(1, 1), (2, 3), (1, 2), (2, 4)]


@pytest.mark.parametrize("first_to_commit", [0, 1])
def test_a_table_is_swapped_beside_an_open_alter_type(db, pair, first_to_commit):
    hued(db)
    db.sql("CREATE TABLE n (id int PRIMARY KEY)")
    pair[0].sql(f"BEGIN; {RENAME}")
    pair[1].sql("BEGIN; DROP TABLE t; SELECT cdc.changelog_move('s:t', 'n')")
    for n in (first_to_commit, 1 - first_to_commit):
        pair[n].sql("COMMIT")
    db.flush()
    db.sql("INSERT INTO n VALUES (7)")
    assert versioned(db)[-1] == (1, {"id": 7})
    assert_sound(db, "n")
    assert db.rows("SELECT source_name, table_version FROM cdc.changelog") == [("public.n", 1)]


def test_a_stream_and_its_table_go_beside_an_open_alter_type(db, pair):
    hued(db)
    db.sql("SELECT cdc.stream_create('keeps_the_publisher'), cdc.changelog_remove('t')")
    db.flush()
    pair[0].sql(OPEN_ALTER_TYPE)
    pair[1].sql("BEGIN; SELECT cdc.stream_delete('s', true)")
    pair[0].sql("COMMIT")
    pair[1].sql("DROP TABLE t; COMMIT")
    assert history(db)[-1][1] == "drop table"
    assert not faults(db)
    await_no_drafts(db)


def test_a_partition_is_truncated_while_a_composite_type_is_being_altered(db, pair):
    db.sql("""CREATE TYPE c AS (a int);
              CREATE TABLE t (id int PRIMARY KEY, c c) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t DEFAULT; ALTER TABLE t1 REPLICA IDENTITY FULL;
              INSERT INTO t VALUES (1, ROW(1))""")
    add(db)
    db.flush()
    pair[0].sql("BEGIN; ALTER TYPE c RENAME ATTRIBUTE a TO b")
    pair[1].sql("TRUNCATE t1")
    pair[0].sql("INSERT INTO t VALUES (2); COMMIT")
    assert_sound(db)
    assert [record.op for record in db.read("s:t")] == ["r", "d", "c"]


def test_ddl_that_adds_no_version_does_not_wait_for_prepared_ddl(db, pair):
    hued(db)
    db.flush()
    pair[0].sql(f"{OPEN_ALTER_TYPE}; PREPARE TRANSACTION 'blue'")
    try:
        pair[1].sql("TRUNCATE t; ALTER TABLE t SET (fillfactor = 50), ADD CHECK (id > 0)")
    finally:
        pair[0].sql("COMMIT PREPARED 'blue'")
    assert len(history(db)) == 2
    assert_sound(db)
