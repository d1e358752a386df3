"""This build opens all that each release stored, and goes on from there.

If this fails, mend the build or add an upgrade script.  Never change the fixture.
"""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from rig import Server, replay

FOLDER = Path(__file__).parent
ADA = "f3de2501fc91c4a9ae4d4ed50bef931c9901aabe5ea36979890a69204e7eb2b1"
EVE = "10d25a8e1fa6a32285a7937f5af27a0505c69391d2b08ece5e2cfa44c7395f40"


def load(server, brokers, fixture):
    db = server.create_database("shop", extension=False)
    db.psql((FOLDER / f"{fixture}.sql").read_text().replace("localhost:9092", brokers))
    db.sql("ALTER EXTENSION cdc UPDATE")
    return db


@pytest.fixture(scope="module", params=["1.0", "1.1"])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def stored(shared_kafka, release):
    """Still detached, so it is as it was dumped."""
    with Server() as server, load(server.start(), shared_kafka.brokers, release) as db:
        yield db
        server.check_log()


def events(db, topic):
    return db.rows(
        "SELECT partition, record_offset, op, key, value->'after' FROM cdc.consume_raw(%s)", topic
    )


def plain(db, topic):
    return [(r.partition, r.offset, r.key, r.value) for r in db.read(topic)]


def test_gateways(stored):
    columns = "gateway, kind, conninfo, schema_registry, delivery, grants"
    hidden = "password=******** host=branch.invalid"
    assert stored.rows(f"SELECT {columns} FROM cdc.gateway_list()") == [
        ("branch", "postgresql", hidden, None, "exactly_once", None),
        ("prod", "kafka", None, None, "exactly_once", ["app=use"]),
        ("vault", "kafka", None, "https://registry.invalid", "at_least_once", None),
    ]
    assert stored.rows(
        "SELECT brokers, options FROM cdc.gateway_list() WHERE gateway = 'vault'"
    ) == [
        (
            "kafka.invalid:9093",
            {
                "security.protocol": "sasl_ssl",
                "sasl.mechanism": "PLAIN",
                "sasl.username": "shop",
                "sasl.password": "********",
            },
        )
    ]


def test_streams_and_rights(stored):
    columns = "stream, default_partitions, is_changelog, gateway, ttl, compact, topic_prefix"
    assert stored.rows(f"SELECT {columns} FROM cdc.stream_list()") == [
        ("backup", 1, False, None, timedelta(0), True, "backup."),
        ("live", 1, True, "prod", timedelta(30), False, "frozen."),
        ("mail", 1, False, None, timedelta(0), True, "mail."),
        ("shop", 2, True, None, timedelta(0), False, "shop."),
    ]
    query = "SELECT replication_factor, topic_config FROM cdc.stream_list() WHERE stream = 'live'"
    assert stored.rows(query) == [(1, {"segment.ms": 3600000})]

    grants = dict(stored.rows("SELECT stream, grants FROM cdc.stream_list()"))
    creator = "postgres=produce,consume,topic,admin"
    assert grants["shop"] == ["analyst=consume", "app=produce,topic", creator]
    assert grants["mail"] == [creator, "public=produce"]


def test_changelogs(stored):
    query = "SELECT changelog, source, format, paused, records_pending FROM cdc.changelog_list()"
    assert stored.rows(query) == [
        ("live:orders", "public.orders", "json", True, 4),
        ("mail:out", None, None, False, 0),
        ("shop:avro", "public.orders", "avro", False, 0),
        ("shop:json", "public.orders", "json", False, 0),
        ("shop:paused", "public.orders", "delimited", True, 4),
    ]
    query = "SELECT columns, exclude_columns, filter, mask FROM cdc.changelog_info(%s)"
    assert stored.rows(query, "shop:json") == [
        (None, ["remark"], "100 / id > 0 AND id <> 2", {"email": "sha256"})
    ]
    assert stored.rows(query, "shop:paused") == [
        (["id", "remark"], None, None, {"remark": "truncate:3"})
    ]
    query = "SELECT changelog, skipped_by, reason ~ 'division by zero' FROM cdc.skipped_records"
    assert stored.rows(query) == [("shop:json", "postgres", True)]


def test_local_topics(stored):
    assert events(stored, "shop:json") == [
        (0, 0, "r", {"id": 1}, {"id": 1, "email": ADA, "total": "10.50"}),
        (0, 1, "u", {"id": 1}, {"id": 1, "email": ADA, "total": "12.25"}),
        (1, 0, "c", {"id": 3}, {"id": 3, "email": EVE, "total": "7.00"}),
    ]
    assert [r.headers["cdc.version"] for r in stored.read("shop:json")] == ["1", "2", "2"]
    assert events(stored, "shop:avro") == [
        (0, 0, "r", {"id": 1}, {"id": 1, "email": "ada@example.com"}),
        (0, 1, "r", {"id": 2}, {"id": 2, "email": None}),
        (0, 2, "u", {"id": 1}, {"id": 1, "email": "ada@example.com"}),
        (0, 3, "d", {"id": 2}, None),
        (0, 4, None, {"id": 2}, None),
        (0, 5, "c", {"id": 0}, {"id": 0, "email": None}),
        (1, 0, "c", {"id": 3}, {"id": 3, "email": "eve@example.com"}),
    ]


