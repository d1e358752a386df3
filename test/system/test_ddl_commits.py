"""DDL that commits at the worst moment: during another's commit, or amid its rows."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from test_ddl import add, faults, versioned
from test_ddl_concurrent import (
    assert_labels_are_named,
    assert_sound,
    db,
    definitions,
    history,
    hued,
    labels,
    pair,
)
from test_ddl_overlaps import RENAME, waiting

from rig import replay

__all__ = ["db", "pair"]

# How a table comes to use an object, and a change of that object which its definition shows.
MEETINGS = [
    ("ALTER TABLE t ADD h hue; INSERT INTO t VALUES (1, 'red')", RENAME),
    ("ALTER TABLE t ADD h spot[]; INSERT INTO t VALUES (1, '{(red)}')", RENAME),
    ("ALTER TABLE t ADD h spot", "ALTER TYPE hue SET SCHEMA side"),
    ("ALTER TABLE t ADD n small", "ALTER FUNCTION one RENAME TO unit"),
    ("ALTER TABLE t ADD o side.other", "ALTER SCHEMA side RENAME TO aside"),
]


def objects(db):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TYPE spot AS (h hue);
              CREATE FUNCTION one() RETURNS int IMMUTABLE RETURN 1;
              CREATE DOMAIN small AS int CHECK (VALUE <= one());
              CREATE SCHEMA side; CREATE TABLE side.other (a int); CREATE SEQUENCE counter;
              CREATE TABLE t (id int PRIMARY KEY)""")
    add(db)
    db.flush()


def assert_same_values(db):
    """By their text, whatever their type."""
    db.flush()
    assert not faults(db)
    assert str(replay(db.read("s:t"))).count("pink") == str(db.rows("TABLE t")).count("pink")


@pytest.mark.parametrize("prepared", [0, 1])
@pytest.mark.parametrize("statements", MEETINGS)
def test_a_commit_takes_its_turn_behind_a_prepared_one(db, pair, statements, prepared):
    objects(db)
    for session, statement in zip(pair, statements, strict=True):
        session.sql(f"BEGIN; SET LOCAL lock_timeout = '1ms'; {statement}")
    pair[prepared].sql("PREPARE TRANSACTION 'first'")
    with waiting(db, pair[1 - prepared], "COMMIT"):
        db.sql("COMMIT PREPARED 'first'")
    assert len(history(db)) == 3
    assert_same_values(db)


@pytest.mark.parametrize("prepared", [0, 1])
@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE side.other ADD b int",
        "ALTER SEQUENCE counter RENAME TO tally",
        "ALTER FUNCTION one RENAME TO unit",
        "ALTER SCHEMA below RENAME TO under",
    ],
)
def test_a_baseline_takes_its_turn_too(db, pair, ddl, prepared):
    objects(db)
    db.sql("""CREATE SCHEMA below;
              CREATE TABLE u (n int DEFAULT nextval('counter') + one(), o side.other)
                  PARTITION BY LIST (n);
              CREATE TABLE below.u1 PARTITION OF u DEFAULT""")
    pair[0].sql("BEGIN; SELECT cdc.catalog_snapshot('u')")
    pair[1].sql(f"BEGIN; {ddl}")
    pair[prepared].sql("PREPARE TRANSACTION 'first'")
    with waiting(db, pair[1 - prepared], "COMMIT"):
        db.sql("COMMIT PREPARED 'first'")
    assert len(history(db, "u")) == 2
    assert not faults(db)


def test_prepared_ddl_holds_up_no_other_table(db, pair):
    objects(db)
    db.sql("CREATE TABLE u (id int PRIMARY KEY, h hue); CREATE TABLE plain (id int)")
    add(db, "u", "s:u")
    pair[0].sql("""BEGIN; ALTER TABLE u ADD n int; ALTER FUNCTION one RENAME TO unit;
                   PREPARE TRANSACTION 'other'""")
    try:
        pair[1].sql("ALTER TABLE t ADD h hue; ALTER TABLE plain ADD n small")
    finally:
        db.sql("COMMIT PREPARED 'other'")
    assert not faults(db)


