"""Faults that the schedule found, each without its races."""

from rig import replay
from rig.pipeline import Pipeline


def test_a_resync_after_a_first_write_that_was_aborted(db, kafka):
    stream = kafka.unique()
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.sql("SELECT cdc.gateway_create('g', %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'g')", stream)
    db.sql("SELECT cdc.changelog_add('t', %s, pause => true)", stream)
    db.wait_for("SELECT bool_or(opened) FROM cdc.topic_state")

    # What an interrupted first write leaves: offsets that are used, and no progress.
    producer = kafka.producer({"transactional.id": stream})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(f"{stream}.public.t", b"aborted")
    producer.flush()
    producer.abort_transaction()

    db.sql("SELECT cdc.changelog_resync('t'), cdc.changelog_resume('t')")
    db.flush()
    assert replay(kafka.read(f"{stream}.public.t")) == db.table("t")


def test_progress_of_before_a_resync_that_arrives_after_it(db, kafka):
    """A throttling broker leaves a request unread for minutes, and nothing fences at_least_once."""
    progress = kafka.unique("progress")
    gateway = {"delivery": "at_least_once", "options": {"progress.topic": progress}}
    pipe = Pipeline(db, kafka, gateway).add()
    pipe.insert(1)
    pipe.settle()
    late = kafka.read(progress)[-1]
    pipe.call("changelog_resync", "t")
    pipe.settle()

    db.server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'cdc publisher'")
    producer = kafka.producer()
    producer.produce(progress, late.value, late.key, headers=late.headers)
    producer.flush()
    db.server.set({"cdc.enabled": None})

    pipe.insert(2)
    pipe.settle()
    assert replay(kafka.read(pipe.topic())) == db.table("t")
