"""A copy of the data directory that is started beside its original."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import replay, wait_until
from rig.ddl import capture_orders
from rig.replication import create, produce, wait_for_replica

ORDERS = "shop:public.orders"
STATE = "SELECT state FROM cdc.changelog_list() WHERE changelog = %s"


@pytest.fixture(params=["exactly_once", "at_least_once"])
def delivery(request):
    return request.param


def connect(db, kafka, delivery, options=None):
    db.sql(
        "SELECT cdc.gateway_create('prod', %s, delivery => %s, options => %s)",
        *(kafka.brokers, delivery, options or {}),
    )


def clone_of(db, new_server):
    """Leaves both stopped."""
    db.server.stop()
    clone = new_server(start=False)
    shutil.rmtree(clone.data)
    clone.run("/bin/cp", "-aT", db.server.data, clone.data)
    clone.configure({"port": clone.port})
    return clone.database(db.name)


def clone_with_a_topic(new_server, kafka, delivery):
    """A stopped server that feeds Kafka, and a copy of it: their sessions, and the topic."""
    db, stream = new_server().create_database(), kafka.unique()
    connect(db, kafka, delivery)
    capture_orders(db, f", gateway => 'prod', topic_prefix => '{stream}.'")
    return db, clone_of(db, new_server), f"{stream}.public.orders"


def await_opening(db, kafka):
    """A new topic is opened with the older ones, or after them."""
    name = kafka.unique()
    db.sql("SELECT cdc.stream_create(%s, is_changelog => false, gateway => 'prod')", name)
    db.sql("SELECT cdc.topic_create(%s)", f"{name}:t")
    wait_until(lambda: f"{name}.t" in kafka.topics(), "the new topic")
    db.flush()


def write_until_lost(*servers):
    ids = itertools.count(100)

    def one_has_stopped():
        for db in servers * 20:
            db.sql("INSERT INTO orders VALUES (%s)", next(ids))
        return any(db.value(STATE, ORDERS) == "lost" for db in servers)

    wait_until(one_has_stopped, "a server to stop")


def test_a_copy_of_the_server_does_not_duel_for_a_topic(new_server, kafka, delivery):
    db, staging, topic = clone_with_a_topic(new_server, kafka, delivery)
    db.server.start()
    db.sql("INSERT INTO orders VALUES (1, 'original')")
    db.flush()

    staging.server.start()
    staging.sql("INSERT INTO orders VALUES (1, 'staging')")
    staging.wait_for_state(ORDERS, "lost")
    db.sql("INSERT INTO orders VALUES (2, 'original')")
    db.flush()
    assert replay(kafka.read(topic)) == db.table("orders")


def test_a_server_does_not_take_the_progress_of_its_copy_for_its_own(new_server, kafka, delivery):
    """Though its own WAL has gone further, so that the position alone could be its own."""
    db, staging, topic = clone_with_a_topic(new_server, kafka, delivery)
    staging.server.start()
    staging.sql("CREATE TABLE noise AS SELECT generate_series(1, 1000)")
    staging.sql("INSERT INTO orders VALUES (1, 'staging')")
    staging.flush()

    db.server.configure({"cdc.enabled": "off"})
    db.server.start()
    db.sql("INSERT INTO orders VALUES (2, 'original')")
    db.sql("CREATE TABLE noise AS SELECT generate_series(1, 20000)")
    db.server.set({"cdc.enabled": "on"})
    db.wait_for_state(ORDERS, "lost")

    db.sql("SELECT cdc.changelog_resync('orders')")
    db.flush()
    write_until_lost(staging)
    if delivery == "at_least_once":  # The copy may have written once more before it looked.
        db.sql("SELECT cdc.changelog_resync('orders', reset => true)")
        db.flush()
    assert replay(kafka.read(topic)) == db.table("orders")


def test_of_two_servers_that_have_opened_a_topic_only_the_first_to_write_goes_on(
    new_server, kafka, delivery
):
    db, staging, topic = clone_with_a_topic(new_server, kafka, delivery)
    for each in (staging, db):
        each.server.start()
        await_opening(each, kafka)

    db.sql("INSERT INTO orders VALUES (1, 'original')")
    db.flush()
    staging.sql("INSERT INTO orders VALUES (1, 'staging')")
    staging.wait_for_state(ORDERS, "lost")
    db.sql("INSERT INTO orders VALUES (2, 'original')")
    db.flush()
    assert [row["status"] for row in replay(kafka.read(topic)).values()] == ["original"] * 2


def test_two_busy_servers_do_not_both_go_on(new_server, kafka, delivery):
    *both, _ = clone_with_a_topic(new_server, kafka, delivery)
    for each in both:
        each.server.start()
        await_opening(each, kafka)
    write_until_lost(*both)


@pytest.mark.slow
def test_a_resync_stops_a_busy_copy(new_server, kafka, delivery):
    db, staging, topic = clone_with_a_topic(new_server, kafka, delivery)
    staging.server.start()
    with ThreadPoolExecutor() as pool, staging.session() as session:
        busy = pool.submit(write_until_lost, session)
        wait_until(lambda: kafka.read(topic, settle=0), "the copy to write")
        db.server.start()
        db.wait_for_state(ORDERS, "lost")
        db.sql("SELECT cdc.changelog_resync('orders', reset => true)")
        busy.result()
    db.sql("SELECT cdc.changelog_resync('orders', reset => true)")
    db.sql("INSERT INTO orders VALUES (1, 'original')")
    db.flush()
    assert replay(kafka.read(topic)) == db.table("orders")


def test_a_busy_writer_tells_the_progress_of_a_copy_from_its_own_late_progress(db, kafka):
    stream, progress = kafka.unique(), kafka.unique()
    connect(db, kafka, "at_least_once", {"progress.topic": progress})
    capture_orders(db, f", gateway => 'prod', topic_prefix => '{stream}.'")
    db.sql("CREATE TABLE other (LIKE orders); SELECT cdc.changelog_add('other', 'shop')")
    ids = itertools.count()

    def write():
        id = next(ids)
        db.sql(f"INSERT INTO orders VALUES ({id}); INSERT INTO other VALUES ({id})")

    def latest_progress():
        write()
        db.flush()
        return {record.key.decode(): record.value for record in kafka.read(progress)}

    earlier = latest_progress()
    db.sql("SELECT pg_terminate_backend(pid, 10000) FROM cdc.status WHERE worker = 'publisher'")
    present = latest_progress()

    orders, other = f"{stream}.public.orders", f"{stream}.public.other"
    run = slice(33, 41)
    of_a_copy = bytearray(present[orders])
    of_a_copy[run] = bytes(8)
    producer = kafka.producer()
    producer.produce(progress, earlier[other], other)
    producer.produce(progress, bytes(of_a_copy), orders)
    assert producer.flush(30) == 0

    def is_found():
        write()
        query = "SELECT last_error FROM cdc.changelog_list() WHERE state = 'lost'"
        return db.column(query)

    (error,) = wait_until(is_found, "the copy to be noticed")
    assert "a copy of this server is writing" in error
    db.sql("SELECT cdc.changelog_resync('orders')")
    write()
    db.flush()
    assert len({record.value for record in kafka.read(other)}) == db.value(
        "SELECT count(*) FROM other"
    )


def test_two_servers_do_not_both_go_on_replicating(new_server, kafka, delivery):
    db, replica = new_server().create_database(), kafka.unique()
    connect(db, kafka, delivery)
    create(db, partitions=1)
    produce(db, "metrics:cpu")
    db.sql("SELECT cdc.replica_autosetup('metrics', %s, 'prod')", replica)
    db.flush()
    staging = clone_of(db, new_server)
    for each in (staging, db):
        each.server.start()
        each.flush()

    produce(db, "metrics:cpu")
    db.flush()
    produce(staging, "metrics:cpu", 30)
    wait_for_replica(staging, "failed")
    produce(db, "metrics:cpu")
    db.flush()
    assert [r.value for r in kafka.read(f"{replica}.cpu")] == [
        r.value for r in db.read("metrics:cpu")
    ]
