"""The exact form of values, at the edges of each type and in each mode."""

import json
from decimal import Decimal

import pytest

from rig.decoding import AvroReader, read_connect_json

UNENCODABLE = [
    ("numeric", "NaN", "decimal.handling.mode", "NAN"),
    ("numeric(9, 2)", "NaN", "decimal.handling.mode", "NAN"),
    ("timestamp", "294276-12-31 23:59:59", "time.precision.mode", "+294276-12-31T23:59:59Z"),
    ("interval", "178000000 years", "interval.handling.mode", "P178000000Y0M0DT0H0M0S"),
    ("int[]", "{{1,2},{3,4}}", "array.handling.mode", "{{1,2},{3,4}}"),
]

READABLE = [
    ("int8", "9007199254740993", "9007199254740993"),
    ("float8", "-0", "-0.0"),
    ("float8", "1e10", "1.0E10"),
    ("float8", "Infinity", '"Infinity"'),
    ("float4", "NaN", '"NaN"'),
    ("float4", "0.1", "0.1"),
    ("numeric", "NaN", '"NaN"'),
    ("numeric", "-Infinity", '"-Infinity"'),
    ("numeric", "98765432109876543210.000000001", '"98765432109876543210.000000001"'),
    ("numeric(9, 2)", "1.5", '"1.50"'),
    ("money", "-1234.5", '"-1234.50"'),
    ("date", "0100-02-01 BC", '"0100-02-01 BC"'),
    ("date", "1582-10-10", '"1582-10-10"'),
    ("date", "infinity", '"infinity"'),
    ("time", "24:00", '"24:00:00"'),
    ("timetz", "03:04:05.5+05:30", '"03:04:05.5+05:30"'),
    ("timestamp", "294276-12-31 23:59:59", '"294276-12-31T23:59:59"'),
    ("timestamp", "1969-12-31 23:59:59.9995", '"1969-12-31T23:59:59.9995"'),
    ("timestamptz", "20345-06-07 02:00+02", '"20345-06-07T00:00:00Z"'),
    ("timestamptz", "-infinity", '"-infinity"'),
    ("interval", "1 year 2 mons -3 days 04:05:06.78", '"P1Y2M-3DT4H5M6.78S"'),
    ("bytea", "\\xfbff", '"+/8="'),
    ("json", '{"b": 1,\n"b": 2}', '{"b": 1, "b": 2}'),
    ("jsonb", '{"b": [1.50, null], "a": "é"}', '{"a":"é","b":[1.50,null]}'),
    ("int[]", "{}", "[]"),
    ("int[]", "{{1,2},{3,NULL}}", "[[1,2],[3,null]]"),
    ("int[]", "[0:0]={9}", '"[0:0]={9}"'),
    ("interval[]", '{"2 days"}', '["P2D"]'),
    ("varbit", "0010", '"0010"'),
    ("xml", "<a/>", '"<a/>"'),
]

MODES = [
    ("decimal.handling.mode", "double", "numeric", "1.50", 1.5),
    ("decimal.handling.mode", "string", "numeric", "-Infinity", "NEGATIVE_INFINITY"),
    ("decimal.handling.mode", "string", "money", "1.5", "1.50"),
    ("decimal.handling.mode", "precise", "numeric", "100.00", Decimal(100)),
    ("time.precision.mode", "adaptive", "timestamp", "infinity", 9223372036825200000),
    ("time.precision.mode", "adaptive", "date", "0100-02-01 BC", -755656),
    ("time.precision.mode", "adaptive_time_microseconds", "time(0)", "00:00:01", 1000000),
    ("time.precision.mode", "connect", "timestamp", "1969-12-31 23:59:59.9995", -1),
    ("time.precision.mode", "microseconds", "timestamp(0)", "1970-01-01 00:00:01", 1000000),
    ("time.precision.mode", "nanoseconds", "time", "00:00:00.000001", 1000),
    ("time.precision.mode", "isostring", "date", "0002-03-04 BC", "-0001-03-04Z"),
    ("interval.handling.mode", "string", "interval", "-0.5 s", "P0Y0M0DT0H0M-0.5S"),
    ("binary.handling.mode", "hex", "bytea", "\\xfbff", "fbff"),
    ("binary.handling.mode", "base64", "bytea", "\\xfbff", "+/8="),
    ("binary.handling.mode", "base64-url-safe", "bytea", "\\xfbff", "-_8="),
]


