"""Flat rows, bare keys, routes and the outbox."""

import json

import pytest

from rig.ddl import add, state
from rig.decoding import AvroReader
from rig.pipeline import Pipeline
from rig.verify import unseen, verify

TENANTS = {"topic.regex": r"(.*)\.tenant\d\.(.*)", "topic.replacement": "$1.$2"}

OUTBOX = """CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text,
                                 type text, payload jsonb)"""


def create_tenants(db):
    for n in (1, 2):
        db.sql(f"""CREATE SCHEMA tenant{n} CREATE TABLE t (id int PRIMARY KEY, v text);
                   INSERT INTO tenant{n}.t VALUES (1, 'of {n}')""")


def emit(db, id, kind="order", payload='{"a": 1}'):
    db.sql(
        "INSERT INTO outbox VALUES (%s, %s, 'k', 'made', %s); DELETE FROM outbox", id, kind, payload
    )


@pytest.mark.parametrize(
    ("mode", "after_delete"),
    [
        ("delete-to-tombstone", [None]),
        ("tombstone", [None]),
        ("drop", []),
        ("rewrite", [{"id": 1, "__deleted": "true", "__op": "d", "__t": "t"}]),
        (
            "rewrite-with-tombstone",
            [{"id": 1, "__deleted": "true", "__op": "d", "__t": "t"}, None],
        ),
    ],
)
def test_flat_deletes(db, stream, mode, after_delete):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    options = {"envelope": "row", "delete.tombstone.handling.mode": mode}
    add(db, options=options | {"add.fields": "op, table:t", "add.headers": "op"})
    db.sql("INSERT INTO t VALUES (1, 'a'); DELETE FROM t")
    db.flush()
    first, *rest = db.read("s:t")
    assert (first.json["__op"], first.headers["__op"]) == ("c", "c")
    assert [record.json for record in rest] == after_delete
    assert verify(db) == (0, mode == "drop", 0)


@pytest.mark.parametrize(("converter", "key"), [("format", b'"a"'), ("string", b"a")])
def test_a_bare_key(db, stream, converter, key):
    db.sql("CREATE TABLE t (code text PRIMARY KEY); INSERT INTO t VALUES ('a')")
    add(db, options={"key.field": "code", "key.converter": converter})
    assert [record.key for record in db.read("s:t")] == [key]
    assert verify(db) == (0, 0, 0)


@pytest.mark.parametrize("format", ["json", "debezium", "avro"])
def test_tables_share_a_topic(db, stream, format):
    create_tenants(db)
    db.sql(
        "SELECT cdc.rule_add('r', 's', 'tenant.*', format => %s, options => %s)", format, TENANTS
    )
    db.flush()
    db.sql("UPDATE tenant1.t SET v = 'new'; TRUNCATE tenant2.t")
    db.flush()

    decode = AvroReader(db) if format == "avro" else None
    last = {}
    for record in db.read("s:t"):
        key = decode(record.key) if decode else record.key_json
        value = record.value and (decode(record.value) if decode else record.json)
        last[key["__dbz__physicalTableIdentifier"]] = value and value["after"]
    assert last == {"s.tenant1.t": {"id": 1, "v": "new"}, "s.tenant2.t": None}

    unseen(
        db, "INSERT INTO tenant1.t VALUES (2); DELETE FROM tenant1.t WHERE id = 1", "s:tenant1.t"
    )
    assert (verify(db, "s:tenant1.t"), verify(db, "s:tenant2.t")) == ((1, 1, 0), (0, 0, 0))
    db.sql("SELECT cdc.changelog_repair('tenant1.t')")
    assert verify(db, "s:tenant1.t") == (0, 0, 0)
    with db.raises("2BP01", "uses it"):
        db.sql("SELECT cdc.topic_delete('s:t')")


