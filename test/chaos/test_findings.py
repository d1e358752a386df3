"""Faults that the schedule found, each without its races."""

from rig import replay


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
