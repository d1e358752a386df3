"""A promoted standby goes on where the primary stopped, or says that it cannot."""

import shutil

import pytest
import yaml

from chaos.bank import TABLES, Bank
from chaos.checker import check
from rig import Database, replay, wait_until
from rig.docs import examples
from rig.patroni import Patroni
from rig.pipeline import Pipeline
from rig.server import await_failover_readiness

FEEDBACK = {"hot_standby_feedback": "on"}
VERDICT = "SELECT ok, detail FROM cdc.doctor() WHERE item = 'failover'"


@pytest.fixture
def pipeline(new_server, kafka):
    """Table t goes to Kafka and to local:t."""
    db = new_server().create_database()
    pipeline = Pipeline(db, kafka).add()
    db.sql("SELECT cdc.stream_create('local'), cdc.changelog_add('t', 'local:t')")
    db.flush()
    return pipeline


def ready_standby(pipeline, new_server):
    standby = new_server(FEEDBACK, standby_of=pipeline.db.server)
    await_failover_readiness(pipeline.db.server, standby, pipeline.db.name)
    return standby


def promote(pipeline, standby):
    standby.promote()
    pipeline.db = standby.database(pipeline.db.name)
    return pipeline.db


@pytest.mark.parametrize("carrier", ["cdc or a file copy", "the server"])
def test_nothing_is_lost_repeated_or_copied(pipeline, new_server, carrier):
    db, primary = pipeline.db, pipeline.db.server
    syncs = carrier == "the server" and primary.major >= 17
    standby = new_server(
        FEEDBACK | ({"sync_replication_slots": "on"} if syncs else {}), standby_of=primary
    )
    primary.set({"cdc.synchronized_standby_slots": "standby"})
    await_failover_readiness(primary, standby, db.name)
    db.wait_for(VERDICT)
    pipeline.insert(1)
    db.flush()

    # Row 2 is in a bucket, row 3 delivered but not confirmed, and row 4 only in WAL.
    db.sql("SELECT cdc.changelog_pause(changelog => 'local:t')")
    pipeline.insert(2)
    written = db.value("SELECT pg_current_wal_lsn()")
    db.wait_for("SELECT max(confirmed_lsn) >= %s FROM cdc.status", written)
    pipeline.insert(3)
    db.flush()
    primary.set({"cdc.enabled": "off"})
    db.wait_for("SELECT count(pid) = 0 FROM cdc.status")
    pipeline.insert(4)
    primary.stop()

    db = promote(pipeline, standby)
    db.sql("INSERT INTO t VALUES (5); SELECT cdc.changelog_resume('t')")
    assert pipeline.delivered() == [1, 2, 3, 4, 5]
    assert [(r.op, r.key_json["id"]) for r in db.read("local:t")] == [("c", n) for n in range(1, 6)]
    oid = db.value("SELECT oid FROM pg_database WHERE datname = current_database()")
    assert db.column("SELECT slot_name FROM pg_replication_slots") == [f"cdc_{oid}"]


def test_a_standby_without_the_slot_says_so_and_is_repaired(pipeline, new_server):
    db = pipeline.db
    standby = new_server(standby_of=db.server)
    [(ok, detail)] = standby.database(db.name).rows(VERDICT)
    assert not ok and "hot_standby_feedback" in detail
    db.wait_for(VERDICT, equals=False)
    pipeline.insert(1)
    db.flush()
    db.server.stop()

    db = promote(pipeline, standby)
    pipeline.insert(2)
    pipeline.wait_for("lost", "slot is gone")
    db.sql("SELECT cdc.changelog_repair('t')")
    assert pipeline.delivered() == [1, 2]


@pytest.mark.parametrize("primary_lives", [False, True])
def test_a_standby_that_lacks_what_was_published_is_lost(pipeline, new_server, primary_lives):
    original = pipeline.db
    standby = ready_standby(pipeline, new_server)
    assert (
        "cdc.synchronized_standby_slots"
        in wait_until(
            lambda: [detail for _, detail in original.rows(VERDICT) if "switchover" in detail]
        )[0]
    )
    standby.stop()
    pipeline.insert(1)
    assert pipeline.delivered() == [1]
    standby.configure({"primary_conninfo": "host=127.0.0.1 port=1"})
    if not primary_lives:
        original.server.stop("immediate")

    db = promote(pipeline, standby.start())
    pipeline.insert(2)
    pipeline.wait_for("lost", "changes that this server does not have")
    if primary_lives:
        db = pipeline.db = original
        pipeline.insert(3)
    else:
        db.sql("SELECT cdc.changelog_repair(changelog => %s)", pipeline.changelog())
    pipeline.settle()
    assert replay(pipeline.kafka.read(pipeline.topic())) == db.table("t")


