"""No worker restarts the server for ever, and nothing is blamed for a crash that it did not cause.

The crashes are real: trap.c causes them inside the libraries that cdc calls.
"""

import copy
import os
import signal
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from test_deadly_rows import stall, stalled

from rig import free_port, replay, wait_until
from rig.pipeline import Pipeline
from rig.process import run
from rig.replication import assert_copied, create, produce, wait_for_replica

POISON = "Qz7-poison"
PARKED = "died again and again"
HALTED = "is no longer started"
CAREFUL = "one changelog at a time"
CRASHES_BEFORE_HALT = 8
PLAIN = {"options": {"compression.codec": "none"}}
WORKER = "SELECT pid FROM cdc.status WHERE worker = %s AND state LIKE %s"


@pytest.fixture(scope="module")
def trap_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("trap") / "trap.so"
    run(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("trap.c"), "-ldl"])
    return library.read_bytes()


@pytest.fixture
def server(new_server, trap_library):
    server = new_server(start=False)
    server.expect_crash = True
    library = server.directory / "trap.so"
    library.write_bytes(trap_library)
    library.chmod(0o755)
    environment = dict(server.install.server_environment)
    environment["LD_PRELOAD"] = f"{environment.get('LD_PRELOAD', '')} {library}"
    server.install = copy.copy(server.install)
    server.install.server_environment = environment
    return server.start()


def arm(server, function, marker=POISON, how="fault"):
    server.write_file("data/trap", f"{function} {how} {marker}\n")


def disarm(server):
    (server.data / "trap").unlink()


def crashes(server):
    return server.log().count("all server processes terminated")


def provoke(db, statement, *parameters):
    """The first crash may come before the answer."""
    with suppress(psycopg.OperationalError):
        db.sql(statement, *parameters)


def await_end(server, text, times=1):
    """Waits until the log says that the crashes are dealt with, and returns their number."""

    def has_ended():
        assert crashes(server) <= 2 * CRASHES_BEFORE_HALT, "the server restarts for ever"
        return server.log().count(text) >= times

    wait_until(has_ended, f"{text!r} in the log", timeout=120)
    return crashes(server)


def capture(db, *tables, stream="shop"):
    db.sql("SELECT cdc.stream_create(%s)", stream)
    for table in tables:
        db.sql(f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY, v text)")
        db.sql("SELECT cdc.changelog_add(%s, %s)", table, stream)
    db.flush()


def await_records(db, topic, count):
    db.wait_for("SELECT count(*) FROM cdc.topic_read(%s)", topic, equals=count)


def pid_of(db, worker, state="%"):
    return wait_until(lambda: db.value(WORKER, worker, state), f"the {worker} to be {state}")


def crash_idle_client(db, server):
    since = server.log_position()
    db.flush()
    arm(server, "poll", f"({pid_of(db, 'publisher', 'idle')})")
    server.wait_for_log("ready to accept", since)


