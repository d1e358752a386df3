"""Key changes and truncates on Kafka, where one partition may lag any time behind another."""

import json
import random
import time

import pytest

from rig import wait_until
from rig.lag import await_rest, change_keys_around_a_truncate, deliver_by_partition
from rig.live import consumer, contents
from rig.records import UNCHANGED


@pytest.mark.parametrize(("format", "order"), [("json", [0, 1, 2]), ("avro", [2, 1, 0])])
def test_a_changelog_comes_out_right_however_partitions_lag(db, kafka, registry, format, order):
    stream, lagging = kafka.unique(), kafka.unique()
    db.sql("SELECT cdc.gateway_create('k', %s, schema_registry => %s)", kafka.brokers, registry.url)
    db.sql("CREATE TABLE source (id int PRIMARY KEY, body text); CREATE TABLE live (LIKE source)")
    db.sql(
        """SELECT cdc.stream_create(%s, 3, gateway => 'k'),
                  cdc.changelog_add('source', %s, format => %s, options => %s)""",
        *(stream, f"{stream}:t", format, {"skipped.operations": "none"}),
    )
    db.flush()
    change_keys_around_a_truncate(db)
    db.flush()

    kafka.create_topic(lagging, 3)
    db.sql("SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k')", lagging)
    deliver_by_partition(db, kafka, list(kafka.messages(f"{stream}.t")), lagging, order)
    assert contents(db, "live", "id, md5(body)") == contents(db, "source", "id, md5(body)")


class Debezium:
    """Makes events in the order of a source, and sends each when and where it is told to."""

    def __init__(self, db, kafka, partitions, target="live"):
        self.db, self.topic, self.producer = db, kafka.unique(), kafka.producer({"linger.ms": 0})
        self.target = target
        self.lsn, self.clock = 1000, 1_700_000_000_000
        kafka.create_topic(self.topic, partitions)
        db.sql("SELECT cdc.gateway_create('k', %s, if_not_exists => true)", kafka.brokers)
        db.sql(f"CREATE TABLE {target} (id int PRIMARY KEY, body text DEFAULT 'lost')")

    def consume(self, options=None):
        self.db.sql(
            "SELECT cdc.consume(cdc.long_spec(%s), %s, gateway => 'k', options => %s)",
            *(self.topic, self.target, options or {}),
        )
        return self

    def source(self):
        self.lsn += 100
        self.clock += 1
        sequence = json.dumps([str(self.lsn - 50), str(self.lsn)])
        return {"version": "3", "ts_ms": self.clock, "lsn": self.lsn, "sequence": sequence}

    def event(self, op, id=None, body=None, source=None, headers=None):
        row = {"id": id, "body": body}
        value = {
            "before": row if op == "d" else None,
            "after": row if op in "cru" else None,
            "source": source or self.source(),
            "op": op,
        }
        key = id and json.dumps({"id": id})
        return [(key, json.dumps(value), headers), *[(key, None, headers)] * (op == "d")]

    def key_change(self, old, new):
        source = self.source()
        return (
            self.event("d", old, None, source, {"__debezium.newkey": json.dumps({"id": new})}),
            self.event("c", new, UNCHANGED, source, {"__debezium.oldkey": json.dumps({"id": old})}),
        )

    def send(self, partition, *events, at=None):
        now = int((at or time.time()) * 1000)
        for key, value, headers in (record for event in events for record in event):
            self.producer.produce(self.topic, value, key, partition, headers=headers, timestamp=now)
        assert self.producer.flush(30) == 0

    def rows(self):
        self.db.flush()
        return dict(self.db.rows(f"SELECT id, body FROM {self.target}"))


def test_a_truncate_that_comes_late_removes_only_what_came_before_it(db, kafka):
    writer = Debezium(db, kafka, 3).consume()
    writer.send(1, *(writer.event("c", id, "before") for id in range(1, 1001)))
    writer.send(2, writer.event("c", 5000, "before"))
    first, truncate, last = writer.event("c", 5001, "before"), writer.event("t"), range(900, 1300)
    writer.send(1, *(writer.event("c", id, "after") for id in last), writer.event("d", 900))
    assert len(writer.rows()) == 1299

    db.sql("SELECT cdc.consumer_resume('live')")  # It must know from its cursors what it has done.
    writer.send(0, first, truncate)
    assert writer.rows() == dict.fromkeys(last[1:], "after")


def test_what_comes_late_or_again_from_before_a_truncate_has_no_effect(db, kafka):
    writer = Debezium(db, kafka, 2).consume()
    before, truncate, after = (
        writer.event("c", 1, "a"),
        writer.event("t"),
        writer.event("c", 2, "b"),
    )
    writer.send(0, truncate, after)
    assert writer.rows() == {2: "b"}
    writer.send(1, before, truncate)
    assert writer.rows() == {2: "b"}

    writer.lsn = 0  # It has been pointed at another server.
    writer.send(1, writer.event("c", 3, "c"))
    assert writer.rows() == {2: "b", 3: "c"}
    writer.send(0, writer.event("t"))
    assert writer.rows() == {}