@pytest.mark.parametrize("many", ["tables", "types"])
def test_ddl_on_very_many_takes_few_locks(new_server, many):
    db = new_server({"max_connections": 20, "max_locks_per_transaction": 20}).create_database()
    db.sql("SELECT cdc.stream_create('s')")
    objects(db)
    others = ""
    for n in range(100):
        if many == "tables":
            db.sql(f"CREATE TABLE t{n} (h hue); SELECT cdc.catalog_snapshot('t{n}')")
        else:
            db.sql(f"CREATE TYPE e{n} AS ENUM ()")
            others += f"ALTER TYPE e{n} ADD VALUE 'v';"
    with db.session() as user:
        user.sql("BEGIN; ALTER TABLE t ADD h hue; INSERT INTO t VALUES (1, 'red')")
        db.sql(f"BEGIN; {others} {RENAME}; PREPARE TRANSACTION 'many'")
        locks = db.value("""SELECT count(*) FROM pg_locks
                            WHERE classid = 'cdc.table_version'::regclass AND pid IS NULL""")
        with waiting(db, user, "COMMIT"):
            db.sql("ALTER TABLE side.other ADD b int")
            db.sql("COMMIT PREPARED 'many'")
    assert locks < 10
    assert_sound(db)


def amid_rows(db, writer, statement, *others):
    """Commits each of the others when the statement calls gate() for the next time."""
    db.sql("""CREATE SEQUENCE gates;
              CREATE FUNCTION gate() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                  PERFORM pg_advisory_xact_lock(nextval('gates'));

                  -- A lock that is new to the transaction makes it take in the others' DDL.
                  PERFORM pg_relation_size(oid) FROM pg_class WHERE relname = 'pg_am';
                  RETURN true;
              END $$""")
    db.sql("SELECT pg_advisory_lock(n) FROM generate_series(1, %s) n", len(others))
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer.sql, statement)
        for n, other in enumerate(others, 1):
            db.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE objid = %s AND NOT granted", n)
            db.sql(other)
            db.sql("SELECT pg_advisory_unlock(%s)", n)
        written.result()


THREE_ROWS = """INSERT INTO t (id, h) SELECT n, CASE WHEN n = 2 OR gate() THEN
                    enum_last(CASE WHEN n < 0 THEN enum_first(NULL::hue) END) END
                FROM generate_series(2, 4) n"""


def changes(db):
    return [r for r in db.read("s:t") if r.op != "r"]


@pytest.mark.parametrize("own", ["column", "type", "changelog"])
@pytest.mark.parametrize(
    "then",
    [
        "",
        "INSERT INTO t (id) VALUES (5);",
        "ALTER TABLE t DROP note; INSERT INTO t (id) VALUES (5);",
        "SAVEPOINT s; ALTER TABLE t DROP note; ROLLBACK TO s; ALTER TABLE t ADD x int;",
        "SELECT cdc.changelog_remove('t');",
    ],
)
def test_rows_name_labels_that_change_amid_their_statement(db, pair, own, then):
    steps = {
        "column": "ALTER TABLE t ADD n int",
        "type": "ALTER TABLE t ADD h hue",
        "changelog": """SELECT cdc.changelog_add('t', 's:t',
                                   options => '{"include.schema.changes": true}')""",
    }
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, note text)")
    for name in steps.keys() - {own}:
        db.sql(steps[name])
    db.flush()
    statement = f"BEGIN; {steps[own]}; {THREE_ROWS}; {then} COMMIT"
    amid_rows(db, pair[0], statement, RENAME, "ALTER TYPE hue ADD VALUE 'blue'")
    assert_labels_are_named(db)
    first = [r.json["after"] for r in changes(db)][:3]
    assert [(row["id"], row["h"], "note" in row) for row in first] == [
        (2, "red", True),
        (3, "pink", True),
        (4, "blue", True),
    ]
    assert not faults(db)


