"""Our client against Kafka 3.9 and 4, beside Java's and librdkafka."""

import json
import os
import random
from contextlib import suppress

import psycopg
import pytest
from confluent_kafka.admin import NewPartitions

from rig import Kafka, installation, replay, wait_until
from rig.kafka import ThreeBrokers
from rig.pipeline import Pipeline
from rig.relay import ADD_PARTITIONS, END_TRANSACTION, PRODUCE, Relay

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@pytest.fixture(scope="module")
def kafka3():
    with Kafka(release="kafka3") as kafka:
        yield kafka.start()


@pytest.fixture(params=["kafka", pytest.param("kafka3", marks=pytest.mark.slow)])
def broker(request):
    return request.getfixturevalue(request.param)


def test_each_codec_is_read_back_by_java_and_librdkafka(db, broker):
    pipes = [Pipeline(db, broker, {"options": {"compression.type": c}}).add() for c in CODECS]
    db.flush()
    db.sql("INSERT INTO t SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 3000) n")
    db.flush()

    for codec, pipe in zip(CODECS, pipes):
        assert codec in broker.codecs(pipe.topic()) <= {codec, "none"}
        assert replay(broker.read(pipe.topic())) == db.table("t")
        assert db.read(pipe.changelog()) == broker.read(pipe.topic())
    lines = broker.java_client("read", *(pipe.topic() for pipe in pipes)).splitlines()
    assert [json.loads(line)["after"]["id"] for line in lines] == list(range(1, 3001)) * 5


def test_each_codec_of_java_and_librdkafka_is_read(db, kafka):
    pipe = Pipeline(db, kafka, stream={"is_changelog": False})
    pipe.call("topic_create", f"{pipe.name}:t")
    topic, values = f"{pipe.name}.t", [f"{n} ".encode() * 100 for n in range(1000)]
    kafka.end_offsets(topic)
    kafka.java_client("write", topic, *CODECS)
    for codec in CODECS:
        producer = kafka.producer({"compression.type": codec})
        for value in values:
            producer.produce(topic, value)
        producer.flush()

    assert kafka.codecs(topic) == set(CODECS)
    assert [record.value for record in db.read(f"{pipe.name}:t")] == values * 10


def test_a_write_to_many_partitions_is_one_request(db, broker):
    with Relay(broker) as relay:
        pipe = Pipeline(db, broker, {"brokers": relay.brokers}, {"default_partitions": 3})
        tables = [f"t{n}" for n in range(20)]
        for table in tables:
            pipe.add(table)
        db.flush()
        relay.requests.clear()
        db.sql(";".join(f"INSERT INTO {t} SELECT generate_series(1, 30)" for t in tables))
        db.flush()
        assert (relay.requests[PRODUCE], relay.requests[END_TRANSACTION]) == (1, 1)


def test_a_commit_that_arrives_during_a_later_write_commits_nothing_of_it(db, broker):
    """Each lane has a write of which only the commit, or nothing, has yet to arrive."""
    with Relay(broker) as relay:
        pipe = Pipeline(db, broker, {"brokers": relay.brokers}).add()
        pipe.insert(1)
        assert pipe.delivered() == [1]
        for first in 2, 5:
            late = relay.withhold(END_TRANSACTION, "request", cut=True)
            pipe.insert(first)
            late.wait()
            pipe.settle()
            later = relay.withhold(PRODUCE, "answer")
            pipe.insert(first + 1)
            later.wait()
            late.release()
            pipe.insert(first + 2)
            relay.cut()
            later.release()
            assert pipe.delivered() == list(range(1, first + 3))


def test_partitions_that_an_operator_adds_are_left_unused(db, server, kafka):
    pipe = Pipeline(db, kafka, stream={"default_partitions": 2}).add()
    pipe.insert(*range(50))
    pipe.settle()
    kafka.admin.create_partitions([NewPartitions(pipe.topic(), 5)])[pipe.topic()].result()
    wait_until(lambda: kafka.topics()[pipe.topic()] == 5)
    server.restart()
    db.sql("UPDATE t SET v = 'changed'")
    pipe.settle()
    pipe.call("changelog_resync", "t")
    pipe.settle()

    assert replay(kafka.read(pipe.topic())) == db.table("t")
    assert kafka.end_offsets(pipe.topic())[2:] == [0, 0, 0]
    [(ok, detail)] = db.rows("SELECT ok, detail FROM cdc.doctor() WHERE item ~ '^partitions'")
    assert ok and "3 more than the 2" in detail


