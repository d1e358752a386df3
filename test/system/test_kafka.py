"""Delivery to a healthy Kafka broker, and reading back from it."""

from collections import Counter

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from rig import replay, wait_until
from rig.pipeline import Pipeline

both_modes = pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])


def config_of(kafka, topic):
    resource = ConfigResource("TOPIC", topic)
    entries = kafka.admin.describe_configs([resource])[resource].result()
    return {name: entry.value for name, entry in entries.items()}


@both_modes
def test_replay_equals_the_table_across_a_crash(db, server, kafka, delivery):
    pipe = Pipeline(db, kafka, {"delivery": delivery}, {"default_partitions": 3}).add()
    db.sql("INSERT INTO t SELECT n, repeat(md5(n::text), 50) FROM generate_series(1, 4000) n")
    db.flush()
    db.sql("UPDATE t SET v = 'changed' WHERE id % 7 = 0; DELETE FROM t WHERE id % 11 = 0")
    server.crash()
    pipe.insert(0)
    db.flush()

    records = kafka.read(pipe.topic())
    assert replay(records) == db.table("t")
    positions = Counter(record.position for record in records)
    assert len(positions) == 4000 + 4000 // 7 + 4000 // 11 + 1
    assert delivery == "at_least_once" or max(positions.values()) == 1
    assert db.read(pipe.changelog()) == records


@pytest.mark.parametrize(
    ("settings", "policy", "retention"),
    [
        ({}, "delete", "604800000"),
        ({"compact": True}, "compact", "-1"),
        ({"compact": True, "ttl": "1 hour"}, "compact,delete", "3600000"),
        ({"topic_config": {"retention.ms": 120000}}, "delete", "120000"),
    ],
)
def test_topics_get_the_settings_of_their_stream(db, kafka, settings, policy, retention):
    pipe = Pipeline(db, kafka, stream={"default_partitions": 4, **settings}).add()
    db.flush()

    config = config_of(kafka, pipe.topic())
    assert (config["cleanup.policy"], config["retention.ms"]) == (policy, retention)
    assert kafka.topics()[pipe.topic()] == 4
    assert config_of(kafka, "_cdc_progress")["cleanup.policy"] == "compact"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"topic_config": {"no.such.setting": 1}}, "no.such.setting"),
        ({"replication_factor": 3}, "3"),
    ],
)
def test_a_topic_that_kafka_will_not_create_fails_with_its_reason(db, kafka, settings, reason):
    pipe = Pipeline(db, kafka, stream=settings).add()

    assert reason in pipe.wait_for("failed", "could not be created").partition("created")[2]


def test_produced_records_keep_their_nulls_and_headers_and_their_topic_grows(db, kafka):
    pipe = Pipeline(db, kafka, stream={"is_changelog": False})
    topic = f"{pipe.name}:events"
    pipe.call("produce", topic, "", key="", headers={"a": "1", "b": None})
    pipe.call("produce", topic, "second")
    db.flush()
    pipe.call("topic_edit", topic, 3)
    wait_until(lambda: kafka.topics()[f"{pipe.name}.events"] == 3)
    db.sql("SELECT cdc.produce(%s, 'v', key => n::text) FROM generate_series(1, 30) n", topic)
    db.flush()

    records = kafka.read(f"{pipe.name}.events")
    assert [(r.key, r.value) for r in records[:2]] == [(b"", b""), (None, b"second")]
    assert records[0].headers.items() >= {"a": "1", "b": None}.items()
    assert {record.partition for record in records} == {0, 1, 2}
    assert db.read(topic) == records


def keys_by_transaction(kafka, topic):
    keys = {record.offset: record.key for record in kafka.read(topic)}
    return [[keys[offset] for offset in offsets] for offsets in kafka.transactions(topic)]


def test_a_source_transaction_is_one_kafka_transaction_over_all_its_topics(db, kafka):
    pipe = Pipeline(db, kafka).add("a").add("b")
    db.flush()
    for n in range(200):
        db.sql(f"INSERT INTO a VALUES ({n}, 'x'); INSERT INTO b VALUES ({n}, 'x')")
    db.flush()

    a, b = (keys_by_transaction(kafka, pipe.topic(table)) for table in "ab")
    assert sum(map(len, a)) == 200
    assert a == b


def test_many_topics_open_together(db, kafka):
    pipe = Pipeline(db, kafka)
    tables = [f"t{n}" for n in range(60)]
    with db.connection.transaction():
        for table in tables:
            pipe.add(table)
            pipe.insert(1, table=table)
    db.flush()

    assert {pipe.topic(table) for table in tables} <= kafka.topics().keys()
    assert db.value("SELECT sum(records_sent) FROM cdc.changelog_list()") == len(tables)


