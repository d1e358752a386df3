"""A copy of a database sends nothing through the gateways that it has inherited."""

import pytest

from rig import replay
from rig.pipeline import Pipeline


def copy_of(db, way, new_server):
    if way == "dump":
        staging = db.server.create_database(extension=False)
        staging.psql(db.run("pg_dump").stdout)
        return staging
    if way == "template":
        db.close()
        db.server.admin.sql(f"CREATE DATABASE staging TEMPLATE {db.name}")
        return db.server.database("staging")
    return new_server(like=db.server).database(db.name)


def wait_for_claim(staging, changelog):
    query = "SELECT last_error ~ 'gateway_claim' FROM cdc.changelog_list() WHERE changelog = %s"
    staging.wait_for(query, changelog)


@pytest.mark.parametrize("way", ["dump", "template", "base backup"])
def test_whatever_is_called_nothing_reaches_production(db, kafka, new_server, way):
    live = Pipeline(db, kafka).add()
    name = live.name
    live.call("stream_create", f"{name}q", gateway=name, is_changelog=False)
    live.call("stream_create", "local")
    live.insert(1)
    live.settle()
    staging = copy_of(db, way, new_server)
    staging.wait_for_state(live.changelog(), "lost")

    staging.sql("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (99)")
    staging.sql("SELECT cdc.changelog_add('u', %s)", name)
    assert any("gateway_claim" in notice for notice in staging.notices)
    staging.sql("SELECT cdc.changelog_move(%s, 'u')", live.changelog())
    staging.sql("SELECT cdc.produce(%s, 'x'), cdc.topic_create(%s)", f"{name}q:a", f"{name}q:b")
    staging.sql("SELECT cdc.changelog_add('u', 'local:u')")
    staging.sql("SELECT cdc.replica_autosetup('local', %s, %s)", f"{name}r", name)
    staging.sql("SELECT cdc.gateway_edit(%s, %s)", name, f"{kafka.brokers},{kafka.brokers}")
    for changelog in live.changelog(), live.changelog("u"), f"{name}q:a":
        wait_for_claim(staging, changelog)
    staging.wait_for("SELECT last_error ~ 'gateway_claim' FROM cdc.replica_list()")
    staging.wait_for_state("local:u", "replicating")

    assert replay(staging.read("local:u")) == staging.table("u")
    assert staging.value("SELECT NOT ok FROM cdc.doctor() WHERE item = %s", f"gateway {name}")
    assert [
        topic for topic in kafka.topics() if topic.startswith((f"{name}.", f"{name}q", f"{name}r"))
    ] == [live.topic()]
    live.insert(2)
    assert live.delivered() == [1, 2]


def test_a_claim_lets_a_restored_database_take_over(db, server, kafka):
    live = Pipeline(db, kafka).add()
    live.insert(1)
    live.settle()
    restored = copy_of(db, "dump", None)
    db.sql("DROP EXTENSION cdc")
    restored.sql("INSERT INTO t VALUES (2)")
    restored.sql("SELECT cdc.gateway_claim(%s), cdc.changelog_resync('t')", live.name)
    restored.flush()
    assert replay(kafka.read(live.topic())) == restored.table("t")


def test_another_address_makes_the_gateway_the_copys_own(db, server):
    production, scratch = server.create_database(), server.create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.sql("SELECT cdc.gateway_create('g', conninfo => %s)", production.conninfo)
    db.sql("SELECT cdc.stream_create('s', gateway => 'g'), cdc.changelog_add('t', 's:t')")
    db.flush()
    staging = copy_of(db, "dump", None)
    staging.sql("INSERT INTO t VALUES (99)")
    staging.sql("SELECT cdc.changelog_resync('t')")

    edit = "SELECT cdc.gateway_edit('g', conninfo => %s)"
    staging.sql(edit, f"{production.conninfo} password=new")
    assert staging.column("SELECT item FROM cdc.gateway_check('g') WHERE NOT ok") == ["claim"]
    staging.sql(edit, scratch.conninfo)
    staging.flush()
    assert replay(scratch.read("s:t")) == staging.table("t")
    assert replay(production.read("s:t")) == db.table("t")


def test_a_slot_that_is_dropped_needs_no_claim(db, server, kafka):
    live = Pipeline(db, kafka).add()
    live.settle()
    server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT active FROM pg_replication_slots")
    db.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    live.insert(1)
    server.set({"cdc.enabled": None})
    live.wait_for("lost")
    db.sql("SELECT cdc.changelog_resync('t')")
    live.settle()
    assert replay(kafka.read(live.topic())) == db.table("t")
