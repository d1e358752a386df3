"""The launcher, its workers, and the slot that follows committed configuration."""

from pathlib import Path

import pytest

from rig import replay, wait_until
from rig.ddl import capture_orders

SLOTS = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
WORKERS = """SELECT count(*) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type LIKE 'cdc %'"""


def test_a_starting_worker_does_not_depend_on_the_signal_for_a_reload(db, server):
    server.admin.sql("ALTER SYSTEM SET cdc.max_bucket_size = '1kB'")
    capture_orders(db)
    db.sql("SELECT cdc.changelog_pause('orders')")
    db.sql("INSERT INTO orders SELECT g, md5(g::text) FROM generate_series(1, 100) g")
    db.wait_for_state("shop:public.orders", "lost")


def test_a_rolled_back_stream_leaves_no_slot(db):
    db.sql("BEGIN; SELECT cdc.stream_create('ghost'); ROLLBACK")
    db.sql("SELECT cdc.gateway_create('unused', brokers => 'localhost:1')")  # starts the publisher

    db.wait_for(WORKERS, equals=0)
    assert db.value(SLOTS) == 0


def test_the_slot_goes_with_the_last_stream(db):
    db.sql("SELECT cdc.stream_create('a'), cdc.stream_create('b')")
    db.flush()
    name = db.value("SELECT slot_name FROM pg_replication_slots")

    db.sql("SELECT cdc.stream_delete('a')")
    db.sql("BEGIN; SELECT cdc.stream_delete('b'); ROLLBACK")
    db.flush()
    assert db.value("SELECT slot_name FROM pg_replication_slots") == name

    db.sql("SELECT cdc.stream_delete('b')")
    db.wait_for(SLOTS, equals=0)
    db.wait_for(WORKERS, equals=0)


def test_the_slot_goes_with_the_extension(db):
    capture_orders(db)
    db.sql("SELECT pg_create_logical_replication_slot('of_the_user', 'cdc')")
    db.sql("BEGIN; DROP EXTENSION cdc; ROLLBACK")
    db.sql("INSERT INTO orders VALUES (1, 'new')")
    db.flush()
    assert replay(db.read("shop:public.orders")) == db.table("orders")

    db.sql("DROP EXTENSION cdc")
    db.wait_for(
        "SELECT array_agg(slot_name::text) FROM pg_replication_slots", equals=["of_the_user"]
    )
    db.sql("INSERT INTO orders VALUES (2, 'new')")


def test_the_slot_is_dropped_even_if_the_server_crashes_first(new_server):
    server = new_server()
    db = server.create_database()
    capture_orders(db)
    server.set({"cdc.enabled": "off"})
    db.wait_for(WORKERS, equals=0)
    db.sql("DROP EXTENSION cdc")
    assert "holds WAL" in db.notices[-1] and "pg_drop_replication_slot('cdc_" in db.notices[-1]
    db.sql("ALTER SYSTEM RESET cdc.enabled")

    server.crash()
    db.wait_for(SLOTS, equals=0)


def test_each_database_is_captured_by_itself_also_after_a_restart(new_server):
    server = new_server({"max_worker_processes": 20})
    databases = [server.create_database() for _ in range(5)]
    for db in databases:
        capture_orders(db)

    server.restart()
    for number, db in enumerate(databases):
        db.sql("INSERT INTO orders VALUES (%s, %s)", number, db.name)
    for number, db in enumerate(databases):
        db.flush()
        assert replay(db.read("shop:public.orders")) == {
            (number,): {"id": number, "status": db.name}
        }


def test_configuration_in_a_prepared_transaction_takes_effect(new_server):
    db = new_server({"max_prepared_transactions": 2}).create_database()
    db.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    # The task worker lingers, so the launcher still looks after the database, with no capture.
    db.sql("SELECT cdc.gateway_create('unused', brokers => 'localhost:1')")
    db.wait_for("SELECT array_agg(worker) = '{task}' FROM cdc.status WHERE pid IS NOT NULL")
    db.sql("BEGIN; SELECT cdc.stream_create('shop'); PREPARE TRANSACTION 'first'")
    db.sql("COMMIT PREPARED 'first'")
    db.flush()
    db.sql("""BEGIN; SELECT cdc.changelog_add('orders', 'shop');
              INSERT INTO orders VALUES (1); PREPARE TRANSACTION 'second'""")
    db.sql("COMMIT PREPARED 'second'")

    db.flush()
    assert replay(db.read("shop:public.orders")) == {(1,): {"id": 1}}


