"""No bytes from a topic crash the server or raise an internal error.

`make test-asan` runs more cases.  FUZZ_SEED and FUZZ_CASES choose others.
"""

import base64
import io
import json
import os
import random

import fastavro
import pytest

SEED = int(os.environ.get("FUZZ_SEED", 1))
CASES = int(os.environ.get("FUZZ_CASES", 6000 if os.environ.get("SANITIZE") else 1500))

TOKENS = [
    *(b'{ } [ ] " , : \\ \\u \\ud800 \\u0000 "" null 1e999 -0 9223372036854775808'.split()),
    *[
        b"\0",
        b"\r",
        b"\n",
        b"\xef\xbb\xbf",
        b"\xf0\x9f",
        b"\xff" * 9 + b"\x01",
        b"\xfe\xff\xff\xff\x0f",
    ],
]
NUMBERS = [0, 1, -1, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 2**64, 86400000001, 1.5, 16384]

DATA, TIME = "io.debezium.data.", "io.debezium.time."
MEANINGS = [
    "org.apache.kafka.connect.data.Decimal",
    *(
        DATA + name
        for name in ["VariableScaleDecimal", "Bits", "Json", "geometry.Point", "geometry.Geometry"]
    ),
    *(
        TIME + name
        for name in [
            "Date",
            "Time",
            "NanoTime",
            "Timestamp",
            "MicroTimestamp",
            "NanoTimestamp",
            "NanoDuration",
        ]
    ),
]
COLUMN_TYPES = [
    "text",
    "numeric",
    "date",
    "timestamptz",
    "bytea",
    "jsonb",
    "hstore",
    "varbit",
    "text[]",
    "numeric(9,2)[]",
]

AVRO_SCHEMA = {
    "type": "record",
    "name": "n.Node",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "text", "type": ["null", "string"]},
        {"name": "real", "type": {"type": "array", "items": ["float", "double", "boolean"]}},
        {"name": "nulls", "type": {"type": "array", "items": "null"}},
        {"name": "map", "type": {"type": "map", "values": "bytes"}},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}},
        {"name": "hash", "type": {"type": "fixed", "name": "Hash", "size": 2}},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
        {"name": "next", "type": ["null", "Node"]},
    ],
}
LEAF = {
    "id": -7,
    "text": "é",
    "real": [0.5, True],
    "nulls": [None],
    "map": {"k": b"v"},
    "kind": "B",
    "hash": b"ab",
    "day": 3,
    "next": None,
}


def mutate(r, data):
    data = bytearray(data)
    for _ in range(r.choice([0, 1, 1, 1, 2, 5])):
        start = r.randrange(len(data) + 1)
        end = start + r.choice([0, 1, 1, 4, 30])
        data[start:end] = r.choice(
            [
                b"",
                r.randbytes(1),
                r.choice(TOKENS),
                data[start:end] * 40,
                data[r.randrange(len(data) + 1) :][:9],
            ]
        )
    return bytes(data[: r.randrange(len(data) + 1)] if r.random() < 0.1 else data)


def mutate_tree(r, tree, others):
    """Stays JSON, so that it gets past the parser."""
    if r.random() < 0.02:
        return r.choice([*others, *NUMBERS, None, [], {}, [tree]])
    if isinstance(tree, dict):
        return {
            name: mutate_tree(r, item, others) for name, item in tree.items() if r.random() > 0.01
        }
    return [mutate_tree(r, item, others) for item in tree] if isinstance(tree, list) else tree


def any_value(r, depth=0):
    encoded = base64.b64encode(r.randbytes(r.choice([0, 1, 4, 9, 300]))).decode()
    choices = [r.choice(NUMBERS), r.randrange(-(10**12), 10**12), encoded, encoded, None, True]
    choices.append(r.choice(["", "-0000-01-01", "+9999999-1", "1/2", '{"a":null}', "\\x", 'é\\"']))
    if depth < 2:
        choices.append([any_value(r, depth + 1) for _ in range(r.randrange(3))])
        choices.append(
            {name: any_value(r, 2) for name in ["scale", "value", "x", "y", "wkb", "srid"]}
        )
    return r.choice(choices)


