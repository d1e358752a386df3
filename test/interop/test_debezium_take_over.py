"""cdc goes on in a topic that Debezium wrote, while the table is being written."""

import itertools
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rig import replay

KEYS = 50


@contextmanager
def load(db):
    """Counts up random rows, several in a transaction, from two sessions."""
    stop = threading.Event()

    def work(seed):
        r = random.Random(seed)
        with db.session() as session:
            for _ in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                ids = sorted(r.sample(range(1, KEYS + 1), 3))
                session.sql(";".join(f"UPDATE member SET v = v + 1 WHERE id = {n}" for n in ids))

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, seed) for seed in (1, 2)]
        try:
            yield
        finally:
            stop.set()
        for worker in workers:
            worker.result()


def let_writes_pass(db):
    db.wait_for("SELECT sum(v) > %s + 300 FROM member", db.value("SELECT sum(v) FROM member"))


def test_taking_over_under_load(db, connect, kafka):
    name = kafka.unique()
    topic, slot = f"{name}.public.member", connect.slot(name)
    db.sql("CREATE TABLE member (id serial PRIMARY KEY, v int)")
    db.sql("INSERT INTO member SELECT g, 0 FROM generate_series(1, %s) g", KEYS)
    connect.add(db, name, {"topic.creation.default.partitions": 12})
    db.sql("SELECT cdc.gateway_create('k', brokers => %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'k')", name)

    with load(db):
        let_writes_pass(db)
        db.sql(
            """SELECT cdc.changelog_add('member', %s, format => 'debezium', take_over => true,
                                        pause => true, propagate_existing_data => false)""",
            name,
        )
        let_writes_pass(db)

        # Debezium may stop in the middle of a transaction, so its stream is ended between two.
        with db.connection.transaction():
            db.sql("LOCK TABLE member IN SHARE MODE")
            db.sql(f"ALTER PUBLICATION {slot} SET (publish = '')")
            cut = db.value("SELECT pg_logical_emit_message(true, 'cdc', 'take-over')")
        db.sql("SELECT pg_logical_emit_message(true, 'cdc', 'taken over')")
        passed = "SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots WHERE slot_name = %s"
        db.wait_for(passed, cut, slot)

        connect.remove(name)
        db.sql("SELECT cdc.changelog_resume('member', after_lsn => %s)", cut)
        db.sql("SELECT pg_drop_replication_slot(%s)", slot)
        let_writes_pass(db)
    db.flush()

    records = kafka.read(topic)
    assert {"cdc.position" in record.headers for record in records} == {False, True}
    assert replay(records) == db.table("member")

    history = defaultdict(list)
    for record in records:
        history[record.key, record.partition].append(record.json["after"]["v"])
    assert len(history) == KEYS
    for versions in history.values():
        assert versions == list(range(len(versions)))