@both_modes
def test_an_oversized_row_fails_its_changelog_until_skipped(db, server, kafka, delivery):
    stream = {"topic_config": {"max.message.bytes": 5000}}
    pipe = Pipeline(db, kafka, {"delivery": delivery}, stream).add().add("other")
    db.flush()
    db.sql("""INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 300) n;
              INSERT INTO t VALUES (301, repeat('confidential', 500)), (302, 'x');
              INSERT INTO other VALUES (1, 'x')""")

    error = pipe.wait_for("failed", "public.t", "bytes", "position", "too large")
    assert "confidential" not in error + server.log()
    assert pipe.ids() == list(range(1, 301))
    wait_until(lambda: pipe.ids("other") == [1])

    pipe.call("changelog_skip", "t")
    assert pipe.delivered() == [*range(1, 301), 302]


def test_the_lesser_of_the_topics_and_the_clients_limit_counts(db, kafka):
    stream = {"topic_config": {"max.message.bytes": 4_000_000}}
    pipe = Pipeline(db, kafka, {"options": {"message.max.bytes": 100_000}}, stream).add()
    db.flush()
    db.sql("INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 99999) n")
    pipe.wait_for("failed", "too large")

    pipe.call("gateway_edit", pipe.name, options={"message.max.bytes": 5_000_000})
    pipe.call("changelog_resume", "t")
    assert pipe.delivered() == [1]
    assert replay(db.read(pipe.changelog())) == db.table("t")


@both_modes
def test_a_record_that_the_broker_rejects_is_found_among_its_neighbours(db, kafka, delivery):
    stream = {"is_changelog": False, "topic_config": {"cleanup.policy": "compact"}}
    pipe = Pipeline(db, kafka, {"delivery": delivery}, stream)
    topic = f"{pipe.name}:events"
    db.sql(
        "SELECT cdc.produce(%s, n::text, nullif(n, 3)::text) FROM generate_series(1, 5) n", topic
    )

    db.wait_for_state(topic, "failed")
    assert "rejected a record" in db.value("SELECT last_error FROM cdc.changelog_list()")
    pipe.call("changelog_skip", changelog=topic)
    db.wait_for_state(topic, "replicating")
    db.flush()
    assert [r.value for r in kafka.read(f"{pipe.name}.events")] == [b"1", b"2", b"4", b"5"]


def test_progress_is_found_behind_much_else_and_beside_a_strangers_open_transaction(
    db, server, kafka
):
    progress = kafka.unique("progress")
    pipe = Pipeline(db, kafka, {"options": {"progress.topic": progress}}).add()
    pipe.insert(1)
    assert pipe.delivered() == [1]

    stranger = kafka.producer({"transactional.id": progress, "transaction.timeout.ms": 600000})
    stranger.init_transactions()
    for ends in (stranger.commit_transaction, stranger.flush):
        stranger.begin_transaction()
        for n in range(20000):
            stranger.produce(progress, b"x", str(n), partition=0)
        ends()
    server.crash()
    pipe.insert(2)

    assert pipe.delivered() == [1, 2]
    stranger.abort_transaction()


def test_gateway_check_finds_a_progress_topic_that_expires(db, kafka):
    progress = kafka.unique("progress")
    pipe = Pipeline(db, kafka, {"options": {"progress.topic": progress}})
    assert pipe.faults() == {}
    assert progress not in kafka.topics()

    kafka.create_topic(progress)
    assert "cleanup.policy" in pipe.faults()["progress topic"]


def test_reading_skips_aborted_records_and_refuses_expired_ones(db, kafka):
    pipe = Pipeline(db, kafka, stream={"is_changelog": False})
    topic, name = f"{pipe.name}:events", f"{pipe.name}.events"
    kafka.create_topic(name)
    pipe.call("topic_create", topic)
    producer = kafka.producer({"transactional.id": name})
    producer.init_transactions()
    for value in (b"expires", b"aborted", b"stays"):
        producer.begin_transaction()
        producer.produce(name, value)
        producer.flush()
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()

    assert [record.value for record in db.read(topic)] == [b"expires", b"stays"]
    for result in kafka.admin.delete_records([TopicPartition(name, 0, 1)]).values():
        result.result()
    assert db.rows("SELECT first_offset, next_offset FROM cdc.topic_info(%s)", topic) == [(1, 6)]
    assert [record.value for record in db.read(topic)] == [b"stays"]


def test_the_clients_log_lines_reach_the_server_log(db, server, kafka):
    since = server.log_position()
    pipe = Pipeline(db, kafka, {"options": {"debug": "broker,eos,msg"}}).add()
    for n in range(5):
        pipe.insert(n)
        server.reload()
        pipe.call("gateway_edit", pipe.name, options={"client.id": f"c{n}", "debug": "broker"})

    assert pipe.delivered() == list(range(5))
    assert f"Kafka broker {kafka.brokers}: sending Produce" in server.log(since)