def test_an_outbox(db, stream):
    db.sql(OUTBOX)
    options = {"envelope": "outbox", "table.expand.json.payload": True}
    add(db, "outbox", options=options | {"table.fields.additional.placement": "type:header:kind"})
    emit(db, 1)
    emit(db, 2, "payment")
    db.flush()
    [record] = db.read("s:outbox.event.order")
    assert (record.key, record.json) == (b'"k"', {"a": 1})
    assert (record.headers["id"], record.headers["kind"]) == ("1", "made")
    assert len(db.read("s:outbox.event.payment")) == 1


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("no such name", "no valid name"), (None, "no valid name"), ("b", "route.max.topics")],
)
def test_a_bad_outbox_row_fails_the_changelog_and_not_the_insert(db, stream, kind, cause):
    db.sql(OUTBOX)
    add(db, "outbox", options={"envelope": "outbox", "route.max.topics": 1})
    for id, value in enumerate(["order", kind, "order"]):
        emit(db, id, value)
    db.wait_for_state("s:t", "failed")
    assert cause in state(db)[1]
    db.sql("SELECT cdc.changelog_skip('outbox')")
    db.wait_for_state("s:t", "replicating")
    db.flush()
    assert [record.headers["id"] for record in db.read("s:outbox.event.order")] == ["0", "2"]


def test_routed_records_arrive_once_through_crashes(new_server, kafka):
    server = new_server()
    server.expect_crash = True
    with server.create_database() as db:
        pipeline = Pipeline(db, kafka)
        name = pipeline.name
        create_tenants(db)
        db.sql(OUTBOX)
        pipeline.call("rule_add", "r", name, "tenant.*", options=TENANTS)
        route = {"route.topic.replacement": name + ".event.${routedByValue}"}
        pipeline.add("outbox", options={"envelope": "outbox"} | route)
        db.flush()
        for id in range(2, 122):
            emit(db, id, f"kind{id % 2}")
            db.sql(f"INSERT INTO tenant{id % 2 + 1}.t VALUES ({id})")
            if id % 40 == 0:
                server.stop("immediate")
                server.start()
        db.flush()
        for n in (0, 1):
            sent = [int(record.headers["id"]) for record in kafka.read(f"{name}.event.kind{n}")]
            assert sent == list(range(2 + n, 122, 2))
        ids = sorted(record.key_json["id"] for record in kafka.read(f"{name}.t"))
        assert ids == [1, *range(1, 122)]


def test_routing_out_of_the_prefix_needs_the_gateway(db, kafka):
    name = Pipeline(db, kafka).name
    db.sql(f"CREATE ROLE ann LOGIN; {OUTBOX}; ALTER TABLE outbox OWNER TO ann")
    db.sql("SELECT cdc.stream_grant(%s, 'ann', '{produce}')", name)
    with db.session("ann") as ann, ann.raises("42501", "gateway"):
        add(ann, "outbox", name, options={"envelope": "outbox"})


def test_vectors(db, stream):
    """pgvector is not in Debian, so types with its functions' names and text forms stand in."""
    for name in ("vector", "halfvec", "sparsevec"):
        db.sql(f"""CREATE TYPE {name};
            CREATE FUNCTION {name}_in(cstring) RETURNS {name} LANGUAGE internal STRICT AS 'textin';
            CREATE FUNCTION {name}_out({name}) RETURNS cstring LANGUAGE internal STRICT AS
            'textout';
            CREATE TYPE {name} (INPUT = {name}_in, OUTPUT = {name}_out, LIKE = text)""")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, a vector, b halfvec, c sparsevec);
              INSERT INTO t VALUES (1, '[1,2.5]', '[3]', '{1:0.5,3:2}/5')""")
    add(db, format="debezium")
    [record] = db.read("s:t")
    sparse = {"dimensions": 5, "vector": [[1, 0.5], [3, 2]]}
    assert record.json["after"] == {"id": 1, "a": [1, 2.5], "b": [3], "c": sparse}
    fields = json.loads(record.value)["schema"]["fields"][1]["fields"][1:]
    assert [field["name"].split(".")[-1] for field in fields] == [
        "DoubleVector",
        "FloatVector",
        "SparseDoubleVector",
    ]
