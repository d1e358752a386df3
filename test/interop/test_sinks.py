"""With no option set, consumers that know only keys, upserts and deletes arrive at the table."""

import pytest

from rig import Connect, wait_until
from rig.java import QUICK_START, classes, jars, java_command
from rig.live import LARGE
from rig.pipeline import Pipeline
from rig.process import HOST, run

PARTITIONED = """
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
    CREATE TABLE high PARTITION OF t DEFAULT"""
PLAIN = "CREATE TABLE t (id int PRIMARY KEY, v text)"
FILL = "INSERT INTO t SELECT g, g FROM generate_series(1, 2000) g"
RELOAD = "TRUNCATE t; INSERT INTO t SELECT g, 'again' FROM generate_series(500, 2499) g"

# A table, and what is done to it.
CASES = {
    "large values": (
        f"""CREATE TABLE t (id int PRIMARY KEY, views int, v text, doc jsonb);
            INSERT INTO t VALUES (1, 0, {LARGE}, jsonb_build_object('a', {LARGE}))""",
        ["UPDATE t SET views = 1"],
    ),
    "unique key": (
        f"CREATE TABLE t (id int NOT NULL UNIQUE, v text); {FILL}",
        ["DELETE FROM t WHERE id < 9", "UPDATE t SET id = -id WHERE id < 20"],
    ),
    "deferrable key": (
        f"CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); {FILL}",
        ["UPDATE t SET id = id + 1 WHERE id > 1990", "DELETE FROM t WHERE id < 9"],
    ),
    "truncate": (f"{PLAIN}; {FILL}", [RELOAD]),
    "dropped partition": (f"{PARTITIONED}; {FILL}", ["DROP TABLE low"]),
    "rewrite": (f"{PLAIN}; {FILL}", ["ALTER TABLE t ALTER v TYPE text USING v || '!'"]),
    "resync": (f"{PLAIN}; {FILL}", ["SELECT cdc.changelog_resync('t', reset => true)"]),
    "postgis": (
        """CREATE EXTENSION postgis; CREATE TABLE t (id int PRIMARY KEY, v geometry)""",
        ["INSERT INTO t VALUES (1, 'SRID=4326;POINT(1 2)')"],
    ),
}


@pytest.fixture(scope="module")
def sink(shared_kafka):
    shared_kafka.revive()
    with Connect(shared_kafka, release="jdbc-sink") as worker:
        yield worker.start()


def put_through(db, kafka, case, preparation="SELECT"):
    table, changes = CASES[case]
    db.sql(f"{table}; {preparation}")
    pipeline = Pipeline(db, kafka, stream={"default_partitions": 3}).add(format="debezium")
    for statement in ["SELECT", *changes, "INSERT INTO t (id, v) SELECT 9999, min(v::text) FROM t"]:
        db.sql(statement)
        pipeline.settle()
    return pipeline.topic()


@pytest.mark.parametrize("case", CASES)
def test_debeziums_jdbc_sink(db, kafka, sink, watch, case):
    watch(sink)
    topic = put_through(db, kafka, case)
    config = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "connection.url": f"jdbc:postgresql://{HOST}:{db.server.port}/{db.name}",
        "connection.username": "postgres",
        "connection.password": "unused",
        "consumer.override.isolation.level": "read_committed",
        "topics": topic,
        "collection.name.format": "sunk",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": "true",
        "truncate.enabled": "true",
        "schema.evolution": "basic",
    }
    rows = "SELECT md5(string_agg(to_jsonb(r)::text, '' ORDER BY id)) FROM {} r"

    def has_arrived():
        sink.check(topic)
        exists = db.value("SELECT to_regclass('sunk')")
        return exists and db.value(rows.format("sunk")) == db.value(rows.format("t"))

    sink.call("PUT", f"/connectors/{topic}/config", config)
    try:
        wait_until(has_arrived, "the sink to equal the table")
    finally:
        sink.call("DELETE", f"/connectors/{topic}")


@pytest.mark.parametrize("case", [case for case in CASES if case != "postgis"])
def test_flink(db, kafka, case):
    """It wants the old row of an update, from any source."""
    identity = "ALTER TABLE t REPLICA IDENTITY FULL" if case != "dropped partition" else "SELECT"
    records = kafka.read(put_through(db, kafka, case, identity))
    command = java_command(QUICK_START, jars("flink"), classes("flink", "FlinkReplay"))
    values = "".join(f"{record.value.decode()}\n" for record in records if record.value)
    replayed = run([*command, "FlinkReplay"], input=values).stdout.splitlines()
    assert replayed == db.column("SELECT id || ' ' || v FROM t ORDER BY id")
