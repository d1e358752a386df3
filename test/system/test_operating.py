"""doctor, status, metrics and flush: what a DBA sees when things go wrong."""

import re
import socket

import psycopg
import pytest

from rig.cache import CHECKOUT
from rig.debian import promtool
from rig.docs import examples
from rig.process import HOST, frozen, run

SET_UP = r"SELECT fix FROM cdc.doctor() WHERE NOT ok \gexec"


@pytest.fixture
def shop(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's:t')")
    db.flush()
    return db


@pytest.fixture
def silent_broker():
    """Accepts connections and never answers."""
    with socket.create_server((HOST, 0)) as listener:
        yield f"{HOST}:{listener.getsockname()[1]}"


def faults(db):
    return dict(db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok"))


def status(db, worker):
    [row] = db.dicts("SELECT * FROM cdc.status WHERE worker = %s", worker)
    return row


def test_doctor_and_one_restart_set_up_a_stock_server(new_server):
    server = new_server({"shared_preload_libraries": "pg_stat_statements"}, stock=True)
    server.admin.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements, auto_explain")
    plugins = "SELECT current_setting('output_plugin_libraries', true)"
    with server.create_database() as db:
        allowed = db.value(plugins)
        db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t')")
        assert "cdc.doctor()" in db.notices[-1]
        assert "shared_preload_libraries" in db.value("SELECT last_error FROM cdc.changelog_list()")
        assert status(db, "capture")["state"] == "down"
        with db.raises("55000", "shared_preload_libraries"):
            db.flush()
        assert {"wal_level", "shared_preload_libraries", "restart"} <= faults(db).keys()

        db.psql(SET_UP)
        db.psql(SET_UP)
        server.restart()
        db.flush()
        assert faults(db) == {}
        assert db.value("SHOW shared_preload_libraries") == "pg_stat_statements, auto_explain, cdc"
        assert db.value(plugins) == (allowed and f"{allowed}, cdc")
        assert [record.op for record in db.read("s:t")] == ["r"]


def test_doctor_makes_room_for_slots_and_workers(new_server):
    server = new_server({"max_replication_slots": 0, "max_worker_processes": 2})
    with server.create_database() as db:
        assert faults(db).keys() == {"max_replication_slots", "max_worker_processes", "restart"}
        db.psql(SET_UP)
        server.restart()
        assert faults(db) == {}


def test_doctor_sees_that_a_restart_would_unload_the_library(db):
    db.sql("ALTER SYSTEM SET shared_preload_libraries = auto_explain")
    assert "next restart" in faults(db)["shared_preload_libraries"]
    db.psql(SET_UP)
    assert faults(db) == {}
    assert "'auto_explain, cdc'" in (db.server.data / "postgresql.auto.conf").read_text()


def test_workers_have_names_and_wait_events(shop):
    shop.sql("INSERT INTO t VALUES (1)")
    for worker in "task", "publisher", "capture", "launcher":
        shop.wait_for(
            """SELECT min(wait_event) FROM pg_stat_activity
               WHERE backend_type = %s AND wait_event_type = 'Extension'""",
            f"cdc {worker}",
            equals=f"Cdc{worker.title()}Main" if shop.server.major >= 17 else "Extension",
        )


def test_a_change_of_state_is_logged_once(shop):
    """The gateway leads back to this server, as a role that may not log in at first."""
    since = shop.server.log_position()
    shop.sql("CREATE ROLE courier")
    with shop.server.create_database() as far:
        shop.sql("SELECT cdc.gateway_create('g', conninfo => %s)", far.session("courier").conninfo)
        shop.sql("SELECT cdc.stream_create('r', gateway => 'g'), cdc.changelog_add('t', 'r:t')")
        shop.server.wait_for_log("(?s:FATAL: [^\n]*not permitted to log in.*){3}", since)
        shop.sql("ALTER ROLE courier LOGIN")
        shop.flush()
    logged = re.findall(r'changelog "r:t" is (\w+)', shop.server.log(since))
    assert logged == ["buffering", "delivering"]


def test_status_names_what_blocks_the_slot(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    with db.session() as blocker:
        blocker.sql("BEGIN; SELECT pg_current_xact_id()")
        pid = blocker.value("SELECT pg_backend_pid()")
        db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t')")
        db.wait_for("SELECT blocked_by FROM cdc.status WHERE state = 'stalled'", equals=[pid])
        db.wait_for("SELECT last_error ~ %s FROM cdc.changelog_list()", f"process {pid} ")
        with db.raises("55000", "timed out", f"process {pid} "):
            db.flush("10 ms")

        blocker.sql("PREPARE TRANSACTION 'forgotten'")
        try:
            db.wait_for("SELECT bool_or(waiting_on ~ 'prepared.*forgotten') FROM cdc.status")
        finally:
            db.sql("ROLLBACK PREPARED 'forgotten'")
    db.wait_for_state("s:t", "replicating")


def test_status_tells_idle_from_stalled(shop, silent_broker):
    shop.wait_for(
        "SELECT count(*) FROM cdc.status WHERE state = 'idle' AND lag_bytes = 0", equals=2
    )
    shop.server.set({"cdc.outage_timeout": "100ms"})
    shop.sql("SELECT cdc.gateway_create('g', %s)", silent_broker)
    shop.sql("SELECT cdc.stream_create('k', gateway => 'g'), cdc.changelog_add('t', 'k:t')")
    shop.sql("INSERT INTO t VALUES (1)")
    shop.wait_for("SELECT records_pending FROM cdc.changelog_info('k:t')", equals=1)
    shop.wait_for_state("k:t", "buffering")

    publisher = status(shop, "publisher")
    assert publisher["state"] == "stalled"
    assert publisher["waiting_on"] and publisher["last_error"] and publisher["lag_time"]
    assert publisher["bucket_percent"] > 0
    assert faults(shop).keys() == {"changelog k:t"}
    with shop.raises("55000", "timed out", '"k:t"'):
        shop.flush("1 s")


def test_a_gateway_stream_is_not_deleted_over_undelivered_records(shop, silent_broker):
    shop.server.set({"cdc.outage_timeout": "100ms"})
    shop.sql("SELECT cdc.gateway_create('g', %s)", silent_broker)
    shop.sql("SELECT cdc.stream_create('k', gateway => 'g', is_changelog => false)")
    shop.sql("SELECT cdc.produce('k:t', 'hello')")
    for call in "topic_delete('k:t')", "stream_delete('k')":
        with shop.raises("55000", "1 undelivered record"):
            shop.sql(f"SELECT cdc.{call}")
    shop.sql("SELECT cdc.stream_delete('k', force => true), cdc.gateway_delete('g')")
    shop.flush()


def test_deleting_a_gateway_stream_waits_for_delivery_or_refuses(shop):
    remove = "SELECT cdc.changelog_remove('t', %s); SELECT cdc.stream_delete(%s, %s)"
    with shop.server.create_database() as far:
        shop.sql("SELECT cdc.gateway_create('g', conninfo => %s)", far.conninfo)
        for name in "ab":
            shop.sql("SELECT cdc.stream_create(%s, gateway => 'g')", name)
            shop.sql("SELECT cdc.changelog_add('t', %s)", name)
        shop.flush()
        shop.sql("INSERT INTO t VALUES (1)")
        shop.sql(f"SELECT pg_current_xact_id(); {remove}", "a", "a", False)
        assert [record.op for record in far.read("a:public.t")] == ["c"]

        shop.server.set({"cdc.enabled": "off"})
        shop.wait_for("SELECT count(pid) FROM cdc.status", equals=0)
        shop.sql("INSERT INTO t VALUES (2)")
        with shop.raises("55000", "may not have been delivered", "cdc.enabled", "force"):
            shop.sql(remove, "b", "b", False)
        shop.sql(remove, "b", "b", True)


def test_a_frozen_worker_is_not_idle(shop):
    shop.wait_for("SELECT state FROM cdc.status WHERE worker = 'capture'", equals="idle")
    with frozen(status(shop, "capture")["pid"]):
        shop.sql("INSERT INTO t VALUES (1)")
        capture = status(shop, "capture")
        assert capture["state"] != "idle" and capture["lag_bytes"] > 0
        assert not shop.value("SELECT is_up_to_date FROM cdc.changelog_list()")


def test_a_copy_shows_its_progress_in_a_terminal(shop):
    shop.sql("INSERT INTO t SELECT generate_series(1, 10000); ANALYZE t")
    slowly = {"copy.max.rows.per.second": 100}
    shop.sql("SELECT cdc.changelog_add('t', 's', options => %s)", slowly)
    shop.wait_for(
        """SELECT "copy %" > 0 AND "left" > '1 s' FROM cdc.changelogs WHERE state = 'copying'"""
    )
    assert max(map(len, shop.psql("TABLE cdc.changelogs").splitlines())) <= 80
    with shop.raises("55000", "s:public.t", "copy"):
        shop.flush("1 s")
    shop.sql("SELECT cdc.changelog_pause('t', 's:public.t')")
    shop.flush()


def test_everything_answers_with_the_workers_off(shop):
    shop.server.set({"cdc.enabled": "off", "max_slot_wal_keep_size": "1GB"})
    shop.wait_for("SELECT count(pid) FROM cdc.status", equals=0)
    shop.sql("INSERT INTO t VALUES (1)")
    capture = status(shop, "capture")
    assert capture["state"] == "down"
    assert "cdc.enabled" in capture["last_error"]
    assert capture["wal_held_bytes"] > 0 and capture["wal_headroom_bytes"] > 0
    assert capture["lag_bytes"] > 0
    query = "SELECT state, is_up_to_date, last_error ~ 'cdc.enabled' FROM cdc.changelog_list()"
    assert shop.rows(query) == [("starting", False, True)]
    assert faults(shop).keys() == {"cdc.enabled", "workers"}
    with shop.raises("55000", "cdc.enabled"):
        shop.flush("10 ms")


def test_a_lost_slot_is_not_mended_unasked(shop):
    shop.sql("INSERT INTO t VALUES (1)")
    shop.flush()
    shop.server.set({"cdc.enabled": "off"})
    shop.wait_for("SELECT NOT active FROM pg_replication_slots")
    shop.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    shop.sql("UPDATE t SET id = 2")
    shop.server.set({"cdc.enabled": None})
    shop.wait_for_state("s:t", "lost")
    shop.psql(SET_UP)
    assert "changelog_resync" in faults(shop)["changelog s:t"]
    with shop.raises("55000", "lost", '"s:t"'):
        shop.flush()

    shop.sql("SELECT cdc.changelog_resync('t')")
    shop.flush()
    assert [record.op for record in shop.read("s:t")] == ["c", "t", "r"]
    assert faults(shop) == {}


def test_the_documented_query_brings_every_lost_changelog_back(shop):
    shop.sql("CREATE TABLE gone (id int PRIMARY KEY)")
    shop.sql("SELECT cdc.changelog_add('gone', 's:gone', pause => true)")
    shop.sql("INSERT INTO gone VALUES (1); INSERT INTO t VALUES (1)")
    shop.sql("DROP TABLE gone")
    shop.flush()
    [query] = examples("other-tools.md", "Refreshing a staging copy", "sql")

    with shop.server.create_database(extension=False) as restored:
        restored.psql(shop.run("pg_dump").stdout)
        assert restored.column("SELECT state FROM cdc.changelogs") == ["lost", "lost"]
        restored.sql(query)
        assert '"s:gone" has no table to copy' in "".join(restored.notices)
        restored.sql("SELECT cdc.changelog_resume(changelog => 's:gone')")
        restored.flush()
        assert restored.column("SELECT state FROM cdc.changelogs") == ["dropped", "replicating"]
        assert [record.op for record in restored.read("s:gone")] == ["c"]


def test_workers_stay_away_until_a_restoring_session_ends(shop):
    with shop.session() as restore:
        with restore.connection.cursor().copy("COPY cdc.log_segment_7 FROM STDIN"):
            pass
        shop.sql("INSERT INTO t VALUES (1)")
        with shop.raises("55000", "session that restores"):
            shop.flush("10 ms")
        assert shop.value("SELECT count(pid) FROM cdc.status") == 0
    shop.flush()


def test_a_consumer_that_has_stopped_is_reported(shop):
    shop.sql("CREATE TABLE mirror (id int PRIMARY KEY CHECK (id > 0))")
    shop.sql("SELECT cdc.consume('s:t', 'mirror')")
    assert faults(shop) == {}
    shop.sql("INSERT INTO t VALUES (-4711)")
    shop.wait_for("SELECT state FROM cdc.consumer_list()", equals="failed")
    detail = faults(shop)["consumer public.mirror"]
    assert "has stopped" in detail and "4711" not in detail
    stopped = r'^cdc_follower_stopped\{.*name="public.mirror"\} 1$'
    assert re.search(stopped, shop.value("SELECT cdc.metrics()"), re.MULTILINE)
    with shop.raises("2BP01", "mirror"):
        shop.sql("SELECT cdc.changelog_remove('t'), cdc.stream_delete('s')")


def test_metrics_and_the_alert_rules_pass_promtool(server, tmp_path):
    server.set({"max_slot_wal_keep_size": "1GB"})
    with server.create_database('odd "name\\') as db:
        run([promtool(), "check", "metrics"], input=db.value("SELECT cdc.metrics()"))
        db.sql("CREATE TABLE t (id int PRIMARY KEY); SELECT cdc.stream_create('s')")
        db.sql(
            "SELECT cdc.changelog_add('t', 's:t', propagate_existing_data => false, pause => true)"
        )
        db.sql("INSERT INTO t VALUES (1), (2)")
        db.flush()
        db.sql("SELECT cdc.replica_autosetup('s', 'twin', pause => true)")
        db.sql("SELECT cdc.rule_add('r', 's', 'none')")
        db.sql("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
        with db.session("watcher") as watcher:
            metrics = watcher.value("SELECT cdc.metrics()")
            assert watcher.value("SELECT count(pid) >= 2 FROM cdc.status")
    run([promtool(), "check", "metrics"], input=metrics)
    labels = r'database="odd \"name\\",changelog="s:t"'
    assert f"cdc_changelog_pending_records{{{labels}}} 2\n" in metrics
    assert f'cdc_changelog_state{{{labels},state="paused"}} 1\n' in metrics

    page = (CHECKOUT / "docs/operations.md").read_text()
    [rules] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "rules.yml").write_text(rules)
    run([promtool(), "check", "rules", tmp_path / "rules.yml"])
    names = set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))
    assert set(re.findall(r"cdc_\w+", rules)) <= names
    assert {name for name in names if name not in page} == set()


