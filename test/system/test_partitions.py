"""A partitioned table is one changelog, under the root's name and column order."""

import pytest

from rig import replay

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


def add(db):
    db.sql("SELECT cdc.changelog_add('visit', 's')")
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


def test_a_leaf_that_a_subscription_truncates_is_not_missed(db, server):
    add(db)
    with server.create_database(extension=False) as upstream:
        upstream.sql("CREATE TABLE visit_a (id int, yr int, n int)")
        upstream.sql("CREATE PUBLICATION p FOR TABLE visit_a")
        upstream.sql("SELECT pg_create_logical_replication_slot('sub', 'pgoutput')")
        db.sql(
            """CREATE SUBSCRIPTION sub CONNECTION %s PUBLICATION p
               WITH (create_slot = false, copy_data = false)""",
            upstream.conninfo,
        )
        try:
            upstream.sql("TRUNCATE visit_a")
            db.wait_for_state(TOPIC, "failed")
        finally:
            db.sql("DROP SUBSCRIPTION sub")
    assert "reset => true" in db.value("SELECT last_error FROM cdc.changelog_list()")
    db.sql("SELECT cdc.changelog_resync('visit', reset => true)")
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("visit")


def test_replica_identity_is_checked_on_every_leaf(db):
    db.sql("ALTER TABLE visit REPLICA IDENTITY FULL; ALTER TABLE visit_a REPLICA IDENTITY FULL")
    with pytest.raises(Exception, match="visit_b"):
        db.sql("SELECT cdc.changelog_add('visit', 's', filter => 'n > 0')")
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