def test_an_idle_topics_progress_is_kept_near_the_end(db, kafka):
    progress = kafka.unique("progress")
    pipe = Pipeline(db, kafka, {"options": {"progress.topic": progress}}).add().add("idle")
    pipe.insert(1, table="idle")
    pipe.settle("idle")
    stranger = kafka.producer({"queue.buffering.max.messages": 200_000})
    for _ in range(110_000):
        stranger.produce(progress, b"", b"other", partition=0)
    stranger.flush()
    for n in range(2):
        pipe.insert(n)
        pipe.settle()

    tail = kafka.messages_from({(progress, 0): 110_000})
    assert pipe.topic("idle").encode() in {message.key() for message in tail}
    assert pipe.delivered("idle") == [1]


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_three_brokers_hold_the_progress_thrice_and_ride_out_a_dead_leader(db):
    with ThreeBrokers() as kafka, Relay(kafka.start()) as relay:
        stream = {"default_partitions": 3, "replication_factor": 3}
        pipe = Pipeline(db, kafka, {"brokers": relay.brokers}, stream).add()
        pipe.settle()
        relay.requests.clear()
        pipe.insert(*range(10))
        pipe.settle()
        assert relay.requests[ADD_PARTITIONS] > 0, "the leaders had to take turns at adding theirs"
        assert len(kafka.admin.list_topics().topics["_cdc_progress"].partitions[0].replicas) == 3
        assert pipe.faults() == {}

        kafka.leader("_cdc_progress").kill()
        pipe.insert(*range(10, 20))
        db.wait_for("SELECT records_sent FROM cdc.changelog_list()", equals=20)
        assert sorted(record.key_json["id"] for record in db.read(pipe.changelog())) == [*range(20)]

        kafka.start().create_topic("thin", config={"cleanup.policy": "compact"}, replicas=1)
        pipe.call("gateway_edit", pipe.name, options={"progress.topic": "thin"})
        assert "1 of the 3 replicas" in pipe.faults()["progress topic"]


class Mangler:
    """Damages a share of the answers, as a broken broker or a hostile one might."""

    EXTREMES = (b"\0", b"\x7f", b"\xff", b"\x7f\xff\xff\xff", b"\xff" * 8, b"\x80\0\0\0", b"\0" * 8)

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.damaged = 0

    def __call__(self, kind, version, answer):
        chance = self.chance
        if chance.random() > (0.05 if kind in (18, 3) else 0.15):
            return
        self.damaged += 1
        for _ in range(chance.choice([1, 1, 2, 10])):
            at = chance.randrange(8, len(answer))
            patch = chance.choice([*self.EXTREMES, chance.randbytes(1), chance.randbytes(1)])
            answer[at : at + len(patch)] = patch
        if chance.random() < 0.1:
            del answer[chance.randrange(8, len(answer)) :]
        answer[:4] = (len(answer) - 4).to_bytes(4, "big")


def keeps_to_loopback(editor, relay):
    """A damaged address must lead nowhere, so an answer that has lost one is sent whole."""
    host, port = relay.brokers.split(":")
    address = bytes([len(host) + 1]) + host.encode() + int(port).to_bytes(4, "big")

    def edit(kind, version, answer):
        whole = bytes(answer)
        editor(kind, version, answer)
        if address in whole:
            end = whole.index(address) + len(address) + 2
            answer[4:end] = whole[4:end]
            answer[:4] = (len(answer) - 4).to_bytes(4, "big")

    return edit


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_no_answer_crashes_the_server_under_the_sanitizers(new_server, kafka, relay):
    """FUZZ gives the number of answers to damage."""
    server = new_server({"cdc.outage_timeout": "50ms"}, install=installation(sanitize=True))
    db = server.create_database()
    options = {"check.crcs": False, "retry.backoff.ms": 1}
    pipes = [
        Pipeline(db, kafka, {"brokers": relay.brokers, "delivery": delivery, "options": options})
        for delivery in ("exactly_once", "at_least_once")
    ]
    for pipe in pipes:
        pipe.add()
    topic = f"{pipes[0].name}:read"
    pipes[0].call("topic_create", topic)
    kafka.end_offsets(topic.replace(":", "."))
    for codec in CODECS:
        producer = kafka.producer({"compression.type": codec, "transactional.id": topic})
        producer.init_transactions()
        for end in producer.commit_transaction, producer.abort_transaction:
            producer.begin_transaction()
            for n in range(5):
                producer.produce(topic.replace(":", "."), "v" * 99, str(n), headers={"h": "x"})
            producer.flush()
            end()

    mangler = Mangler(seed=1)
    relay.editor = keeps_to_loopback(mangler, relay)
    reader = db.session()
    reader.sql("SET statement_timeout = '150ms'")
    while mangler.damaged < int(os.environ.get("FUZZ", 300)):
        for pipe in pipes:
            pipe.call("gateway_edit", pipe.name)
        if db.value("SELECT bool_or(state IN ('lost', 'failed')) FROM cdc.changelog_list()"):
            db.sql("SELECT cdc.changelog_resync('t')")
        for call in ["topic_read"] * 5 + ["gateway_check"]:
            db.sql("INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET v = random()")
            with suppress(psycopg.DatabaseError):
                reader.sql(
                    f"SELECT cdc.{call}(%s)", topic if call == "topic_read" else pipes[0].name
                )
        server.check_log()

    relay.editor = None
    assert len(db.read(topic)) == 25
