"""Streams that are kept by another PostgreSQL server."""

import struct

import psycopg
import pytest
from hypothesis import given, settings, strategies

from rig import free_port, replay
from rig.replication import assert_copied, connect, produce

TOPIC = "shop:public.orders"


@pytest.fixture
def far(server):
    with server.create_database() as database:
        yield database


def capture(db, far, arguments="", **overrides):
    connect(db, "far", far, **overrides)
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text)")
    db.sql("SELECT cdc.stream_create('shop', 3, gateway => 'far', ttl => '2 days')")
    db.sql(f"SELECT cdc.changelog_add('orders', 'shop' {arguments})")


def insert(db, first, last):
    db.sql("INSERT INTO orders SELECT i, md5(i::text) FROM generate_series(%s, %s) i", first, last)


def test_a_changelog_writes_there_and_is_read_from_here(db, far):
    capture(db, far, host="localhost")
    insert(db, 1, 5)
    db.sql("TRUNCATE orders")
    insert(db, 1, 3000)
    db.flush()

    assert far.rows("SELECT owner, ttl::text FROM cdc.stream_list()") == [("courier", "2 days")]
    assert replay(far.read(TOPIC)) == db.table("orders")
    assert [record.op for record in far.read(TOPIC)].count("t") == 3
    assert_copied(far, TOPIC, db)


def test_a_consumer_follows_avro_records(db, far):
    capture(db, far, ", format => 'avro'")
    insert(db, 1, 10)
    db.flush()
    db.sql("SELECT cdc.consume(%s, 'live')", TOPIC)
    db.sql("DELETE FROM orders WHERE id > 7")
    db.flush()
    assert db.table("live") == db.table("orders")


def test_a_remote_stream_replicates_back_here(db, far):
    capture(db, far)
    insert(db, 1, 10)
    db.sql("SELECT cdc.replica_autosetup('shop', 'copy')")
    db.flush()
    assert_copied(far, TOPIC, db, "copy:public.orders")


def test_nothing_is_lost_or_repeated_when_the_other_side_crashes(db, new_server):
    far = new_server({"synchronous_commit": "off", "wal_writer_delay": "10s"}).create_database()
    capture(db, far)
    far.sql("CHECKPOINT")
    for first in (1, 101, 201):
        insert(db, first, first + 49)
        db.flush()
        insert(db, first + 50, first + 99)
        far.server.crash()
    db.flush()
    assert sorted(record.key_json["id"] for record in far.read(TOPIC)) == list(range(1, 301))


def test_configuration_may_change_while_the_writer_connects(db, new_server):
    far = new_server().create_database()
    capture(db, far)
    insert(db, 1, 1)
    db.flush()

    far.server.freeze()
    db.sql("SELECT cdc.gateway_edit('far', conninfo => %s)", far.conninfo)
    db.wait_for("SELECT bool_or(waiting_on ~ 'far') FROM cdc.status")
    for name in ("a", "b", "c"):
        db.sql("SELECT cdc.stream_create(%s), cdc.changelog_add('orders', %s)", name, name)
        db.wait_for_state(f"{name}:public.orders", "replicating")
    far.server.thaw()

    insert(db, 2, 2)
    db.flush()
    assert replay(far.read(TOPIC)) == db.table("orders")


def test_a_schema_that_comes_while_another_is_sent_gets_there_too(db, far):
    capture(db, far, ", format => 'avro'")
    db.flush()
    schemas = "SELECT count(*) FROM cdc.topic_schema"
    before = db.value(schemas)

    with far.session() as holder:
        holder.sql("BEGIN; LOCK cdc.topic_schema IN SHARE MODE")
        db.sql("ALTER TABLE orders ADD a int")
        far.wait_for("SELECT bool_or(NOT granted) FROM pg_locks")
        db.sql("ALTER TABLE orders ADD b int")
        db.wait_for(schemas, equals=before + 2)
    db.sql("INSERT INTO orders VALUES (1, 'new', 2, 3)")
    db.flush()
    assert far.column("SELECT value->'after'->'b' FROM cdc.consume_raw(%s)", TOPIC) == [3]


def test_a_topic_has_one_writer(db, far, server):
    capture(db, far)
    insert(db, 1, 3)
    db.flush()
    with server.create_database() as rival:
        capture(rival, far)
        insert(rival, 4, 6)
        with rival.raises("55000", TOPIC):
            rival.flush()

    far.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    with far.raises("55006", "another database"):
        far.sql("SELECT cdc.changelog_add('orders', 'shop', take_over => true)")
    insert(db, 7, 7)
    db.flush()
    assert replay(far.read(TOPIC)) == db.table("orders")


