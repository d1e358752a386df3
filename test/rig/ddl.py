"""For tests that alter table `t`, which is captured to the local topic s:t."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .records import replay

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


RENAME = "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'"


def add(db, table="t", topic="s:t", **arguments):
    named = "".join(f", {name} => %s" for name in arguments)
    db.sql(f"SELECT cdc.changelog_add(%s, %s{named})", table, topic, *arguments.values())
    db.flush()


def said(db, statement):
    db.notices.clear()
    db.sql(statement)
    return "\n".join(db.notices)


def state(db, topic="s:t"):
    query = "SELECT state, last_error FROM cdc.changelog_list() WHERE changelog = %s"
    return db.rows(query, topic)[0]


def versioned(db, topic="s:t"):
    db.flush()
    return [(int(r.headers["cdc.version"]), r.json["after"]) for r in db.read(topic)]


def faults(db):
    return db.rows("SELECT * FROM cdc.catalog_verify() WHERE NOT ok")


def hiding_changelog(db):
    db.sql("""CREATE TABLE t (gone int, id int PRIMARY KEY, card text, pin text, note text, n int);
              ALTER TABLE t DROP gone, REPLICA IDENTITY FULL""")
    add(db, mask={"card": "redact"}, exclude_columns=["pin"], filter="n > 0")


def ops_after(db, statement, topic="s:t"):
    """The notices of the statement, and the operations that it causes."""
    db.flush()
    before = len(db.read(topic))
    notices = said(db, statement)
    db.flush()
    return notices, "".join(record.op or "" for record in db.read(topic)[before:])


def partitioned(db, **arguments):
    """Leaves a (ids 1 and 2, in another column order) and side.b1 (11, below b)."""
    db.sql("""CREATE SCHEMA side;
              CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
              CREATE TABLE a (v text, id int NOT NULL);
              ALTER TABLE t ATTACH PARTITION a FOR VALUES FROM (0) TO (10);
              CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
              CREATE TABLE side.b1 PARTITION OF b FOR VALUES FROM (10) TO (15);
              INSERT INTO t VALUES (1, 'a'), (2, 'b'), (11, 'c')""")
    add(db, **arguments)


def hued(db, **arguments):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, h hue, card text, note text);
              INSERT INTO t VALUES (1, 'red', 'secret', 'plain')""")
    add(db, **arguments)


def history(db, table="t"):
    return db.rows("SELECT version, change FROM cdc.catalog_history(%s)", table)


def definitions(db, table="t"):
    return dict(db.rows("SELECT version, definition FROM cdc.catalog_history(%s)", table))


def labels(definition, type="public.hue"):
    return next(c["types"][type]["labels"] for c in definition["columns"] if c["type"] == type)


def assert_sound(db, table="t", topic="s:t"):
    db.flush()
    assert state(db, topic) == ("replicating", None)
    assert replay(db.read(topic)) == db.table(table)
    assert not faults(db)


def assert_labels_are_named(db, table="t", topic="s:t"):
    """Each record has the columns of the version that it names, and labels that are in it."""
    recorded = definitions(db, table)
    rows = [(version, row) for version, row in versioned(db, topic) if row]
    assert rows
    for version, row in rows:
        columns = recorded[version]["columns"]
        assert list(row) == [column["name"] for column in columns]
        for column in columns:
            known = column.get("types", {}).get(column["type"], {}).get("labels")
            assert not known or row[column["name"]] in [None, *known], (version, row)


@contextmanager
def waiting(db, session, statement, condition=f"SELECT ({WAITING}) > 0"):
    """The statement waits when the block begins, and must succeed after it."""
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(session.sql, statement)
        db.wait_for(condition)
        yield
        result.result()


def capture_orders(db, stream_arguments=""):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text)")
    db.sql(f"SELECT cdc.stream_create('shop' {stream_arguments})")
    db.sql("SELECT cdc.changelog_add('orders', 'shop')")
    db.flush()