def connect_record(r):
    parameters = {name: str(r.choice([2, 2, *NUMBERS])) for name in ["scale", "length"]}
    field = {
        "type": r.choice(["bytes", "int64", "string"]),
        "name": r.choice(MEANINGS),
        "parameters": parameters,
    }
    field = r.choice([field, field, {"type": "array", "items": field}])
    row = {"type": "struct", "field": "after", "fields": [{**field, "field": "v"}]}
    payload = {
        "op": r.choice("cu"),
        "after": {"v": any_value(r)},
        "source": {"version": "3", "lsn": any_value(r), "sequence": any_value(r)},
    }
    schema = {"type": "struct", "fields": [row]}
    return r.choice([{"schema": schema, "payload": payload}] * 2 + [payload])


def json_case(r):
    return mutate(
        r,
        json.dumps(
            mutate_tree(r, connect_record(r), ["map", "struct"]), separators=(",", ":")
        ).encode(),
    )


def delimited_case(r):
    return mutate(r, '\ufeffa, "b ""c"",\n" ,,é\r\n"",\t1\n'.encode())


def avro_case(r):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, AVRO_SCHEMA, {**LEAF, "next": LEAF})
    return b"\0" + r.choice([0, r.randrange(200)]).to_bytes(4, "big") + mutate(r, out.getvalue())


def produce(db, topic, values, keys=None):
    db.sql(
        """SELECT count(cdc.produce(%s, value, key))
           FROM unnest(%s::bytea[], %s::text[]) AS r (value, key)""",
        *(topic, values, keys or []),
    )


@pytest.mark.parametrize(
    "format, case",
    [("json", json_case), ("delimited", delimited_case), ("avro", avro_case), (None, json_case)],
)
def test_records(db, format, case):
    r = random.Random(SEED)
    db.sql("SELECT cdc.stream_create('f', is_changelog => false), cdc.topic_create('f:t')")
    names = ["Node", "n.Node", "record", "fixed", "enum", "map", "null", "decimal"]
    for id in range(200 if format == "avro" else 0):
        schema = json.dumps(mutate_tree(r, AVRO_SCHEMA, names) if id else AVRO_SCHEMA).encode()
        db.sql(
            "INSERT INTO cdc.topic_schema SELECT id, %s, %s, false, %s FROM cdc.topic",
            id,
            id,
            schema,
        )
    keys = [
        json_case(r).replace(b"\0", b"").decode(errors="ignore") if r.random() < 0.1 else None
        for _ in range(CASES)
    ]
    produce(db, "f:t", [case(r) for _ in range(CASES)], keys)
    db.flush()

    db.sql(
        """CREATE FUNCTION outcome(at int, format text) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
               PERFORM cdc.cursor_seek('f:t', 'g', 0, at);
               PERFORM cdc.consume_raw('f:t', NULL, 'g', 1, NULL, format);
               RETURN 'decoded';
           EXCEPTION WHEN data_exception OR program_limit_exceeded THEN RETURN 'refused';
           END $$"""
    )
    outcomes = db.column("SELECT outcome(g - 1, %s) FROM generate_series(1, %s) g", format, CASES)
    assert outcomes.count("decoded") > CASES / 10
    assert outcomes.count("refused") > CASES / 10 or format is None


def test_values_of_columns(db):
    r = random.Random(SEED)
    count = CASES // 40
    db.sql("CREATE EXTENSION hstore; SELECT cdc.stream_create('f', is_changelog => false)")
    for number, kind in enumerate(COLUMN_TYPES * 2):
        produce(db, f"f:{number}", [json.dumps(connect_record(r)).encode() for _ in range(count)])
        db.sql(f"CREATE TABLE t{number} (v {kind})")
        db.sql(f"SELECT cdc.consume('f:{number}', 't{number}', stream_table => true)")

    errors = []
    settled = "SELECT bool_and(state = 'failed' OR lag = 0) FROM cdc.consumer_list()"
    skip = """SELECT last_error, cdc.consumer_skip(target)
              FROM cdc.consumer_list() WHERE state = 'failed'"""
    db.wait_for(
        "SELECT sum(records_sent) FROM cdc.changelog_list()", equals=2 * len(COLUMN_TYPES) * count
    )
    db.wait_for(settled)
    while failed := db.column(skip):
        errors += failed
        db.wait_for(settled)
    stored = sum(db.value(f"SELECT count(*) FROM t{n}") for n in range(2 * len(COLUMN_TYPES)))
    assert stored + len(errors) == 2 * len(COLUMN_TYPES) * count
    assert all('field "v"' in error or "schema" in error for error in errors)
