"""DDL beside other transactions: it takes ordinary locks, and the records come out right."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from rig.ddl import (
    RENAME,
    add,
    assert_labels_are_named,
    assert_sound,
    definitions,
    faults,
    history,
    hued,
    labels,
    partitioned,
    state,
    versioned,
    waiting,
)

pytestmark = pytest.mark.usefixtures("stream")

ADD_LABEL = "ALTER TYPE hue ADD VALUE 'blue'"


@pytest.mark.parametrize("prepared", [False, True])
def test_ddl_obeys_lock_timeout(db, pair, prepared):
    hued(db)
    db.sql("CREATE TYPE size AS ENUM ('small'); ALTER TABLE t ADD z size")
    pair[0].sql(f"BEGIN; {ADD_LABEL}")
    if prepared:
        pair[0].sql("PREPARE TRANSACTION 'label'")
    with pair[1].raises("55P03"):
        pair[1].sql("SET lock_timeout = '50ms'; ALTER TYPE size ADD VALUE 'large'")
    pair[0].sql("COMMIT PREPARED 'label'" if prepared else "COMMIT")
    pair[1].sql("ALTER TYPE size ADD VALUE 'large'")
    newest = definitions(db)[4]
    assert (labels(newest), labels(newest, "public.size")) == (["red", "blue"], ["small", "large"])
    assert not faults(db)


FIRST = [
    ADD_LABEL,
    RENAME,
    "SELECT cdc.changelog_pause('t')",
    "SELECT cdc.changelog_resync('t')",
    "SELECT cdc.changelog_edit('t', exclude_columns => '{note}')",
]


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("first", FIRST)
def test_a_mask_follows_a_rename_that_has_waited(db, pair, first, ending):
    hued(db, mask={"card": "redact"})
    pair[0].sql(f"BEGIN; {first}")
    with waiting(db, pair[1], "ALTER TABLE t RENAME card TO number"):
        pair[0].sql(ending)
    db.sql("INSERT INTO t VALUES (2, enum_first(NULL::hue), 'secret')")
    db.sql("SELECT cdc.changelog_resume('t')")
    assert versioned(db)[-1][1]["number"] == "********"
    assert not any(b"secret" in record.value for record in db.read("s:t"))
    assert state(db) == ("replicating", None)
    assert [version for version, _ in history(db)] == list(range(1, len(history(db)) + 1))
    assert not faults(db)


@pytest.mark.parametrize("table", ["t", "t1"])
def test_renaming_a_label_waits_for_writers(db, pair, table):
    db.sql("""CREATE TYPE hue AS ENUM ('red');
              CREATE TABLE t (id int PRIMARY KEY, h hue) PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t DEFAULT""")
    add(db)
    pair[0].sql(f"BEGIN; INSERT INTO {table} VALUES (1, 'red')")
    with waiting(db, pair[1], RENAME):
        pair[0].sql("COMMIT")
    assert_sound(db)
    assert_labels_are_named(db)


def test_adding_a_label_lets_a_writer_go_on_in_the_new_version(db, pair):
    hued(db)
    pair[0].sql("BEGIN; INSERT INTO t VALUES (2, 'red')")
    pair[1].sql(ADD_LABEL)

    # A new lock makes the writer's session learn of the label.
    pair[0].sql("SELECT FROM pg_enum; INSERT INTO t VALUES (3, 'blue'); COMMIT")
    assert [version for version, _ in versioned(db)] == [1, 1, 2]
    assert_labels_are_named(db)


USES = {
    "column": ("CREATE TABLE t (id int PRIMARY KEY)", "ALTER TABLE t ADD h hue DEFAULT 'green'"),
    "attribute": (
        "CREATE TYPE duo AS (x int); CREATE TABLE t (id int PRIMARY KEY, d duo)",
        "ALTER TYPE duo ADD ATTRIBUTE h hue",
    ),
    "changelog": (
        "CREATE TABLE t (id int PRIMARY KEY, h hue)",
        "SELECT cdc.changelog_add('t', 's:t')",
    ),
}


@pytest.mark.parametrize("alters_first", [False, True])
@pytest.mark.parametrize("use", USES)
def test_altering_a_type_and_starting_to_use_it_take_turns(db, pair, use, alters_first):
    table, start = USES[use]
    db.sql(f"CREATE TYPE hue AS ENUM ('red', 'green'); {table}; INSERT INTO t VALUES (1)")
    if use != "changelog":
        add(db)
    first, second = (RENAME, start) if alters_first else (start, RENAME)
    pair[0].sql(f"BEGIN; {first}")
    with waiting(db, pair[1], second):
        pair[0].sql("COMMIT")
    db.flush()
    types = definitions(db)[history(db)[-1][0]]["columns"][1]["types"]
    assert types["public.hue"] == {"labels": ["pink", "green"]}
    assert not faults(db)


@pytest.mark.parametrize("end", ["DROP TABLE t", "SELECT cdc.catalog_unregister('t')"])
def test_a_table_goes_while_its_type_waits_to_be_altered(db, pair, end):
    hued(db)
    db.sql("SELECT cdc.changelog_remove('t')")
    pair[0].sql(f"BEGIN; {end}")
    with waiting(db, pair[1], ADD_LABEL):
        pair[0].sql("COMMIT")
    changes = db.column("SELECT change FROM cdc.table_version ORDER BY version")
    assert changes == (["baseline", "drop table"] if "DROP" in end else [])
    assert not faults(db)


def test_partitions_that_are_made_side_by_side_get_a_version_each(db, pair):
    partitioned(db)
    db.sql("CREATE TABLE c (LIKE t)")
    pair[0].sql("BEGIN; ALTER TABLE t ATTACH PARTITION c FOR VALUES FROM (20) TO (30)")
    with waiting(db, pair[1], "CREATE TABLE b2 PARTITION OF b DEFAULT"):
        pair[0].sql("COMMIT")
    assert history(db)[1:] == [(2, "attach partition public.c"), (3, "attach partition public.b2")]
    assert [p["name"] for p in definitions(db)[3]["partitions"]] == ["a", "b", "c", "b1", "b2"]
    assert_sound(db)


def test_a_partition_adds_only_itself_to_the_catalog(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)")
    db.sql(";".join(f"CREATE TABLE p{n} PARTITION OF t FOR VALUES IN ({n})" for n in range(50)))
    add(db)
    db.sql('CREATE TABLE "New" PARTITION OF t DEFAULT; DROP TABLE p0, p1')
    sizes = db.column("SELECT length(definition::text) FROM cdc.table_version WHERE version > 1")
    assert len(sizes) == 2 and max(sizes) < 200
    assert [len(each["partitions"]) for each in definitions(db).values()] == [50, 51, 49]
    assert not faults(db)


@pytest.mark.parametrize("seed", [0, 1])
def test_renames_writers_and_calls_race(db, seed):
    """A statement may be the victim of a deadlock, and is then run again."""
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

    def outcome(session, statement):
        try:
            session.sql(statement)
        except psycopg.errors.DeadlockDetected as error:
            return error

    def run(statement):
        with db.session() as session:
            session.sql("SET deadlock_timeout = '20ms'")
            start.wait()
            for n in range(30):
                while outcome(session, statement(n)):
                    pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [rename("hue"), rename("size"), lambda _: write, call]))
    db.sql("SELECT cdc.changelog_resume('t')")
    assert_sound(db)
    assert_labels_are_named(db)
    assert labels(definitions(db)[versioned(db)[-1][0]]) == ["hue30"]
    published = {record.json["version"] for record in db.read("s:schema-changes")}
    assert published == definitions(db).keys()
