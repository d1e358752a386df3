"""DDL beside a lock on a composite type, which the server takes to spell an expression over it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from test_ddl import add, faults, state
from test_ddl_concurrent import assert_sound, db, definitions, pair
from test_ddl_locks import WAITING

from rig import replay, wait_until

__all__ = ["db", "pair"]

TYPES = """
    CREATE TYPE hue AS ENUM ('red');
    CREATE TYPE c AS (a int, z int);
    CREATE TYPE nest AS (c c);
    CREATE TYPE span AS RANGE (subtype = c);
    CREATE DOMAIN plain AS c;
    CREATE DOMAIN checked AS c CHECK ((VALUE).a > 0);
    CREATE DOMAIN narrow AS checked;
    CREATE DOMAIN narrower AS narrow;
    CREATE DOMAIN filled AS int DEFAULT ('(1,2)'::c).a;
    CREATE FUNCTION made(int) RETURNS c IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN ROW($1, 2)::public.c; END';
"""
TABLE = "CREATE TABLE t (id int, n int, h hue, {})"
KEYED = TABLE.format("PRIMARY KEY (id), {}")
RENAME = "ALTER TYPE c RENAME ATTRIBUTE a TO b"
ADD_LABEL = "ALTER TYPE hue ADD VALUE 'blue'"
IMPATIENT = "SET lock_timeout = '200ms'"

USES = {
    "row": KEYED.format("v c DEFAULT ROW(1, 2)"),
    "constant": KEYED.format("v c DEFAULT '(1,2)'"),
    "nested": KEYED.format("""v nest DEFAULT '("(1,2)")'"""),
    "array": KEYED.format("""v c[] DEFAULT '{"(1,2)"}'"""),
    "array of a domain": KEYED.format("""v plain[] DEFAULT '{"(1,2)"}'"""),
    "multirange": KEYED.format("""v span_multirange DEFAULT '{["(1,2)",)}'"""),
    "domain check": KEYED.format("v narrower"),
    "domain default": KEYED.format("v filled"),
    "only in a default": KEYED.format("v int DEFAULT (made(1)).a"),
    "only in a constant": KEYED.format("""v text DEFAULT '("(1,2)")'::nest::text"""),
    "generated": KEYED.format("v int GENERATED ALWAYS AS ((made(id)).a) STORED"),
    "partition key": TABLE.format("v c") + " PARTITION BY LIST (((v).a))",
    "bound": TABLE.format("v c")
    + " PARTITION BY LIST (v); CREATE TABLE t1 PARTITION OF t FOR VALUES IN ('(1,2)')",
    "bound of a partition's expression": TABLE.format("v int")
    + """ PARTITION BY LIST (id);
          CREATE TABLE t1 PARTITION OF t DEFAULT PARTITION BY LIST (made(v));
          CREATE TABLE t2 PARTITION OF t1 FOR VALUES IN ('(1,2)')""",
}


def newest(db):
    return max(definitions(db).items())[1]


@pytest.mark.parametrize("use", USES)
def test_a_new_session_describes_the_table_as_if_the_type_were_not_locked(db, pair, use):
    db.sql(TYPES + USES[use])
    db.sql("SELECT cdc.catalog_snapshot('t')")
    before = newest(db)
    pair[0].sql(f"BEGIN; {RENAME}")
    pair[1].sql(IMPATIENT)
    pair[1].sql("ALTER TABLE t RENAME n TO m")
    assert not faults(pair[1])
    before["columns"][1]["name"] = "m"
    assert newest(db) == before

    # The session must not keep what it has read without the lock.
    pair[0].sql("COMMIT")
    assert pair[1].value("SELECT (made(7)).b") == 7
    assert not faults(pair[1])


@pytest.mark.parametrize("first_to_commit", [0, 1])
@pytest.mark.parametrize("format", ["json", "debezium"])
@pytest.mark.parametrize(
    "alteration", [RENAME, "ALTER TYPE c ADD ATTRIBUTE y int", "ALTER TYPE c DROP ATTRIBUTE z"]
)
def test_ddl_overlaps_with_the_altering_of_the_type(db, pair, alteration, format, first_to_commit):
    db.sql(TYPES + KEYED.format("v checked DEFAULT '(1,2)'::c, w int DEFAULT ('(3,4)'::c).a"))
    db.sql("INSERT INTO t (id) VALUES (1)")
    add(db, format=format, key_columns=["id"], filter="id > 0", options={"on.rewrite": "copy"})
    pair[0].sql(f"BEGIN; {alteration}")
    pair[1].sql(f"{IMPATIENT}; BEGIN; {ADD_LABEL}")
    pair[first_to_commit].sql("COMMIT")
    pair[1 - first_to_commit].sql("COMMIT")
    db.sql("INSERT INTO t (id, h) VALUES (2, 'blue')")
    db.flush()
    assert state(db) == ("replicating", None)
    assert not faults(db)
    if format == "json":
        sent = {key: row["v"] for (key,), row in replay(db.read("s:t")).items()}
        assert sent == dict(db.rows("SELECT id, v::text FROM t"))


@pytest.mark.parametrize("format", ["json", "debezium", "avro", "delimited"])
def test_a_composite_key_and_a_default_that_goes_into_the_schema(db, pair, format):
    db.sql(TYPES + TABLE.format("v c PRIMARY KEY, w int DEFAULT (made(1)).a"))
    add(db, format=format)
    pair[0].sql("BEGIN; ALTER TYPE c RENAME ATTRIBUTE z TO y")
    pair[1].sql(IMPATIENT)
    pair[1].sql("ALTER TABLE t RENAME n TO m; ALTER TABLE t REPLICA IDENTITY FULL")
    pair[0].sql("COMMIT")
    db.flush()
    assert state(db) == ("replicating", None)
    assert not faults(db)


def test_the_deletes_of_a_partition_have_a_schema_with_such_a_default(db, pair):
    db.sql(TYPES + KEYED.format("w int DEFAULT (made(1)).a") + " PARTITION BY LIST (id)")
    db.sql("CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t (id) VALUES (1)")
    add(db, format="debezium", options={"on.rewrite": "copy"})
    pair[0].sql("BEGIN; ALTER TYPE c RENAME ATTRIBUTE z TO y")
    pair[1].sql(IMPATIENT)
    pair[1].sql("TRUNCATE t1")
    pair[0].sql("COMMIT")
    db.flush()
    ops = db.column("SELECT value ->> 'op' FROM cdc.consume_raw('s:t') WHERE value IS NOT NULL")
    assert ops == ["r", "d"]


def test_a_locked_table_whose_row_type_is_used(db, pair):
    db.sql(TYPES + "CREATE TABLE other (a int);" + KEYED.format("v other DEFAULT '(1)'"))
    add(db)
    pair[0].sql("BEGIN; LOCK other")
    pair[1].sql(IMPATIENT)
    pair[1].sql(ADD_LABEL)
    pair[0].sql("ALTER TABLE other RENAME a TO b; COMMIT")
    assert_sound(db)


def test_the_lock_changes_hands_while_the_table_is_described(db, pair):
    """Each commit empties the type cache, and the next transaction has the lock at once."""
    columns = ", ".join(f"v{n} int DEFAULT (made({n})).a" for n in range(300))
    db.sql(TYPES + KEYED.format(columns))
    db.sql("SELECT cdc.catalog_snapshot('t')")
    rounds, stop = [], Event()

    def verify(session):
        session.sql("SET lock_timeout = '2s'")
        while not stop.is_set():
            rounds.append(faults(session))

    with db.session() as third, ThreadPoolExecutor(2) as pool:
        holder, heir = pair
        alter = "BEGIN; ALTER TYPE c ADD ATTRIBUTE y int; ALTER TYPE c DROP ATTRIBUTE y"
        holder.sql(alter)
        verifying = pool.submit(verify, third)
        try:
            for _ in range(20):
                queued = pool.submit(heir.sql, alter)
                db.wait_for(f"{WAITING} AND mode = 'AccessExclusiveLock'", equals=1)
                holder.sql("COMMIT")
                queued.result()
                holder, heir = heir, holder
                done = len(rounds)
                wait_until(lambda done=done: len(rounds) > done or verifying.done())
        finally:
            stop.set()
            holder.sql("COMMIT")
        verifying.result()
    assert not any(rounds)