def test_produce_and_rights(db, far):
    connect(db, "far", far)
    far.sql("SELECT cdc.stream_create('events', is_changelog => false)")
    db.sql("SELECT cdc.stream_create('events', is_changelog => false, gateway => 'far')")
    produce(db, "events:e")
    db.wait_for_state("events:e", "buffering")
    assert db.rows("SELECT item, ok FROM cdc.gateway_check('far')") == [
        ("connection", True),
        ("stream events", False),
    ]

    far.sql("SELECT cdc.stream_grant('events', 'courier', '{produce}')")
    db.flush()
    assert len(far.read("events:e")) == 20
    with pytest.raises(psycopg.Error, match="permission denied"):
        db.read("events:e")


def test_the_check_names_the_cause_and_no_secret(db, server):
    with server.create_database(extension=False) as bare:
        connect(db, "bare", bare, password="s3cret")
        connect(db, "down", bare, password="s3cret", port=free_port())
        ports = f"{free_port()},{server.port}"
        connect(db, "second", db, host="127.0.0.1,127.0.0.1", port=ports)
        for gateway, ok, text in (
            ("bare", False, "CREATE EXTENSION"),
            ("down", False, "refused"),
            ("second", True, "courier"),
        ):
            [(found, detail)] = db.rows("SELECT ok, detail FROM cdc.gateway_check(%s)", gateway)
            assert found == ok and text in detail and "s3cret" not in detail


def numbers(*values):
    return struct.pack(f">{len(values)}q", *values)


def text(value):
    return numbers(len(value)) + value


def request(verb, batch=None):
    """Joins or appends to topic t of stream s, in the layout of src/log/message.c."""
    origin = text(b"lineage") + numbers(0) + text(b"uid") + text(b"label")
    chunks = numbers(0) if batch is None else numbers(1, 0, 0, 1) + text(batch)
    item = numbers(0, 0, 0, 0, 0) + text(b"t") + numbers(1) + origin
    item += numbers(1, 0, -1, 0, 0, 0, 0, 0) + chunks + numbers(0)
    head = numbers(1, verb) + text(b"s") + numbers(0, 1, 0, 0) + text(b"uid") + text(b"label")
    return head + numbers(0, 0, 1) + item


def packed(size=80, partition=0, key_len=-1, kind=0, offset=0, time=0):
    """A batch of one record with the value "12345678", as an lz4 block of literals."""
    head = struct.pack("=I6i2H", size, 0, partition, 0, key_len, 8, 0, kind, 0)
    record = head + struct.pack("=5q", offset, time, 0, 0, 0) + b"12345678"
    return struct.pack("=Ii", 1, len(record)) + bytes([0xF0, len(record) - 15]) + record


JOIN, APPEND = 7, 8


def test_bad_batches_and_messages_are_refused(db):
    def serve(message):
        return db.value("SELECT cdc.serve(%s)", message)

    serve(request(JOIN))
    for fault, complaint in (
        ({"size": 8}, b"corrupt"),
        ({"key_len": 1 << 30}, b"corrupt"),
        ({"kind": 1}, b"invalid record"),
        ({"time": 1 << 62}, b"invalid record"),
        ({"offset": 5}, b"out of place"),
        ({"partition": 2}, b"out of place"),
    ):
        assert complaint in serve(request(APPEND, packed(**fault)))
    assert db.read("s:t") == []

    message = request(APPEND, packed())
    for _ in range(2):
        serve(message)
    assert [record.value for record in db.read("s:t")] == [b"12345678"]

    @settings(max_examples=300)
    @given(strategies.integers(0, len(message) - 1), strategies.binary(max_size=2))
    def damage(place, replacement):
        try:
            serve(message[:place] + replacement + message[place + 1 :])
        except psycopg.Error as error:
            assert error.sqlstate and not error.sqlstate.startswith("XX")

    damage()
    assert [record.value for record in db.read("s:t")][0] == b"12345678"


def test_a_topic_that_grows_while_it_is_opened_grows_there_too(db, far):
    connect(db, "far", far)
    db.sql("SELECT cdc.stream_create('events', is_changelog => false, gateway => 'far')")
    db.flush()
    with far.session() as holder:
        holder.sql("BEGIN; LOCK cdc.topic IN SHARE MODE")
        produce(db, "events:e")
        far.wait_for("SELECT bool_or(NOT granted) FROM pg_locks")
        db.sql("SELECT cdc.topic_edit('events:e', 4)")
        db.sql("SELECT cdc.stream_create('here', is_changelog => false)")
        produce(db, "here:reloaded", 1)
        db.wait_for_state("here:reloaded", "replicating")
    far.wait_for("SELECT max(partitions) FROM cdc.topic_list()", equals=4)
