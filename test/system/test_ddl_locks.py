"""DDL beside other transactions' locks: what it waits for, and what it must not."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from test_ddl import add, faults, versioned
from test_ddl_rows import partitioned

from rig import replay

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


@pytest.fixture
def db(db):
    db.sql("SELECT cdc.stream_create('s')")
    return db


@pytest.mark.parametrize(("timeout", "sqlstate"), [("lock", "55P03"), ("statement", "57014")])
def test_an_error_that_is_raised_again_arrives_whole(db, timeout, sqlstate):
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue)")
    add(db)
    alter = "ALTER TYPE hue ADD VALUE 'blue'"
    with db.session() as locker:
        locker.sql("BEGIN; LOCK cdc.table_version IN EXCLUSIVE MODE")
        db.sql(f"SET {timeout}_timeout = '200ms'")
        for statement in (
            alter,
            f"""DO $$ BEGIN {alter};
                EXCEPTION WHEN lock_not_available OR query_canceled THEN RAISE; END $$""",
        ):
            with db.raises(sqlstate, f"{timeout} timeout") as caught:
                db.sql(statement)
            where = caught.value.diag
            assert (where.source_file, where.source_function) == ("postgres.c", "ProcessInterrupts")
        db.sql(f"RESET {timeout}_timeout")
    db.sql(f"{alter}; INSERT INTO t VALUES (1)")
    assert versioned(db) == [(2, {"id": 1, "h": None})]


@pytest.mark.parametrize(
    "busy",
    [
        "LOCK b",
        "TRUNCATE b",
        "ALTER TABLE side.b1 SET (fillfactor = 50), ADD CHECK (id > 0)",
    ],
)
def test_a_busy_partition_holds_up_no_ddl_on_another(db, busy):
    partitioned(db, options={"include.schema.changes": True})
    db.sql("CREATE TABLE c (LIKE t); SET lock_timeout = '2s'")
    with db.session() as other:
        other.sql(f"BEGIN; {busy}")
        db.sql("TRUNCATE a")
        db.sql("ALTER TABLE a REPLICA IDENTITY FULL")
        db.sql("ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30)")
        db.sql("ALTER TABLE t RENAME TO u")
        other.sql("COMMIT")
    db.flush()
    assert replay(db.read("s:t")) == db.table("u")
    assert not faults(db)


@pytest.mark.parametrize(
    ("partition", "ddl"),
    [
        ("a", "TRUNCATE a"),
        ("a", "ALTER TABLE a SET (fillfactor = 50)"),
        ("a", "ALTER TABLE a RENAME TO z"),
        ("a", "ALTER TABLE a SET SCHEMA side"),
        ("a", "CREATE UNIQUE INDEX ON a (v)"),
        ("b", "CREATE TABLE b2 PARTITION OF b DEFAULT"),
        ("b", "DROP TABLE side.b1"),
        ("b", "ALTER TABLE b DETACH PARTITION side.b1"),
    ],
)
def test_ddl_on_a_partition_does_not_deadlock_with_ddl_on_its_table(db, partition, ddl):
    partitioned(db)
    with db.session() as below, db.session() as above, ThreadPoolExecutor(2) as pool:
        db.sql(f"BEGIN; LOCK ONLY {partition}")
        first = pool.submit(below.sql, ddl)
        db.wait_for(WAITING, equals=1)
        second = pool.submit(above.sql, "ALTER TABLE t ADD n int DEFAULT 1")
        db.wait_for(WAITING, equals=2)
        db.sql("COMMIT")
        first.result(), second.result()
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")
    assert not faults(db)


@pytest.mark.parametrize(
    ("ddl", "operations"),
    [
        ("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'", "rr"),
        ("ALTER FUNCTION twice RENAME TO double", ""),
        ("ALTER SCHEMA public RENAME TO home", ""),
        ("ALTER TABLE a RENAME TO z", ""),
        ("TRUNCATE a", "d"),
    ],
)
def test_ddl_does_not_wait_for_a_lock_that_only_following_would_need(db, ddl, operations):
    db.sql("""SET search_path = public, home; CREATE TYPE hue AS ENUM ('red');
              CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN $1 * 2;
              CREATE TABLE t (id int, h hue DEFAULT 'red',
                              g int GENERATED ALWAYS AS (twice(id)) STORED)
                  PARTITION BY RANGE (twice(id));
              CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10);
              CREATE TABLE b PARTITION OF t DEFAULT PARTITION BY HASH (twice(id));
              CREATE TABLE b1 PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0);
              ALTER TABLE a REPLICA IDENTITY FULL; ALTER TABLE b1 REPLICA IDENTITY FULL;
              INSERT INTO t VALUES (1), (11)""")
    add(db, key_columns=["id"])
    before = len(db.read("s:t"))
    with db.session() as locker:
        locker.sql("BEGIN; LOCK ONLY t, ONLY b")
        db.sql(f"SET LOCAL lock_timeout = '10s'; {ddl}")
    db.flush()
    assert "".join(record.op for record in db.read("s:t")[before:]) == operations
    assert replay(db.read("s:t")) == db.table("t", "id")
    assert db.value("SELECT version FROM cdc.catalog_list()") == (1 if "TRUNCATE" in ddl else 2)
    assert not faults(db)


def test_ddl_that_waits_for_a_partition_holds_no_lock_on_its_table(db):
    partitioned(db)
    with db.session() as truncater, ThreadPoolExecutor(1) as pool:
        db.sql("BEGIN; LOCK a")
        truncated = pool.submit(truncater.sql, "TRUNCATE a")
        db.wait_for(WAITING, equals=1)
        db.sql("ALTER TABLE t ADD n int; COMMIT")
        truncated.result()
    db.flush()
    assert [record.op for record in db.read("s:t")[3:]] == ["d", "d"]
    assert not faults(db)
