"""A partitioned table is one changelog, under the root's name and column order."""

import pytest

from rig import replay, wait_until
from rig.ddl import state
from rig.process import frozen

TOPIC = "s:public.visit"


@pytest.fixture(autouse=True)
def table(db):
    db.sql("SELECT cdc.stream_create('s')")
    db.sql(
        """CREATE TABLE visit (id int, yr int, n int, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
           CREATE TABLE visit_a PARTITION OF visit FOR VALUES IN (1);
           CREATE TABLE visit_b (gone int, n int, yr int NOT NULL, id int NOT NULL);
           ALTER TABLE visit_b DROP gone;
           ALTER TABLE visit ATTACH PARTITION visit_b FOR VALUES IN (2);
           INSERT INTO visit VALUES (7, 1, 70), (8, 2, 80)"""
    )


def add(db, options=None):
    db.sql("SELECT cdc.changelog_add('visit', 's', options => %s)", options or {})
    db.flush()


def test_rows_come_as_the_roots_also_when_they_move(db):
    add(db)
    db.sql("UPDATE visit SET yr = 3 - yr")
    db.flush()
    records = db.read(TOPIC)
    assert [record.op for record in records] == ["r", "r", "d", "c", "d", "c"]
    assert replay(records) == db.table("visit")
    assert {record.json["source"]["table"] for record in records} == {"visit"}
    assert {tuple(record.key_json) for record in records} == {("id", "yr")}
    assert {tuple(r.json["after"]) for r in records if r.op != "d"} == {("id", "yr", "n")}


def test_later_partitions_are_included(db):
    add(db)
    db.sql(
        """CREATE TABLE visit_c PARTITION OF visit FOR VALUES IN (3) PARTITION BY HASH (id);
           CREATE TABLE visit_c0 PARTITION OF visit_c FOR VALUES WITH (MODULUS 1, REMAINDER 0);
           INSERT INTO visit_c0 VALUES (9, 3, 90)"""
    )
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")
    db.sql("SELECT cdc.changelog_resync('visit', reset => true)")
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")


def test_truncating_a_leaf_leaves_the_other_rows(db):
    add(db)
    db.sql("TRUNCATE visit_a")
    db.flush()
    assert "t" not in [record.op for record in db.read(TOPIC)]
    assert replay(db.read(TOPIC)) == db.table("visit")


@pytest.fixture
def upstream(db, server):
    """A database whose tables visit and visit_a are subscribed to, each under its own name."""
    with server.create_database(extension=False) as upstream:
        upstream.sql("CREATE TABLE visit (id int, yr int, n int)")
        upstream.sql("CREATE TABLE visit_a (LIKE visit)")
        with db.subscription(upstream):
            yield upstream


def subscribed(db, upstream, statements):
    """Runs the statements upstream, and waits until they are applied."""
    upstream.sql(f"{statements}; INSERT INTO visit VALUES (99, 2, 0)")
    db.wait_for("SELECT count(*) = 1 FROM visit_b WHERE id = 99")


def outcomes(db):
    return [record.json["rows"] for record in db.read("s:schema-changes")]


def truncates(db):
    return [record.op for record in db.read(TOPIC)].count("t")


@pytest.mark.parametrize(
    "statements, copied",
    [
        ("TRUNCATE visit_a", True),
        ("TRUNCATE visit_a; INSERT INTO visit_a VALUES (1, 1, 1); TRUNCATE visit_a", True),
        ("TRUNCATE visit; INSERT INTO visit VALUES (1, 1, 1); TRUNCATE visit_a", True),
        ("TRUNCATE visit; INSERT INTO visit VALUES (1, 1, 1)", False),
    ],
)
def test_a_leaf_that_a_subscription_truncates_is_not_missed(db, upstream, statements, copied):
    add(db, options={"include.schema.changes": True})
    subscribed(db, upstream, statements)
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")
    assert outcomes(db) == ["unchanged"] + ["truncate and copy"] * copied
    assert state(db, TOPIC) == ("replicating", None)


def test_each_truncate_by_a_subscription_gets_its_copy(db, upstream):
    add(db)
    for number in (1, 2):
        db.sql("DELETE FROM visit WHERE id = 99; INSERT INTO visit VALUES (1, 1, 1)")
        subscribed(db, upstream, "TRUNCATE visit_a")
        db.flush()
        assert replay(db.read(TOPIC)) == db.table("visit")
        assert truncates(db) == number


def test_a_truncate_by_a_subscription_that_is_not_visible_yet(db, upstream):
    """Capture sends the earlier insert on its way before it waits for the commit."""
    add(db)
    db.sql("ALTER SUBSCRIPTION sub SET (synchronous_commit = on)")
    subscribed(db, upstream, "INSERT INTO visit_a VALUES (2, 1, 2)")
    db.server.require_absent_standby()
    db.sql("INSERT INTO visit VALUES (1, 1, 1)")
    upstream.sql("SET synchronous_commit = local; TRUNCATE visit_a")
    waiting = "SELECT max(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with frozen(wait_until(lambda: db.value(waiting), "the commit")):
        db.server.set({"synchronous_standby_names": None})
        db.wait_for("SELECT bool_or(waiting_on ~ 'visible') FROM cdc.status")
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")


