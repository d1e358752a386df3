"""produce and consume through a real broker and schema registry."""

import datetime
import json
from decimal import Decimal

import pytest
from confluent_kafka import TopicPartition

from rig import free_port
from rig.live import LARGE, assert_in_step, columns_of, consumer, failure


@pytest.fixture
def gateway(db, kafka, registry):
    db.sql("SELECT cdc.gateway_create('k', %s, schema_registry => %s)", kafka.brokers, registry.url)
    return db


def send(kafka, topic, *records, **arguments):
    producer = kafka.producer()
    for key, value in records:
        producer.produce(topic, value, key, **arguments)
    assert producer.flush(30) == 0


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_table_follows_its_kafka_topic(gateway, kafka, format):
    db, stream = gateway, kafka.unique()
    db.sql("CREATE TABLE source (id int PRIMARY KEY, n numeric(9, 2), body text)")
    db.sql(f"INSERT INTO source SELECT g, g, {LARGE} FROM generate_series(1, 20) g")
    db.sql(
        """SELECT cdc.stream_create(%s, 3, gateway => 'k'),
                  cdc.changelog_add('source', %s, format => %s, options => %s),
                  cdc.consume(%s, 'live')""",
        *(stream, f"{stream}:t", format, {"skipped.operations": "none"}, f"{stream}:t"),
    )
    assert_in_step(db)
    db.sql("UPDATE source SET id = -id, n = n / 4; DELETE FROM source WHERE id % 3 = 0")
    assert_in_step(db)
    db.sql("TRUNCATE source; INSERT INTO source SELECT generate_series(1, 9)")
    assert_in_step(db)


def test_produce_reaches_kafka_once_and_waits_for_no_broker(db, kafka):
    stream = kafka.unique()
    db.sql("SELECT cdc.gateway_create('k', %s)", f"127.0.0.1:{free_port()}")
    db.sql("SELECT cdc.stream_create(%s, is_changelog => false, gateway => 'k')", stream)
    db.sql("SELECT cdc.produce(%s, g::text) FROM generate_series(1, 50) g", f"{stream}:t")
    with db.raises("54000", "too large", "max.message.bytes"):
        db.sql("SELECT cdc.produce(%s, repeat('x', 1000000))", f"{stream}:t")
    db.sql("SELECT cdc.gateway_edit('k', %s)", kafka.brokers)
    db.sql("SELECT cdc.produce(%s, repeat('x', 998000))", f"{stream}:t")
    db.flush()
    values = [record.value for record in kafka.read(f"{stream}.t")]
    assert values == [b"%d" % number for number in range(1, 51)] + [b"x" * 998000]

    take = "SELECT value FROM cdc.consume_raw(%s, consumer_group => 'g', max_records => 2)"
    assert db.column(take, f"{stream}:t") + db.column(take, f"{stream}:t") == [1, 2, 3, 4]


def test_only_committed_records_are_read(gateway, kafka):
    topic = kafka.unique()
    kafka.create_topic(topic)
    producer = kafka.producer({"transactional.id": topic})
    producer.init_transactions()
    for number in range(1, 5):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"id": number}))
        producer.flush()
        (producer.commit_transaction if number % 2 else producer.abort_transaction)()
    gateway.sql(
        "SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k', key_columns => '{id}')",
        topic,
    )
    gateway.flush()
    assert gateway.column("SELECT id FROM live") == [1, 3]
    assert consumer(gateway)["lag"] == 0


def test_a_repeated_position_is_applied_once(gateway, kafka):
    topic = kafka.unique()
    kafka.create_topic(topic)
    gateway.sql(
        "SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k', stream_table => true)", topic
    )
    for numbers in [(1, 2, 1), (2, 3)]:
        for number in numbers:
            headers = {"cdc.position": f"{1:012}-{1:016}-{number:010}"}
            send(kafka, topic, (None, json.dumps({"id": number})), headers=headers)
        gateway.flush()
        gateway.sql("SELECT cdc.consumer_resume('live')")
    assert gateway.column("SELECT id FROM live") == [1, 2, 3]


