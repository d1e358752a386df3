"""The output plugin alone, with no preloading and no changelog."""

import json

import pytest

from rig import Server


@pytest.fixture(scope="module")
def plain_server():
    with Server({"shared_preload_libraries": ""}) as server:
        yield server.start()
        server.check_log()


@pytest.fixture
def plain(plain_server):
    with plain_server.create_database(extension=False) as db:
        assert db.value("SHOW shared_preload_libraries") == ""
        db.sql("CREATE TABLE orders (id int PRIMARY KEY, at timestamptz, amount numeric)")
        db.sql('CREATE SCHEMA "Odd, one"; CREATE TABLE "Odd, one"."a.b" (id int PRIMARY KEY)')
        db.sql("SELECT pg_create_logical_replication_slot('alone', 'cdc')")
        yield db
    plain_server.reset()


def changes(db, *options):
    rows = db.column(
        "SELECT data FROM pg_logical_slot_peek_changes('alone', NULL, NULL, VARIADIC %s::text[])",
        list(options),
    )
    return [json.loads(row) for row in rows]


def tables(db, *options):
    return [change["source"]["table"] for change in changes(db, *options)]


def test_gives_one_record_a_change_whatever_the_session_sets(plain):
    plain.sql("INSERT INTO orders VALUES (1, '2026-01-02 03:04:05+00', 1.50)")
    plain.sql("UPDATE orders SET amount = 2; DELETE FROM orders; TRUNCATE orders")
    plain.sql("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'")

    records = changes(plain)
    assert [record["op"] for record in records] == ["c", "u", "d", "t"]
    assert records[0]["after"] == {"id": 1, "at": "2026-01-02T03:04:05Z", "amount": "1.50"}
    assert plain.value("SHOW TimeZone") == "Asia/Tokyo"


def test_option_tables_chooses(plain):
    plain.sql('INSERT INTO orders VALUES (1); INSERT INTO "Odd, one"."a.b" VALUES (1)')

    assert tables(plain) == ["orders", "a.b"]
    assert tables(plain, "tables", "ORDERS") == ["orders"]
    assert tables(plain, "tables", ' "Odd, one"."a.b" , public.absent') == ["a.b"]
    assert tables(plain, "tables", "other.orders") == []


def test_bad_options_are_refused(plain):
    with plain.raises("22023", '"table"', '"tables"'):
        changes(plain, "table", "orders")
    with plain.raises("42602", "a.b.c"):
        changes(plain, "tables", "a.b.c")
    with plain.raises("42602"):
        changes(plain, "tables", "orders,")
    with plain.raises("42601", "more than once"):
        changes(plain, "tables", "a", "tables", "b")


def test_partitions_go_by_their_root(plain):
    plain.sql("""CREATE TABLE visit (id int PRIMARY KEY, place text) PARTITION BY RANGE (id);
                 CREATE TABLE visit_a (place text, id int NOT NULL);
                 ALTER TABLE visit ATTACH PARTITION visit_a DEFAULT;
                 INSERT INTO visit VALUES (1, 'here')""")

    (record,) = changes(plain)
    assert record["source"]["table"] == "visit"
    assert list(record["after"].items()) == [("id", 1), ("place", "here")]


def test_pg_recvlogical_reads_it(plain):
    plain.sql("INSERT INTO orders VALUES (1), (2)")
    end = plain.value("SELECT pg_current_wal_lsn()::text")

    arguments = ["-d", plain.name, "-S", "alone", "--start", "-E", end, "-f", "-"]
    lines = plain.run("pg_recvlogical", *arguments, "-o", "tables=orders").stdout.splitlines()
    assert [json.loads(line)["after"]["id"] for line in lines] == [1, 2]


def test_the_extensions_own_tables_are_left_out(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    db.sql("SELECT pg_create_logical_replication_slot('alone', 'cdc')")
    db.sql("SELECT cdc.stream_create('shop')")
    db.sql("SELECT cdc.changelog_add('orders', 'shop')")
    db.sql("INSERT INTO orders VALUES (1)")
    db.flush()

    assert tables(db) == ["orders"]


def test_text_is_in_the_databases_encoding(server):
    options = "ENCODING 'LATIN1' LOCALE 'C'"
    db = server.create_database(extension=False, options=options)
    db.sql("CREATE TABLE words (word text PRIMARY KEY)")
    db.sql("SELECT pg_create_logical_replication_slot('alone', 'cdc')")
    db.sql("INSERT INTO words VALUES ('façade')")

    assert changes(db)[0]["after"] == {"word": "façade"}
