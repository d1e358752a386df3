"""DDL beside an open transaction that has managed the table's changelog. Neither may wait."""

import pytest
from test_ddl import add, faults, state, versioned
from test_ddl_concurrent import (
    ISOLATION,
    assert_labels_are_named,
    assert_sound,
    await_no_drafts,
    db,
    definitions,
    history,
    hued,
    labels,
    pair,
)

from rig import replay

__all__ = ["db", "pair"]

RENAME = "ALTER TYPE hue RENAME VALUE 'red' TO 'pink'"
PAUSE = "BEGIN; SELECT cdc.changelog_pause('t')"

either_starts = pytest.mark.parametrize("first_to_start", [0, 1])
either_commits = pytest.mark.parametrize("first_to_commit", [0, 1])


def overlap(db, pair, statements, first_to_start, first_to_commit):
    """With the workers catching up in between, which is when a copy can come too early."""
    for n in (first_to_start, 1 - first_to_start):
        pair[n].sql(f"BEGIN; {statements[n]}")
    pair[first_to_commit].sql("COMMIT")
    db.wait_for("""SELECT coalesce(bool_and(c.state <> 'copying'), true) OR EXISTS (
                       SELECT FROM cdc.status WHERE worker = 'task' AND waiting_on ~ 'copy')
                   FROM cdc.changelog_list() c""")
    pair[1 - first_to_commit].sql("COMMIT")


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize(
    "ddl", ["ALTER TABLE t ADD n int DEFAULT 1", RENAME, f"{RENAME}; ALTER TABLE t ADD n int"]
)
def test_ddl_takes_effect_while_a_pause_is_open(db, pair, ddl, ending):
    hued(db)
    db.flush()
    pair[0].sql(PAUSE)
    pair[1].sql(f"{ddl}; INSERT INTO t VALUES (2)")
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")
    assert not faults(db)

    pair[0].sql(ending)
    assert state(db) == ("paused" if ending == "COMMIT" else "replicating", None)
    db.sql("SELECT cdc.changelog_resume('t'); INSERT INTO t VALUES (3)")
    assert versioned(db)[-1][0] == max(definitions(db))
    assert_sound(db)


@pytest.mark.parametrize("isolation", ISOLATION)
def test_a_pause_does_not_wait_for_open_ddl(db, pair, isolation):
    hued(db)
    pair[0].sql(f"BEGIN ISOLATION LEVEL {isolation}; {RENAME}")
    pair[1].sql("SELECT cdc.changelog_pause('t')")
    pair[0].sql("COMMIT")
    assert state(db) == ("paused", None)
    db.sql("SELECT cdc.changelog_resume('t')")
    assert_sound(db)


def swap_names_one_by_one(session):
    for old, new in [("card", "tmp"), ("note", "card"), ("tmp", "note")]:
        session.sql(f"ALTER TABLE t RENAME {old} TO {new}")


def test_a_mask_follows_each_rename_behind_an_open_pause(db, pair):
    hued(db, mask={"card": "redact"})
    pair[0].sql(PAUSE)
    swap_names_one_by_one(pair[1])
    assert db.value("SELECT count(*) FROM cdc.changelog_draft") == 3
    db.sql("INSERT INTO t VALUES (2, 'red', 'secret', 'plain')")
    db.flush()

    # A second call in that transaction must not store what it read before them.
    pair[0].sql("SELECT cdc.changelog_resume('t'); COMMIT")
    db.sql("INSERT INTO t VALUES (3, 'red', 'secret', 'plain')")
    rows = versioned(db)
    assert [(v, row["card"]) for v, row in rows[-2:]] == [(4, "plain")] * 2
    assert "secret" not in str(rows)
    await_no_drafts(db)


def test_a_dump_has_the_ddl_that_an_open_pause_keeps_out_of_the_row(db, pair):
    hued(db, mask={"card": "redact"})
    pair[0].sql(PAUSE)
    swap_names_one_by_one(pair[1])
    dump = db.run("pg_dump").stdout
    pair[0].sql("ROLLBACK")
    with db.server.create_database(extension=False) as restored:
        restored.run("psql", "-v", "ON_ERROR_STOP=1", input=dump)
        assert not faults(restored)
        restored.sql("SELECT cdc.changelog_resync('t')")
        rows = versioned(restored)
        assert rows[-1][0] == 4 and "secret" not in str(rows)