@pytest.mark.parametrize("topic", ["mail:out", "backup:out"])
def test_a_purged_and_compacted_topic_and_its_replica(stored, topic):
    assert stored.rows("SELECT * FROM cdc.topic_info(%s)", topic) == [(0, 1, 3)]
    assert plain(stored, topic) == [(0, 2, b"ada", b"hello")]
    assert stored.read(topic)[0].headers["lang"] == "en"


def test_table_definitions(stored):
    assert stored.rows("SELECT version, change FROM cdc.catalog_history('orders')") == [
        (1, "baseline"),
        (2, "rename column note to remark"),
    ]
    assert " ".join(stored.value("SELECT cdc.catalog_dump('orders', 1)").split()).endswith(
        "CREATE TABLE public.orders ( id integer NOT NULL, email text, total numeric(8,2), "
        "note text, PRIMARY KEY (id) );"
    )
    assert stored.rows("SELECT * FROM cdc.catalog_verify() WHERE NOT ok") == []


def test_cursors_consumers_and_replicas(stored):
    query = "SELECT topic, consumer_group, partition, next_offset, lag FROM cdc.cursor_list()"
    assert stored.rows(query) == [
        ("shop:avro", "billing", 0, 2, 4),
        ("shop:avro", "billing", 1, 0, 1),
    ]
    query = "SELECT target, topic, lag FROM cdc.consumer_list()"
    assert stored.rows(query) == [("public.mirror", "shop:json", 0)]
    assert stored.rows("SELECT stream, replica FROM cdc.replica_list()") == [("mail", "backup")]
    query = "SELECT stream, upstream, state, topics FROM cdc.upstream_list()"
    assert stored.rows(query) == [("backup", "frozen/shop/mail", "active", ["out"])]


def restore_kafka(kafka, release):
    """The progress says that six records have arrived: the copy, and all that is in the bucket."""
    progress = json.loads((FOLDER / f"{release}.progress.json").read_text())
    if "frozen.orders" in kafka.topics():
        kafka.delete_topic("frozen.orders")
    kafka.create_topic("frozen.orders")
    if "_cdc_progress" not in kafka.topics():
        kafka.create_topic("_cdc_progress", config={"cleanup.policy": "compact"})
    producer = kafka.producer()
    producer.produce("frozen.orders", "what had arrived")
    value = bytes.fromhex(progress["value"])
    producer.produce("_cdc_progress", value, progress["key"], 0, headers=progress["headers"])
    assert producer.flush(60) == 0


def test_everything_goes_on_where_it_stopped(server, kafka, release):
    restore_kafka(kafka, release)
    with load(server, kafka.brokers, release) as db:
        db.sql("SELECT cdc.attach()")
        db.sql("SELECT cdc.changelog_resume('orders'), cdc.consumer_resume('mirror')")
        db.sql("INSERT INTO orders VALUES (4, 'ada@example.com', 4, 'fourth'), (2, NULL, 0, NULL)")
        db.flush()
        assert db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok") == []

        assert [r.key for r in kafka.read("frozen.orders")] == [None, b'{"id":4}', b'{"id":2}']
        assert db.value("SELECT records_sent FROM cdc.changelog_info('live:orders')") == 8
        assert plain(db, "shop:paused") == [
            (0, 0, b"2", b"2,fre"),
            (0, 1, b"2", None),
            (0, 2, b"0", b"0,fai"),
            (0, 3, b"2", b"2,"),
            (1, 0, b"1", b"1,fir"),
            (1, 1, b"1", b"1,fir"),
            (1, 2, b"3", b"3,thi"),
            (1, 3, b"4", b"4,fou"),
        ]
        assert replay(db.read("shop:json"))[4,] == {"id": 4, "email": ADA, "total": "4.00"}
        assert db.rows("SELECT id, total::text FROM mirror ORDER BY id") == [
            (1, "12.25"),
            (3, "7.00"),
            (4, "4.00"),
        ]
        assert plain(db, "backup:out") == [(0, 2, b"ada", b"hello"), (0, 3, b"eve", b"waiting")]
        query = "SELECT op FROM cdc.consume_raw('shop:avro', '{0}', 'billing', 1)"
        assert db.column(query) == ["u"]


def test_rules_routes_partitions_and_stream_consumers_go_on(server):
    with load(server, "", "1.1.rules") as db:
        db.sql("SELECT cdc.attach(), cdc.consumer_resume('mirror.log')")
        db.sql("""CREATE TABLE west.items (LIKE east.items INCLUDING ALL);
                  INSERT INTO west.items VALUES (1, 'eve@example.com', 'y');
                  INSERT INTO log VALUES (2)""")
        db.flush()
        table = "__dbz__physicalTableIdentifier"
        assert [(key[table], row) for *_, key, row in events(db, "tenants:all")] == [
            ("tenants.east.items", {"id": 1, "email": ADA}),
            ("tenants.west.items", {"id": 1, "email": EVE}),
        ]
        assert db.column("SELECT id FROM mirror.log ORDER BY id") == [1, 2]
        assert "log_1 PARTITION OF" in db.value("SELECT cdc.catalog_dump('public.log')")
