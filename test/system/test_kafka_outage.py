"""A broker that is down or frozen, or has lost something, and the server's life meanwhile."""

from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from confluent_kafka import KafkaError

from rig import free_port, wait_until
from rig.pipeline import Pipeline
from rig.relay import API_VERSIONS, END_TRANSACTION, INIT_PRODUCER_ID, METADATA

both_modes = pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])

# Far less than any timeout of the client's, which a call that waited for it would take.
PROMPT = 10


@pytest.fixture(autouse=True)
def impatient(server):
    server.set({"cdc.outage_timeout": "300ms"})


def started(db, kafka, delivery="exactly_once", relay=None, **options):
    gateway = {"brokers": (relay or kafka).brokers, "delivery": delivery, "options": options}
    pipe = Pipeline(db, kafka, gateway).add()
    db.flush()
    pipe.insert(1)
    db.flush()
    return pipe


def first_deliveries(ids):
    return list(dict.fromkeys(ids))


def test_a_broker_that_restarts_costs_nothing_and_holds_up_nobody(db, kafka):
    exactly = started(db, kafka)
    at_least = Pipeline(db, kafka, {"delivery": "at_least_once"}).add()
    db.sql("SELECT cdc.stream_create('here'); SELECT cdc.changelog_add('t', 'here')")
    db.flush()

    kafka.kill()
    exactly.insert(2)
    written = db.value("SELECT pg_current_wal_lsn()")
    for pipe in (exactly, at_least):
        pipe.wait_for("buffering", "Connection refused")
    db.wait_for("SELECT count(*) FROM cdc.topic_read('here:public.t')", equals=2)
    db.wait_for("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots", written)

    kafka.start()
    exactly.insert(3)
    assert exactly.delivered() == [1, 2, 3]
    assert first_deliveries(at_least.delivered()) == [1, 2, 3]


@both_modes
def test_what_was_in_doubt_with_a_frozen_broker_survives_a_crash(db, server, kafka, delivery):
    pipe = started(db, kafka, delivery)
    kafka.freeze()
    pipe.insert(2)
    pipe.wait_for("buffering")
    pipe.insert(3)
    server.crash()
    kafka.thaw()
    pipe.insert(4)

    ids = pipe.delivered()
    assert (ids if delivery == "exactly_once" else first_deliveries(ids)) == [1, 2, 3, 4]


@both_modes
def test_a_write_that_succeeds_late_is_not_sent_again_from_the_bucket(db, kafka, delivery):
    pipe = started(db, kafka, delivery)
    kafka.freeze()
    for n in (2, 3):
        pipe.insert(n)
        db.wait_for("SELECT records_pending FROM cdc.changelog_list()", equals=n - 1)
    kafka.thaw()

    assert pipe.delivered() == [1, 2, 3]


@pytest.mark.parametrize("interruption", ["crash", "edit"])
@pytest.mark.parametrize("withheld", ["request", "answer"])
def test_a_commit_in_doubt_counts_once(db, server, kafka, relay, withheld, interruption):
    """With its answer withheld it has succeeded.  Its request arrives after the recovery."""
    pipe = started(db, kafka, relay=relay).add("other")
    db.flush()
    trap = relay.withhold(END_TRANSACTION, withheld)
    db.sql("INSERT INTO t VALUES (2, 'x'), (3, 'x'); INSERT INTO other VALUES (1, 'x')")
    trap.wait()
    pipe.insert(4)
    db.wait_for("SELECT records_pending FROM cdc.changelog_list('t')", equals=3)

    if interruption == "crash":
        server.crash()
    else:
        pipe.call("gateway_edit", pipe.name, options={"client.id": "new"})
    assert pipe.delivered() == [1, 2, 3, 4]
    trap.release()
    pipe.insert(5)

    assert pipe.delivered() == [1, 2, 3, 4, 5]
    assert pipe.delivered("other") == [1]
    written = kafka.read(pipe.topic("other"), committed=False)
    assert len(written) == (2 if withheld == "request" else 1)


@both_modes
def test_a_producer_that_is_out_of_sequence_is_rebuilt(db, kafka, relay, delivery):
    pipe = started(db, kafka, delivery, relay)
    relay.refuse(pipe.topic(), KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER)
    pipe.insert(2)
    pipe.wait_for("buffering", "could not write to Kafka")
    relay.relent()
    pipe.insert(3)

    ids = pipe.delivered()
    assert (ids if delivery == "exactly_once" else first_deliveries(ids)) == [1, 2, 3]


def test_a_lack_of_replicas_is_told_from_a_silent_broker(db, server, kafka, relay):
    server.set({"cdc.outage_timeout": "1500ms"})
    pipe = started(db, kafka, relay=relay)
    relay.refuse(pipe.topic(), KafkaError.NOT_ENOUGH_REPLICAS)
    pipe.insert(2)

    pipe.wait_for("buffering", "in-sync replicas")
    relay.relent()
    assert pipe.delivered() == [1, 2]


