"""Which records a change gives: keys, old rows, tombstones, truncates and TOAST values."""

import io
import json

import fastavro
import pytest

from rig import replay
from rig.decoding import AvroReader, read_connect_json
from rig.records import UNCHANGED

DOC = """
    CREATE TABLE t (id int PRIMARY KEY, hits int, body text, nums int[]);
    ALTER TABLE t ALTER body SET STORAGE EXTERNAL, ALTER nums SET STORAGE EXTERNAL;
    INSERT INTO t VALUES (1, 0, repeat('b', 9000), array_fill(7, ARRAY[3000]))"""
SEATS = """
    CREATE TABLE t (pos int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, who text);
    ALTER TABLE t REPLICA IDENTITY FULL;
    INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'b'), (4, 'c')"""


def capture(db, table, *changelogs, stream=""):
    """Makes table t, and a topic s:0, s:1... with each text of arguments."""
    db.sql(table)
    db.sql(f"SELECT cdc.stream_create('s' {stream})")
    for number, arguments in enumerate(changelogs or [""]):
        db.sql(f"SELECT cdc.changelog_add('t', 's:{number}' {arguments and ','} {arguments})")
    db.flush()


def options(values):
    return f"options => '{json.dumps(values)}'"


def run(db, *statements):
    for statement in statements:
        db.sql(statement)
    db.flush()


def events(db, topic="s:0"):
    return [
        (r.op, r.key_json, r.json["before"], r.json["after"]) if r.json else (None, r.key_json)
        for r in db.read(topic)
    ]


def ops(db, topic="s:0"):
    return "".join(record.op or "-" for record in db.read(topic))


def warned(db, *texts):
    return any(all(text in notice for text in texts) for notice in db.notices)


def test_the_old_row_follows_the_replica_identity(db):
    capture(db, "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)", "", "format => 'debezium'")
    changes = ["INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'b'", "DELETE FROM t"]
    run(db, *changes, "ALTER TABLE t REPLICA IDENTITY FULL", *changes)

    key, a, b = {"id": 1}, {"id": 1, "v": "a"}, {"id": 1, "v": "b"}
    assert events(db) == [
        ("c", key, None, a),
        ("u", key, None, b),
        ("d", key, key, None),
        ("c", key, None, a),
        ("u", key, a, b),
        ("d", key, b, None),
    ]
    assert events(db, "s:1")[2:4] == [("d", key, {"id": 1, "v": ""}, None), (None, key)]


def test_the_envelope(db):
    capture(db, "CREATE TABLE t (id int PRIMARY KEY)")
    xid = db.value("INSERT INTO t VALUES (1) RETURNING xmin::text::int8")
    db.flush()

    [value] = [record.json for record in db.read("s:0")]
    source = value["source"]
    assert list(value) == [
        "before",
        "after",
        "source",
        "transaction",
        "op",
        "ts_ms",
        "ts_us",
        "ts_ns",
    ]
    names = ["name", "db", "schema", "table", "txId", "snapshot"]
    assert [source[name] for name in names] == ["s", db.name, "public", "t", xid, "false"]
    commit, change = map(int, json.loads(source["sequence"]))
    assert change == source["lsn"] < commit
    assert source["ts_ms"] == source["ts_us"] // 1000 == source["ts_ns"] // 10**6
    assert source["ts_ms"] <= value["ts_ms"]


def test_a_key_change_is_a_delete_and_a_create(db):
    table = "CREATE TABLE t (v int, b text, a numeric(4, 1), PRIMARY KEY (a, b))"
    capture(db, table, "", "format => 'debezium'", "format => 'delimited'")
    run(db, "INSERT INTO t VALUES (0, 'x', 1)", "UPDATE t SET a = 2")

    assert [(r.op, r.key) for r in db.read("s:0")][1:] == [
        ("d", b'{"a":"1.0","b":"x"}'),
        ("c", b'{"a":"2.0","b":"x"}'),
    ]
    _, deleted, tombstone, created = db.read("s:1")
    assert deleted.headers["__debezium.newkey"] == '{"a":2.0,"b":"x"}'
    assert created.headers["__debezium.oldkey"] == '{"a":1.0,"b":"x"}'
    assert (tombstone.key, tombstone.value) == (deleted.key, None)
    assert [(r.key, r.value) for r in db.read("s:2")][1:] == [
        (b"1.0,x", None),
        (b"2.0,x", b"0,x,2.0"),
    ]


