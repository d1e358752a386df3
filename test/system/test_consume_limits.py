"""Reading takes memory in proportion to the largest record or batch, and few descriptors."""

import re
from pathlib import Path

import pytest

from rig.live import failure

BIG = {"message.max.bytes": 200_000_000, "queue.buffering.max.kbytes": 2_000_000}


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


@pytest.fixture
def topic(db, kafka, registry):
    db.sql("SELECT cdc.gateway_create('k', %s, schema_registry => %s)", kafka.brokers, registry.url)
    name = kafka.unique("limits")
    kafka.create_topic(name)
    return name


def send(kafka, topic, codec, values):
    producer = kafka.producer({"compression.type": codec, "batch.size": 1_000_000, **BIG})
    for value in values:
        producer.produce(topic, value)
    assert producer.flush(120) == 0


def test_records_that_compress_well_are_unpacked_one_batch_at_a_time(db, kafka, topic):
    send(kafka, topic, "zstd", ['{"v": "%s"}' % ("x" * 900_000)] * 500)
    pid = db.value("SELECT pg_backend_pid()")
    before = peak_mb(pid)
    query = (
        "SELECT count(*) FROM cdc.consume_raw(cdc.long_spec(%s), gateway => 'k', max_records => %s)"
    )
    assert db.value(query, topic, 1) == 1
    assert db.value(query, topic, None) == 500
    assert peak_mb(pid) - before < 60


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_record_past_the_limit_is_named_and_can_be_skipped(db, kafka, topic, codec):
    for value in '{"id": 1}', '{"id": 2, "v": "%s"}' % ("x" * 90_000_000), '{"id": 3}':
        send(kafka, topic, codec, [value])
    db.sql("CREATE TABLE live (id int PRIMARY KEY)")
    db.sql("SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k')", topic)

    assert re.search("offset 1: .* limit of 65 MB", failure(db))
    db.sql("SELECT cdc.consumer_skip('live')")
    db.wait_for("SELECT array_agg(id ORDER BY id) FROM live", equals=[1, 3])


def test_a_few_bytes_of_avro_cannot_stand_for_millions_of_nulls(db, kafka, registry, topic):
    nulls = {"name": "v", "type": {"type": "array", "items": "null"}}
    schema = {"type": "record", "name": "r", "fields": [{"name": "id", "type": "int"}, nulls]}
    rows = [{"id": 1, "v": [None] * 3_000_000}, {"id": 2, "v": [None] * 1000}]
    send(kafka, topic, "none", [registry.encode(f"{topic}-value", schema, row) for row in rows])
    db.sql("CREATE TABLE live (id int PRIMARY KEY, v jsonb)")
    db.sql("SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k')", topic)

    assert "the limit for its size" in failure(db)
    db.sql("SELECT cdc.consumer_skip('live')")
    db.wait_for("SELECT array_agg(id) FROM live", equals=[2])


def test_avros_top_level_bytes_have_no_length(db, kafka, registry, topic):
    frame = b"\0" + registry.register(f"{topic}-value", "bytes").to_bytes(4, "big")
    send(kafka, topic, "none", [frame + b"\xff\0raw"])
    query = "SELECT value FROM cdc.consume_raw(cdc.long_spec(%s), gateway => 'k')"
    assert db.value(query, topic) in ("/wByYXc=", "\\xff00726177")
