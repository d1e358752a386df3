"""Open transactions that alter the same captured table, none of which may wait or fail for it."""

import random
from contextlib import ExitStack

import psycopg
import pytest
from test_consume import columns_of, contents
from test_ddl import add, faults, state, versioned
from test_ddl_rows import partitioned

from rig import replay

ISOLATION = ["read committed", "repeatable read", "serializable"]


@pytest.fixture
def db(db):
    db.sql("SELECT cdc.stream_create('s')")
    return db


@pytest.fixture
def pair(db):
    """Two sessions. One thread drives both, so a wait can only end in the timeout."""
    with db.session() as first, db.session() as second:
        for session in (first, second):
            session.sql("SET statement_timeout = '20s'")
        yield first, second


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


def await_no_drafts(db):
    db.wait_for("SELECT count(*) FROM cdc.changelog_draft", equals=0)


def assert_sound(db, table="t", topic="s:t"):
    db.flush()
    assert state(db, topic) == ("replicating", None)
    assert replay(db.read(topic)) == db.table(table)
    assert not faults(db)
    await_no_drafts(db)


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


@pytest.mark.parametrize("isolation", ISOLATION)
def test_types_altered_in_opposite_orders_do_not_deadlock(db, pair, isolation):
    db.sql(";".join(f"CREATE TYPE {name} AS ENUM ()" for name in "wxyz"))
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, a w, b x);
              CREATE TABLE u (id int PRIMARY KEY, a y, b z)""")
    for table in "tu":
        add(db, table, f"s:{table}", options={"include.schema.changes": True})
    for session in pair:
        session.sql(f"BEGIN ISOLATION LEVEL {isolation}")
    for session, type in zip(pair * 2, "wyzx", strict=True):
        session.sql(f"ALTER TYPE {type} ADD VALUE 'v'")
    for session in pair:
        session.sql("COMMIT")

    db.sql("INSERT INTO t VALUES (1, 'v', 'v'); INSERT INTO u VALUES (1, 'v', 'v')")
    for table, types in [("t", "wx"), ("u", "yz")]:
        [(version, _)] = versioned(db, f"s:{table}")
        assert version == 4
        assert all(labels(definitions(db, table)[4], f"public.{t}") == ["v"] for t in types)
        assert_sound(db, table, f"s:{table}")
    published = [(r.json["topic"], r.json["version"]) for r in db.read("s:schema-changes")]
    assert sorted(published) == [(table, n) for table in "tu" for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE {t} ADD c{n} int",
        "ALTER TABLE {t} ADD c{n} int DEFAULT 1",
        "TRUNCATE {t}{n}",
        "DROP TABLE {t}{n}",
        "ALTER TABLE {t} DETACH PARTITION {t}{n}",
        "DROP TABLE IF EXISTS {t}",
    ],
)
def test_serializable_ddl_does_not_conflict_over_our_tables(db, pair, ddl):
    for table in "tu":
        db.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY) PARTITION BY LIST (id);
                   CREATE TABLE {table}1 PARTITION OF {table} FOR VALUES IN (1);
                   CREATE TABLE {table}2 PARTITION OF {table} FOR VALUES IN (2);
                   INSERT INTO {table} VALUES (1), (2)""")
        add(db, table, f"s:{table}", options={"include.schema.changes": True})
    for session in pair:
        session.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
    for n in (1, 2):
        for session, table in zip(pair, "tu", strict=True):
            session.sql(ddl.format(t=table, n=n))
    assert db.value("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'") == 0
    pair[0].sql("COMMIT")
    assert db.value("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'") == 0
    pair[1].sql("COMMIT")
    assert not faults(db)


@pytest.mark.parametrize("first_to_commit", ["type", "table"])
@pytest.mark.parametrize("first_to_alter", ["type", "table"])
def test_a_mask_follows_renames_beside_an_open_alter_type(
    db, pair, first_to_alter, first_to_commit
):
    hued(db, mask={"card": "redact"})
    db.sql("SELECT cdc.consume('s:t', 'live')")
    db.flush()
    sessions = dict(zip(["type", "table"], pair, strict=True))
    statements = {
        "type": "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'",
        "table": """ALTER TABLE t RENAME card TO tmp; ALTER TABLE t RENAME note TO card;
                    ALTER TABLE t RENAME tmp TO note""",
    }
    for name in sorted(sessions, key=lambda name: name != first_to_alter):
        sessions[name].sql(f"BEGIN; {statements[name]}")
    sessions.pop(first_to_commit).sql("COMMIT")
    [last] = sessions.values()
    last.sql("INSERT INTO t VALUES (2, 'pink', 'secret', 'plain'); COMMIT")

    rows = versioned(db)
    assert "secret" not in str(rows)
    newest = max(definitions(db))
    assert {version for version, row in rows if row["id"] == 2} == {newest}
    assert labels(definitions(db)[newest]) == ["pink"]
    assert db.rows("SELECT id, h::text, card FROM live ORDER BY id") == [
        (1, "pink", "plain"),
        (2, "pink", "plain"),
    ]
    assert not faults(db)


