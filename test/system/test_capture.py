"""From a commit to a topic: what is captured, in which order, and from when."""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from rig import replay, wait_until

TOPIC = "shop:public.orders"


@pytest.fixture
def shop(db):
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text)")
    db.sql("SELECT cdc.stream_create('shop', default_partitions => 3)")
    return db


def add(db, arguments=""):
    db.sql(f"SELECT cdc.changelog_add('orders', 'shop' {arguments})")


def changes(db, topic=TOPIC):
    db.flush()
    records = sorted(db.read(topic), key=lambda record: record.position)
    return [(record.op, record.key_json and record.key_json["id"]) for record in records]


def test_changes_arrive_in_commit_order(shop):
    add(shop)
    with shop.session() as early:
        early.sql("BEGIN; INSERT INTO orders VALUES (1, 'begun first')")
        shop.sql("INSERT INTO orders VALUES (2, 'new')")
        shop.sql("UPDATE orders SET status = 'paid' WHERE id = 2")
        early.sql("COMMIT")
    shop.sql("DELETE FROM orders WHERE id = 2")

    assert changes(shop) == [("c", 2), ("u", 2), ("c", 1), ("d", 2)]
    assert replay(shop.read(TOPIC)) == shop.table("orders")


def test_nothing_of_an_aborted_transaction_or_savepoint_arrives(shop):
    add(shop)
    shop.sql("BEGIN; INSERT INTO orders VALUES (1, 'x'); ROLLBACK")
    shop.sql("""BEGIN; INSERT INTO orders VALUES (2, 'x');
                SAVEPOINT s; INSERT INTO orders VALUES (3, 'x'); ROLLBACK TO s;
                INSERT INTO orders VALUES (4, 'x'); COMMIT""")

    assert changes(shop) == [("c", 2), ("c", 4)]


def test_asynchronous_commits_arrive_unasked(shop):
    add(shop)
    shop.sql("SET synchronous_commit = off")
    shop.sql("INSERT INTO orders VALUES (1, 'x')")

    shop.wait_for("SELECT count(*) FROM cdc.topic_read(%s)", TOPIC, equals=1)


def test_a_changelog_starts_and_ends_at_its_commit_however_far_capture_lags(shop, server):
    shop.flush()
    server.set({"cdc.enabled": "off"})
    shop.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'cdc capture'", equals=0
    )
    shop.sql("INSERT INTO orders VALUES (1, 'before')")
    shop.sql("""BEGIN; INSERT INTO orders VALUES (2, 'before');
                SELECT cdc.changelog_add('orders', 'shop', propagate_existing_data => false);
                INSERT INTO orders VALUES (3, 'during'); COMMIT""")
    shop.sql("INSERT INTO orders VALUES (4, 'during')")
    shop.sql("SELECT cdc.changelog_remove('orders')")
    shop.sql("INSERT INTO orders VALUES (5, 'after')")
    server.set({"cdc.enabled": None})

    assert changes(shop) == [("c", 3), ("c", 4)]


@pytest.mark.parametrize(
    "maintenance",
    [
        "VACUUM FULL",
        "CLUSTER cdc.changelog USING changelog_source",
        "REINDEX SCHEMA cdc",
        "REINDEX TABLE CONCURRENTLY cdc.changelog",
    ],
)
def test_capture_reads_past_configuration_after_maintenance(shop, server, maintenance):
    add(shop)
    shop.flush()
    server.set({"cdc.enabled": "off"})
    shop.wait_for("SELECT count(pid) FROM cdc.status", equals=0)
    shop.sql("INSERT INTO orders VALUES (1, 'x')")
    shop.sql("""SELECT cdc.changelog_edit('orders', filter => 'id > 2');
                INSERT INTO orders VALUES (2, 'x'), (3, 'x')""")
    shop.sql(maintenance)
    shop.sql("INSERT INTO orders VALUES (0, 'x'), (4, 'x')")
    server.set({"cdc.enabled": None})

    assert [key for op, key in changes(shop) if op == "c"] == [1, 3, 4]

    shop.sql(maintenance)
    shop.sql("GRANT SELECT ON orders TO PUBLIC; INSERT INTO orders VALUES (5, 'x')")
    assert changes(shop)[-1] == ("c", 5)