@pytest.mark.parametrize("late", [0, 1])
def test_half_of_a_key_change_waits_for_the_other(db, kafka, late):
    writer = Debezium(db, kafka, 3).consume()
    writer.send(0, writer.event("c", 1, "stale"))
    assert writer.rows() == {1: "stale"}
    partitions = [
        [writer.event("u", 1, "fresh")],
        [writer.event("c", 2, "x"), writer.event("d", 2)],
    ]
    for events, half in zip(partitions, writer.key_change(1, 2)):
        events.append(half)

    writer.send(1 - late, *partitions[1 - late])
    await_rest(db)
    waiting = consumer(db)
    assert waiting["state"] == "waiting"
    assert (
        f"partition {1 - late}, offset {3 - late}: waiting for the other" in waiting["last_error"]
    )
    writer.send(late, *partitions[late])
    assert writer.rows() == {2: "fresh"}
    assert consumer(db)["state"] == "running"


@pytest.mark.parametrize("partition", [0, 1])
def test_a_key_change_that_a_crash_has_cut_is_completed_when_it_is_sent_again(db, kafka, partition):
    writer = Debezium(db, kafka, 3).consume()
    insert, update = writer.event("c", 1, "kept"), writer.event("u", 1, UNCHANGED)
    first, second = writer.key_change(1, 2)
    writer.send(0, insert, update, first)
    writer.send(0, update, first)
    writer.send(partition, second)
    assert writer.rows() == {2: "kept"}


def test_a_half_goes_alone_once_the_other_is_known_not_to_come(db, kafka):
    writer = Debezium(db, kafka, 2)
    writer.send(
        0, writer.key_change(9, 1)[1], at=time.time() - 3600
    )  # Compaction took its first half.
    assert writer.consume().rows() == {1: "lost"}

    writer.send(0, writer.key_change(1, 2)[0], writer.event("c", 3, "c"))
    writer.send(1, writer.event("c", 4, "d"))
    assert writer.rows() == {3: "c", 4: "d"}

    writer.send(0, writer.key_change(3, 5)[0])
    await_rest(db)
    db.sql("SELECT cdc.consumer_skip('live')")
    assert writer.rows() == {4: "d"}


def test_no_half_waits_where_the_writer_sends_no_deletes(db, kafka):
    writer = Debezium(db, kafka, 2).consume({"skipped.operations": "d"})
    writer.send(0, writer.event("c", 1, "a"), writer.key_change(1, 2)[1])
    assert writer.rows() == {1: "a", 2: "lost"}


def test_other_connectors_and_snapshots_make_no_change_a_repeat(db, kafka):
    writer = Debezium(db, kafka, 1).consume()
    behind = writer.event("c", 1, "a", writer.source() | {"db": "other"})
    writer.send(0, writer.event("c", 2, "b"), behind)
    behind = writer.event("c", 3, "c")
    writer.send(0, writer.event("r", 4, "d"), behind)
    assert writer.rows() == {1: "a", 2: "b", 3: "c", 4: "d"}


def test_a_truncate_may_be_sent_again_to_another_partition(db, kafka):
    writer = Debezium(db, kafka, 2).consume()
    old, truncate, new = writer.event("c", 1, "a"), writer.event("t"), writer.event("c", 2, "b")
    writer.send(1, old, new)
    assert writer.rows() == {1: "a", 2: "b"}
    writer.send(1, truncate, new)
    assert writer.rows() == {2: "b"}


def test_a_row_without_a_key_may_be_sent_again_to_another_partition(db, kafka):
    writer = Debezium(db, kafka, 2)
    db.sql("ALTER TABLE live DROP CONSTRAINT live_pkey")
    rows = [[(None, *writer.event("c", id, "x")[0][1:])] for id in (1, 2, 3)]
    writer.send(1, rows[0], rows[2], rows[1])
    assert set(writer.consume().rows()) == {1, 2, 3}


def test_reading_again_for_a_truncate_that_was_sent_again_comes_to_an_end(db, kafka):
    writer = Debezium(db, kafka, 3)
    old, truncate = writer.event("c", 9, "old"), writer.event("t")
    one, two = writer.event("c", 1, "a"), writer.event("c", 2, "b")
    first, second = writer.key_change(1, 5)
    before_crash = [(2, two), (2, second)]
    after_crash = [(1, old), (0, truncate), (1, one), (2, two), (1, first), (2, second)]
    start = time.time()
    for number, (partition, event) in enumerate(before_crash + after_crash):
        writer.send(partition, event, at=start + number / 100)
    assert writer.consume().rows() == {2: "b", 5: "a"}


def test_a_second_half_is_no_repeat_of_a_first_that_went_alone(db, kafka):
    writer = Debezium(db, kafka, 1)
    insert, (first, second) = writer.event("c", 1, "a"), writer.key_change(1, 2)
    writer.send(0, insert, first, at=time.time() - 3600)
    assert writer.consume().rows() == {}
    writer.send(0, first, second)
    assert writer.rows() == {2: "lost"}


