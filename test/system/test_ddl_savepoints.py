"""DDL and calls that are rolled back to a savepoint, which decoding must take no notice of."""

import random

import pytest

from rig.cache import CHECKOUT
from rig.ddl import add, assert_labels_are_named, faults, hued, state, versioned

pytestmark = pytest.mark.usefixtures("stream")

ALTER = "ALTER TABLE t RENAME card TO {0}; ALTER TABLE t ADD {0}_too int"
UNDO = "ROLLBACK TO s; RELEASE s"
VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) pg_attribute, pg_class, cdc.changelog"
KNOWN_RELEASES = (150020, 180006)
COLUMNS = """SELECT attname FROM pg_attribute
             WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


@pytest.mark.parametrize(
    "undone",
    [
        "SAVEPOINT s; {}; ROLLBACK TO s",
        "SAVEPOINT s; {}; SAVEPOINT i; INSERT INTO t VALUES (9); RELEASE i; ROLLBACK TO s",
        "SAVEPOINT s; SAVEPOINT i; {}; RELEASE i; ROLLBACK TO s",
    ],
)
def test_later_ddl_does_not_show_in_earlier_rows(db, undone):
    hued(db, mask={"card": "redact"})
    db.flush()
    db.sql(VACUUM)
    with db.session() as writer, db.session() as other:
        writer.sql("BEGIN; SAVEPOINT kept; ALTER TABLE t ADD n int; RELEASE kept")
        other.sql("BEGIN; CREATE TABLE u (); SAVEPOINT s; ALTER TABLE u ADD n int; ROLLBACK TO s")
        writer.sql(undone.format(ALTER.format("undone")))
        other.sql("COMMIT")
        db.sql(VACUUM)
        writer.sql(f"""ALTER TABLE t DROP note; INSERT INTO t VALUES (2, 'red', 'secret');
                       {ALTER.format("pan")}; INSERT INTO t VALUES (3, 'red', 'secret'); COMMIT""")
    assert_labels_are_named(db)
    rows = [row for _, row in versioned(db)]
    assert [list(row)[2:] for row in rows[1:]] == [["card", "n"], ["pan", "n", "pan_too"]]
    assert "secret" not in str(rows)
    assert state(db) == ("replicating", None)


@pytest.mark.parametrize(
    "calls",
    [
        ["edit('t', options => '{}')"] * 4,
        ["pause('t')", "resume('t')", "pause('t')", "resync('t')"],
    ],
)
def test_rows_are_sent_after_a_call_that_follows_a_rolled_back_one(db, calls):
    hued(db)
    db.flush()
    db.sql(
        """BEGIN; SAVEPOINT s; {}; RELEASE s; {}; SAVEPOINT s; {}; ROLLBACK TO s; RELEASE s; {};
           INSERT INTO t VALUES (2); COMMIT""".format(*(f"SELECT cdc.changelog_{c}" for c in calls))
    )
    db.flush()
    assert [record.json["after"]["id"] for record in db.read("s:t") if record.op == "c"] == [2]


def random_steps(rng, columns, n):
    """The first two columns stay, and the third is the masked one."""
    steps = [
        f"ALTER TABLE t ADD c{n} int",
        f"ALTER TABLE t RENAME {columns[2]} TO card{n}",
        f"ALTER TYPE hue ADD VALUE 'v{n}'",
        "SELECT cdc.changelog_edit('t', options => '{}')",
        f"SELECT cdc.changelog_{rng.choice(['pause', 'resume'])}('t')",
        f"SET test.fires = {rng.choice(['ddl_command_start', 'sql_drop', 'ddl_command_end'])}",
        *["SELECT put()"] * 3,
    ]
    if len(columns) > 3:
        last = columns[-1]
        steps += [f"ALTER TABLE t DROP {last}", f"ALTER TABLE t DROP {last}, ADD {last} int"]
    return steps


@pytest.mark.parametrize("seed", range(4))
def test_random_ddl_savepoints_and_triggers_lose_and_unmask_nothing(db, seed):
    rng = random.Random(seed)
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TABLE written (id int);
              CREATE TABLE t (id serial PRIMARY KEY, h hue, card text DEFAULT 'secret');
              CREATE FUNCTION put() RETURNS void LANGUAGE sql AS $$
                  WITH new AS (INSERT INTO t DEFAULT VALUES RETURNING id)
                  INSERT INTO written TABLE new $$;
              CREATE FUNCTION fire() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                  IF current_setting('test.fires', true) = tg_event THEN PERFORM put(); END IF;
              END $$""")
    for event in ("ddl_command_start", "sql_drop", "ddl_command_end"):
        db.sql(f"CREATE EVENT TRIGGER {event} ON {event} EXECUTE FUNCTION fire()")
    add(db, mask={"card": "redact"})
    db.flush()

    with db.session() as writer:
        writer.sql("BEGIN")
        depth = 0
        for n in range(120):
            steps = random_steps(rng, writer.column(COLUMNS), n) + ["SAVEPOINT s"] * 2
            steps += ["RELEASE s", *[UNDO] * 3] if depth else ["COMMIT AND CHAIN"]
            step = rng.choice(steps)
            depth += (step == "SAVEPOINT s") - step.endswith("RELEASE s")
            writer.sql(step)
            if step == UNDO:
                db.sql(VACUUM)
        writer.sql("SELECT cdc.changelog_resume('t'); COMMIT")

    assert_labels_are_named(db)
    records = db.read("s:t")
    inserted = [record.json["after"]["id"] for record in records if record.op == "c"]
    assert inserted == db.column("TABLE written ORDER BY id")
    assert "secret" not in str([record.json for record in records])
    assert state(db) == ("replicating", None) and not faults(db)


def test_the_reproduction_for_upstream(server):
    """The fault shows on just the releases for which decode/rollback.c mends it."""
    if server.admin.value("SHOW debug_assertions") == "on":
        pytest.skip("the fault crashes a server that has assertions")
    with server.create_database(extension=False) as db:
        done = db.run("psql", "-XAtq", "-f", CHECKOUT / "test/upstream/savepoint.sql")
        release = int(db.value("SHOW server_version_num"))
    is_right = "card[text]:'first' n[integer]:null\n" in done.stdout
    assert is_right or "'first'" in done.stdout or "in the change callback" in done.stderr
    assert is_right == (150020 <= release < 160000) or release not in KNOWN_RELEASES
