"""Random writes during a copy with tiny chunks and dying workers."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from rig import replay, wait_until

TOPIC = "s:public.t"
KEYS = 1200
PERCENT = "SELECT copy_percent FROM cdc.changelog_list('t')"
COLUMNS = "id int NOT NULL, version bigint NOT NULL DEFAULT nextval('version'), body text"
TOASTED = "repeat(md5(nextval('version')::text), 80)"

# Chunks are read meanwhile but cannot be marked, so writes at the scan's front overtake them.
HOLD_UP_MARKS = "LOCK cdc.outbox IN SHARE MODE; SELECT pg_sleep(0.005)"

SHAPES = {
    "plain": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))",
    "toasted": f"""CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id));
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL""",
    "partitioned": f"""CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY HASH (id);
        CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE t1 (body text, version bigint NOT NULL, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION t1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
    # The constraint keeps the keys apart, but gives the copy no order to read them in.
    "unindexed": f"""CREATE TABLE t ({COLUMNS}, EXCLUDE USING hash (id WITH =));
        ALTER TABLE t REPLICA IDENTITY FULL""",
}


def write_at_random(db, seed, shape, stop):
    chance = random.Random(seed)
    body = TOASTED if shape == "toasted" else "'small'"
    # A key change that leaves a TOAST value as it is cannot be replayed once the copy is over.
    statements = [
        f"INSERT INTO t (id, body) VALUES (%(a)s, {body})",
        "UPDATE t SET version = nextval('version') WHERE id = %(a)s",
        "UPDATE t SET version = nextval('version') WHERE id BETWEEN %(a)s AND %(a)s + 5",
        f"UPDATE t SET id = %(b)s, body = {body}, version = nextval('version') WHERE id = %(a)s",
        "DELETE FROM t WHERE id = %(a)s",
    ]
    with db.session() as session:
        session.sql("SET lock_timeout = '50ms'")
        while not stop.is_set():
            with suppress(psycopg.IntegrityError, psycopg.OperationalError):
                with session.connection.transaction(force_rollback=chance.random() < 0.2):
                    keys = range(KEYS)
                    if chance.random() < 0.3:
                        session.sql(HOLD_UP_MARKS)
                        front = int(KEYS * (session.value(PERCENT) or 0) / 100)
                        keys = range(front, front + 8)
                    for statement in chance.choices(statements, k=chance.randint(1, 3)):
                        a, b = chance.choice(keys), chance.randrange(KEYS)
                        session.sql(statement % {"a": a, "b": b})
            stop.wait(0.01)


def assert_no_key_goes_back(records):
    """A version can be drawn before an earlier row of its key is deleted, hence by lifetimes."""
    versions, deleted = {}, set()
    for record in records:
        key = record.key_json["id"]
        if record.op == "d":
            deleted.add(key)
            continue
        if record.op == "c":
            deleted.discard(key)
            versions.pop(key, None)
        assert key not in deleted, f"key {key} came back"
        version = record.json["after"]["version"]
        assert int(version) >= versions.get(key, 0), f"key {key} went back"
        versions[key] = int(version)


def end_worker(name):
    return [f"SELECT pg_terminate_backend(pid) FROM cdc.status WHERE worker = '{name}'"]


DISTURBANCES = {
    "workers": [end_worker(name) for name in ("task", "capture", "publisher")],
    "calls": [
        [
            "SELECT cdc.changelog_pause('t')",
            "SELECT cdc.flush()",
            "SELECT cdc.changelog_resume('t')",
        ],
        ["SELECT cdc.changelog_resync('t')"],
        ["VACUUM FULL t"],
        ["REINDEX TABLE t"],
        ["ALTER TABLE t ALTER version TYPE bigint USING version + 0"],
    ],
}


@pytest.mark.parametrize("disturbance", DISTURBANCES)
@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES)))
def test_replay_equals_the_table(db, seed, shape, disturbance):
    chance = random.Random(seed)
    db.server.set({"cdc.copy_chunk_rows": 5})
    db.sql("SELECT cdc.stream_create('s', default_partitions => 3)")
    db.sql(f"CREATE SEQUENCE version; {SHAPES[shape]}")
    body = TOASTED if shape == "toasted" else "'old'"
    db.sql(f"INSERT INTO t (id, body) SELECT g, {body} FROM generate_series(0, {KEYS}) g")
    db.sql("DELETE FROM t WHERE id % 4 = 0")
    db.sql("ANALYZE t")

    def has_reached(percent):
        row = db.rows("SELECT state, copy_percent FROM cdc.changelog_list('t')")[0]
        return row[0] == "replicating" or (row[1] or 0) >= percent

    stop = threading.Event()
    db.sql("SELECT cdc.changelog_add('t', 's', key_columns => '{id}')")
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write_at_random, db, f"{seed}/{n}", shape, stop) for n in range(3)]
        try:
            for percent in (20, 45, 70):
                wait_until(lambda percent=percent: has_reached(percent))
                for statement in chance.choice(DISTURBANCES[disturbance]):
                    db.sql(statement)
            db.wait_for_state(TOPIC, "replicating")
        finally:
            stop.set()
        for writer in writers:
            writer.result()
    db.flush()

    records = db.read(TOPIC)
    assert {record.op for record in records} == {"r", "c", "u", "d"}
    assert replay(records) == db.table("t", "id")
    assert_no_key_goes_back(records)
    positions = [record.position for record in records]
    assert len(set(positions)) == len(positions)
