"""The topic schema-changes, which all DDL of a stream shares and none must wait for."""

import pytest

from rig.ddl import WAITING, add, state, waiting

pytestmark = pytest.mark.usefixtures("stream")

INCLUDE = {"include.schema.changes": True}
DELETE = "SELECT cdc.topic_delete('s:schema-changes')"
IMPATIENT = "SET lock_timeout = '200ms'"
TURN_ON = {
    "add": """SELECT cdc.changelog_add('t', 's:u', options => '{"include.schema.changes": 1}')""",
    "edit": """SELECT cdc.changelog_edit('t', options => '{"include.schema.changes": "on"}')""",
}


def announced(db):
    db.flush()
    return [(r.json["table"], r.json["version"]) for r in db.read("s:schema-changes")]


def two_tables(db):
    for table in "tu":
        db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY)")
        add(db, table, f"s:{table}", options=INCLUDE)


def unused_topic(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add(db, options=INCLUDE)
    db.sql("SELECT cdc.changelog_edit('t', options => '{}')")


def test_it_cannot_be_deleted_while_a_changelog_sends_to_it(db):
    two_tables(db)
    db.sql("SELECT cdc.stream_create('other'), cdc.topic_create('other:schema-changes')")
    db.sql("SELECT cdc.topic_delete('other:schema-changes')")
    with db.raises("2BP01", 'changelog "s:t" uses it') as caught:
        db.sql("SELECT cdc.topic_delete('s:schema-changes', force => true)")
    assert "include.schema.changes" in caught.value.diag.message_hint
    with db.raises("42809"):
        db.sql("SELECT cdc.changelog_remove(changelog => 's:schema-changes')")

    db.sql("SELECT cdc.changelog_edit('t', options => %s)", {"include.schema.changes": False})
    db.sql("DROP TABLE u")
    with db.raises("2BP01", 'changelog "s:u" uses it'):
        db.sql(DELETE)
    db.sql("SELECT cdc.changelog_remove(changelog => 's:u')")
    db.sql(DELETE)


@pytest.mark.parametrize("call", TURN_ON)
def test_deleting_it_waits_for_a_call_that_turns_the_option_on(db, pair, call):
    unused_topic(db)
    pair[0].sql(f"BEGIN; {TURN_ON[call]}")
    with db.raises("2BP01"), waiting(db, pair[1], DELETE):
        pair[0].sql("COMMIT")
    assert announced(db) == [("public.t", 1)] * 2


@pytest.mark.parametrize("call", TURN_ON)
def test_a_call_that_turns_the_option_on_makes_it_anew_after_an_open_delete(db, pair, call):
    unused_topic(db)
    pair[0].sql(f"BEGIN; {DELETE}")
    with waiting(db, pair[1], TURN_ON[call]):
        pair[0].sql("COMMIT")
    db.sql("ALTER TABLE t ADD a int")
    assert announced(db) == [("public.t", 1), ("public.t", 2)]


def test_ddl_does_not_make_it(db, pair):
    two_tables(db)

    # As in a restore that has not loaded it yet.
    db.sql("DELETE FROM cdc.topic WHERE name = 'schema-changes'")
    for session, table in zip(pair, "tu", strict=True):
        session.sql(f"{IMPATIENT}; BEGIN; ALTER TABLE {table} ADD a int")
    for session in pair:
        session.sql("COMMIT")
    assert db.column("SELECT topic FROM cdc.topic_list() ORDER BY 1") == ["s:t", "s:u"]


def test_ddl_does_not_time_out_behind_the_publisher_that_waits_for_a_sender(new_server):
    db = new_server().create_database()
    with db.session() as first, db.session() as second, db.session() as sender:
        # Making the slot waits for two rounds of open transactions, and not for the third.
        first.sql("BEGIN; SELECT pg_current_xact_id()")
        db.sql("""SELECT cdc.stream_create('s'); CREATE TABLE t (id int PRIMARY KEY);
                  CREATE TABLE u (LIKE t INCLUDING ALL)""")
        for table in "tu":
            db.sql(
                "BEGIN; SELECT pg_current_xact_id();"
                f"""SELECT cdc.changelog_add('{table}', 's:{table}',
                        options => '{{"include.schema.changes": true}}'); COMMIT"""
            )
        for awaited, following, statement in (
            (first, second, "SELECT pg_current_xact_id()"),
            (second, sender, "ALTER TABLE u ADD a int"),
        ):
            xid = awaited.value("SELECT pg_current_xact_id()::xid::text")
            db.wait_for(f"{WAITING} AND transactionid = '{xid}'", equals=1)
            following.sql(f"BEGIN; {statement}")
            awaited.sql("COMMIT")

        first.sql("SET lock_timeout = '50ms'; SET statement_timeout = '20s'")

        # The publisher's tries start at 10 ms, and double.
        for column in "abcde":
            first.sql(f"""DO $$ BEGIN
                WHILE ({WAITING} AND locktype = 'object') = 0 LOOP END LOOP;
                ALTER TABLE t ADD {column} int; END $$""")
        sender.sql("COMMIT")
    assert sorted(announced(db)[2:]) == [*(("public.t", n) for n in range(2, 7)), ("public.u", 2)]
    assert state(db) == ("replicating", None)