def test_a_consumer_traces_a_rename_past_a_version_that_did_not_see_it(db, pair):
    hued(db)
    db.sql("SELECT cdc.consume('s:t', 'live')")
    db.flush()
    pair[0].sql("BEGIN; ALTER TABLE t RENAME note TO remark; INSERT INTO t VALUES (2)")
    pair[1].sql("ALTER TYPE hue ADD VALUE 'blue'")
    pair[0].sql("COMMIT; INSERT INTO t VALUES (3, 'blue', '', 'new')")
    assert history(db)[1:] == [
        (2, "rename column note to remark"),
        (3, "alter type public.hue of column h"),
        (4, "alter type public.hue of column h"),
    ]
    assert [version for version, _ in versioned(db)] == [1, 2, 4]
    db.flush()
    assert columns_of(db, "live") == columns_of(db, "t")
    assert contents(db, "live") == contents(db, "t")


def await_old_writer(db):
    db.wait_for("SELECT waiting_on ~ 'before ALTER TYPE' FROM cdc.status WHERE worker = 'task'")


def test_a_writer_that_is_open_across_alter_type_names_each_version_in_turn(db, pair):
    hued(db)
    db.flush()
    pair[0].sql("BEGIN; INSERT INTO t VALUES (2, 'red')")
    pair[1].sql("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'; INSERT INTO t VALUES (3, 'pink')")
    await_old_writer(db)
    pair[0].sql("INSERT INTO t VALUES (4, 'pink'); COMMIT; INSERT INTO t VALUES (5, 'pink')")
    db.flush()
    inserts = [r for r in db.read("s:t") if r.op == "c"]
    assert [
        (r.json["after"]["id"], r.headers["cdc.version"], r.json["after"]["h"]) for r in inserts
    ] == [
        (3, "2", "pink"),
        (2, "1", "red"),
        (4, "2", "pink"),
        (5, "2", "pink"),
    ]
    assert_sound(db)


@pytest.mark.parametrize("key", ["id", "id, h"])
@pytest.mark.parametrize("is_prepared", [False, True])
def test_the_copy_after_alter_type_waits_for_old_writers_alone(db, pair, key, is_prepared):
    db.sql(f"""CREATE TYPE hue AS ENUM ('red');
               CREATE TABLE t (id int, h hue, PRIMARY KEY ({key})) PARTITION BY LIST (id);
               CREATE TABLE t1 PARTITION OF t DEFAULT""")
    add(db)
    db.flush()
    old, new = pair
    old.sql("BEGIN; INSERT INTO t1 VALUES (1, 'red')")
    if is_prepared:
        old.sql("PREPARE TRANSACTION 'old'")
    new.sql("BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE")
    db.sql("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'")
    await_old_writer(db)
    new.sql("INSERT INTO t VALUES (2, 'pink')")
    old.sql("COMMIT PREPARED 'old'" if is_prepared else "COMMIT")
    assert_sound(db)
    new.sql("COMMIT")
    assert_sound(db)


