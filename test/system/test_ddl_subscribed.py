"""A subscription whose triggers run DDL between the rows that it applies."""

import pytest

from rig.ddl import add, definitions, versioned

pytestmark = pytest.mark.usefixtures("stream")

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


def apply(db, origin, *steps):
    """One transaction of rows, given by their keys, and commands."""
    commands = [step for step in steps if isinstance(step, str)]
    origin.sql("BEGIN")
    for step in steps:
        target = "command (ddl)" if isinstance(step, str) else "t"
        origin.sql(f"INSERT INTO {target} VALUES (%s)", step)
    origin.sql("COMMIT")
    db.wait_for("SELECT count(*) FROM command", equals=len(commands))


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
    assert [row["id"] for _, row in versioned(db, "s:command")] == [1, 2, 3]
    db.sql("INSERT INTO t VALUES (5)")
    assert versioned(db)[-1] == (3, {"id": 5, "n": None})
