"""Random rows of every type survive each format, copied and streamed.

What to expect comes from the server's own functions, never from the extension.
"""

import base64
import json
import random
import struct
from decimal import Decimal

import pytest

from rig.decoding import AvroReader, read_connect_json
from rig.random_rows import COLUMNS, NAMES, TYPES, insert, quoted

ROWS = 240
FORMATS = ["json", "debezium", "avro", "delimited"]


def as_input(kind, value):
    """A value of format json as what the type's input function takes."""
    if isinstance(value, list):
        return "{" + ",".join(map(quoted, value)) + "}"
    if kind == "bytea":
        return "\\x" + base64.b64decode(value, validate=True).hex()
    return str(value)


def check_json(db, records):
    """Read back through the input functions, the rows are the table's."""
    db.sql("CREATE TABLE back (LIKE t); CREATE TABLE records (value json, nulls jsonb)")
    with db.connection.cursor().copy("COPY back FROM STDIN") as copy:
        for record in records:
            assert b"\n" not in record.value
            row = json.loads(record.value.decode(), parse_float=Decimal)["after"]
            values = [
                None
                if row[name] is None or kind in ("json", "jsonb")
                else as_input(kind, row[name])
                for name, (kind, _, _) in zip(NAMES, COLUMNS)
            ]
            copy.write_row([row["id"], *values])
    with db.connection.cursor().copy("COPY records FROM STDIN") as copy:
        for record in records:
            copy.write_row([record.value.decode(), record.headers.get("cdc.json_nulls", "[]")])

    for name, (kind, _, _) in zip(NAMES, COLUMNS):
        if kind in ("json", "jsonb"):
            query = f"""
                SELECT t.{name}::jsonb::text, CASE WHEN nulls ? '{name}' THEN 'null'
                       ELSE nullif((value->'after'->'{name}')::jsonb::text, 'null') END
                FROM t JOIN records ON id = (value->'after'->>'id')::int"""
        else:
            query = f"SELECT t.{name}::text, back.{name}::text FROM t JOIN back USING (id)"
        expected, found = zip(*db.rows(query))
        assert found == expected, kind


def comparable(kind, value):
    """repr() tells apart what == does not: NaN, -0.0 and the scale of a decimal."""
    if kind == "hstore" and isinstance(value, str):
        value = json.loads(value)
    if kind == "point" and value:
        x, y = float(value["x"]), float(value["y"])
        assert value.get("wkb") in (None, struct.pack("<BIdd", 1, 1, x, y))
        value = (x, y, value["srid"])
    return repr(sorted(value.items()) if isinstance(value, dict) else value)


def check_connect(db, rows):
    for name, (kind, _, expression) in zip(NAMES, COLUMNS):
        value = f"CASE WHEN num_nulls({name}) = 0 THEN {expression.replace('$', name)} END"
        expected = db.column(f"SELECT {value} FROM t ORDER BY id")
        found = [comparable(kind, row[name]) for row in rows]
        assert found == [comparable(kind, item) for item in expected], kind


def check_delimited(db, records):
    with db.connection.cursor().copy("COPY (TABLE t ORDER BY id) TO STDOUT (FORMAT csv)") as copy:
        expected = [bytes(line) for line in copy]
    assert [record.value + b"\n" for record in records] == expected
    assert [record.key for record in records] == [b"%d" % number for number in range(ROWS)]


@pytest.mark.parametrize("seed", [1, 2])
def test_random_rows_survive_every_format(db, seed):
    r = random.Random(seed)
    columns = ", ".join(f"{name} {kind}" for name, (kind, _, _) in zip(NAMES, COLUMNS))
    db.sql(f"{TYPES} CREATE TABLE t (id int PRIMARY KEY, {columns})")
    db.sql("SET TimeZone = 'UTC'; SET lc_monetary = 'C'")

    # None of these may show in a record.
    for setting in ["TimeZone = 'Asia/Tokyo'", "DateStyle = 'German'", "extra_float_digits = -3"]:
        db.sql(f"ALTER DATABASE {db.name} SET {setting}")

    insert(db, r, range(ROWS // 2))
    db.sql("SELECT cdc.stream_create('s')")
    for name in FORMATS:
        db.sql("SELECT cdc.changelog_add('t', %s, format => %s)", f"s:{name}", name)
    db.flush()
    insert(db, r, range(ROWS // 2, ROWS))
    db.flush()

    records = {name: db.read(f"s:{name}") for name in FORMATS}
    assert [record.op for record in records["json"]] == ["r"] * (ROWS // 2) + ["c"] * (ROWS // 2)
    read_avro = AvroReader(db)
    check_json(db, records["json"])
    check_connect(db, [read_connect_json(record.value)["after"] for record in records["debezium"]])
    check_connect(db, [read_avro(record.value)["after"] for record in records["avro"]])
    check_delimited(db, records["delimited"])