@pytest.mark.parametrize(
    "table, key",
    [
        ("(a int NOT NULL, b int NOT NULL UNIQUE, PRIMARY KEY (a) INCLUDE (b))", {"a": 1}),
        ("(a int UNIQUE, b int NOT NULL UNIQUE)", {"b": 2}),
        (
            """(a int NOT NULL UNIQUE, b int NOT NULL UNIQUE);
               ALTER TABLE t REPLICA IDENTITY USING INDEX t_b_key""",
            {"b": 2},
        ),
        ("(a int NOT NULL, b int); CREATE UNIQUE INDEX ON t (a) WHERE b > 0", None),
    ],
)
def test_which_key_is_chosen(db, table, key):
    capture(db, f"CREATE TABLE t {table}; INSERT INTO t VALUES (1, 2)")
    assert [record.key_json for record in db.read("s:0")] == [key]
    assert warned(db, "has no key", "key_columns") == (key is None)


def test_a_deferrable_key_is_logged(db):
    capture(db, "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int)")
    assert warned(db, "now has REPLICA IDENTITY FULL")
    run(db, "INSERT INTO t VALUES (1, 0)", "UPDATE t SET v = 1", "DELETE FROM t")
    assert events(db)[1:] == [
        ("u", {"id": 1}, {"id": 1, "v": 0}, {"id": 1, "v": 1}),
        ("d", {"id": 1}, {"id": 1, "v": 1}, None),
    ]


def test_moves_under_a_deferrable_key_erase_no_live_row(db):
    capture(db, SEATS)
    for statement in [
        "UPDATE t SET pos = 3 - pos WHERE pos < 3",
        "UPDATE t SET pos = pos + 1",
        "UPDATE t SET pos = 7 - pos; UPDATE t SET pos = pos - 1",
        "INSERT INTO t VALUES (1, 'new'); ANALYZE t; DELETE FROM t WHERE pos = 1 AND who <> 'new'",
        "DELETE FROM t WHERE pos = 2",
        "INSERT INTO t VALUES (8, 'x'); TRUNCATE t; INSERT INTO t VALUES (8, 'x'); DELETE FROM t",
    ]:
        run(db, statement)
        assert replay(db.read("s:0")) == db.table("t"), statement


@pytest.mark.parametrize(
    "statements",
    [
        "INSERT INTO t VALUES (9, 'kept'), (9, 'gone'); DELETE FROM t WHERE who = 'gone'",
        "INSERT INTO t VALUES (9, 'gone'); ALTER TABLE t ADD later int; DELETE FROM t",
    ],
)
def test_doubt_about_a_deferrable_key_is_loud(db, statements):
    capture(db, SEATS)
    db.sql(statements)
    db.wait_for_state("s:0", "failed")


def test_placeholders_of_unchanged_toast_values(db):
    unread = options({"unchanged.values": "placeholder"})
    formats = ["json", "debezium", "avro", "delimited"]
    capture(db, DOC, *(f"format => '{format}', {unread}" for format in formats))
    run(db, "UPDATE t SET hits = 1", "UPDATE t SET id = 2")
    run(db, "ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET hits = 2")

    for topic, read, nums in [
        ("s:0", json.loads, UNCHANGED),
        ("s:1", read_connect_json, list(UNCHANGED.encode())),
        ("s:2", AvroReader(db), list(UNCHANGED.encode())),
    ]:
        records = [r for r in db.read(topic) if r.value and read(r.value)["after"]]
        rows = [read(record.value)["after"] for record in records]
        whole, unknown = ("b" * 9000, [7] * 3000, None), (UNCHANGED, nums, '["body","nums"]')
        assert [
            (row["body"], row["nums"], record.headers.get("cdc.unchanged"))
            for row, record in zip(rows, records)
        ] == [whole, unknown, unknown, whole]
    assert db.read("s:3")[1].value.decode().startswith(f"1,1,{UNCHANGED},")


