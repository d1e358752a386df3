"""Live tables from the topics that real Debezium writes."""

import pytest

from rig import wait_until
from rig.connect import JSON_CONVERTER
from rig.debezium_types import ARRAYS, EDGES, SCALARS, SETUP
from rig.lag import change_keys_around_a_truncate, deliver_by_partition
from rig.live import LARGE

# What is left of a value where Debezium does not send all of it.
LOSSES = {
    "numeric": "trim_scale($)",
    "timetz": "$ AT TIME ZONE 'UTC'",
    "interval": "extract(epoch FROM $) + extract(month FROM $) * 37800",  # 30.4375 days a month
}
COLUMNS = {f"c{number}": column for number, column in enumerate(SCALARS + ARRAYS + EDGES)}


def contents(db, table):
    values = ", ".join(
        f"({LOSSES.get(kind, '$').replace('$', name)})::text AS {name}"
        for name, (kind, *_) in COLUMNS.items()
    )
    return db.dicts(
        f"SELECT id, n, md5(body) body, md5(raw) raw, {values} FROM {table} ORDER BY id"
    )


def differences(db, table):
    expected, found = contents(db, "t"), contents(db, table)
    assert [row["id"] for row in found] == [row["id"] for row in expected]
    return {
        (COLUMNS.get(name, [name])[0], value): copy[name]
        for row, copy in zip(expected, found)
        for name, value in row.items()
        if value != copy[name]
    }


def insert(db, ids):
    for id in ids:
        values = [column[1 + id % 2] for column in COLUMNS.values()]
        db.sql(
            f"""INSERT INTO t VALUES (%s, 0, {LARGE}, convert_to({LARGE}, 'UTF8')
                                      {", %s" * len(values)})""",
            *(id, *values),
        )


@pytest.mark.parametrize("format", ["json", "schemaless", "avro"])
def test_a_live_table_equals_the_source_of_debezium(db, kafka, connect, registry, format):
    schemas = format != "schemaless"
    name = kafka.unique()
    columns = ", ".join(f"{column} {kind}" for column, (kind, *_) in COLUMNS.items())
    if format == "avro":  # Apicurio's converter fails on this type in this table.
        columns = columns.replace(" numeric[]", " text")
    db.sql(f"{SETUP}; ALTER DOMAIN amount DROP NOT NULL")
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, n int, body text, raw bytea, {columns})")
    db.sql("CREATE SCHEMA copies; CREATE TABLE copies.declared (LIKE t INCLUDING ALL)")
    db.sql("INSERT INTO t (id) SELECT generate_series(100, 120)")
    converters = {
        "key.converter": JSON_CONVERTER,
        "value.converter": JSON_CONVERTER,
        "key.converter.schemas.enable": schemas,
        "value.converter.schemas.enable": schemas,
    }
    options = {
        "topic.creation.default.partitions": 3,
        "skipped.operations": "none",
    }
    connect.add(
        db, name, options | (registry.avro_converters() if format == "avro" else converters)
    )

    db.sql("SELECT cdc.gateway_create('k', %s, schema_registry => %s)", kafka.brokers, registry.url)
    for table in ["declared", "made"]:
        db.sql(
            "SELECT cdc.consume(cdc.short_spec(%s, 'public', 't'), %s, gateway => 'k')",
            name,
            f"copies.{table}",
        )
    db.sql("TRUNCATE t")
    insert(db, range(1, 9))
    db.sql(
        "UPDATE t SET n = 1; UPDATE t SET id = id + 10 WHERE id > 2; DELETE FROM t WHERE id = 13"
    )
    db.sql("ALTER TABLE t ADD late int; INSERT INTO t (id, late) VALUES (0, 7)")

    last = """SELECT count(*)
              FROM cdc.consume_raw(cdc.short_spec(%s, 'public', 't'), gateway => 'k')
              WHERE value->'after'->>'late' = '7'"""

    def is_sent():
        connect.check(name)
        return f"{name}.public.t" in kafka.topics() and db.value(last, name)

    wait_until(is_sent, "Debezium to send the last change")
    db.flush()
    assert differences(db, "copies.declared") == {}
    digest = "SELECT id, n::int, md5(body), late FROM {} ORDER BY id"
    assert db.rows(digest.format("copies.made")) == db.rows(digest.format("t"))

    if schemas:
        types = dict(
            db.rows(
                """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
                   WHERE attrelid = 'copies.made'::regclass"""
            )
        )
        made = {kind: types[column] for column, (kind, *_) in COLUMNS.items()}
        assert (
            made.items()
            >= {
                "int2": "smallint",
                "numeric(12, 2)": "numeric(12,2)",
                "numeric": "numeric",
                "timestamptz": "timestamp with time zone",
                "interval": "interval",
                "uuid[]": "uuid[]",
                "bytea": "bytea",
                "point": "point",
            }.items()
        )


def test_the_records_of_debezium_come_out_right_however_partitions_lag(db, kafka, connect):
    name, lagging = kafka.unique(), kafka.unique()
    db.sql("CREATE TABLE source (id int PRIMARY KEY, body text)")
    connect.add(db, name, {"topic.creation.default.partitions": 3, "skipped.operations": "none"})
    change_keys_around_a_truncate(db)
    db.sql("INSERT INTO source SELECT g, 'last' FROM generate_series(100, 119) g")

    def all_messages():
        connect.check(name)
        topic = f"{name}.public.source"
        messages = list(kafka.messages(topic)) if topic in kafka.topics() else []
        return sum(b'"last"' in (each.value() or b"") for each in messages) == 20 and messages

    messages = wait_until(all_messages, "Debezium to send the last change")
    (truncated,) = (each.partition() for each in messages if each.key() is None)
    kafka.create_topic(lagging, 3)
    db.sql("CREATE TABLE live (LIKE source)")
    db.sql("SELECT cdc.gateway_create('k', %s)", kafka.brokers)
    db.sql("SELECT cdc.consume(cdc.long_spec(%s), 'live', gateway => 'k')", lagging)
    deliver_by_partition(db, kafka, messages, lagging, sorted(range(3), key=truncated.__eq__))
    digest = "SELECT id, md5(body) FROM {} ORDER BY id"
    assert db.rows(digest.format("live")) == db.rows(digest.format("source"))
