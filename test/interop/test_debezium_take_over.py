"""cdc goes on in a topic that Debezium wrote, while the table is being written."""

import itertools
import random
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rig.debezium import paste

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


@pytest.mark.parametrize("format", ["debezium", "avro"])
def test_taking_over_under_load(db, connect, kafka, registry, format):
    name = kafka.unique()
    topic, slot = f"{name}.public.member", connect.slot(name)
    db.sql("CREATE TABLE member (id serial PRIMARY KEY, v int)")
    db.sql("INSERT INTO member SELECT g, 0 FROM generate_series(1, %s) g", KEYS)
    converters = registry.avro_converters() if format == "avro" else {}
    connect.add(db, name, {"topic.creation.default.partitions": 12} | converters)
    db.sql("SELECT cdc.gateway_create('k', %s, schema_registry => %s)", kafka.brokers, registry.url)

    with load(db):
        let_writes_pass(db)
        paste(db, connect.shown(name), "k", take_over=True)
        let_writes_pass(db)
        connect.remove(name)
        db.sql("SELECT pg_drop_replication_slot(%s)", slot)
        let_writes_pass(db)
    db.flush()

    records = kafka.read(topic)
    assert {"cdc.position" in record.headers for record in records} == {False, True}

    history = defaultdict(list)
    for record in records:
        row = (registry.decode(record.value) if format == "avro" else record.json)["after"]
        history[row["id"], record.key, record.partition].append(row["v"])
    assert sorted((id, versions) for (id, *_), versions in history.items()) == [
        (id, list(range(v + 1))) for id, v in db.rows("SELECT id, v FROM member ORDER BY id")
    ]