def test_a_placeholder_is_valid_for_every_schema(db):
    table = """
        CREATE TABLE t (id int PRIMARY KEY, b bytea, n numeric, u uuid[], f bool[], x float8[]);
        ALTER TABLE t ALTER b SET STORAGE EXTERNAL, ALTER n SET STORAGE EXTERNAL,
            ALTER u SET STORAGE EXTERNAL, ALTER f SET STORAGE EXTERNAL,
            ALTER x SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, repeat('b', 3000)::bytea, repeat('7', 5000)::numeric,
            array_fill(gen_random_uuid(), '{200}'), array_fill(true, '{3000}'),
            array_fill(1, '{400}'))"""
    custom = options({"unavailable.value.placeholder": "?", "unchanged.values": "placeholder"})
    capture(db, table, f"format => 'debezium', {custom}", f"format => 'avro', {custom}")
    run(db, "UPDATE t SET id = id")

    uuid = "d1457b72-c3fb-323a-a671-125aef3eab5d"
    for topic, read in [("s:0", read_connect_json), ("s:1", AvroReader(db))]:
        row = read(db.read(topic)[1].value)["after"]
        assert row == {"id": 1, "b": b"?", "n": 63, "u": [uuid], "f": [False], "x": [63.0]}


def test_a_toasted_key_is_taken_from_the_old_row(db):
    table = """CREATE TABLE t (id text PRIMARY KEY, v int);
               ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
               INSERT INTO t VALUES (repeat('k', 2300), 0)"""
    capture(db, table)
    run(db, "UPDATE t SET v = 1")
    assert ops(db) == "ru"
    assert replay(db.read("s:0")) == db.table("t")


def test_generated_columns_are_copied_and_streamed(db):
    table = "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)"
    if db.connection.info.server_version >= 180000:
        table += "; ALTER TABLE t ADD unsent int GENERATED ALWAYS AS (-id) VIRTUAL"
    capture(db, f"{table}; INSERT INTO t VALUES (1)")
    run(db, "INSERT INTO t VALUES (2)")
    assert [r.json["after"] for r in db.read("s:0")] == [{"id": n, "twice": n * 2} for n in (1, 2)]


def test_operations_and_tombstones_by_format_and_option(db):
    expected = {
        "": "cuudt",
        "format => 'debezium'": "cuud-",
        "format => 'debezium', " + options({"truncate.handling.mode": "record"}): "cuud-t",
        "format => 'debezium', " + options({"tombstones.on.delete": False}): "cuud",
        options({"tombstones.on.delete": "true", "skipped.operations": "C, u"}): "d-t",
        options({"skip.messages.without.change": True}): "cudt",
        options({"skip.messages.without.change": True}) + ", exclude_columns => '{v}'": "cdt",
    }
    table = "CREATE TABLE t (id int PRIMARY KEY, v int); ALTER TABLE t REPLICA IDENTITY FULL"
    capture(db, table, *expected)
    run(db, "INSERT INTO t VALUES (1, 0)", *["UPDATE t SET v = 1"] * 2)
    run(db, "DELETE FROM t", "TRUNCATE t")
    assert [ops(db, f"s:{number}") for number in range(len(expected))] == list(expected.values())


def test_a_compacted_stream(db):
    stream = ", compact => true, default_partitions => 2"
    capture(db, "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bare (id int)", stream=stream)
    run(db, "TRUNCATE t")
    assert [(r.partition, r.key, r.op) for r in db.read("s:0")] == [
        (partition, b'"__cdc_truncate"', "t") for partition in (0, 1)
    ]
    run(db, "INSERT INTO t VALUES (1)", "DELETE FROM t")
    assert [r.value for r in db.read("s:0") if r.key == b'{"id":1}'][-1] is None
    with db.raises("55000", "has no key", "compacted"):
        db.sql("SELECT cdc.changelog_add('bare', 's')")