def test_a_table_is_dropped_behind_an_open_pause(db, pair):
    hued(db)
    db.sql("CREATE TABLE n (id int PRIMARY KEY); INSERT INTO n VALUES (7)")
    db.flush()
    pair[0].sql(PAUSE)
    pair[1].sql("DROP TABLE t")
    assert state(db) == ("dropped", None)
    pair[0].sql("SELECT cdc.changelog_move('s:t', 'n'), cdc.changelog_resume('n'); COMMIT")
    assert_sound(db, "n")


@either_commits
@either_starts
@pytest.mark.parametrize("ddl", [RENAME, "ALTER TYPE hue ADD VALUE 'blue'"])
@pytest.mark.parametrize(
    "call",
    [
        "cdc.changelog_add('t', 's:u')",
        "cdc.changelog_resync('t', reset => true)",
        "cdc.changelog_edit('t', filter => 'id > 0')",
        "cdc.changelog_remove('t'), cdc.changelog_add('t', 's:t', use_existing_topic => true)",
        "cdc.catalog_snapshot('t')",
    ],
)
def test_alter_type_meets_a_call(db, pair, call, ddl, first_to_start, first_to_commit):
    hued(db)
    db.flush()
    statements = [f"SELECT {call}; INSERT INTO t VALUES (2, 'red')", ddl]
    overlap(db, pair, statements, first_to_start, first_to_commit)
    db.sql("INSERT INTO t VALUES (3, enum_last(NULL::hue))")
    for topic in db.column("SELECT changelog FROM cdc.changelog_list()"):
        assert_sound(db, topic=topic)
        assert_labels_are_named(db, topic=topic)
        assert ("t" in [r.op for r in db.read(topic)]) == ("reset" in call or "remove" in call)
    assert len(history(db)) == 2


@either_commits
@either_starts
def test_a_rename_is_judged_by_the_edit_that_it_meets(db, pair, first_to_start, first_to_commit):
    hued(db, exclude_columns=["h"])
    db.flush()
    edit = """SELECT cdc.changelog_edit('t', exclude_columns => '{}',
                                        options => '{"include.schema.changes": true}');
              UPDATE t SET note = 'with its hue'"""
    overlap(db, pair, [edit, RENAME], first_to_start, first_to_commit)
    assert_sound(db)
    assert {record.json["version"] for record in db.read("s:schema-changes")} == {1, 2}


@either_commits
@either_starts
def test_a_resync_ends_a_loss_beside_a_rename(db, pair, first_to_start, first_to_commit):
    hued(db)
    db.sql("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED")
    overlap(db, pair, ["SELECT cdc.changelog_resync('t')", RENAME], first_to_start, first_to_commit)
    assert_sound(db)


@either_commits
@either_starts
def test_a_changelog_moves_between_users_of_the_type(db, pair, first_to_start, first_to_commit):
    hued(db)
    db.sql("CREATE TABLE n (id int PRIMARY KEY, h hue); INSERT INTO n VALUES (7, 'red')")
    db.flush()
    move = "SELECT cdc.changelog_move('s:t', 'n')"
    overlap(db, pair, [move, RENAME], first_to_start, first_to_commit)
    assert_sound(db, "n")
    assert labels(definitions(db, "n")[versioned(db)[-1][0]]) == ["pink"]