def record_schema(name, **fields):
    fields = [
        {"name": field, "type": type, **({"default": None} if isinstance(type, list) else {})}
        for field, type in fields.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


def test_plain_avro_by_a_spec_with_and_without_versions(gateway, kafka, registry):
    db, topic = gateway, f"{kafka.unique()}.shop.items"
    kafka.create_topic(topic, 2)
    fields = {
        "id": "long",
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "size": {"type": "enum", "name": "Size", "symbols": ["S", "L"]},
        "tags": {"type": "array", "items": "float"},
        "extra": {"type": "map", "values": ["int", "string"]},
    }
    at = datetime.datetime(2024, 1, 2, tzinfo=datetime.timezone.utc)
    row = {"price": Decimal("-1.28"), "at": at, "size": "L", "tags": [0.5], "extra": {"a": "b"}}
    for id, more in [(1, {}), (2, {"note": ["null", "string"]})]:
        key = registry.encode(f"{topic}-key", record_schema("Key", id="long"), {"id": id})
        schema = record_schema("Item", **fields, **more)
        send(
            kafka,
            topic,
            (key, registry.encode(f"{topic}-value", schema, {"id": id, "note": "n", **row})),
        )

    db.sql(
        "SELECT cdc.consume(cdc.short_spec(%s, %s, %s), 'live', gateway => 'k')", *topic.split(".")
    )
    pin = "SELECT cdc.consume(cdc.long_spec(%s, %s, 'latest', %s, %s), %s, gateway => 'k')"
    db.sql(pin, topic, f"{topic}-key", f"{topic}-value", "1", "pinned")
    with db.raises("42704", "version 9"):
        db.sql(pin, topic, f"{topic}-key", f"{topic}-value", "9", "missing")
    assert columns_of(db, "live") == [
        "id bigint",
        "price numeric(6,2)",
        "at timestamp with time zone",
        "size text",
        "tags real[]",
        "extra jsonb",
        "note text",
    ]
    db.flush()
    assert db.dicts("SELECT * FROM pinned ORDER BY id") == [{"id": 1, **row}, {"id": 2, **row}]
    assert db.column("SELECT note FROM live ORDER BY id") == [None, "n"]

    send(kafka, topic, (key, None))
    db.flush()
    assert db.column("SELECT id FROM live") == [1]
    with db.raises("2BP01", "live"):
        db.sql("SELECT cdc.gateway_delete('k')")


def test_a_spec_is_no_way_around_the_rights_of_a_stream(gateway, kafka):
    stream = kafka.unique()
    gateway.sql(
        "SELECT cdc.stream_create(%s, gateway => 'k'), cdc.topic_create(%s)", stream, f"{stream}:t"
    )
    gateway.sql("CREATE ROLE bob LOGIN; SELECT cdc.gateway_grant('k', 'bob')")
    with gateway.session("bob") as bob, bob.raises("42501", stream):
        bob.sql("SELECT cdc.consume_raw(cdc.long_spec(%s), gateway => 'k')", f"{stream}.t")


def test_a_consumer_waits_for_its_topic_and_reports_expiry(gateway, kafka):
    db, topic = gateway, kafka.unique()
    db.sql(
        "SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k', key_columns => '{id}')",
        topic,
    )
    db.wait_for("SELECT state FROM cdc.consumer_list()", equals="waiting")
    kafka.create_topic(topic)
    send(kafka, topic, (None, '{"id": 1}'))
    db.flush()
    assert consumer(db)["state"] == "running"

    db.sql("SELECT cdc.consumer_pause('live')")
    send(kafka, topic, (None, '{"id": 2}'), (None, '{"id": 3}'))
    for future in kafka.admin.delete_records([TopicPartition(topic, 0, 2)]).values():
        future.result()
    db.sql("SELECT cdc.consumer_resume('live')")
    assert "expired" in failure(db)
    db.sql("SELECT cdc.consumer_skip('live')")
    db.flush()
    assert db.column("SELECT id FROM live") == [1, 3]