def test_a_wrong_address_is_named_and_mended_by_an_edit(db, kafka):
    nowhere = f"127.0.0.1:{free_port()}"
    pipe = Pipeline(db, kafka, {"brokers": nowhere}).add()
    pipe.insert(1)

    pipe.wait_for("buffering", nowhere, "Connection refused")
    assert "Connection refused" in pipe.faults()["brokers"]
    pipe.call("gateway_edit", pipe.name, brokers=kafka.brokers)
    assert pipe.delivered() == [1]
    assert pipe.faults() == {}


def test_a_missing_topic_is_named_and_awaited_while_the_others_go_on(db, kafka):
    pipe = Pipeline(db, kafka, stream={"create_topics": False})
    kafka.create_topic(pipe.topic("there"))
    pipe.add().add("there")
    pipe.insert(1)
    pipe.insert(1, table="there")

    pipe.wait_for("buffering", pipe.topic(), "does not exist")
    wait_until(lambda: pipe.ids("there") == [1])
    assert "does not exist" in pipe.faults()[f"topic {pipe.topic()}"]
    kafka.create_topic(pipe.topic(), partitions=2)
    assert pipe.delivered() == [1]


@both_modes
def test_a_deleted_topic_is_lost_until_a_resync(db, kafka, delivery):
    pipe = started(db, kafka, delivery).add("other")
    db.flush()
    kafka.delete_topic(pipe.topic())
    db.sql("INSERT INTO t VALUES (2, 'x'); INSERT INTO other VALUES (1, 'x')")

    pipe.wait_for("lost", "no longer holds")
    wait_until(lambda: first_deliveries(pipe.ids("other")) == [1])
    pipe.call("changelog_resync", "t", reset=False)
    assert set(pipe.delivered()) == {1, 2}


@both_modes
def test_vanished_progress_gives_lost(db, kafka, delivery):
    progress = kafka.unique("progress")
    pipe = started(db, kafka, delivery, **{"progress.topic": progress})
    kafka.delete_topic(progress)
    pipe.insert(2)
    pipe.insert(3)
    pipe.call("gateway_edit", pipe.name, options={"progress.topic": progress, "client.id": "new"})

    pipe.wait_for("lost", "no longer holds")


def test_a_fenced_producer_is_rebuilt(db, kafka):
    pipe = started(db, kafka)
    writer = db.value("SELECT slot_name FROM cdc.instance")
    for lane in (0, 1):
        rival = kafka.producer({"transactional.id": f"cdc-{writer}-{pipe.name}-{lane}"})
        rival.list_topics()
        rival.init_transactions()
    pipe.insert(2)

    pipe.wait_for("buffering", "transactional id")
    assert pipe.delivered() == [1, 2]


@pytest.fixture
def stuck(db, kafka):
    """A large write that the broker does not answer."""
    pipe = started(db, kafka)
    kafka.freeze()
    db.sql("INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(2, 20000) n")
    pipe.wait_for("buffering")
    db.sql(f"SET statement_timeout = '{PROMPT}s'")
    yield pipe
    kafka.thaw()


def test_shutdown_is_prompt_with_a_frozen_broker(stuck, server, kafka):
    since = server.log_position()
    server.stop(timeout=PROMPT)
    assert "database system is shut down" in server.log(since)
    assert "abnormal" not in server.log(since)

    kafka.thaw()
    server.start()
    assert stuck.delivered() == list(range(1, 20001))


def test_cancel_pause_and_drop_extension_are_prompt_with_a_frozen_broker(stuck, db):
    with db.session() as reader:
        reader.sql("SET statement_timeout = '200ms'")
        for call, name in (("topic_read", stuck.changelog()), ("gateway_check", stuck.name)):
            with pytest.raises(psycopg.errors.QueryCanceled):
                reader.sql(f"SELECT * FROM cdc.{call}(%s)", name)
    stuck.call("changelog_pause", "t")
    db.sql("DROP EXTENSION cdc")

    db.wait_for("SELECT count(*) FROM pg_replication_slots", equals=0, timeout=PROMPT)


def test_drop_database_is_prompt_with_a_frozen_broker(stuck, db, server):
    db.close()
    with server.admin.session() as admin:
        admin.sql(f"SET statement_timeout = '{PROMPT}s'")
        admin.sql(f"DROP DATABASE {db.name}")
        assert admin.value("SELECT count(*) FROM pg_replication_slots") == 0


def test_abandoned_readers_leave_no_descriptors_behind(db, kafka):
    pipe = started(db, kafka)
    descriptors = Path(f"/proc/{db.value('SELECT pg_backend_pid()')}/fd")
    for timeout in range(1, 20):
        db.sql(f"SET statement_timeout = {timeout}")
        with suppress(psycopg.errors.QueryCanceled):
            db.read(pipe.changelog())

    db.sql("RESET statement_timeout")
    sockets = [each for each in descriptors.iterdir() if each.is_socket()]
    assert len(sockets) == 1, "only the session's own"