def test_rows_without_an_envelope(db):
    formats = [f"format => '{name}', " for name in ("json", "debezium", "avro")]
    table = "CREATE TABLE t (id int PRIMARY KEY, v text)"
    capture(db, table, *(format + options({"envelope": "row"}) for format in formats))
    run(db, "INSERT INTO t VALUES (1, 'a')", "DELETE FROM t", "TRUNCATE t")

    for number, read in enumerate([json.loads, read_connect_json, AvroReader(db)]):
        records = db.read(f"s:{number}")
        assert [(read(r.key), r.value and read(r.value)) for r in records] == [
            ({"id": 1}, {"id": 1, "v": "a"}),
            ({"id": 1}, None),
        ]


@pytest.mark.parametrize("format", ["json", "debezium", "avro"])
def test_the_transaction_topic(db, format):
    arguments = f"format => '{format}', " + options({"provide.transaction.metadata": True})
    capture(db, "CREATE TABLE t (id int PRIMARY KEY)", arguments)
    run(db, "INSERT INTO t VALUES (1); UPDATE t SET id = 2")

    read = {"json": json.loads, "debezium": read_connect_json, "avro": AvroReader(db)}[format]
    begin, end = [read(record.value) for record in db.read("s:transaction")]
    assert (begin["status"], begin["event_count"], end["status"]) == ("BEGIN", None, "END")
    assert end["data_collections"] == [{"data_collection": "public.t", "event_count": 3}]
    assert [read(record.key) for record in db.read("s:transaction")] == [{"id": end["id"]}] * 2
    assert [read(r.value)["transaction"] for r in db.read("s:0") if r.value] == [
        {"id": begin["id"], "total_order": order, "data_collection_order": order}
        for order in (1, 2, 3)
    ]


def test_new_avro_schemas_read_older_records(db):
    table = "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL)"
    no_copy = {"on.rewrite": "announce"}  # a copy's record would race the updates
    choices = no_copy, no_copy | {"optional.columns": True}
    capture(db, table, *("format => 'avro', " + options(choice) for choice in choices))
    run(
        db,
        "INSERT INTO t VALUES (1, 1)",
        "ALTER TABLE t ALTER v DROP NOT NULL; UPDATE t SET v = NULL",
        "ALTER TABLE t ADD n numeric NOT NULL DEFAULT 1, ADD p point NOT NULL DEFAULT '(1,1)'",
        "ALTER TABLE t ADD d numeric(4, 1) NOT NULL DEFAULT -1, ADD s text; UPDATE t SET v = 2",
        "ALTER TABLE t ALTER v SET NOT NULL; UPDATE t SET v = 3",
    )

    read = AvroReader(db)

    def newest_reads(records):
        schema = read.schema(records[-1].value)
        return [
            fastavro.schemaless_reader(io.BytesIO(r.value[5:]), read.schema(r.value), schema)
            for r in records
        ]

    for topic, first_type in [("s:0", "int"), ("s:1", ["null", "int"])]:
        records = db.read(topic)
        assert (
            read.schema(records[0].value)["fields"][0]["type"][1]["fields"][1]["type"] == first_type
        )
        assert [value["after"]["v"] for value in newest_reads(records)] == [1, None, 2, 3]


def test_bad_options_are_refused_by_name(db):
    capture(db, "CREATE TABLE t (id int PRIMARY KEY)")
    for arguments, *texts in [
        ("format => 'xml'", '"xml"', "json, debezium, avro, delimited"),
        (options({"decimal.mode": "x"}), '"decimal.mode"', "decimal.handling.mode"),
        (options({"decimal.handling.mode": "exact"}), '"exact"', "precise, double, string"),
        (options({"tombstones.on.delete": "maybe"}), '"maybe"', "true or false"),
        (options({"skipped.operations": "c,x"}), '"c,x"'),
        (options({"copy.max.rows.per.second": -1}), '"-1"'),
        (options({"envelope": ["row"]}), '"envelope"'),
        (options({"schemas.enable": True}), '"json"'),
        (options(["envelope"]), "object"),
        ("format => 'delimited', " + options({"time.precision.mode": "connect"}), '"delimited"'),
    ]:
        with db.raises("22023", *texts):
            db.sql(f"SELECT cdc.changelog_add('t', 's:bad', {arguments})")