@pytest.mark.parametrize("call", ["remove(changelog => 's:t')", "move('s:t', 'u')"])
def test_rows_name_new_labels_after_a_call_and_a_write_were_rolled_back(db, pair, call):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue);
              CREATE TABLE u (LIKE t INCLUDING ALL); SELECT cdc.catalog_snapshot('t')""")
    add(db, "u", "s:u")
    db.flush()
    statement = f"""BEGIN; ALTER TABLE t ADD n int; SELECT cdc.changelog_add('t', 's:t');
        SAVEPOINT s; SELECT cdc.changelog_{call}; INSERT INTO t VALUES (9); ROLLBACK TO s;
        {THREE_ROWS}; COMMIT"""
    amid_rows(db, pair[0], statement, RENAME, "ALTER TYPE hue ADD VALUE 'blue'")
    assert_labels_are_named(db)


def test_held_changes_are_the_same_as_others(db, pair):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, gone int, h hue, big text, u uuid, x float8)
                  PARTITION BY LIST (id);
              ALTER TABLE t DROP gone; ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
              CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1, 2, 3);
              CREATE TABLE t2 PARTITION OF t DEFAULT; ALTER TABLE t2 REPLICA IDENTITY FULL""")
    add(db)
    db.flush()
    big = "repeat('x', 9000)"
    script = f"""INSERT INTO t SELECT n, 'red', {big}, md5(n::text)::uuid, n / 3.0
                     FROM unnest('{{1, 2, 11, 12}}'::int[]) n;
                 WITH up AS (UPDATE t SET x = NULL WHERE id IN (1, 11) AND {{gate}}),
                      more AS (INSERT INTO t SELECT 3, 'red', {big}, NULL, 0 WHERE {{gate}})
                 DELETE FROM t WHERE id IN (2, 12) AND {{gate}}; TRUNCATE t"""
    own = "BEGIN; ALTER TABLE t ALTER x SET DEFAULT {}; "
    db.sql(own.format(1) + script.replace("{gate}", "random() < 1") + "; COMMIT")
    statement = own.format(2) + script.replace("{gate}", "gate()") + "; COMMIT"
    amid_rows(db, pair[0], statement, "ALTER TYPE hue ADD VALUE 'blue'")
    db.flush()

    def of_versions(*versions):
        records = [r for r in db.read("s:t") if int(r.headers["cdc.version"]) in versions]
        bodies = [r.json and (r.op, r.json["before"], r.json["after"]) for r in records]
        return [(r.partition, r.key, body) for r, body in zip(records, bodies, strict=True)]

    assert of_versions(2) == of_versions(3, 5)
    assert {body[0] for _, _, body in of_versions(5) if body} == set("cudt")


def test_rows_name_an_attribute_that_is_added_amid_their_statement(db, pair):
    db.sql("""CREATE TYPE spot AS (a int); CREATE TABLE t (id int PRIMARY KEY, s spot);
              CREATE TABLE source (LIKE t); INSERT INTO source VALUES (1, '(1)'), (2, '(2)')""")
    statement = """BEGIN; SELECT cdc.changelog_add('t', 's:t');
                   INSERT INTO t SELECT * FROM source WHERE id = 1 OR gate(); COMMIT"""
    db.flush()
    amid_rows(db, pair[0], statement, "ALTER TYPE spot ADD ATTRIBUTE b int")
    db.flush()
    named = [(r.headers["cdc.version"], r.json["after"]["s"]) for r in changes(db)]
    assert sorted(named) == [("1", "(1)"), ("2", "(2,)")]


def test_rows_name_a_schema_that_is_renamed_amid_their_statement(db, pair):
    db.sql("CREATE SCHEMA old; CREATE TABLE old.t (id int PRIMARY KEY)")
    add(db, "old.t")
    statement = """BEGIN; ALTER TABLE old.t ADD n int;
                   INSERT INTO old.t SELECT n FROM generate_series(1, 2) n WHERE n = 1 OR gate();
                   COMMIT"""
    amid_rows(db, pair[0], statement, "ALTER SCHEMA old RENAME TO new")
    db.flush()
    recorded = definitions(db, "new.t")
    named = [
        (recorded[int(r.headers["cdc.version"])]["schema"], r.json["source"]["schema"])
        for r in changes(db)
    ]
    assert sorted(named) == [("new", "new"), ("old", "old")]