def test_a_later_copy_inherits_the_wait_for_old_writers(db, pair):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, h hue) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
              CREATE TABLE t2 (LIKE t); INSERT INTO t2 VALUES (2, 'red')""")
    add(db)
    db.flush()
    pair[0].sql("BEGIN; INSERT INTO t1 VALUES (1, 'red')")
    pair[1].sql("BEGIN; ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2)")
    db.sql("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'")
    await_old_writer(db)
    pair[1].sql("COMMIT")
    assert db.value("SELECT copy_awaits_writers FROM cdc.changelog")
    pair[0].sql("COMMIT")
    assert_sound(db)


def test_a_rollback_beside_a_commit_leaves_only_a_number_unused(db, pair):
    hued(db)
    pair[0].sql("BEGIN; ALTER TABLE t ADD gone int DEFAULT 1")
    pair[1].sql("ALTER TYPE hue ADD VALUE 'blue'")
    pair[0].sql("ROLLBACK; INSERT INTO t VALUES (2, 'blue')")
    assert history(db) == [(1, "baseline"), (3, "alter type public.hue of column h")]
    assert [version for version, _ in versioned(db)] == [1, 3]
    assert_sound(db)


def test_a_copy_is_not_lost_to_a_later_one_that_commits_first(db, pair):
    hued(db)
    pair[0].sql("BEGIN; ALTER TYPE hue RENAME VALUE 'red' TO 'pink'")
    pair[1].sql("ALTER TABLE t ADD n int DEFAULT 1")
    db.flush()
    pair[0].sql("COMMIT")
    assert_sound(db)


def test_partitions_are_altered_side_by_side(db, pair):
    partitioned(db)
    pair[0].sql("BEGIN; ALTER TABLE a RENAME TO z; INSERT INTO z VALUES ('z', 3)")
    pair[1].sql("BEGIN; ALTER TABLE side.b1 REPLICA IDENTITY FULL; TRUNCATE side.b1")
    for session in pair:
        session.sql("COMMIT")
    assert_sound(db)


@pytest.mark.parametrize("first_to_commit", [0, 1])
@pytest.mark.parametrize("first_to_alter", [0, 1])
def test_a_drop_is_the_last_version(db, pair, first_to_alter, first_to_commit):
    hued(db)
    statements = ["DROP TABLE t", "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'"]
    for n in (first_to_alter, 1 - first_to_alter):
        pair[n].sql(f"BEGIN; {statements[n]}")
    for n in (first_to_commit, 1 - first_to_commit):
        pair[n].sql("COMMIT")
    assert history(db)[-1][1] == "drop table"
    assert state(db) == ("dropped", None)
    assert not faults(db)


@pytest.mark.parametrize("first_to_commit", [0, 1])
@pytest.mark.parametrize("way", ["column", "changelog"])
def test_a_type_that_is_altered_while_a_table_comes_to_use_it(db, pair, way, first_to_commit):
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY)")
    column = "ALTER TABLE t ADD h hue; INSERT INTO t VALUES (1, 'red')"
    changelog = "SELECT cdc.changelog_add('t', 's:t')"
    db.sql(changelog if way == "column" else column)
    db.flush()
    pair[0].sql(f"BEGIN; {column if way == 'column' else changelog}")
    pair[1].sql("BEGIN; ALTER TYPE hue ADD VALUE 'blue'")
    for n in (first_to_commit, 1 - first_to_commit):
        pair[n].sql("COMMIT")
    db.sql("INSERT INTO t VALUES (2, 'blue')")
    [version] = {version for version, row in versioned(db) if row["id"] == 2}
    assert labels(definitions(db)[version]) == ["red", "blue"]
    assert_sound(db)


@pytest.mark.parametrize(
    "ending",
    [
        "SET TRANSACTION READ ONLY; COMMIT",
        "SAVEPOINT s; ALTER TABLE t DROP n; ROLLBACK TO s; SAVEPOINT left_open; COMMIT",
        "SELECT cdc.changelog_pause('t'); SELECT cdc.changelog_resume('t'); COMMIT",
        "PREPARE TRANSACTION 'ddl'",
    ],
)
def test_every_way_to_commit_stores_the_changelog(db, ending):
    hued(db)
    db.sql("BEGIN; ALTER TABLE t ADD n int DEFAULT 1")
    assert db.value("SELECT table_version FROM cdc.changelog_info('s:t')") == 2
    assert not faults(db)
    db.sql(ending)
    if ending.startswith("PREPARE"):
        db.sql("COMMIT PREPARED 'ddl'")
    assert versioned(db)[-1][0] == 2
    assert_sound(db)


def test_a_procedure_commits_its_ddl(db):
    hued(db)
    db.sql("""DO $$ BEGIN ALTER TABLE t ADD n int DEFAULT 1; COMMIT;
                          ALTER TABLE t DROP n; ROLLBACK; INSERT INTO t VALUES (2); END $$""")
    assert history(db)[1:] == [(2, "add column n integer")]
    assert_sound(db)


@pytest.mark.parametrize(
    "then", ["DROP EXTENSION cdc", "SELECT cdc.changelog_remove('t'), cdc.stream_delete('s', true)"]
)
def test_a_changelog_may_go_after_ddl_in_one_transaction(db, then):
    hued(db)
    db.sql(f"BEGIN; ALTER TABLE t ADD n int DEFAULT 1; {then}; INSERT INTO t VALUES (2); COMMIT")
    assert db.column("SELECT n FROM t") == [1, 1]


# A call, and for the twin the lock that the call is documented to take.
CALLS = [
    f"""DO $$ BEGIN IF '{{s}}' = 'captured' THEN PERFORM cdc.{call};
        ELSE LOCK plain.t IN SHARE ROW EXCLUSIVE MODE; END IF; END $$"""
    for call in (
        "changelog_resync('captured.t')",
        """changelog_edit('captured.t', options => '{{"include.schema.changes": true}}')""",
        "catalog_snapshot('captured.t')",
    )
]


def random_statement(rng, n):
    """With "{s}" for the schema. A statement about a column or label that is gone just fails."""
    type, leaf, old = (
        rng.choice(["hue", "size"]),
        rng.randrange(2),
        rng.randrange(max(n - 25, 0), n),
    )
    newest = "(enum_range(NULL::{s}.%s))[1]"
    row = f"({1000 * leaf + n}, {newest % 'hue'}, {newest % 'size'})"
    return rng.choice(
        [
            f"ALTER TYPE {{s}}.{type} ADD VALUE 'v{n}'",
            f"""DO $$ BEGIN EXECUTE format('ALTER TYPE {{s}}.{type} RENAME VALUE %L TO ''v{n}''',
                    {newest % type}); END $$""",
            f"ALTER TABLE {{s}}.t ADD c{n} int {rng.choice(['', 'DEFAULT 1'])}",
            f"ALTER TABLE {{s}}.t DROP IF EXISTS c{old}",
            f"""DO $$ BEGIN EXECUTE format('ALTER TABLE {{s}}.t RENAME %I TO r{n}', (SELECT attname
                FROM pg_attribute WHERE attrelid = '{{s}}.t'::regclass AND attnum = 4)); END $$""",
            f"ALTER TABLE {{s}}.t{leaf} REPLICA IDENTITY {rng.choice(['FULL', 'DEFAULT'])}",
            f"TRUNCATE {{s}}.t{leaf}",
            rng.choice(CALLS),
            f"INSERT INTO {{s}}.t VALUES {row}",
            f"INSERT INTO {{s}}.t{leaf} VALUES {row}",
            f"INSERT INTO {{s}}.t{leaf} VALUES {row}",
        ]
    )


def run_on_twins(session, statement, keep):
    """What works at once on the table without a changelog must work on the one that has one."""
    session.sql("SAVEPOINT s; SET LOCAL lock_timeout = '1ms'")
    try:
        session.sql(statement.format(s="plain"))
    except psycopg.Error:
        keep = False
    else:
        session.sql("SET LOCAL lock_timeout = '20s'")
        session.sql(statement.format(s="captured"))
    session.sql("RELEASE s" if keep else "ROLLBACK TO s")


@pytest.mark.parametrize("seed", [0, 1, 4, 93, 100, 124, 130])
def test_random_ddl_in_open_transactions(db, seed):
    rng = random.Random(seed)
    for s in ("plain", "captured"):
        db.sql(f"""CREATE SCHEMA {s};
                   CREATE TYPE {s}.hue AS ENUM ('v'); CREATE TYPE {s}.size AS ENUM ('v');
                   CREATE TABLE {s}.t (id int PRIMARY KEY, h {s}.hue, z {s}.size, c int DEFAULT 5)
                       PARTITION BY RANGE (id);
                   CREATE TABLE {s}.t0 PARTITION OF {s}.t FOR VALUES FROM (0) TO (1000);
                   CREATE TABLE {s}.t1 PARTITION OF {s}.t FOR VALUES FROM (1000) TO (2000)""")
    add(db, "captured.t", options={"include.schema.changes": True})

    with ExitStack() as stack:
        sessions = [stack.enter_context(db.session()) for _ in range(3)]
        for session in sessions:
            session.sql("BEGIN")
        for n in range(1, 250):
            session = rng.choice(sessions)
            if rng.random() < 0.3:
                session.sql(f"{rng.choice(['COMMIT'] * 4 + ['ROLLBACK'])}; BEGIN")
            else:
                run_on_twins(session, random_statement(rng, n), keep=rng.random() < 0.9)
        for session in sessions:
            session.sql("COMMIT")

    # Only these columns, since a rename or a drop sends no rows again.
    db.flush()
    replayed, present = (
        {key: (row["h"], row["z"]) for key, row in table.items()}
        for table in (replay(db.read("s:t")), db.table("captured.t"))
    )
    assert replayed == present
    assert state(db) == ("replicating", None) and not faults(db)
    recorded = definitions(db, "captured.t")
    assert {r.json["version"] for r in db.read("s:schema-changes")} == recorded.keys()
    assert_labels_are_named(db, "captured.t")

    # As text, since old records hold labels that the types no longer have.
    db.sql("""CREATE TABLE live (LIKE captured.t INCLUDING INDEXES);
              ALTER TABLE live ALTER h TYPE text, ALTER z TYPE text""")
    db.sql("SELECT cdc.consume('s:t', 'live')")
    db.flush()
    assert db.table("live") == db.table("captured.t")
