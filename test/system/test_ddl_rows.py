"""DDL that changes rows without logging them."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import replay
from rig.ddl import add, ops_after, partitioned, said, state

pytestmark = pytest.mark.usefixtures("stream")


def test_rewrites_are_copied_and_nothing_else_is(db):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, amount int, v varchar(5), h hue, x int);
              INSERT INTO t VALUES (1, 5, 'a', 'red', 0), (2, 6, 'b', 'red', 0)""")
    add(db, exclude_columns=["x"])
    for statement, expected in [
        ("ALTER TABLE t ADD unit text DEFAULT 'kg'", "rr"),
        ("ALTER TABLE t ALTER amount TYPE bigint USING amount * 100", "rr"),
        ("ALTER TABLE t ALTER amount TYPE bigint USING amount + 1", "rr"),
        ("ALTER TABLE t ADD n serial", "rr"),
        ("ALTER TABLE t DROP n, ADD n int", "rr"),
        ("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'", "rr"),
        ("ALTER TABLE t ALTER id TYPE int USING id + 10", "trr"),
        ("ALTER TYPE hue ADD VALUE 'blue'", ""),
        ("ALTER TABLE t ALTER v TYPE varchar(9)", ""),
        ("ALTER TABLE t ALTER v TYPE text", ""),
        ("ALTER TABLE t ALTER x TYPE bigint USING 1", ""),
        ("ALTER TABLE t ALTER unit SET DEFAULT 'g'", ""),
        ("VACUUM FULL t", ""),
        ("CLUSTER t USING t_pkey", ""),
    ]:
        notices, ops = ops_after(db, statement)
        assert ops == expected, statement
        assert ("will copy" in notices) == bool(expected), statement
        assert ("truncate record" in notices) == ("t" in expected), statement
        table = db.table("(SELECT to_jsonb(t) - 'x' AS row, id FROM t)", "id")
        assert replay(db.read("s:t")) == {key: row["row"] for key, row in table.items()}, statement
    assert ops_after(db, "ALTER TABLE t ADD plain int") == ("", "")


def test_a_changed_composite_type_is_copied(db):
    db.sql("""CREATE TYPE duo AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, d duo);
              INSERT INTO t VALUES (1, (2, 3))""")
    add(db)
    for change, expected in [
        ("RENAME ATTRIBUTE a TO x", ""),
        ("DROP ATTRIBUTE x, ADD ATTRIBUTE c int", "r"),
        ("DROP ATTRIBUTE c, ADD ATTRIBUTE c int", "r"),
        ("ADD ATTRIBUTE e int", "r"),
        ("DROP ATTRIBUTE b", "r"),
    ]:
        assert ops_after(db, f"ALTER TYPE duo {change}")[1] == expected, change
        assert replay(db.read("s:t"))[1,]["d"] == db.value("SELECT d::text FROM t"), change