@pytest.mark.parametrize("worker", ["launcher", "publisher", "capture"])
def test_a_terminated_worker_comes_back_and_nothing_is_repeated(db, worker):
    capture_orders(db)
    pid = "SELECT pid FROM pg_stat_activity WHERE backend_type = %s"
    for number in range(3):
        db.sql("INSERT INTO orders VALUES (%s, 'new')", number)
        victim = wait_until(lambda: db.value(pid, f"cdc {worker}"), f"the {worker}")
        db.sql("SELECT pg_terminate_backend(%s, 10000)", victim)

    db.flush()
    assert [record.key_json["id"] for record in db.read("shop:public.orders")] == [0, 1, 2]


def test_idle_databases_stay_idle(new_server, kafka):
    """Two, since each one's workers see what the other's write."""
    server = new_server({"autovacuum": "off"})
    local, db = server.create_database(), server.create_database()
    capture_orders(local)
    db.sql("SELECT cdc.gateway_create('prod', brokers => %s)", kafka.brokers)
    capture_orders(db, f", gateway => 'prod', topic_prefix => '{kafka.unique()}.'")
    for each in (local, db):
        each.sql("INSERT INTO orders VALUES (1, 'new')")
        each.flush()

    def processor_ticks():
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'cdc (publisher|capture)'"
        stats = (Path(f"/proc/{pid}/stat").read_text() for pid in db.column(query))
        return sum(int(ticks) for stat in stats for ticks in stat.rsplit(")")[-1].split()[11:13])

    def at_rest():
        """Even after a checkpoint, for longer than the workers' slowest timer."""
        db.sql("CHECKPOINT")
        before, ticks = db.value("SELECT pg_current_wal_insert_lsn()"), processor_ticks()
        db.sql("SELECT pg_sleep(2.2)")
        unchanged = db.value("SELECT pg_current_wal_insert_lsn()") == before
        return unchanged and processor_ticks() - ticks < 10

    wait_until(at_rest, "the workers to come to rest")
    assert db.rows("SELECT DISTINCT state FROM cdc.status WHERE pid IS NOT NULL") == [("idle",)]


def test_the_settings_of_a_database_do_not_reach_its_workers(server):
    db = server.create_database()
    db.sql(f"""CREATE ROLE app; ALTER DATABASE {db.name} SET role = app;
               ALTER DATABASE {db.name} SET exit_on_error = on;
               ALTER DATABASE {db.name} SET default_transaction_read_only = on""")
    capture_orders(db)
    db.sql("SELECT cdc.changelog_add('orders', 'shop:odd', filter => '1 / id = 1')")
    db.sql("INSERT INTO orders VALUES (0, 'new')")

    db.wait_for_state("shop:odd", "failed")
    db.wait_for("SELECT count(*) FROM cdc.topic_read('shop:public.orders')", equals=1)


def test_lag_time_grows_while_capture_is_down(db, server):
    capture_orders(db)
    server.set({"cdc.enabled": "off"})
    db.wait_for(WORKERS, equals=0)
    lag = "SELECT min(lag_time) FROM cdc.status"
    before = db.value("SELECT now()")
    db.sql("INSERT INTO orders VALUES (1, 'new')")

    db.wait_for(f"SELECT ({lag}) > '100 ms'")
    db.sql("INSERT INTO orders VALUES (2, 'new')")
    assert db.value(f"SELECT ({lag}) BETWEEN '100 ms' AND clock_timestamp() + '1 ms' - %s", before)
    server.set({"cdc.enabled": None})
    db.wait_for(f"SELECT ({lag}) = '0'")