def assert_halted(db, worker):
    status = "SELECT state, last_error FROM cdc.status WHERE worker = %s"
    [(state, error)] = db.rows(status, worker)
    assert state == "down" and HALTED in error and "pg_reload_conf()" in error
    faults = dict(db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok"))
    assert HALTED in faults[f"{worker} worker"]


# The publisher finds the changelog.


@pytest.mark.parametrize("how", ["fault", "kill"])
def test_a_record_that_crashes_the_kafka_client_parks_its_changelog_alone(db, server, kafka, how):
    pipe = Pipeline(db, kafka, PLAIN).add("before").add("bad").add("after")
    db.flush()
    arm(server, "sendmsg", how=how)
    provoke(
        db,
        """INSERT INTO before VALUES (1); INSERT INTO bad VALUES (1, %s);
           INSERT INTO after VALUES (1)""",
        POISON,
    )

    total = await_end(server, PARKED)
    pipe.wait_for("lost", PARKED, table="bad")
    server.wait_for_log("together again")
    db.sql("INSERT INTO before VALUES (2); INSERT INTO after VALUES (2)")
    for table in ("before", "after"):
        wait_until(lambda table=table: pipe.ids(table) == [1, 2], f"the records of {table}")

    db.sql("UPDATE bad SET v = 'mended'; SELECT cdc.changelog_resync('bad')")
    pipe.settle("bad")
    assert replay(kafka.read(pipe.topic("bad"))) == db.table("bad")
    assert crashes(server) == total and server.log().count(PARKED) == 1


def test_a_copied_row_is_found_though_other_changes_get_through(db, server, kafka):
    """Its position is new after each crash. And a gateway that is down holds up nothing."""
    pipe = Pipeline(db, kafka, PLAIN).add("good")
    db.flush()
    Pipeline(db, kafka, {"brokers": f"127.0.0.1:{free_port()}"}).add("good")
    db.sql("CREATE TABLE bad (id int PRIMARY KEY, v text); INSERT INTO bad VALUES (1, %s)", POISON)
    arm(server, "sendmsg")
    provoke(db, "SELECT cdc.changelog_add('bad', %s)", pipe.name)

    def write_until_parked():
        provoke(db, "INSERT INTO good SELECT count(*) FROM good")
        assert crashes(server) <= CRASHES_BEFORE_HALT
        return PARKED in server.log()

    wait_until(write_until_parked, "a changelog to be parked", timeout=120)
    pipe.wait_for("lost", PARKED, table="bad")
    ids = db.column("SELECT id FROM good ORDER BY id")
    wait_until(lambda: pipe.ids("good") == ids, "the other changelog's records")


@pytest.mark.parametrize("how", ["fault", "divide", "overflow"])
def test_a_topic_that_cannot_be_opened_without_a_crash_is_parked(db, server, kafka, how):
    pipe = Pipeline(db, kafka).add("good")
    db.flush()
    db.sql("CREATE TABLE unspeakable (id int PRIMARY KEY)")
    arm(server, "sendmsg", "unspeakable", how)
    provoke(db, "SELECT cdc.changelog_add('unspeakable', %s)", pipe.name)

    total = await_end(server, PARKED)
    pipe.wait_for("lost", PARKED, table="unspeakable")
    pipe.insert(1, table="good")
    wait_until(lambda: pipe.ids("good") == [1], "the other changelog's record")
    assert crashes(server) == total


@pytest.mark.parametrize("into", ["bucket", "topic"])
def test_a_record_that_cannot_be_stored_without_a_crash(db, server, into):
    capture(db, "good", "bad")
    if into == "bucket":
        db.sql("SELECT cdc.changelog_pause('bad')")
        db.flush()
    arm(server, "compress")
    provoke(db, "INSERT INTO good VALUES (1); INSERT INTO bad VALUES (1, %s)", POISON)

    total = await_end(server, PARKED)
    db.wait_for_state("shop:public.bad", "lost")
    db.sql("INSERT INTO good VALUES (2)")
    await_records(db, "shop:public.good", 2)
    assert crashes(server) == total


def test_a_bucket_with_a_deadly_record_can_be_given_up(db, server, kafka):
    pipe = Pipeline(db, kafka, PLAIN).add()
    db.sql("SELECT cdc.changelog_pause('t')")
    db.flush()
    db.sql("INSERT INTO t VALUES (1, %s)", POISON)
    db.flush()
    arm(server, "sendmsg")
    provoke(db, "SELECT cdc.changelog_resume('t')")

    total = await_end(server, PARKED)
    pipe.wait_for("lost", PARKED, "force => true")
    db.sql("UPDATE t SET v = 'mended'; SELECT cdc.changelog_remove('t', force => true)")
    db.sql("SELECT cdc.changelog_add('t', %s, use_existing_topic => true)", pipe.name)
    db.flush()
    assert replay(kafka.read(pipe.topic("t"))) == db.table("t") and crashes(server) == total


@pytest.mark.parametrize("call, end", [("first_malloc", HALTED), ("later_malloc", PARKED)])
def test_a_row_too_large_for_the_publishers_memory(db, server, call, end):
    """It takes memory to receive a frame, before it knows whose records that holds, and again."""
    if "asan" in server.install.server_environment["LD_PRELOAD"]:
        pytest.skip("the sanitizer has its own malloc()")
    capture(db, "orders")
    arm(server, call, "cdc publisher", how="kill")
    provoke(db, "INSERT INTO orders VALUES (1, repeat('x', 25000000))")

    total = await_end(server, end)
    disarm(server)
    server.reload()
    db.sql("SELECT cdc.changelog_resync('orders')")
    db.flush()
    assert replay(db.read("shop:public.orders")) == db.table("orders") and crashes(server) == total


def test_care_lasts_as_long_as_a_keyless_copy(db, server, kafka):
    """It starts over after each crash. This one takes longer than care for a keyed copy."""
    server.set({"cdc.copy_chunk_rows": 10})
    pipe = Pipeline(db, kafka).add()
    crash_idle_client(db, server)
    db.sql("CREATE TABLE bag AS SELECT generate_series(1, 680) AS n")
    options = {"copy.max.rows.per.second": 10}
    db.sql("SELECT cdc.changelog_add('bag', %s, options => %s)", pipe.name, options)
    db.wait_for("SELECT count(*) FROM cdc.topic_state WHERE keyless_begun_id > 0", equals=1)
    since = server.log_position()
    arm(server, "poll", f"({pid_of(db, 'publisher')})")
    server.wait_for_log(CAREFUL, since)

    wait_until(lambda: "together again" in server.log(since), "the end of care", timeout=180)
    state = "SELECT state FROM cdc.changelog_list() WHERE changelog LIKE '%bag'"
    assert db.value(state) == "replicating"


def test_a_fault_that_hits_every_changelog_does_not_lose_them_all(db, server):
    tables = [f"t{number}" for number in range(6)]
    capture(db, *tables)
    arm(server, "compress")
    provoke(db, "".join(f"INSERT INTO {table} VALUES (1, '{POISON}');" for table in tables))

    await_end(server, HALTED)
    assert db.value("SELECT count(*) FROM cdc.changelog_list() WHERE state = 'lost'") == 4


# The task worker finds the consumer or replica.


def consumer_state(db, table):
    query = "SELECT state, last_error FROM cdc.consumer_list() WHERE target = %s"
    return db.rows(query, f"public.{table}")[0]


@pytest.mark.parametrize("cause", ["trigger", "index"])
def test_consumers_fail_at_the_record_that_crashes_them(db, server, cause):
    """An index is written in bulk, some records after the guilty one."""
    capture(db, "source")
    db.sql("""CREATE FUNCTION crash(int) RETURNS int LANGUAGE internal IMMUTABLE AS 'textlen';
              CREATE FUNCTION picky() RETURNS trigger LANGUAGE plpgsql
              AS 'BEGIN IF NEW.id = 700 THEN PERFORM crash(700); END IF; RETURN NEW; END'""")
    for table in ("first", "second", "good"):
        db.sql(f"CREATE TABLE {table} (LIKE source INCLUDING ALL)")
        if table != "good" and cause == "trigger":
            db.sql(f"""CREATE TRIGGER picky BEFORE INSERT ON {table}
                       FOR EACH ROW EXECUTE FUNCTION picky();
                       ALTER TABLE {table} ENABLE ALWAYS TRIGGER picky""")
        elif table != "good":
            db.sql(f"CREATE INDEX ON {table} ((CASE id WHEN 700 THEN crash(id) END))")
        db.sql("SELECT cdc.consume('shop:public.source', %s)", table)
    db.flush()
    provoke(db, "INSERT INTO source SELECT generate_series(1, 1000)")

    assert await_end(server, "has stopped", times=2) == 6
    for table in ("first", "second"):
        wait_until(lambda table=table: consumer_state(db, table)[0] == "failed", "the failure")
        assert PARKED in consumer_state(db, table)[1]
        assert db.value(f"SELECT count(*) FROM {table}") == 699
    db.wait_for("SELECT count(*) FROM good", equals=1000)

    db.sql("SELECT cdc.consumer_skip('first')")
    db.wait_for("SELECT count(*) FROM first", equals=999)
    db.sql("CREATE OR REPLACE FUNCTION crash(int) RETURNS int LANGUAGE sql IMMUTABLE RETURN 0")
    db.sql("SELECT cdc.consumer_resume('second')")
    db.flush()
    assert db.table("second") == db.table("source") and crashes(server) == 6


def test_a_consumer_that_is_killed_as_it_reads_fails_alone(db, server):
    capture(db, "good", "bad")
    for table in ("good", "bad"):
        db.sql("SELECT cdc.consume(%s, %s)", f"shop:public.{table}", f"live_{table}")
    db.flush()
    arm(server, "decompress", how="kill")
    provoke(db, "INSERT INTO bad VALUES (1, %s || repeat('x', 1000))", POISON)

    total = await_end(server, "has stopped")
    wait_until(lambda: consumer_state(db, "live_bad")[0] == "failed", "the failure")
    db.sql("INSERT INTO good VALUES (1)")
    db.wait_for("SELECT count(*) FROM live_good", equals=1)
    assert PARKED in consumer_state(db, "live_bad")[1] and crashes(server) == total


def test_a_replica_that_crashes_the_kafka_client_fails_alone(db, server, kafka):
    create(db)
    name = kafka.unique("replica")
    db.sql("SELECT cdc.gateway_create('k', %s, options => %s)", kafka.brokers, PLAIN["options"])
    db.sql("SELECT cdc.replica_autosetup('metrics', %s, 'k')", name)
    db.sql("SELECT cdc.replica_autosetup('metrics', 'near')")
    produce(db, "metrics:cpu")
    db.flush()
    arm(server, "sendmsg")
    provoke(db, "SELECT cdc.produce('metrics:cpu', %s)", POISON)

    assert await_end(server, PARKED) == 3
    server.restart()
    produce(db, "metrics:cpu")
    await_records(db, "near:cpu", 41)
    assert_copied(db, "metrics:cpu", db, "near:cpu")
    wait_for_replica(db, "failed", PARKED, "replica_resume")
    with db.raises("55000", "cannot flush failed", PARKED):
        db.flush()

    disarm(server)
    db.sql("SELECT cdc.replica_resume('metrics', %s)", name)
    db.flush()
    assert len(kafka.read(f"{name}.cpu")) == 41 and crashes(server) == 3


# The last resort.


def test_capture_is_halted_if_nothing_can_be_blamed(db, server):
    other = server.create_database()
    capture(other, "orders")
    capture(db, "orders")
    create(db)
    produce(db, "metrics:cpu", 1)
    db.flush()
    arm(server, "decompress")
    provoke(db, "SELECT cdc.produce('metrics:cpu', %s)", POISON)

    assert await_end(server, HALTED) == CRASHES_BEFORE_HALT
    assert_halted(db, "capture")
    db.wait_for("SELECT bool_and(last_error LIKE %s) FROM cdc.changelog_list()", f"%{HALTED}%")
    for each in (db, other):
        each.sql("INSERT INTO orders VALUES (1)")
    await_records(other, "shop:public.orders", 1)

    provoke(db, "SELECT pg_reload_conf()")
    assert await_end(server, HALTED, times=2) == CRASHES_BEFORE_HALT + 1

    disarm(server)
    server.reload()
    db.flush()
    assert len(db.read("metrics:cpu")) == 2 and len(db.read("shop:public.orders")) == 1
    assert db.value("SELECT count(*) FROM cdc.status WHERE last_error IS NOT NULL") == 0


def test_a_halted_task_worker_shows_in_what_waits_for_it(db, server):
    capture(db, "orders")
    db.sql("SELECT cdc.consume('shop:public.orders', 'live')")
    db.sql("SELECT cdc.replica_autosetup('shop', 'near')")
    db.flush()
    arm(server, "setlocale", f"cdc task for {db.name}", how="kill")
    provoke(db, "SELECT pg_terminate_backend(%s)", pid_of(db, "task"))

    total = await_end(server, HALTED)
    assert_halted(db, "task")
    state, error = consumer_state(db, "live")
    assert state == "waiting" and HALTED in error
    assert HALTED in db.value("SELECT last_error FROM cdc.replica_list()")
    db.sql("INSERT INTO orders VALUES (1)")
    await_records(db, "shop:public.orders", 1)

    disarm(server)
    server.reload()
    db.flush()
    assert db.table("live") == db.table("orders") and crashes(server) == total


def test_a_client_that_crashes_while_idle_halts_the_publisher(db, server, kafka):
    """Consumers go on, and the extension can be dropped with its slot."""
    Pipeline(db, kafka).add()
    capture(db, "t")
    db.sql("INSERT INTO t VALUES (1)")
    db.flush()
    for count in range(CRASHES_BEFORE_HALT):
        crash_idle_client(db, server)
        assert crashes(server) == count + 1

    server.wait_for_log(HALTED)
    assert_halted(db, "publisher")
    assert PARKED not in server.log()
    db.sql("SELECT cdc.consume('shop:public.t', 'live')")
    db.wait_for("SELECT count(*) FROM live", equals=1)
    db.sql("DROP EXTENSION cdc")
    db.wait_for("SELECT count(*) FROM pg_replication_slots", equals=0)


def test_a_worker_that_crashes_as_it_exits_is_halted(db, server):
    capture(db, "orders")
    arm(server, "exit", "cdc task")
    provoke(db, "SELECT cdc.stream_create('other')")
    assert await_end(server, HALTED) == CRASHES_BEFORE_HALT
    assert_halted(db, "task")


# No false blame.


def assert_nothing_blamed(server):
    assert [text for text in (PARKED, HALTED, CAREFUL) if text in server.log()] == []


@pytest.mark.parametrize("worker", ["publisher", "capture", "task"])
def test_a_worker_that_is_killed_as_it_gets_on_is_not_halted(db, server, worker):
    """Nor by a signal that only looks like a fault."""
    capture(db, "orders")
    db.sql("SELECT cdc.consume('shop:public.orders', 'live')")
    insert = "INSERT INTO orders SELECT %s + generate_series(1, 2000)"
    for number in range(CRASHES_BEFORE_HALT + 1):
        db.sql(insert, 4000 * number)
        db.flush()
        pid, since = pid_of(db, worker), server.log_position()
        db.sql(insert, 4000 * number + 2000)
        os.kill(pid, signal.SIGSEGV if number % 4 else signal.SIGKILL)
        server.wait_for_log("ready to accept", since)

    db.flush()
    assert db.table("live") == db.table("orders")
    assert_nothing_blamed(server)


def test_a_crash_that_overwrites_the_counts_halts_nothing(db, server):
    capture(db, "orders")
    size = db.value("SELECT size FROM pg_shmem_allocations WHERE name = 'cdc databases'")
    server.write_file("data/trap_size", str(size))
    since = server.log_position()
    arm(server, "compress", how="smear")
    provoke(db, "INSERT INTO orders VALUES (1, %s)", POISON)
    server.wait_for_log("ready to accept", since)
    await_records(db, "shop:public.orders", 1)
    assert_nothing_blamed(server)


def test_a_worker_that_the_postmaster_aborts_is_not_blamed(db, server):
    if db.value("SELECT current_setting('send_abort_for_crash', true)") is None:
        pytest.skip("PostgreSQL 15 has no send_abort_for_crash")
    server.set({"send_abort_for_crash": "on"})
    stall(db, "capture")
    for _ in range(3):
        stalled(db, "capture")
        server.kill_backend(db.value("SELECT pg_backend_pid()"))
    stalled(db, "capture")
    assert_nothing_blamed(server)


def test_an_arithmetic_signal_to_a_worker_stays_an_error(db, server):
    stall(db, "task")
    os.kill(stalled(db, "task"), signal.SIGFPE)
    db.wait_for("SELECT bool_or(last_error LIKE '%floating-point%') FROM cdc.changelog_list()")
    assert crashes(server) == 0


def test_a_publisher_that_is_killed_while_a_broker_is_frozen_is_not_halted(db, server, kafka):
    pipe = Pipeline(db, kafka).add()
    db.flush()
    kafka.freeze()
    pipe.insert(1)
    waiting = "SELECT pid FROM cdc.status WHERE waiting_on LIKE 'gateway %'"
    for _ in range(CRASHES_BEFORE_HALT + 1):
        server.kill_backend(wait_until(lambda: db.value(waiting), "the publisher to wait"))

    kafka.thaw()
    assert pipe.delivered() == [1]
    assert_nothing_blamed(server)


def test_a_consumer_that_is_killed_while_it_waits_for_a_row_does_not_fail(db, server):
    capture(db, "orders")
    db.sql("SELECT cdc.consume('shop:public.orders', 'live'); INSERT INTO orders VALUES (1)")
    db.flush()
    db.sql("""CREATE FUNCTION patient() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
              AS 'BEGIN PERFORM FROM public.orders FOR UPDATE; RETURN NEW; END';
              CREATE TRIGGER patient BEFORE INSERT ON live FOR EACH ROW EXECUTE FUNCTION patient();
              ALTER TABLE live ENABLE ALWAYS TRIGGER patient""")
    db.sql("BEGIN; SELECT FROM orders FOR UPDATE; PREPARE TRANSACTION 'holder'")
    db.sql("INSERT INTO orders VALUES (2)")
    blocked = "SELECT pid FROM cdc.status WHERE worker = 'task' AND blocked_by <> '{}'"
    for _ in range(4):
        server.kill_backend(wait_until(lambda: db.value(blocked), "the consumer to wait"))

    db.sql("COMMIT PREPARED 'holder'")
    db.flush()
    assert db.table("live") == db.table("orders")