@either_commits
@either_starts
@pytest.mark.parametrize("again", ["", ", cdc.catalog_snapshot('t')"])
def test_a_table_is_unregistered_beside_a_rename(db, pair, again, first_to_start, first_to_commit):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue);
              SELECT cdc.catalog_snapshot('t')""")
    unregister = f"SELECT cdc.catalog_unregister('t'){again}"
    overlap(db, pair, [unregister, RENAME], first_to_start, first_to_commit)
    assert db.value("SELECT count(*) FROM cdc.table_version") == (2 if again else 0)
    assert not faults(db)


def test_a_partition_cannot_change_unseen_beside_the_first_snapshot(db, pair):
    db.sql("CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t DEFAULT")
    pair[0].sql("BEGIN; ALTER TABLE p REPLICA IDENTITY FULL")
    with pair[1].raises("55P03"):
        pair[1].sql("SET LOCAL lock_timeout = '10ms'; SELECT cdc.catalog_snapshot('t')")
    pair[0].sql("COMMIT")
    add(db, key_columns=["id"])
    assert not faults(db)


def test_an_open_alter_type_does_not_undo_a_mask(db, pair):
    hued(db)
    pair[0].sql("BEGIN; ALTER TYPE hue ADD VALUE 'a'")
    db.sql("ALTER TABLE t ALTER note SET NOT NULL")
    add(db, topic="s:u", format="avro", propagate_existing_data=False)
    pair[0].sql("ALTER TYPE hue ADD VALUE 'b'")
    db.sql("""SELECT cdc.changelog_edit(changelog => 's:u', mask => '{"card": "redact"}')""")
    pair[0].sql("COMMIT")
    db.sql("INSERT INTO t VALUES (2, 'red', 'secret', 'plain')")
    db.flush()
    [row] = db.column("SELECT value -> 'after' FROM cdc.consume_raw('s:u')")
    assert row["note"] == "plain" and row["card"] != "secret"


def test_a_dropped_table_is_not_unregistered_under_an_open_alter_type(db, pair):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue);
              SELECT cdc.catalog_snapshot('t')""")
    pair[0].sql(f"BEGIN; {RENAME}")
    db.sql("DROP TABLE t")
    with db.raises("55006", "still open"):
        db.sql("SELECT cdc.catalog_unregister('t')")
    pair[0].sql("COMMIT")
    db.sql("SELECT cdc.catalog_unregister('t')")
    assert db.value("SELECT count(*) FROM cdc.table_version") == 0


@pytest.mark.parametrize("choice", [{"mask": {"card": "redact"}}, {"exclude_columns": ["card"]}])
@pytest.mark.parametrize("reuse", ["", "ALTER TABLE t ADD card text;"])
def test_a_hidden_column_stays_hidden_through_a_rename_a_drop_and_a_move(db, choice, reuse):
    hued(db, **choice)
    db.sql(f"""BEGIN; ALTER TABLE t RENAME card TO pan; {reuse}
               CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n TABLE t;
               DROP TABLE t; ALTER TABLE n RENAME TO t;
               SELECT cdc.changelog_move('s:t', 't'); COMMIT""")
    db.flush()
    records = db.read("s:t")
    assert records[-1].json["after"]["note"] == "plain"
    assert "secret" not in str([record.json for record in records])


def test_adding_a_changelog_again_without_rows_ends_the_copy_that_ddl_asked_for(db):
    hued(db)
    db.flush()
    db.sql("""BEGIN; ALTER TABLE t ADD n int DEFAULT 1; SELECT cdc.changelog_remove('t');
              SELECT cdc.changelog_add('t', 's:t', use_existing_topic => true,
                                       propagate_existing_data => false);
              INSERT INTO t VALUES (2); COMMIT""")
    db.flush()
    assert [record.op for record in db.read("s:t")] == ["r", "c"]


@pytest.mark.parametrize("call", ["changelog_add('t', 's:new')", "changelog_move('s:u', 't')"])
def test_a_partition_gets_no_changelog_under_a_writer_of_its_parent(db, pair, call):
    db.sql("""CREATE TABLE r (id int PRIMARY KEY) PARTITION BY LIST (id);
              CREATE TABLE r1 PARTITION OF r FOR VALUES IN (1);
              CREATE TABLE t PARTITION OF r DEFAULT; CREATE TABLE u (LIKE t INCLUDING ALL)""")
    add(db, "u", "s:u")
    db.flush()
    pair[0].sql("BEGIN; INSERT INTO r VALUES (1)")
    with pair[1].raises("55P03", "public.r"):
        pair[1].sql(f"SET LOCAL lock_timeout = '10ms'; SELECT cdc.{call}")
    pair[0].sql("COMMIT")
    pair[1].sql(f"SELECT cdc.{call}")


def test_a_changelog_leaves_a_partition_beside_a_writer_of_its_parent(db, pair):
    db.sql("""CREATE TABLE r (id int PRIMARY KEY) PARTITION BY LIST (id);
              CREATE TABLE r1 PARTITION OF r FOR VALUES IN (1);
              CREATE TABLE t PARTITION OF r DEFAULT; CREATE TABLE u (LIKE t INCLUDING ALL)""")
    add(db)
    db.flush()
    pair[0].sql("BEGIN; INSERT INTO r VALUES (1)")
    pair[1].sql("SELECT cdc.changelog_move('s:t', 'u'); INSERT INTO u VALUES (2)")
    pair[0].sql("COMMIT")
    assert_sound(db, "u")
