"""Many databases, consumers and gateways; a full disk and a wrong clock."""

import pytest

from rig import wait_until
from rig.ddl import capture_orders
from rig.pipeline import Pipeline
from rig.trap import Trap

WORKERS = """SELECT datname, array_agg(backend_type ORDER BY backend_type) FROM pg_stat_activity
             WHERE backend_type IN ('cdc publisher', 'cdc capture') GROUP BY 1"""


def test_workers_start_in_pairs_and_one_fix_serves_all_databases(new_server):
    server = new_server({"max_worker_processes": None, "max_replication_slots": None})
    databases = [server.create_database() for _ in range(12)]
    for db in databases:
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t')")
    server.restart()
    wait_until(
        lambda: [len(kinds) for _, kinds in server.admin.rows(WORKERS)] == [2, 2, 2], "three pairs"
    )

    for fix in databases[-1].column("SELECT fix FROM cdc.doctor() WHERE fix IS NOT NULL"):
        databases[-1].sql(fix)
    server.restart()
    for db in databases:
        db.flush()
        assert len(db.read("s:t")) == 1
    assert not databases[0].rows("SELECT * FROM cdc.doctor() WHERE NOT ok")


@pytest.mark.slow
def test_500_consumers_and_50_gateways(new_server, kafka):
    """The server's own max_files_per_process keeps each process below 1,024 descriptors."""
    db = new_server().create_database()
    first, *others = [Pipeline(db, kafka).add() for _ in range(50)]
    db.sql("SELECT cdc.consume(%s, 'live' || g) FROM generate_series(1, 500) g", first.changelog())
    first.insert(1)
    db.flush("150 s")
    assert others[-1].ids() == [1] and db.column("SELECT id FROM live500") == [1]
    assert db.rows("SELECT DISTINCT state, lag FROM cdc.consumer_list()") == [("running", 0)]


def test_the_excess_of_gateways_waits_and_the_rest_goes_on(new_server, kafka):
    db = new_server({"max_files_per_process": 100}).create_database()
    pipelines = [Pipeline(db, kafka).add() for _ in range(16)]
    pipelines[0].insert(1)
    states = "SELECT array_agg(DISTINCT state ORDER BY state) FROM cdc.changelog_list()"
    db.wait_for(states, equals=["buffering", "replicating"])
    db.wait_for("SELECT bool_or(last_error ~ 'max_files_per_process') FROM cdc.changelog_list()")
    db.wait_for("SELECT bool_or(records_sent = 1) FROM cdc.changelog_list()")


def test_a_full_tablespace_is_named_and_stops_only_what_needs_it(new_server, kafka):
    trap = Trap(new_server({"allow_in_place_tablespaces": "on"}, start=False))
    server = trap.server.start()
    server.admin.sql("CREATE TABLESPACE space LOCATION ''")
    server.set({"cdc.tablespace": "space"})
    db = server.create_database()
    pipeline = Pipeline(db, kafka).add()
    capture_orders(db)
    db.sql("INSERT INTO orders VALUES (0)")
    db.flush()

    trap.arm("full", "pg_tblspc")
    db.sql("INSERT INTO orders SELECT g, md5(g::text) FROM generate_series(1, 5000) g")
    db.wait_for(
        "SELECT last_error ~ 'cdc.tablespace is full' FROM cdc.status WHERE worker = 'publisher'"
    )
    assert "is full" in db.value(
        "SELECT detail FROM cdc.doctor() WHERE item = 'workers' AND NOT ok"
    )
    publisher = db.value("SELECT pid FROM cdc.status WHERE worker = 'publisher'")
    pipeline.insert(1)
    wait_until(lambda: pipeline.ids() == [1], "Kafka to get the row")

    trap.disarm()
    db.wait_for_state("shop:public.orders", "replicating")
    db.flush()
    assert [record.key_json["id"] for record in db.read("shop:public.orders")] == list(range(5001))
    assert db.value("SELECT pid FROM cdc.status WHERE worker = 'publisher'") == publisher


def test_a_clock_that_steps_back_stops_nothing(new_server, kafka):
    trap = Trap(new_server(start=False))
    pipeline = Pipeline(trap.server.start().create_database(), kafka).add()
    capture_orders(pipeline.db)
    for id in (1, 2, 3):
        pipeline.db.sql(f"INSERT INTO orders VALUES ({id}); INSERT INTO t VALUES ({id})")
        wait_until(
            lambda id=id: len(pipeline.ids()) == len(pipeline.db.read("shop:public.orders")) == id
        )
        trap.arm("clock", -3600 * id)
