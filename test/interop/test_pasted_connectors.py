"""A connector runs in Debezium and, through cdc.from_debezium(), in cdc.  The topics are equal."""

import json
import re
from collections import defaultdict
from contextlib import suppress

import pytest

from rig import wait_until
from rig.connect import JSON_CONVERTER
from rig.debezium import differences, from_avro, paste
from rig.decoding import AvroReader

TABLES = """
    CREATE TABLE customers (id int PRIMARY KEY, name text, email varchar(200) NOT NULL UNIQUE,
                            note text, owes numeric(9, 2), paid money, since timestamptz);
    INSERT INTO customers VALUES (1, 'Ann', 'ann@example.org', 'first', 1.5, 2, '2024-01-02');
    CREATE TABLE audit (id int PRIMARY KEY); INSERT INTO audit VALUES (1);
    CREATE SCHEMA tenant1 CREATE TABLE orders (id int PRIMARY KEY, item text);
    CREATE SCHEMA tenant2 CREATE TABLE orders (id int PRIMARY KEY, item text);
    INSERT INTO tenant1.orders VALUES (1, 'a'); INSERT INTO tenant2.orders VALUES (1, 'b');
    CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT
    NULL,
                         type text NOT NULL, payload jsonb, raw bytea)"""

CHANGES = [
    """INSERT INTO customers SELECT g, 'é' || g, g || '@example.org', 'a long note', g, g,
    '2024-03-04'
       FROM generate_series(2, 9) g""",
    "UPDATE customers SET name = 'Bea' WHERE id = 2",
    "UPDATE customers SET id = 30 WHERE id = 3",
    "DELETE FROM customers WHERE id = 4",
    "INSERT INTO tenant1.orders VALUES (2, 'c'); DELETE FROM tenant2.orders",
    "CREATE TABLE tenant2.later (id int PRIMARY KEY); INSERT INTO tenant2.later VALUES (1)",
    """INSERT INTO outbox SELECT md5(g::text)::uuid, '$name' || g % 2, 'k' || g, 'made',
           jsonb_build_object('n', g, 'lines', '[{"a": "é"}]'::jsonb, 'none', null), '\\x00ff'
       FROM generate_series(1, 6) g;
       DELETE FROM outbox""",
    "INSERT INTO outbox VALUES (md5('')::uuid, '$name' || 0, 'k', 'emptied')",
    "TRUNCATE audit",
    (
        "INSERT INTO customers VALUES (99, 'last', 'last', 'last'); INSERT INTO tenant1.orders "
        "VALUES (99)"
    ),
]

CONNECT = "org.apache.kafka.connect."
CUSTOMERS = {"table.include.list": "public.customers"}
OUTBOX = {"table.include.list": "public.outbox", "tombstones.on.delete": "false"}
ORDERS = {"table.include.list": r"tenant\d\.orders"}
STRING_KEY = {"key.converter": CONNECT + "storage.StringConverter"}
NO_SCHEMAS = {
    f"{side}.converter{name}": value
    for side in ("key", "value")
    for name, value in [("", JSON_CONVERTER), (".schemas.enable", "false")]
}
TYPES = {
    "unwrap": "io.debezium.transforms.ExtractNewRecordState",
    "outbox": "io.debezium.transforms.outbox.EventRouter",
    "route": "io.debezium.transforms.ByLogicalTableRouter",
    "rename": CONNECT + "transforms.RegexRouter",
    "key": CONNECT + "transforms.ExtractField$Key",
}
ONE_TOPIC = {"topic.regex": r"(.*)\.tenant\d\.(.*)", "topic.replacement": "$1.all_$2"}


def transforms(**chain):
    config = {"transforms": ",".join(chain)}
    for alias, settings in chain.items():
        for name, value in ({"type": TYPES[alias]} | settings).items():
            config[f"transforms.{alias}.{name}"] = value
    return config


def deletes(mode):
    return {"delete.tombstone.handling.mode": mode}