def test_a_standbys_slot_holds_no_wal_that_the_primary_has_handled(pipeline, new_server):
    standby = ready_standby(pipeline, new_server)
    pipeline.insert(1)
    written = pipeline.db.value("SELECT pg_current_wal_lsn()")
    standby.admin.wait_for("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots", written)


def test_capture_waits_for_the_named_standbys(pipeline, new_server):
    db = pipeline.db
    standby = new_server(standby_of=db.server)
    standby.stop()
    db.server.set({"cdc.synchronized_standby_slots": "standby"})
    db.sql("SELECT pg_terminate_backend(pid, 10000) FROM cdc.status WHERE worker = 'capture'")
    pipeline.insert(1)
    db.wait_for("SELECT waiting_on FROM cdc.status WHERE worker = 'capture'", equals="standby")
    assert pipeline.ids() == []
    standby.start()
    assert pipeline.delivered() == [1]


def test_a_recovered_copy_of_a_standby_sends_nothing(pipeline, new_server):
    """It has the slot, and a new timeline, as a promoted one has."""
    standby = ready_standby(pipeline, new_server)
    standby.stop()
    copy = new_server(start=False)
    shutil.rmtree(copy.data)
    copy.run("/bin/cp", "-aT", standby.data, copy.data)
    (copy.data / "standby.signal").rename(copy.data / "recovery.signal")
    copy.configure({"port": copy.port, "restore_command": "false"})
    pipeline.db = copy.start().database(pipeline.db.name)
    pipeline.db.wait_for("SELECT NOT pg_is_in_recovery()")
    pipeline.insert(1)
    pipeline.wait_for("lost", "recovered")
    assert pipeline.ids() == []


def test_the_slot_keeps_its_name_through_a_loss(pipeline):
    db = pipeline.db
    name = db.value("SELECT slot_name FROM pg_replication_slots")
    db.server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT active FROM pg_replication_slots")
    db.sql("SELECT pg_drop_replication_slot(%s)", name)
    db.sql("SELECT pg_create_logical_replication_slot(%s, 'cdc')", name)
    db.server.set({"cdc.enabled": None})
    pipeline.wait_for("lost", "made again")
    db.sql("SELECT cdc.changelog_resync('t')")
    pipeline.insert(1)
    pipeline.settle()
    assert list(replay(pipeline.kafka.read(pipeline.topic()))) == [(1,)]
    assert db.value("SELECT slot_name FROM pg_replication_slots") == name


@pytest.fixture
def cluster(watch):
    with Patroni() as cluster:
        for member in cluster.members:
            watch(member)
        yield cluster


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_patroni(cluster, kafka):
    db = cluster.database("postgres")
    db.sql("CREATE EXTENSION cdc")
    stream = Pipeline(db, kafka, stream={"default_partitions": 3}).name
    db.sql("SELECT cdc.stream_create('local', 3)")
    bank = Bank(db, "bank", seed=1)
    for each in (stream, "local"):
        db.sql("SELECT cdc.changelog_add_schema('bank', %s)", each)
    db.flush()
    if int(db.value("SHOW server_version_num")) < 160000:
        slots = examples("failover.md", "Patroni", "yaml")[1].replace("shop", "postgres")
        slot = db.value("SELECT DISTINCT slot_name FROM cdc.status")
        cluster.configure(yaml.safe_load(slots.replace("cdc_16384", slot)))

    with bank:
        for step in [cluster.switch_over, cluster.switch_over, cluster.kill_primary] * 5:
            step(cluster.await_standby("postgres"))
    db = bank.db = Database(cluster, "postgres")
    db.flush()
    assert bank.transfers() > 100 and not bank.errors and not cluster.trouble()
    for table in TABLES:
        truth = bank.truth(stream, table)
        assert check(kafka.read(f"{stream}.bank.{table}"), truth) == []
        assert check(db.read(f"local:bank.{table}"), truth) == []