def test_a_truncate_reaches_every_partition(shop):
    add(shop)
    shop.sql("INSERT INTO orders SELECT g, 'x' FROM generate_series(1, 20) g")
    shop.sql("TRUNCATE orders")
    shop.sql("INSERT INTO orders VALUES (2, 'again')")
    shop.flush()

    records = shop.read(TOPIC)
    assert [record.partition for record in records if record.op == "t"] == [0, 1, 2]
    assert replay(records) == shop.table("orders")


def test_an_error_in_one_changelog_leaves_the_others_running(shop):
    add(shop)
    shop.sql("SELECT cdc.changelog_add('orders', 'shop:odd', filter => '10 / (id - 2) <> 0')")
    shop.sql("INSERT INTO orders SELECT g, 'x' FROM generate_series(1, 3) g")

    shop.wait_for_state("shop:odd", "failed")
    assert "division by zero" in shop.value(
        "SELECT last_error FROM cdc.changelog_list() WHERE changelog = 'shop:odd'"
    )
    shop.wait_for("SELECT count(*) FROM cdc.topic_read(%s)", TOPIC, equals=3)

    shop.sql("SELECT cdc.changelog_skip(changelog => 'shop:odd')")
    assert changes(shop, "shop:odd") == [("c", 1), ("c", 3)]


def test_a_forged_message_is_not_believed(shop):
    add(shop)
    shop.sql("SELECT pg_logical_emit_message(true, 'cdc', 'x')")
    shop.sql("SELECT pg_logical_emit_message(false, 'cdc', '')")
    shop.sql("INSERT INTO orders VALUES (1, 'x')")

    assert changes(shop) == [("c", 1)]


def test_a_paused_changelog_fills_its_bucket_survives_a_crash_and_drains_in_order(new_server):
    server = new_server()
    db = server.create_database()
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text)")
    db.sql("SELECT cdc.stream_create('shop', default_partitions => 3)")
    add(db, ", pause => true")
    db.sql("INSERT INTO orders SELECT g, 'new' FROM generate_series(1, 5000) g")
    written = db.value("SELECT pg_current_wal_lsn()")
    db.flush()
    assert db.value("SELECT records_pending FROM cdc.changelog_list()") == 5000
    assert db.read(TOPIC) == []

    wait_until_wal_is_released(db, written)
    server.crash()
    db.flush()
    assert db.rows("SELECT state, records_pending FROM cdc.changelog_list()") == [("paused", 5000)]

    db.sql("SELECT cdc.changelog_resume('orders')")
    for low in range(0, 5000, 250):
        db.sql("UPDATE orders SET status = 'paid' WHERE id BETWEEN %s AND %s", low + 1, low + 250)

    ids = list(range(1, 5001))
    assert changes(db) == [("c", n) for n in ids] + [("u", n) for n in ids]
    assert replay(db.read(TOPIC)) == db.table("orders")
    assert db.rows("SELECT records_sent, records_pending FROM cdc.changelog_list()") == [(10000, 0)]


def wait_until_wal_is_released(db, lsn):
    """A checkpoint logs the running transactions, which is where a slot can restart."""

    def released():
        db.sql("CHECKPOINT")
        return db.value(
            "SELECT restart_lsn >= %s FROM pg_replication_slots WHERE database = %s", lsn, db.name
        )

    wait_until(released, "the slot to release WAL")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_quiet_tables_on_a_busy_server_pin_no_wal(shop, server, elsewhere):
    add(shop)
    shop.flush()
    busy = server.create_database(extension=False) if elsewhere else shop
    busy.sql("CREATE TABLE noise AS SELECT repeat('z', 500) FROM generate_series(1, 1000)")
    xid = busy.value("SELECT pg_current_xact_id()::text::bigint")

    wait_until_wal_is_released(shop, busy.value("SELECT pg_current_wal_lsn()"))
    shop.wait_for("SELECT catalog_xmin::text::bigint > %s FROM pg_replication_slots", xid)