CONNECTORS = {
    "schemas": {
        "schema.exclude.list": "tenant1,cdc",
        "table.exclude.list": "public.(OUTBOX|audit)",
        "publication.name": "everything",
        "publication.autocreate.mode": "disabled",
    },
    "hidden": CUSTOMERS
    | NO_SCHEMAS
    | {
        "column.exclude.list": r".*\.owes",
        "column.mask.with.3.chars": "public.customers.name",
        "column.truncate.to.4.chars": "public.customers.note",
        "column.mask.hash.v2.SHA-256.with.salt.pepper": "public.customers.email",
        "skipped.operations": "d,t",
    },
    "chosen": CUSTOMERS
    | {
        "column.include.list": "public.customers.(id|email|paid)",
        "message.key.columns": "public.customers:email",
        "money.fraction.digits": "3",
        "snapshot.mode": "no_data",
    },
    "flat": CUSTOMERS | transforms(unwrap={}),
    "flat without schemas": CUSTOMERS | NO_SCHEMAS | transforms(unwrap={}),
    "flat, marked": CUSTOMERS
    | transforms(
        unwrap=deletes("rewrite")
        | {"add.fields": "op,table,source.ts_ms,lsn:at", "add.headers": "db,op"}
    ),
    "flat, marked, with tombstones": CUSTOMERS
    | NO_SCHEMAS
    | {"decimal.handling.mode": "string"}
    | transforms(
        unwrap=deletes("rewrite-with-tombstone")
        | {"add.fields": "op", "add.fields.prefix": "", "add.headers": "table,op"}
    ),
    "search index": CUSTOMERS
    | transforms(unwrap=deletes("delete-to-tombstone"), key={"field": "id"}),
    "short names": CUSTOMERS
    | NO_SCHEMAS
    | STRING_KEY
    | transforms(
        unwrap=deletes("drop"),
        key={"field": "id"},
        rename={"regex": r"([^.]+)\.([^.]+)\.([^.]+)", "replacement": "$3-$1"},
    ),
    "tenants": ORDERS | transforms(route=ONE_TOPIC),
    "tenants, named": ORDERS
    | transforms(
        route=ONE_TOPIC
        | {
            "key.field.name": "tenant",
            "key.field.regex": r".*\.(tenant\d)\..*",
            "key.field.replacement": "$1",
        },
        unwrap=deletes("rewrite"),
    ),
    "tenants in avro": ORDERS | transforms(route=ONE_TOPIC, unwrap=deletes("rewrite")),
    "outbox": OUTBOX | transforms(outbox={}),
    "outbox, expanded": OUTBOX
    | NO_SCHEMAS
    | STRING_KEY
    | transforms(
        outbox={
            "table.expand.json.payload": "true",
            "route.topic.replacement": "${routedByValue}.events",
            "table.fields.additional.placement": "type:header:eventType",
            "route.tombstone.on.empty.payload": "true",
        }
    ),
    "outbox, wrapped": OUTBOX
    | NO_SCHEMAS
    | transforms(outbox={"table.fields.additional.placement": "type:envelope:kind"}),
    "outbox of bytes": OUTBOX
    | STRING_KEY
    | {"value.converter": "io.debezium.converters.BinaryDataConverter"}
    | transforms(outbox={"table.field.event.payload": "raw"}),
}

UNLIKE = re.compile(r".*ts_[mun]s|lsn|__at|version|sequence|txId|snapshot|.*\.runId")


def without_clocks(value):
    if not isinstance(value, dict):
        return value
    return {
        name: None if UNLIKE.fullmatch(name) and "type" not in value else without_clocks(member)
        for name, member in value.items()
    }


def by_key(records):
    found = defaultdict(list)
    for record in records:
        value = record.value
        with suppress(ValueError, TypeError):
            value = ["JSON", without_clocks(json.loads(value, parse_float=str))]
        headers = {k: v for k, v in sorted(record.headers.items()) if not k.startswith("cdc.")}
        found[record.key, record.partition].append([without_clocks(headers), value])
    return dict(sorted(found.items()))


def run_both(db, connect, kafka, config, changes):
    """Each topic's records: Debezium's, and those of a local stream."""
    name = kafka.unique("pasted") + "x"
    connect.add(db, name, config | {"topic.creation.default.partitions": 3})
    paste(db, connect.shown(name))
    db.flush()
    for statement in changes:
        db.sql(statement.replace("$name", name))
    db.flush()

    topics = db.rows(
        "SELECT t.external_name, %s || ':' || t.name FROM cdc.topic t ORDER BY 1",
        name,
    )
    ours = {external: records for external, topic in topics if (records := db.read(topic))}

    def theirs():
        connect.check(name)
        return {topic: kafka.read(topic) for topic in sorted(kafka.topics()) if name in topic}

    def count(topics):
        return sum(map(len, topics.values()))

    with suppress(TimeoutError):
        wait_until(lambda: count(theirs()) >= count(ours), timeout=20)
    return theirs(), ours


def assert_equal(theirs, ours):
    assert theirs and list(theirs) == list(ours)
    for topic in theirs:
        expected, found = by_key(theirs[topic]), by_key(ours[topic])
        assert list(expected) == list(found)
        unlike = set(differences(expected, found, topic))
        assert not unlike, "\n".join(sorted(unlike))


@pytest.mark.parametrize("case", CONNECTORS)
def test_a_pasted_connector(db, connect, kafka, registry, case):
    db.sql(TABLES)
    db.sql("CREATE PUBLICATION everything FOR TABLES IN SCHEMA public, tenant1, tenant2")
    if case == "chosen":
        db.sql("ALTER TABLE customers REPLICA IDENTITY FULL")
    converters = registry.avro_converters() if "avro" in case else {}
    theirs, ours = run_both(db, connect, kafka, CONNECTORS[case] | converters, CHANGES)

    def registered(data):
        return registry.stored_schema(int.from_bytes(data[1:5], "big"))

    if converters:
        theirs = {topic: from_avro(records, registered) for topic, records in theirs.items()}
        ours = {topic: from_avro(records, AvroReader(db).schema) for topic, records in ours.items()}
    assert_equal(theirs, ours)


def test_postgis(db, connect, kafka):
    db.sql("""CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis;
              CREATE TABLE t (id int PRIMARY KEY, a gis.geometry, b gis.geography(point) NOT NULL);
              INSERT INTO t VALUES (1, 'SRID=3857;LINESTRING(0 0, 1 2)', 'POINT(1 2)')""")
    changes = ["INSERT INTO t VALUES (2, 'POINT Z(1 2 3)', 'POINT(3 4)'), (3, NULL, 'POINT(0 0)')"]
    assert_equal(*run_both(db, connect, kafka, {}, changes))