@both_modes
@pytest.mark.parametrize("noticed", ["by a write", "after a restart"])
def test_a_topic_that_is_made_anew_is_lost(db, server, kafka, delivery, noticed):
    pipe = started(db, kafka, delivery)
    if noticed == "after a restart":
        server.stop()
    kafka.delete_topic(pipe.topic())
    kafka.create_topic(pipe.topic())
    if noticed == "after a restart":
        stranger = kafka.producer()
        for _ in range(10):
            stranger.produce(pipe.topic(), "more than it had")
        stranger.flush()
        server.start()
    pipe.insert(2)

    pipe.wait_for("lost", "no longer holds")


@pytest.mark.parametrize("missing", ["progress", "data"])
def test_a_stale_word_that_a_topic_is_missing_is_not_believed(db, kafka, relay, missing):
    pipe = started(db, kafka, relay=relay)
    name = ("_cdc_progress" if missing == "progress" else pipe.topic()).encode()
    lies = []

    def deny_once(kind, version, answer):
        if kind == METADATA and name in answer and not lies:
            # The topic's error, name, id and a flag; then one partition of 26 bytes.
            start = answer.index(name)
            partitions = start + len(name) + 17
            assert answer[partitions] == 2
            answer[start - 3 : start - 1] = KafkaError.UNKNOWN_TOPIC_OR_PART.to_bytes(2, "big")
            answer[partitions : partitions + 27] = b"\1"
            answer[:4] = (len(answer) - 4).to_bytes(4, "big")
            lies.append(answer)

    relay.editor = deny_once
    pipe.call("gateway_edit", pipe.name, options={"client.id": "new"})
    pipe.insert(2)

    pipe.wait_for("buffering", "missing" if missing == "progress" else "does not exist")
    assert pipe.delivered() == [1, 2]


def test_a_cluster_that_refuses_lz4_is_answered_with_the_option(db, kafka, relay):
    pipe = started(db, kafka, relay=relay)
    relay.refuse(pipe.topic(), KafkaError.UNSUPPORTED_COMPRESSION_TYPE)
    pipe.insert(2)
    pipe.wait_for("buffering", '"compression.type"', "gzip")


def test_a_cluster_without_transactions_is_answered_with_the_option(db, kafka, relay):
    def hide_producer_ids(kind, version, answer):
        if kind == API_VERSIONS:
            at = next(at for at in range(11, len(answer), 7) if answer[at + 1] == INIT_PRODUCER_ID)
            answer[at] = 99

    relay.editor = hide_producer_ids
    pipe = Pipeline(db, kafka, {"brokers": relay.brokers}).add()
    pipe.insert(1)
    pipe.wait_for("buffering", "delivery => 'at_least_once'")
    assert "at_least_once" in pipe.faults()["transactions"]
    pipe.call("gateway_edit", pipe.name, delivery="at_least_once")
    assert pipe.delivered() == [1]


def incompressible(first, last):
    """A kilobyte a row."""
    return f"""INSERT INTO t SELECT n, (SELECT string_agg(encode(sha512((n * 99 + m)::text::bytea),
               'base64'), '') FROM generate_series(1, 11) m) FROM generate_series({first},
               {last}) n"""


def test_a_slow_broker_is_an_outage_for_its_own_changelogs_only(db, server, kafka, relay):
    server.set({"cdc.outage_timeout": None, "cdc.publisher_memory": "4MB"})
    pipe = started(db, kafka, relay=relay)
    db.sql("SELECT cdc.stream_create('here'); SELECT cdc.changelog_add('t', 'here:t')")
    relay.rate = 400_000
    db.sql(incompressible(2, 30000))
    written = db.value("SELECT pg_current_wal_lsn()")

    db.wait_for("SELECT next_offset FROM cdc.topic_info('here:t')", equals=30000)
    db.wait_for("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots", written)
    pipe.wait_for("buffering")
    assert db.value("SELECT max(records_pending) FROM cdc.changelog_list()") > 15000
    relay.rate = None
    assert pipe.delivered() == list(range(1, 30001))


@pytest.mark.slow
def test_writes_shrink_until_they_fit_the_timeout(db, kafka, relay):
    pipe = started(db, kafka, relay=relay, **{"transaction.timeout.ms": 2000})
    pipe.call("changelog_pause", "t")
    db.sql(incompressible(2, 6000))
    db.wait_for("SELECT records_pending FROM cdc.changelog_list()", equals=5999)
    relay.rate = 500_000
    pipe.call("changelog_resume", "t")

    db.wait_for("SELECT records_pending FROM cdc.changelog_list()", equals=0, timeout=150)
    assert pipe.delivered() == list(range(1, 6001))
