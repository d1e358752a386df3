"""Confluent's deserializer and Deephaven read the avro format, through a real registry."""

import datetime as dt
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from rig import wait_until
from rig.deephaven import Deephaven, fetch

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
UTC = dt.timezone.utc

# A type, its input, and what is read with time.precision.mode = connect.
CASES = [
    ("bool", "t", True),
    ("int2", "-7", -7),
    ("int4", "2147483647", 2147483647),
    ("int8", "9007199254740993", 9007199254740993),
    ("oid", "4294967295", 4294967295),
    ("float4", "1.5", 1.5),
    ("float8", "-Infinity", float("-inf")),
    (
        "numeric(40, 9)",
        "-98765432109876543210.000000001",
        Decimal("-98765432109876543210.000000001"),
    ),
    ("numeric(5, -3)", "12000", Decimal(12000)),
    ("numeric", "1.50", {"scale": 1, "value": b"\x0f"}),
    ("numeric", "-1", {"scale": 0, "value": b"\xff"}),
    ("money", "12.34", Decimal("12.34")),
    ("cash", "1.5", Decimal("1.50")),
    ("text", "é😀", "é😀"),
    ("char(3)", "a", "a  "),
    ("citext", "Ab", "Ab"),
    ("bytea", "\\x00ff", b"\0\xff"),
    ("uuid", UUID, UUID),
    ("json", '{"a":1}', '{"a":1}'),
    ("jsonb", '{"a":1}', '{"a": 1}'),
    ("xml", "<a/>", "<a/>"),
    ("date", "2024-01-02", dt.date(2024, 1, 2)),
    ("time", "03:04:05.678", dt.time(3, 4, 5, 678000)),
    ("timetz", "03:04:05+02", "01:04:05Z"),
    ("timestamp", "1969-01-02 03:04:05.6", dt.datetime(1969, 1, 2, 3, 4, 5, 600000, UTC)),
    ("timestamptz", "2024-01-02 03:04:05+02", "2024-01-02T01:04:05.000000Z"),
    ("interval", "1 day", 86400000000),
    ("bit(1)", "1", True),
    ("bit(10)", "1000000011", b"\x03\x02"),
    ("point", "(0,0)", {"x": 0, "y": 0, "wkb": b"\1\1" + bytes(19), "srid": None}),
    ("hue", "red", "red"),
    ("duo", "(1,x)", "(1,x)"),
    ("hstore", "a=>NULL", '{"a":null}'),
    ("ltree", "a.b", "a.b"),
    ("inet", "::1", "::1"),
    ("int4range", "[1,2]", "[1,3)"),
    ("int4[]", "{1,NULL}", [1, None]),
    ("hue[]", "{red,NULL}", ["red", None]),
    ("numeric(3, 1)[]", "{1.5}", [Decimal("1.5")]),
]


@pytest.fixture
def stream(db, kafka, registry):
    name = kafka.unique()
    gateway = "SELECT cdc.gateway_create('k', brokers => %s, schema_registry => %s)"
    db.sql(gateway, kafka.brokers, registry.url)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'k', default_partitions => 3)", name)
    return name


@pytest.mark.parametrize("constraint", ["", "NOT NULL", "DEFAULT $"])
def test_confluents_deserializer_reads_every_type(db, kafka, registry, stream, constraint):
    db.sql("""
        CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
        CREATE TYPE hue AS ENUM ('red'); CREATE TYPE duo AS (a int, b text);
        CREATE DOMAIN cash AS numeric(9, 2)""")
    literals = [f"'{text}'" for _, text, _ in CASES]
    columns = ", ".join(
        f"c{number} {case[0]} {constraint.replace('$', literals[number])}"
        for number, case in enumerate(CASES)
    )
    db.sql(f"CREATE TABLE t (id serial PRIMARY KEY, {columns})")
    options = {"time.precision.mode": "connect"}
    db.sql("SELECT cdc.changelog_add('t', %s, format => 'avro', options => %s)", stream, options)
    db.flush()
    db.sql(f"INSERT INTO t VALUES (1, {', '.join(literals)}); DELETE FROM t")
    db.flush()

    topic = f"{stream}.public.t"
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    records = kafka.read(topic)
    keys = [deserialize(r.key, SerializationContext(topic, MessageField.KEY)) for r in records]
    created, deleted, tombstone = (
        deserialize(r.value, SerializationContext(topic, MessageField.VALUE)) for r in records
    )
    assert keys == [{"id": 1}] * 3
    assert list(created["after"].values()) == [1, *(case[2] for case in CASES)]
    assert (deleted["op"], deleted["before"]["id"], tombstone) == ("d", 1, None)


@pytest.fixture
def fetched():
    """The download takes minutes, and a fixture does not count towards the test's time limit."""
    fetch()


def test_deephavens_table_equals_ours(fetched, db, kafka, registry, stream, watch):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, name text, amount numeric(9, 2), paid bool,
                              at timestamp(3), n int8 NOT NULL DEFAULT 0)""")
    options = {
        "tombstones.on.delete": False,
        "decimal.handling.mode": "double",
        "time.precision.mode": "connect",
    }
    db.sql("SELECT cdc.changelog_add('t', %s, format => 'avro', options => %s)", stream, options)
    db.flush()

    # It starts before the first record, and so needs the subjects to be there already.
    with Deephaven(kafka.brokers, registry.url, stream, "public", "t") as deephaven:
        watch(deephaven)
        deephaven.start()
        db.sql("""
            INSERT INTO t SELECT g, 'é' || g, nullif(g % 4, 0) * 1.25, g % 2 = 0,
                                 timestamp '2024-01-02 03:04:05' + g * interval '1 s'
            FROM generate_series(1, 20) g;
            UPDATE t SET n = n + 1, name = NULL WHERE id <= 5;
            DELETE FROM t WHERE id > 17;
            UPDATE t SET id = 100 WHERE id = 6""")
        db.flush()

        expected = db.dicts("""SELECT id, name, amount::float8, paid, n,
                                      to_char(at, 'YYYY-MM-DD"T"HH24:MI:SS"Z"') AS at
                               FROM t ORDER BY id""")
        ops = sorted("c" * 21 + "u" * 5 + "d" * 4)

        def seen():
            tables = deephaven.tables()
            latest = [sorted(tables[k], key=lambda row: row["id"]) for k in ("short", "long")]
            return latest + [sorted(row["op"] for row in tables[k]) for k in ("stream", "raw")]

        wait_until(lambda: seen() == [expected, expected, ops, ops], lambda: f"{seen()}")