def test_a_refused_call_leaves_no_secret_in_the_log(shop):
    since = shop.server.log_position()
    for call in (
        """gateway_create('g', 'h:1', options => '{"sasl.password": "hunter2"}')""",
        "gateway_create('g', conninfo => 'password=x hunter2')",
        "gateway_edit('nope', conninfo => 'password=hunter2')",
        """changelog_add('t', 'nope', options => '{"mask.salt": "hunter2"}')""",
        """changelog_edit('t', options => '{"mask.salt": "hunter2", "nope": 1}')""",
    ):
        with pytest.raises(psycopg.Error) as refusal:
            shop.sql(f"SELECT cdc.{call}")
        assert "hunter2" not in str(refusal.value)
    shop.server.wait_for_log('ERROR.*"nope"(?s:.*)ERROR.*"nope"(?s:.*)ERROR.*"nope"', since)
    assert "hunter2" not in shop.server.log(since)


def test_a_session_cannot_have_the_salt_printed_with_a_plan(shop):
    """A plan shows a constant as its bytes, in decimal."""
    salt = " ".join(map(str, b"hunter2"))
    shop.sql("SELECT cdc.changelog_edit('t', options => %s)", {"mask.salt": "hunter2"})
    with shop.session() as curious:
        curious.sql("SET debug_print_plan = on; SET client_min_messages = log")
        curious.sql("SELECT cdc.changelog_pause('t')")
        assert salt not in " ".join("".join(curious.notices).split())
        curious.sql("SELECT 'hunter2'::text")
        assert salt in " ".join("".join(curious.notices).split())