def one_row(db, table, cases):
    """A table with a column v0, v1... for each (type, input), holding that one row."""
    columns = ", ".join(f"v{number} {kind}" for number, (kind, _) in enumerate(cases))
    db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
    db.sql(f"INSERT INTO {table} VALUES (1{', %s' * len(cases)})", *(text for _, text in cases))


def add(db, table, topic, format, options=None):
    query = "SELECT cdc.changelog_add(%s, %s, format => %s, options => %s)"
    db.sql(query, table, f"s:{topic}", format, options or {})


@pytest.fixture(autouse=True)
def stream(db):
    db.sql("SELECT cdc.stream_create('s')")


def test_json_is_readable_and_the_same_in_copy_and_stream(db):
    one_row(db, "t", [case[:2] for case in READABLE])
    add(db, "t", "t", "json", {"envelope": "row"})
    db.flush()
    db.sql("UPDATE t SET id = id")
    db.flush()

    members = "".join(f',"v{number}":{case[2]}' for number, case in enumerate(READABLE))
    assert [record.value.decode() for record in db.read("s:t")] == [f'{{"id":1{members}}}'] * 2


def test_each_mode_in_debezium_and_avro(db):
    for number, (option, mode, kind, text, _) in enumerate(MODES):
        one_row(db, f"t{number}", [(kind, text)])
        for format in ("debezium", "avro"):
            add(db, f"t{number}", f"{format}{number}", format, {option: mode})
    db.flush()

    for format, read in [("debezium", read_connect_json), ("avro", AvroReader(db))]:
        records = [db.read(f"s:{format}{number}")[0] for number in range(len(MODES))]
        assert [read(record.value)["after"]["v0"] for record in records] == [m[4] for m in MODES]


def test_a_value_that_the_schema_cannot_carry_fails_with_its_remedy(db):
    for number, (kind, _, _, _) in enumerate(UNENCODABLE):
        one_row(db, f"t{number}", [(kind, None)])
        add(db, f"t{number}", f"t{number}", "debezium")
    db.flush()

    for number, (_, text, option, _) in enumerate(UNENCODABLE):
        db.sql(f"UPDATE t{number} SET v0 = %s", text)
        db.wait_for_state(f"s:t{number}", "failed")
        error = db.value("SELECT last_error FROM cdc.changelog_list(%s)", f"t{number}")
        assert 'column "v0"' in error and option in error
        mode = "isostring" if option == "time.precision.mode" else "string"
        db.sql("SELECT cdc.changelog_edit(%s, options => %s)", f"t{number}", {option: mode})
        db.sql("SELECT cdc.changelog_resync(%s)", f"t{number}")
    db.flush()

    newest = [db.read(f"s:t{number}")[-1] for number in range(len(UNENCODABLE))]
    assert [record.json["after"]["v0"] for record in newest] == [case[3] for case in UNENCODABLE]


def test_every_built_in_type_keeps_its_column(db):
    types = db.column("""
        SELECT format_type(t.oid, NULL) FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem
        WHERE t.typnamespace = 'pg_catalog'::regnamespace
          AND t.typtype NOT IN ('c', 'p') AND coalesce(e.typtype, 'b') NOT IN ('c', 'p')""")
    one_row(db, "t", [(kind, None) for kind in types])
    columns = ", ".join(f"v{number} {kind} NOT NULL" for number, kind in enumerate(types))
    db.sql(f"CREATE TABLE required (id int PRIMARY KEY, {columns})")
    for format in ("json", "debezium", "avro"):
        add(db, "t", format, format)
        add(db, "required", f"required-{format}", format)
    db.flush()

    readers = {"json": json.loads, "debezium": read_connect_json, "avro": AvroReader(db)}
    for format, read in readers.items():
        [record] = db.read(f"s:{format}")
        assert list(read(record.value)["after"].values()) == [1] + [None] * len(types)