@pytest.mark.parametrize("names", ["u", "ut"])
def test_rows_name_a_parent_that_is_renamed_amid_their_statement(db, pair, names):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, h hue) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (0)""")
    add(db, propagate_existing_data=False)
    db.flush()
    pair[0].sql("INSERT INTO t1 VALUES (1)")
    statement = f"""BEGIN; ALTER TYPE hue ADD VALUE 'blue';
        INSERT INTO t1 SELECT n FROM generate_series(2, {2 + len(names)}) n WHERE n = 2 OR gate();
        DROP TABLE {names[-1]}; COMMIT"""
    renames = [f"ALTER TABLE {a} RENAME TO {b}" for a, b in pairwise("t" + names)]
    amid_rows(db, pair[0], statement, *renames)
    db.flush()
    recorded = definitions(db)
    rows = [r for r in changes(db) if r.op == "c"]
    assert len(rows) == 2 + len(names)
    for row in rows:
        assert recorded[int(row.headers["cdc.version"])]["name"] == row.json["source"]["table"]


@pytest.mark.parametrize("ddl", ["ALTER TABLE t DROP note", "DROP TABLE t"])
@pytest.mark.parametrize("altered_by", ["transaction", "trigger"])
def test_rows_of_a_start_trigger_are_sent_before_its_ddl(db, pair, ddl, altered_by):
    hued(db)
    alter = {altered_by: "ALTER TABLE t ADD n int;"}
    db.sql(f"""CREATE FUNCTION early() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                   IF current_setting('test.fires', true) = 'on' THEN
                       SET test.fires = off; {alter.get("trigger", "")} {THREE_ROWS};
                   END IF;
               END $$;
               CREATE EVENT TRIGGER early ON ddl_command_start EXECUTE FUNCTION early()""")
    db.flush()
    statement = f"BEGIN; {alter.get('transaction', '')} SET test.fires = on; {ddl}; COMMIT"
    amid_rows(db, pair[0], statement, RENAME, "ALTER TYPE hue ADD VALUE 'blue'")
    assert_labels_are_named(db)
    sent = [r.json["after"] for r in changes(db)]
    assert [(row["id"], "note" in row) for row in sent] == [(n, True) for n in (2, 3, 4)]


def test_a_function_alters_the_type_amid_its_own_statements_rows(db, pair):
    hued(db)
    db.sql("""CREATE TYPE size AS ENUM ('s'); ALTER TABLE t ADD z size;
              CREATE FUNCTION grow() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
                  ALTER TYPE size RENAME VALUE 's' TO 'small'; RETURN true; END $$""")
    statement = """INSERT INTO t (id, h, z) SELECT n, 'red', 's' FROM generate_series(2, 4) n
                   WHERE CASE n WHEN 2 THEN true WHEN 3 THEN grow() ELSE gate() END"""
    amid_rows(db, pair[0], statement, RENAME)
    assert_labels_are_named(db)
    assert_sound(db)


@pytest.mark.parametrize("then", ["ALTER TABLE t DROP note", "DROP TABLE t"])
def test_rows_are_released_though_the_label_has_its_old_name_again(db, pair, then):
    hued(db)
    db.flush()
    statement = f"BEGIN; ALTER TABLE t ADD n int; {THREE_ROWS}; {then}; COMMIT"
    amid_rows(db, pair[0], statement, RENAME, "ALTER TYPE hue RENAME VALUE 'pink' TO 'red'")
    assert_labels_are_named(db)
    assert [(r.json["after"]["id"], r.json["after"]["h"]) for r in changes(db)] == [
        (n, "red") for n in (2, 3, 4)
    ]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_held_rows_are_counted_in_their_transaction_and_pass_no_limit(db, pair, format):
    db.server.set({"temp_file_limit": "100kB"})
    hued(db, format=format, options={"provide.transaction.metadata": True})
    db.flush()
    statement = """BEGIN; ALTER TABLE t ADD n int;
        INSERT INTO t (id, h, note) SELECT n, 'red', repeat('x', 1000)
        FROM generate_series(2, 301) n WHERE CASE WHEN n = 3 THEN gate() ELSE true END; COMMIT"""
    amid_rows(db, pair[0], statement, "ALTER TYPE hue ADD VALUE 'blue'")
    db.flush()
    read = "SELECT value FROM cdc.consume_raw(%s, max_records => 1000)"
    orders = [v["transaction"]["total_order"] for v in db.column(read, "s:t") if v["op"] == "c"]
    assert orders == list(range(1, 301))
    assert db.column(read, "s:transaction")[-1]["event_count"] == 300


@pytest.mark.parametrize("by_another", [False, True])
@pytest.mark.parametrize("then", ["ALTER TABLE t ADD m int", "DROP TABLE t"])
def test_a_truncate_between_an_alter_type_and_more_ddl_is_sent(db, pair, by_another, then):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, h hue) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t DEFAULT""")
    add(db)
    pair[0].sql("BEGIN; ALTER TABLE t ADD n int; INSERT INTO t1 VALUES (2); CREATE TABLE x ()")
    pair[by_another].sql("ALTER TYPE hue ADD VALUE 'blue'")
    pair[0].sql(f"TRUNCATE t; {then}; COMMIT")
    db.flush()
    _, truncate = db.read("s:t")
    named = definitions(db)[int(truncate.headers["cdc.version"])]
    assert (truncate.op, labels(named), len(named["columns"])) == ("t", ["red", "blue"], 3)


