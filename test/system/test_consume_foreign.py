"""Records of other writers are read right, or stop the consumer with their cause."""

import json

import pytest

from rig.live import contents, failure


def event(after, connector="mysql", fields=None):
    payload = {
        "op": "c",
        "after": {"id": 1} | after,
        "source": {"connector": connector, "version": "3"},
    }
    if fields is None:
        return payload
    row = {
        "field": "after",
        "type": "struct",
        "fields": [{"field": "id", "type": "int32"}, *fields],
    }
    return {"schema": {"type": "struct", "fields": [row]}, "payload": payload}


def consume(db, columns, records, key=None, **arguments):
    db.sql("SELECT cdc.stream_create('s', is_changelog => false)")
    if columns:
        db.sql(f"CREATE TABLE live ({columns})")
    for record in records:
        value = record if isinstance(record, bytes) else json.dumps(record).encode()
        db.sql(
            "SELECT cdc.produce('s:t', %s::bytea, key => %s)",
            value,
            key and json.dumps(key),
        )
    db.flush()
    named = "".join(f", {name} => %s" for name in arguments)
    db.sql(f"SELECT cdc.consume('s:t', 'live'{named})", *arguments.values())


MICRO_TIME = {"field": "v", "type": "int64", "name": "io.debezium.time.MicroTime"}
DECIMAL = {
    "field": "v",
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2"},
}


@pytest.mark.parametrize(
    ("type", "record", "expected"),
    [
        ("numeric(9, 2)", event({"v": 12.5}, fields=[DECIMAL]), "12.50"),
        ("int", {"payload": event({"v": 7})}, "7"),
        ("int", {"payload": {"id": 1, "v": 7}}, "7"),
        ("time(3)", event({"v": 3723004000}), "01:02:03.004"),
        ("interval", event({"v": 90000000000}), "1 day 01:00:00"),
        ("interval", event({"v": -90000000000}, fields=[MICRO_TIME]), "-1 days -01:00:00"),
        ("date", event({"v": 20073}), "2024-12-16"),
        ("timestamp(3)", event({"v": 1734363225000}, "postgresql"), "2024-12-16 15:33:45"),
    ],
)
def test_ordinary_values(db, type, record, expected):
    consume(db, f"id int PRIMARY KEY, v {type}", [record])
    db.flush()
    assert db.column("SELECT v::text FROM live") == [expected]


def test_geometry_without_a_schema(db):
    if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'postgis'"):
        pytest.skip("only the distribution's server has PostGIS")
    db.sql("CREATE EXTENSION postgis")
    point = {"x": 1, "y": 1, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAPA/", "srid": 4326}
    consume(db, "id int PRIMARY KEY, v geometry", [event({"v": point})])
    db.flush()
    assert db.value("SELECT st_asewkt(v) FROM live") == "SRID=4326;POINT(1 1)"


@pytest.mark.parametrize(
    ("type", "record"),
    [
        ("timestamp", event({"v": 1734363225000})),
        ("timestamp(3)", event({"v": 1734363225000}, "oracle")),
        ("timestamp", event({"v": 1734363225000}, "postgresql")),
        ("timestamptz", {"id": 1, "v": 1734363225000}),
    ],
)
def test_a_count_of_uncertain_unit_stops_until_it_is_given(db, type, record):
    consume(db, f"id int PRIMARY KEY, v {type}", [record])
    assert 'field "v"' in failure(db) and "time.units" in failure(db)
    units = {"time.units": "other:us, V:ms"}
    db.sql("SELECT cdc.consume('s:t', 'live', options => %s, or_replace => true)", units)
    db.sql("SELECT cdc.consumer_resume('live')")
    db.flush()
    assert db.value("SELECT v::timestamp::text FROM live") == "2024-12-16 15:33:45"


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("Canal", {"data": [{"id": "1"}], "id": 3, "isDdl": False, "type": "INSERT"}),
        ("Maxwell", {"database": "d", "table": "t", "type": "insert", "ts": 1, "data": {"id": 1}}),
        ("MongoDB", {"op": "c", "after": '{"_id": 1}', "source": {"connector": "mongodb"}}),
    ],
)
def test_other_envelopes_are_named(db, name, record):
    consume(db, "id int PRIMARY KEY", [record])
    assert name in failure(db)
    with db.raises("22C02", name):
        db.sql("SELECT cdc.consume('s:t', 'made')")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [("id int PRIMARY KEY", []), (None, []), ("id int PRIMARY KEY, __deleted bool", ["(1,t)"])],
)
def test_a_marked_delete(db, columns, expected):
    consume(db, columns, [{"id": 1, "__deleted": mark} for mark in ("false", "true")], {"id": 1})
    db.flush()
    assert contents(db, "live") == expected


@pytest.mark.parametrize(
    ("columns", "lines", "cause"),
    [
        ("id int PRIMARY KEY, n int", [b"1;12.000"], "thousands"),
        ("a text PRIMARY KEY, b text", [b"Guests in May;", b"a;b", b"x;y"], "title"),
    ],
)
def test_ambiguous_lines(db, columns, lines, cause):
    consume(db, columns, lines, format="delimited", options={"separator": ";"})
    assert cause in failure(db)
    assert not contents(db, "live")


def test_each_fault_in_json_has_its_cause_and_place(db):
    faults = {
        b'{"id": 1,}': "byte 10: the name of a field is missing",
        b"{'id': 1}": "byte 2: a string is in single quotes",
        b'{"id": 1': "byte 9: it ends too early",
        b'{"id": NaN}': "byte 8: a word is not in double quotes",
        b'{"id": 01}': "byte 8: a number is malformed",
        b'{"id": "a\nb"}': "byte 8: a string has a line break",
        b'{"id": "\\q"}': "byte 10: a string has an invalid escape",
        b'{"id": 1}{"id": 2}': "goes on after its JSON value, at byte 10",
        b'{"id": "\xe9"}': "UTF-8",
        '{"id": 1}'.encode("utf-16"): "UTF-16",
    }
    consume(db, "id int PRIMARY KEY", faults)
    for cause in faults.values():
        assert cause in failure(db) and "CSV" not in failure(db)
        db.sql("SELECT cdc.consumer_skip('live')")
