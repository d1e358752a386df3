"""The rig itself: other tests trust it to notice crashes and to hide what was aborted."""

import os
import signal

import pytest

from rig import Record, replay


def test_a_crash_is_noticed_and_sessions_come_back(new_server):
    server = new_server(stock=True)
    db = server.create_database(extension=False)
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    server.kill_backend(db.value("SELECT pg_backend_pid()"))
    server.check_log()

    since = server.log_position()
    os.kill(db.value("SELECT pg_backend_pid()"), signal.SIGABRT)
    server.wait_for_log("ready to accept", since)
    with pytest.raises(AssertionError, match="signal 6"):
        server.check_log()
    server.expect_crash = True

    standby = new_server(standby_of=server)
    standby.promote()
    assert standby.database(db.name).table("t") == db.table("t") == {(1,): {"id": 1}}


def test_the_reader_sees_only_what_was_committed(kafka):
    topic = kafka.unique()
    kafka.create_topic(topic, partitions=2)
    producer = kafka.producer({"transactional.id": topic})
    producer.init_transactions()
    for value, end in [(b"no", producer.abort_transaction), (b"yes", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value, partition=1)
        producer.flush()
        end()

    assert [record.value for record in kafka.read(topic)] == [b"yes"]
    assert [record.value for record in kafka.read(topic, committed=False)] == [b"no", b"yes"]


def test_replay_truncates_one_partition_at_a_time():
    def record(partition, key, value):
        return Record(partition, 0, key, value, {})

    records = [
        record(0, b'{"id": 1}', b'{"op": "c", "after": {"id": 1}}'),
        record(0, None, b'{"op": "t"}'),
        record(0, b'{"id": 2}', b'{"op": "c", "after": {"id": 2}}'),
        record(1, b'{"id": 3}', b'{"op": "c", "after": {"id": 3}}'),
        record(1, None, b'{"op": "t"}'),
    ]
    assert replay(records) == {(2,): {"id": 2}}