def test_null_is_not_replaced_by_the_default(db):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 7, d numeric(4, 1) DEFAULT -1.5)")
    db.sql("ALTER TABLE t ADD wrong int2 DEFAULT 1, ALTER wrong SET DEFAULT 70000")
    db.sql("INSERT INTO t VALUES (1, NULL, NULL, NULL), (2, 3, 4, 5)")
    add(db, "t", "debezium", "debezium")
    add(db, "t", "avro", "avro")
    db.flush()

    for format, read in [("debezium", read_connect_json), ("avro", AvroReader(db))]:
        assert [read(record.value)["after"] for record in db.read(f"s:{format}")] == [
            {"id": 1, "n": None, "d": None, "wrong": None},
            {"id": 2, "n": 3, "d": Decimal("4.0"), "wrong": 5},
        ]
    assert db.read("s:debezium")[0].key == (
        b'{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"default":0,'
        b'"field":"id"}],"optional":false,"name":"s.debezium.Key"},"payload":{"id":1}}'
    )


def test_no_code_of_a_user_runs_for_a_default_a_domain_or_a_cast(db):
    db.sql("""
        CREATE TYPE hue AS ENUM ('red');
        CREATE FUNCTION trap(hue) RETURNS json IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN RAISE 'ran'; END$$;
        CREATE CAST (hue AS json) WITH FUNCTION trap AS IMPLICIT;
        CREATE DOMAIN checked AS int;
        CREATE TABLE t (id int PRIMARY KEY, h hue, j json DEFAULT 'red'::hue, c checked DEFAULT 1);
        INSERT INTO t VALUES (1, 'red', '1', 2);
        ALTER DOMAIN checked ADD CHECK (trap('red') IS NULL) NOT VALID""")
    add(db, "t", "json", "json")
    add(db, "t", "debezium", "debezium")
    db.flush()

    assert db.read("s:json")[0].json["after"] == {"id": 1, "h": "red", "j": 1, "c": 2}
    assert db.read("s:debezium")[0].json["after"] == {"id": 1, "h": "red", "j": "1", "c": 2}


def test_odd_names(db):
    db.sql('CREATE TABLE t ("1st" int PRIMARY KEY, "a ""b""" int, "größe😀" int)')
    db.sql("INSERT INTO t VALUES (1, 2, 3)")
    for format in ("json", "debezium", "avro"):
        add(db, "t", f"9-{format}", format)
    db.flush()

    for format in ("json", "debezium"):
        assert db.read(f"s:9-{format}")[0].json["after"] == {"1st": 1, 'a "b"': 2, "größe😀": 3}
    [record], read = db.read("s:9-avro"), AvroReader(db)
    assert read(record.value)["after"] == {"_1st": 1, "a__b_": 2, "gr__e__": 3}
    assert read.schema(record.key)["namespace"] == "s._9_avro"

    db.sql('CREATE TABLE clash (id int PRIMARY KEY, "a b" int, "a-b" int)')
    with db.raises("42701", '"a b" and "a-b"', "exclude_columns"):
        add(db, "clash", "clash", "avro")


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_records_are_utf8_in_any_database(server, encoding):
    db = server.create_database(options=f"ENCODING {encoding} LOCALE 'C'")
    db.sql("""
        CREATE TYPE hue AS ENUM ('grün');
        CREATE TABLE t (id int PRIMARY KEY, "é" text, j jsonb, h hue[], m text);
        INSERT INTO t VALUES (1, 'ñ', '{"ü": "ß"}', '{grün}', 'äöü');
        SELECT cdc.stream_create('s')""")
    for format in ("json", "debezium", "avro", "delimited"):
        query = "SELECT cdc.changelog_add('t', %s, format => %s, mask => %s)"
        db.sql(query, f"s:{format}", format, {"m": "truncate:2"})
    db.flush()

    def value(format):
        return db.value("SELECT value FROM cdc.topic_read(%s)", f"s:{format}")

    row = {"id": 1, "é": "ñ", "j": {"ü": "ß"}, "h": ["grün"], "m": "äö"}
    assert json.loads(value("json").decode())["after"] == row
    assert read_connect_json(value("debezium"))["after"] == row | {"j": '{"ü": "ß"}'}
    assert AvroReader(db)(value("avro"))["after"]["_"] == "ñ"
    assert value("delimited").decode() == '1,ñ,"{""ü"": ""ß""}",{grün},äö'

    if encoding == "SQL_ASCII":
        db.sql("""INSERT INTO t (id, "é") VALUES (2, E'secret \\xff')""")
        db.wait_for_state("s:json", "failed")
        error = db.value("SELECT last_error FROM cdc.changelog_list() WHERE changelog = 's:json'")
        assert 'column "é"' in error and "0xff" not in error