def test_a_captured_partition_is_written_through_its_parent(db, pair):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE r (id int PRIMARY KEY, h hue) PARTITION BY LIST (id);
              CREATE TABLE t PARTITION OF r DEFAULT""")
    add(db)
    pair[0].sql("BEGIN; ALTER TABLE r ADD n int")
    pair[1].sql("ALTER TYPE hue ADD VALUE 'green'")
    statement = THREE_ROWS.replace("INTO t", "INTO r") + "; ALTER TABLE r DROP n; COMMIT"
    amid_rows(db, pair[0], statement, "ALTER TYPE hue ADD VALUE 'blue'")
    assert_labels_are_named(db)
    assert [r.json["after"]["h"] for r in changes(db)] == ["green", "blue", "blue"]


@pytest.mark.parametrize(
    "step",
    [
        "INSERT INTO t VALUES (i); COMMENT ON TABLE scratch IS 'x'",
        "BEGIN INSERT INTO t VALUES (1); EXCEPTION WHEN unique_violation THEN NULL; END",
    ],
)
def test_writes_after_ddl_do_not_rewrite_the_draft_each_time(db, step):
    hued(db)
    db.sql(f"""BEGIN; CREATE TABLE scratch (); ALTER TABLE t ADD n int;
               DO $$ BEGIN FOR i IN 2..101 LOOP {step}; END LOOP; END $$""")
    updates = db.value("SELECT pg_stat_get_xact_tuples_updated('cdc.changelog_draft'::regclass)")
    db.sql("COMMIT")
    assert updates < 10


@pytest.mark.parametrize("seed", [0, 1])
def test_renames_writers_and_calls_race(db, seed):
    """No statement may fail, whichever way the threads meet."""
    db.sql("""CREATE TYPE hue AS ENUM ('hue0'); CREATE TYPE size AS ENUM ('size0');
              CREATE TABLE t (id serial PRIMARY KEY, h hue, z size)""")
    add(db, options={"include.schema.changes": True})
    write = """INSERT INTO t (h, z) SELECT enum_first(NULL::hue), enum_first(NULL::size)
               FROM generate_series(1, 20)"""
    start = threading.Barrier(4)

    def rename(type):
        return lambda n: f"ALTER TYPE {type} RENAME VALUE '{type}{n}' TO '{type}{n + 1}'; {write}"

    def call(n, rng=random.Random(seed)):  # noqa: B008
        verb = rng.choice(["pause", "resume", "resume"])
        return f"SELECT cdc.changelog_{verb}('t'); {write}"

    def run(statement):
        with db.session() as session:
            start.wait()
            for n in range(60):
                session.sql(statement(n))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [rename("hue"), rename("size"), lambda _: write, call]))
    db.sql("SELECT cdc.changelog_resume('t')")
    assert_sound(db)
    assert_labels_are_named(db)
    assert labels(definitions(db)[versioned(db)[-1][0]]) == ["hue60"]
    published = {record.json["version"] for record in db.read("s:schema-changes")}
    assert published == definitions(db).keys()