def test_a_truncate_by_a_subscription_is_announced(db, upstream):
    add(db, options={"include.schema.changes": True, "on.rewrite": "announce"})
    subscribed(db, upstream, "TRUNCATE visit_a")
    db.flush()
    announced = state(db, TOPIC)
    wait_until(lambda: outcomes(db) == ["unchanged", "announced"], "the announcement")
    assert announced[0] == "replicating" and truncates(db) == 0

    db.sql("SELECT cdc.changelog_resync('visit', reset => true)")
    db.flush()
    assert state(db, TOPIC) == ("replicating", None)
    db.sql("TRUNCATE visit_b")
    assert state(db, TOPIC) == announced


def test_a_truncate_by_a_subscription_is_announced_after_a_resync_without_reset(db, upstream):
    add(db, options={"on.rewrite": "announce"})
    with frozen(db.value("SELECT pid FROM cdc.status WHERE worker = 'capture'")):
        subscribed(db, upstream, "TRUNCATE visit_a")
        db.sql("SELECT cdc.changelog_resync('visit')")
    db.flush()
    assert "reset => true" in state(db, TOPIC)[1]


@pytest.mark.parametrize("on_rewrite", ["copy", "announce"])
def test_rows_that_a_subscription_leaves_in_a_delimited_topic_are_deleted_or_told(
    db, upstream, on_rewrite
):
    call = "SELECT cdc.changelog_add('visit', 's', format => 'delimited', options => %s)"
    db.sql(call, {"on.rewrite": on_rewrite})
    db.flush()
    subscribed(db, upstream, "TRUNCATE visit_a")
    db.flush()
    if on_rewrite == "announce":
        assert "differs from the table" in state(db, TOPIC)[1]
        db.sql("SELECT cdc.changelog_resync('visit', reset => true)")
        db.flush()
    assert state(db, TOPIC) == ("replicating", None)
    latest = {record.key: record.value for record in db.read(TOPIC)}
    assert sum(map(bool, latest.values())) == db.value("SELECT count(*) FROM visit") < len(latest)


def test_a_truncate_by_a_subscription_outlasts_a_lock_and_a_restart(db, upstream):
    add(db)
    db.sql("CREATE TABLE other (id int PRIMARY KEY); SELECT cdc.changelog_add('other', 's')")
    db.flush()
    with db.session() as editor:
        editor.sql("BEGIN; SELECT cdc.changelog_pause('visit')")
        subscribed(db, upstream, "TRUNCATE visit_a")
        for number in (1, 2):
            db.sql("INSERT INTO other VALUES (%s)", number)
            db.wait_for("SELECT count(*) FROM cdc.topic_read('s:public.other')", equals=number)
            restart_publisher(db)
        editor.sql("ROLLBACK")
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")
    assert truncates(db) == 1


@pytest.mark.parametrize("on_rewrite", ["copy", "announce"])
def test_a_truncate_by_a_subscription_is_not_followed_again_on_replay(db, upstream, on_rewrite):
    """The request that a locked changelog keeps waiting holds the slot back for both."""
    add(db, options={"on.rewrite": on_rewrite})
    db.sql("SELECT cdc.changelog_add('visit', 's:held')")
    db.flush()
    with db.session() as editor:
        editor.sql("BEGIN; SELECT cdc.changelog_pause(changelog => 's:held')")
        subscribed(db, upstream, "TRUNCATE visit_a")
        if on_rewrite == "announce":
            wait_until(lambda: state(db, TOPIC)[1], "the remark")
            db.sql("SELECT cdc.changelog_resync(changelog => %s, reset => true)", TOPIC)
        wait_until(lambda: truncates(db) == 1, "the truncate record")
        db.wait_for_state(TOPIC, "replicating")
        restart_publisher(db)
        editor.sql("ROLLBACK")
    db.flush()
    assert truncates(db) == 1 and state(db, TOPIC) == ("replicating", None)
    assert replay(db.read(TOPIC)) == replay(db.read("s:held")) == db.table("visit")


def restart_publisher(db):
    query = """SELECT max(pid) FROM pg_stat_activity
               WHERE backend_type = 'cdc publisher' AND datname = current_database()"""
    pid = wait_until(lambda: db.value(query), "the publisher")
    db.sql("SELECT pg_terminate_backend(%s, 60000)", pid)


def test_replica_identity_is_that_of_each_leaf(db):
    db.sql("ALTER TABLE visit REPLICA IDENTITY FULL; ALTER TABLE visit_a REPLICA IDENTITY FULL")
    add(db)
    db.sql("UPDATE visit SET n = 0")
    db.flush()
    befores = [record.json["before"] for record in db.read(TOPIC) if record.op == "u"]
    assert befores == [{"id": 7, "yr": 1, "n": 70}, None]


def test_a_table_without_partitions_is_copied_at_once(db):
    db.sql("DROP TABLE visit_a, visit_b")
    add(db)
    assert db.read(TOPIC) == []
    db.wait_for_state(TOPIC, "replicating")
