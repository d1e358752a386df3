"""A subscription whose triggers run DDL between the rows that it applies."""

import pytest
from test_ddl import add, faults, versioned
from test_ddl_concurrent import assert_labels_are_named, db, definitions

__all__ = ["db"]

TRIGGER = """CREATE TABLE command (id serial PRIMARY KEY, ddl text);
    CREATE FUNCTION run() RETURNS trigger LANGUAGE plpgsql SET search_path = public AS $$ BEGIN
        EXECUTE NEW.ddl; RETURN NEW;
    END $$;
    CREATE TRIGGER run AFTER INSERT ON command FOR EACH ROW EXECUTE FUNCTION run();
    ALTER TABLE command ENABLE ALWAYS TRIGGER run"""


@pytest.fixture
def origin(db, server, request):
    """It publishes `t`, and `command`, whose rows the subscriber runs."""
    db.sql(f"""CREATE TYPE hue AS ENUM ('red'); {TRIGGER};
               CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY LIST (id);
               CREATE TABLE t1 PARTITION OF t DEFAULT""")
    add(db, "command", "s:command")
    db.flush()
    with server.create_database(extension=False) as origin:
        origin.sql("""CREATE TABLE command (id serial PRIMARY KEY, ddl text);
                      CREATE TABLE t (id int PRIMARY KEY)""")
        isolation = getattr(request, "param", "read committed")
        db.sql(f"ALTER DATABASE {db.name} SET default_transaction_isolation = '{isolation}'")
        with db.subscription(origin, "synchronous_commit = on", "two_phase"):
            yield origin


def apply(db, origin, *steps, meanwhile=None):
    """One transaction of rows, given by their keys, and commands.  It pauses after the first."""
    commands = [step for step in steps if isinstance(step, str)]
    db.sql("SELECT pg_advisory_lock(7)")
    origin.sql("BEGIN")
    for step in (steps[0], "SELECT pg_advisory_xact_lock(7)", *steps[1:]):
        target = "command (ddl)" if isinstance(step, str) else "t"
        origin.sql(f"INSERT INTO {target} VALUES (%s)", step)
    origin.sql("COMMIT")
    db.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE objid = 7 AND NOT granted")
    if meanwhile:
        db.sql(meanwhile)
    db.sql("SELECT pg_advisory_unlock(7)")
    db.wait_for("SELECT count(*) FROM command", equals=len(commands) + 1)


@pytest.mark.parametrize("then", ["SELECT", "ALTER TABLE t DROP note", "DROP TABLE t"])
@pytest.mark.parametrize("last", ["column", "type", "changelog"])
def test_rows_name_the_triggers_ddl_and_that_of_another(db, origin, last, then):
    steps = {
        "column": "ALTER TABLE t ADD n int",
        "type": "ALTER TABLE t ADD h hue; ALTER TABLE t ALTER h SET DEFAULT 'red'",
        "changelog": "SELECT cdc.changelog_add('t', 's:t')",
    }
    for name in steps.keys() - {last}:
        db.sql(steps[name])
    apply(db, origin, "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'", 2, then, meanwhile=steps[last])
    assert_labels_are_named(db)
    assert versioned(db)[0][1] == {"id": 2, "note": None, "n": None, "h": "pink"}
    assert not faults(db)


def test_rows_keep_their_order_and_versions_around_replicated_ddl(db, origin):
    add(db)
    steps = [1, "CREATE TABLE u (); ALTER TABLE u ADD n int", 2, "ALTER TABLE t DROP note", 3]
    apply(db, origin, *steps, "ALTER TABLE t ADD n int", 4)
    assert [(version, row["id"]) for version, row in versioned(db)] == [
        (1, 1),
        (1, 2),
        (2, 3),
        (3, 4),
    ]
    assert len(definitions(db)) == 3
    assert [row["id"] for _, row in versioned(db, "s:command")] == [1, 2, 3, 4]
    db.sql("INSERT INTO t VALUES (5)")
    assert versioned(db)[-1] == (3, {"id": 5, "n": None})


MIGRATION = """INSERT INTO command (ddl) VALUES
               ('CREATE TABLE {0} (); ALTER TABLE {0} ADD a int; ALTER TABLE {0} ADD b int')"""


@pytest.mark.parametrize("origin", ["read committed", "serializable"], indirect=True)
def test_prepared_ddl_on_other_tables_keeps_no_lock_of_ours(db, origin):
    add(db)
    db.wait_for("SELECT subtwophasestate = 'e' FROM pg_subscription")
    origin.sql(f"BEGIN; INSERT INTO t VALUES (1); {MIGRATION.format('u')}; PREPARE TRANSACTION 'p'")
    try:
        db.wait_for("SELECT count(*) FROM pg_prepared_xacts", equals=2)
        assert not db.rows("""SELECT FROM pg_locks WHERE mode = 'SIReadLock'
                              AND relation = 'cdc.followed_table'::regclass""")
        origin.sql(f"INSERT INTO t VALUES (2); {MIGRATION.format('v')}")
        db.wait_for("SELECT count(*) FROM t", equals=1)
    finally:
        origin.sql("COMMIT PREPARED 'p'")
    db.wait_for("SELECT count(*) FROM t", equals=2)
    assert [row["id"] for _, row in versioned(db)] == [2, 1]