def test_nothing_is_taken_for_a_repeat_whose_original_compaction_may_have_removed(db, kafka):
    writer = Debezium(db, kafka, 1)
    a, b, c, d = (writer.event("c", id, "x") for id in (1, 2, 3, 4))
    writer.send(0, c, a, b, c, d)  # Of: a b c, a crash, a b c d.
    assert set(writer.consume().rows()) == {1, 2, 3, 4}
    writer.send(0, c, writer.event("d", 4)[1:])  # Of: a crash, c d, a delete with its tombstone.
    assert set(writer.rows()) == {1, 2, 3}


def test_half_of_a_key_change_does_not_wait_in_a_compacted_replica(db, server):
    server.set({"cdc.compaction_lag": "1s"})
    db.sql("CREATE TABLE source (id int PRIMARY KEY, body text); CREATE TABLE live (LIKE source)")
    db.sql("SELECT cdc.stream_create('s', 8, compact => true)")
    db.sql("SELECT cdc.changelog_add('source', 's:t'), cdc.replica_autosetup('s', 'r')")
    db.flush()
    db.sql("INSERT INTO source VALUES (1, 'a')")
    db.sql("UPDATE source SET id = 2")
    db.sql("UPDATE source SET body = 'b'")
    db.flush()
    wait_until(lambda: len(db.read("r:t")) == 2, "compaction")
    db.sql("SELECT cdc.consume('r:t', 'live')")
    db.flush()
    assert contents(db, "live") == contents(db, "source")


def test_a_replica_of_a_topic_of_debezium_comes_out_right_too(db, kafka):
    writer, stream = Debezium(db, kafka, 1), kafka.unique()
    writer.topic = f"{stream}.t"
    kafka.create_topic(writer.topic, 2)
    db.sql("SELECT cdc.stream_create(%s, 2, is_changelog => false, gateway => 'k')", stream)
    db.sql("SELECT cdc.topic_create(%s), cdc.replica_autosetup(%s, 'r')", f"{stream}:t", stream)
    db.flush()
    db.sql("SELECT cdc.consume('r:t', 'live')")

    truncate, kept, moved = writer.event("t"), writer.event("c", 3, "a"), writer.event("c", 1, "b")
    writer.send(1, kept)
    assert writer.rows() == {3: "a"}
    first, second = writer.key_change(1, 2)
    writer.send(1, second, second)
    writer.send(0, truncate, moved, first)
    assert writer.rows() == {2: "b", 3: "a"}


def random_history(r, writer, partitions):
    """Events with their partitions, if their keys decide those, and the table that they leave."""
    table, events = {}, []
    for number in range(150):
        id, other = r.sample(range(1, 8), 2)
        if r.random() < 0.02:
            table = {}
            events.append([(None, writer.event("t"))])
        elif id not in table or r.random() < 0.2:
            op, table[id] = "u" if id in table else "c", f"v{number}"
            events.append([(id % partitions, writer.event(op, id, table[id]))])
        elif other not in table and r.random() < 0.7:
            table[other] = table.pop(id)
            events.append(
                list(zip([id % partitions, other % partitions], writer.key_change(id, other)))
            )
        elif r.random() < 0.5:
            events.append([(id % partitions, writer.event("u", id, UNCHANGED))])
        else:
            del table[id]
            events.append([(id % partitions, writer.event("d", id))])
    return events, table


def sent_with_crashes(r, events, partitions):
    """A crash cuts each partition somewhere, and the next run starts before the earliest cut."""
    start = 0
    for end in [*sorted(r.sample(range(1, len(events)), 4)), None]:
        cuts = [end and r.randint(max(start, end - 15), end) for _ in range(partitions)]
        for number, event in list(enumerate(events))[start:end]:
            for partition, records in event:
                partition = r.randrange(partitions) if partition is None else partition
                if end is None or number < cuts[partition]:
                    yield partition, records
        if end:
            start = r.randint(max(start, min(cuts) - 20), min(cuts))


@pytest.mark.parametrize("seed, stages, topics", [(0, 3, 8), (1, 3, 8), (5, 1, 20)])
@pytest.mark.slow
def test_any_history_comes_out_right_through_crashes_and_lag(db, kafka, seed, stages, topics):
    r = random.Random(seed)
    writers, tables, queues = [], [], []
    for number in range(topics):
        partitions = r.randint(1, 4)
        writer = Debezium(db, kafka, partitions, f"live{number}")
        events, table = random_history(r, writer, partitions)
        sent = list(enumerate(sent_with_crashes(r, events, partitions)))
        writers.append(writer)
        tables.append(table)
        queues.append(
            [[(n, event) for n, (at, event) in sent if at == p] for p in range(partitions)]
        )

    start = time.time()
    for stage in range(1, stages + 1):
        for writer, partitions in zip(writers, queues):
            for partition, queue in enumerate(partitions):
                for _ in range(len(queue) if stage == stages else r.randint(0, len(queue))):
                    number, event = queue.pop(0)
                    writer.send(partition, event, at=start + number / 1000)
        for writer in writers:
            if stage == 1:
                writer.consume()
            db.sql("SELECT cdc.consumer_resume(%s)", writer.target)
        for writer in writers:
            await_rest(db, writer.target)
    assert [writer.rows() for writer in writers] == tables