def test_a_large_transaction_passes_through_little_memory(shop, server):
    server.set({"cdc.publisher_memory": "1MB", "logical_decoding_work_mem": "64kB"})
    add(shop)
    shop.sql("INSERT INTO orders SELECT g, repeat('p', 900) FROM generate_series(1, 20000) g")

    assert changes(shop) == [("c", n) for n in range(1, 20001)]


def test_what_a_migration_spills_is_shown_and_removed(shop, server):
    server.set({"logical_decoding_work_mem": "64kB"})
    add(shop)
    shop.flush()
    shop.sql("CREATE TABLE sidecar AS SELECT repeat('s', 900) FROM generate_series(1, 2000)")
    shop.flush()

    shop.wait_for("SELECT max(spill_bytes) > 1000000 FROM cdc.status")
    assert list(server.data.glob("pg_replslot/*/*.spill")) == []


def test_a_bucket_past_the_limit_is_lost_after_a_warning(shop, server):
    server.set({"cdc.max_bucket_size": "200kB"})
    add(shop, ", pause => true")
    shop.sql("SELECT cdc.changelog_add('orders', 'shop:small', pause => true, filter => 'id = 1')")
    since = server.log_position()
    for low in range(0, 5000, 500):
        shop.sql(
            "INSERT INTO orders SELECT g, md5(g::text) FROM generate_series(%s, %s) g",
            low + 1,
            low + 500,
        )

    shop.wait_for_state(TOPIC, "lost")
    log = server.log(since)
    assert log.index("more than half of cdc.max_bucket_size") < log.index("is lost")
    assert shop.rows(
        "SELECT changelog, state, records_pending FROM cdc.changelog_list() ORDER BY 1"
    ) == [
        (TOPIC, "lost", 0),
        ("shop:small", "paused", 1),
    ]

    server.set({"cdc.max_bucket_size": None})
    shop.sql("SELECT cdc.changelog_resync(changelog => %s)", TOPIC)
    shop.sql("SELECT cdc.changelog_resume('orders')")
    shop.flush()
    assert replay(shop.read(TOPIC)) == shop.table("orders")


def test_transaction_records_wait_while_all_their_tables_do(shop):
    def statuses():
        shop.flush()
        return [record.json["status"] for record in shop.read("shop:transaction")]

    metadata = """options => '{"provide.transaction.metadata": true}'"""
    add(shop, f", pause => true, {metadata}")
    shop.sql("INSERT INTO orders VALUES (1, 'sent by another tool')")
    handed_over = shop.value("SELECT pg_current_wal_lsn()")
    shop.sql("INSERT INTO orders VALUES (2, 'new')")
    assert statuses() == []
    shop.sql("SELECT cdc.changelog_resume('orders', after_lsn => %s)", handed_over)
    assert statuses() == ["BEGIN", "END"]

    state = "SELECT state FROM cdc.changelog_list() WHERE changelog = 'shop:transaction'"
    shop.sql("SELECT cdc.changelog_pause('orders')")
    assert shop.value(state) == "paused"
    shop.sql(f"SELECT cdc.changelog_add('orders', 'shop:again', {metadata})")
    assert shop.value(state) != "paused"
    shop.sql("SELECT cdc.changelog_pause(changelog => %s)", TOPIC)
    assert shop.value(state) != "paused"


