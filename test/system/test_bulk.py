"""Bulk writes to uncaptured tables stay out of the reorder buffer, and nothing else does."""

import pytest

from rig import replay

ROWS = 20_000
LARGE = "(SELECT string_agg(md5(g || '.' || n), '') FROM generate_series(1, 200) n)"
SERIES = f"SELECT g, 'x' FROM generate_series(1, {ROWS}) g"


@pytest.fixture
def db(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v text);
              CREATE TABLE bulk (LIKE t INCLUDING ALL);
              SELECT cdc.stream_create('log'); SELECT cdc.changelog_add('t', 'log')""")
    db.flush()
    return db


def decoded_bytes(db):
    """What the reorder buffer has passed on, to the end of all that has committed."""
    db.sql("INSERT INTO t SELECT coalesce(min(id), 0) - 1 FROM t")
    db.flush()
    return db.value("SELECT total_bytes FROM pg_stat_replication_slots")


def topic_rows(db, table):
    db.flush()
    return {key: row["v"] for (key,), row in replay(db.read(f"log:public.{table}")).items()}


@pytest.mark.parametrize(
    "load",
    [
        f"INSERT INTO bulk {SERIES}",
        f"SAVEPOINT s; INSERT INTO bulk {SERIES} ON CONFLICT DO NOTHING",
        f"INSERT INTO bulk {SERIES}; UPDATE bulk SET v = 'y'; DELETE FROM bulk",
        f"INSERT INTO bulk SELECT g, {LARGE} FROM generate_series(1, 1500) g",
    ],
    ids=["insert", "upsert", "update", "toast"],
)
def test_a_load_is_skipped_and_the_rest_of_its_transaction_is_not(db, load):
    before = decoded_bytes(db)
    db.sql(f"BEGIN; {load}; INSERT INTO t SELECT g, {LARGE} FROM generate_series(1, 3) g; COMMIT")
    assert 0 < decoded_bytes(db) - before < 1_200_000
    assert topic_rows(db, "t") == dict(db.rows("SELECT * FROM t"))


@pytest.mark.parametrize(
    "capture",
    [
        "SELECT cdc.changelog_add('bulk', 'log')",
        "SAVEPOINT s; SELECT cdc.changelog_add('bulk', 'log'); RELEASE s",
    ],
)
def test_a_load_that_goes_on_after_changelog_add(db, capture):
    db.sql(f"BEGIN; INSERT INTO bulk {SERIES}; {capture}; UPDATE bulk SET v = 'y'; COMMIT")
    db.wait_for_state("log:public.bulk", "replicating")
    assert sum(record.op == "u" for record in db.read("log:public.bulk")) == ROWS
    assert topic_rows(db, "bulk") == dict(db.rows("SELECT * FROM bulk"))


def test_the_table_is_judged_as_of_the_load(db):
    """Capture reads this WAL when the partition has long left its captured parent."""
    db.sql("CREATE TABLE parent (LIKE t INCLUDING ALL) PARTITION BY RANGE (id)")
    db.sql("SELECT cdc.changelog_add('parent', 'log')")
    db.sql("ALTER TABLE parent ATTACH PARTITION bulk DEFAULT")
    db.wait_for_state("log:public.parent", "replicating")
    db.server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT active FROM pg_replication_slots")
    db.sql(f"INSERT INTO bulk {SERIES}")
    db.sql("ALTER TABLE parent DETACH PARTITION bulk")
    db.sql("UPDATE bulk SET v = 'y'")
    db.server.set({"cdc.enabled": None})
    db.flush()
    ops = [record.op for record in db.read("log:public.parent")]
    assert (ops.count("c"), ops.count("u")) == (ROWS, 0)