def test_a_wider_integer_key_needs_no_copy(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    add(db)
    assert ops_after(db, "ALTER TABLE t ALTER id TYPE bigint")[1] == ""
    assert replay(db.read("s:t")) == db.table("t")


def test_a_filter_column_or_no_key_truncates_first(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY FULL;
              CREATE TABLE bag (n int); INSERT INTO t VALUES (1, 1), (2, -1);
              INSERT INTO bag VALUES (1), (1)""")
    add(db, filter="n > 0")
    add(db, "bag", "s:bag")
    assert ops_after(db, "ALTER TABLE t ALTER n TYPE int USING -n")[1] == "tr"
    assert replay(db.read("s:t")) == {(2,): {"id": 2, "n": 1}}
    assert ops_after(db, "ALTER TABLE bag ADD m int DEFAULT 2", "s:bag")[1] == "trr"


@pytest.mark.parametrize("format", ["json", "debezium"])
def test_announce_only_records(db, format):
    partitioned(db, format=format, options={"on.rewrite": "announce"})
    for statement in ("ALTER TABLE t ADD unit text DEFAULT 'kg'", "TRUNCATE a"):
        notices, ops = ops_after(db, statement)
        assert "only announce" in notices and ops == ""
    assert state(db)[0] == "replicating" and "differs from the table" in state(db)[1]
    assert "may keep rows" in said(db, "SELECT cdc.changelog_resync('t')")
    db.flush()
    assert state(db) == ("replicating", None)


def test_an_announcement_outlasts_a_misfit(db):
    partitioned(db, options={"on.rewrite": "announce"})
    db.sql("TRUNCATE a")
    announced = state(db)
    db.sql("ALTER TABLE t RENAME id TO key")
    assert "no longer fits" in state(db)[1] and announced[1] in state(db)[1]
    db.sql("ALTER TABLE t RENAME key TO id")
    assert state(db) == announced


def test_the_largest_definition_leaves_room_for_all_that_ddl_remarks(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL")
    add(db, options={"on.rewrite": "announce"})
    db.sql("INSERT INTO t VALUES (1, 'a')")
    noise = random.Random(1).randbytes(3740).hex()
    edit = "SELECT cdc.changelog_edit('t', filter => %s)"
    with db.raises("54000", "too large") as refusal:
        db.sql(edit, f"v <> '{noise}'")
    size, limit = map(int, re.findall(r"\d+", refusal.value.diag.message_primary))
    db.sql(edit, f"v <> '{noise[size - limit :]}'")

    db.sql("ALTER TABLE t ADD n int DEFAULT 1; ALTER TABLE t RENAME id TO key")
    assert "no longer fits" in state(db)[1] and "topic differs" in state(db)[1]
    db.sql("ALTER TABLE t SET UNLOGGED")
    assert state(db)[0] == "lost" and "unlogged" in state(db)[1]
    toast = "SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = %s::regclass"
    assert db.value(toast, "cdc.changelog") == 0


@pytest.mark.parametrize("statements", ["{truncate}", "{add}; {truncate}", "{truncate}; {add}"])
def test_announce_names_the_resync_that_removes_rows(db, statements):
    partitioned(db, options={"on.rewrite": "announce"})
    db.sql(statements.format(truncate="TRUNCATE a", add="ALTER TABLE t ADD n int DEFAULT 1"))
    assert state(db)[1].endswith("cdc.changelog_resync() with reset => true")
    db.sql("SELECT cdc.changelog_resync('t', reset => true)")
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")


@pytest.mark.parametrize(
    "statement, expected",
    [
        ("TRUNCATE a", "dd"),
        ("TRUNCATE a, b, side.b1", "ddd"),
        ("TRUNCATE a, t", "t"),
        ("DROP TABLE IF EXISTS nothing, a", "dd"),
        ("DROP TABLE b", "d"),
        ("ALTER TABLE t DETACH PARTITION a", "dd"),
        ("ALTER TABLE t DETACH PARTITION b CONCURRENTLY", "d"),
        ("ALTER TABLE b DETACH PARTITION side.b1", "d"),
        ("BEGIN; TRUNCATE a; ROLLBACK", ""),
        ("INSERT INTO t VALUES (3); TRUNCATE a; INSERT INTO t VALUES (1)", "cdddc"),
        ("SET cdc.max_partition_deletes = 1; TRUNCATE a", "tr"),
        ("DROP SCHEMA side CASCADE", "trr"),
    ],
)
def test_rows_that_leave_with_a_partition(db, statement, expected):
    partitioned(db)
    notices, ops = ops_after(db, statement)
    assert ops == expected
    assert ("as deletes" in notices) == ("d" in expected or "ROLLBACK" in statement)
    assert replay(db.read("s:t")) == db.table("t")


def test_dropping_the_whole_table_sends_no_deletes(db):
    partitioned(db)
    assert ops_after(db, "DROP TABLE a, t")[1] == ""
    assert state(db)[0] == "dropped"


def test_attach_truncate_detach(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)""")
    add(db)
    notices, ops = ops_after(db, "ALTER TABLE t ATTACH PARTITION a FOR VALUES FROM (0) TO (10)")
    assert "will copy" in notices and ops == "r"
    assert ops_after(db, "TRUNCATE a")[1] == "d"
    assert ops_after(db, "ALTER TABLE t DETACH PARTITION a") == ("", "")
    assert ops_after(db, "ALTER TABLE t ATTACH PARTITION a DEFAULT") == ("", "")


def test_departing_rows_are_filtered_masked_and_detoasted(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, big text, card text) PARTITION BY RANGE (id);
              CREATE TABLE a PARTITION OF t DEFAULT;
              ALTER TABLE a ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;
              INSERT INTO t SELECT g, repeat('b', 9000), 'secret' FROM generate_series(1, 40) g""")
    add(db, filter="id <= 30", mask={"card": "redact"})
    add(db, topic="s:avro", format="avro", options={"on.rewrite": "copy"})
    assert ops_after(db, "DROP TABLE a")[1] == "d" * 30
    before = db.read("s:t")[-1].json["before"]
    assert before["big"] == "b" * 9000 and "secret" not in before["card"]
    deleted = "SELECT (key ->> 'id')::int FROM cdc.consume_raw('s:avro') WHERE op = 'd'"
    assert sorted(db.column(deleted)) == list(range(1, 41))


def test_refused_truncate_sends_nothing(db):
    partitioned(db)
    db.sql("CREATE ROLE plain LOGIN")
    with db.session("plain") as plain, plain.raises("42501", "permission denied for table a"):
        plain.sql("TRUNCATE a")
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")


def test_changes_during_an_interrupted_concurrent_detach(db):
    partitioned(db)
    with db.session() as reader, db.session() as detacher, ThreadPoolExecutor(1) as pool:
        pid = detacher.value("SELECT pg_backend_pid()")
        reader.sql("BEGIN; SELECT FROM t")
        detached = pool.submit(detacher.sql, "ALTER TABLE t DETACH PARTITION a CONCURRENTLY")
        db.wait_for("SELECT bool_or(inhdetachpending) FROM pg_inherits")
        db.sql("SELECT pg_cancel_backend(%s)", pid)
        with db.raises("57014"):
            detached.result()
    db.sql("DELETE FROM a WHERE id = 1; INSERT INTO a VALUES ('late', 3)")
    db.sql("ALTER TABLE t DETACH PARTITION a FINALIZE")
    db.flush()
    assert replay(db.read("s:t")) == db.table("t") == {(11,): {"id": 11, "v": "c"}}


def test_truncate_reaches_every_partition_of_a_topic(db):
    db.sql("SELECT cdc.stream_create('wide', default_partitions => 3)")
    db.sql("SELECT cdc.stream_create('small', default_partitions => 3, compact => true)")
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add(db, topic="wide:t")
    add(db, topic="small:t")
    db.sql("INSERT INTO t VALUES (1), (2), (3); TRUNCATE t; INSERT INTO t VALUES (2)")
    db.flush()
    for topic in ("wide:t", "small:t"):
        records = db.read(topic)
        assert [record.partition for record in records if record.op == "t"] == [0, 1, 2]
        assert replay(records) == {(2,): {"id": 2}}
    assert db.value("SELECT version FROM cdc.catalog_list()") == 1


def test_delimited_deletes_the_keys_that_a_rewrite_has_changed(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    add(db, format="delimited")
    assert "deletes the rows" in said(db, "ALTER TABLE t ALTER id TYPE int USING id + 1")
    db.flush()
    assert {record.key: record.value for record in db.read("s:t")} == {b"1": None, b"2": b"2"}