def test_producers_that_overlap_do_not_keep_the_slot_from_being_ready(db, server):
    server.set({"cdc.enabled": "off"})
    db.sql("SELECT cdc.stream_create('mail', is_changelog => false)")
    db.sql("SELECT cdc.produce('mail:out', 'first')")
    sent = [b"first"]

    with db.session() as one, db.session() as other, ThreadPoolExecutor(2) as pool:
        done = threading.Event()

        def keep_producing(session, name):
            """Each waits with its transaction open until the other is inside its next one."""
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                session.sql("BEGIN; SELECT cdc.produce('mail:out', %s)", f"{name} {number}")
                sent.append(f"{name} {number}".encode())
                count = len(sent)
                with suppress(TimeoutError):  # the other queues behind the publisher
                    wait_until(lambda count=count: len(sent) > count, timeout=0.05)
                session.sql("COMMIT")

        producers = [pool.submit(keep_producing, *each) for each in ((one, "a"), (other, "b"))]
        try:
            server.set({"cdc.enabled": None})
            db.flush()
        finally:
            done.set()
        for producer in producers:
            producer.result()
    db.flush()
    assert sorted(record.value for record in db.read("mail:out")) == sorted(sent)


def test_records_produced_without_a_slot_are_kept_within_the_bucket_limit(db, server):
    def produce(count):
        db.sql(
            """SELECT cdc.produce('mail:out', (SELECT string_agg(md5(g || '.' || i), '')
                                               FROM generate_series(1, 300) i))
               FROM generate_series(1, %s) g""",
            count,
        )

    server.set({"cdc.max_bucket_size": "1MB"})
    db.sql("SELECT cdc.stream_create('mail', is_changelog => false)")
    db.sql("SELECT cdc.detach()")
    produce(20)
    db.sql("SELECT cdc.attach()")
    db.flush()
    assert len(db.read("mail:out")) == 20

    db.sql("SELECT cdc.detach()")
    produce(300)
    assert "is lost" in db.notices[-1]
    assert db.value("SELECT pg_table_size('cdc.outbox')") < 1024 * 1024
    kept = db.value("SELECT count(*) FROM cdc.outbox")
    db.sql("SELECT cdc.attach()")
    db.wait_for_state("mail:out", "lost")
    db.sql("SELECT cdc.changelog_resync(changelog => 'mail:out')")
    produce(1)
    db.flush()
    assert len(db.read("mail:out")) == 20 + kept + 1


def test_a_changelog_that_is_added_during_an_outage_buffers_at_once(shop, server):
    """The destination's job is overdue already, and has most of a minute left."""
    server.set({"cdc.outage_timeout": "100ms"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        shop.sql("SELECT cdc.gateway_create('g', %s)", f"127.0.0.1:{silent.getsockname()[1]}")
        shop.sql("SELECT cdc.stream_create('far', gateway => 'g')")
        for topic in ("far:first", "far:second"):
            shop.sql("SELECT cdc.changelog_add('orders', %s)", topic)
            shop.wait_for_state(topic, "buffering")
        errors = shop.column("SELECT DISTINCT last_error FROM cdc.changelog_list()")
        assert errors == ["the destination does not answer within cdc.outage_timeout"]


@pytest.mark.parametrize(
    "ddl", ["ADD note text", "ALTER place TYPE int USING 1", "RENAME place TO p"]
)
def test_a_partition_that_is_left_half_detached_may_differ_from_its_parent(shop, ddl):
    """The parent's DDL passes it by."""
    add(shop)
    shop.sql("""CREATE TABLE visit (id int PRIMARY KEY, place text) PARTITION BY RANGE (id);
                CREATE TABLE visit_a PARTITION OF visit FOR VALUES FROM (0) TO (10)""")
    shop.sql("SELECT cdc.changelog_add('visit', 'shop', options => %s)", {"on.rewrite": "announce"})
    shop.sql("INSERT INTO visit VALUES (1, 'here'), (2, 'there')")
    with shop.session() as reader, shop.session() as detacher:
        reader.sql("BEGIN; TABLE visit")
        detacher.sql("SET lock_timeout = 10")
        with detacher.raises("55P03"):
            detacher.sql("ALTER TABLE visit DETACH PARTITION visit_a CONCURRENTLY")
    shop.sql("DELETE FROM visit_a WHERE id = 2")
    shop.sql(f"ALTER TABLE visit {ddl}")
    shop.sql("DELETE FROM visit_a; INSERT INTO orders VALUES (1, 'x')")

    assert changes(shop) == [("c", 1)]
    assert replay(shop.read("shop:public.visit")) == {}
