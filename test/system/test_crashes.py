"""No worker restarts the server for ever, and nothing is stopped for another's crash."""

from contextlib import suppress

import psycopg
import pytest

from rig import replay, wait_until
from rig.pipeline import Pipeline
from rig.trap import Trap

pytestmark = pytest.mark.slow

POISON = "Qz7-poison"
STOPPED = "died again and again"
HALTED = "is no longer started"
TRIES = 4


@pytest.fixture
def trap(new_server):
    return Trap(new_server(start=False))


@pytest.fixture
def server(trap):
    trap.server.expect_crash = True
    return trap.server.start()


def crashes(server):
    return server.log().count("terminated by signal")


def provoke(db, statement, *parameters):
    """The first crash may come before the answer."""
    with suppress(psycopg.OperationalError):
        db.sql(statement, *parameters)


def crashes_until(server, text, times=1):
    """Waits for a text in the log.  Starts a server that has shut down, as systemd would."""

    def has_ended():
        assert crashes(server) <= 3 * TRIES, "the server restarts for ever"
        if not server.running:
            with suppress(RuntimeError):  # it may crash again before it answers
                server.start()
        return server.log().count(text) >= times

    wait_until(has_ended, f"{text!r} in the log", timeout=120)
    return crashes(server)


def capture(db, *tables):
    db.sql("SELECT cdc.stream_create('shop')")
    for table in tables:
        db.sql(f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY, v text)")
        db.sql("SELECT cdc.changelog_add(%s, 'shop')", table)
    db.flush()


def create_type(db, name, like, output):
    """A type that is read as `like` and printed by a built-in function meant for something else."""
    db.sql(f"""CREATE TYPE {name};
        CREATE FUNCTION {name}_in(cstring) RETURNS {name} LANGUAGE internal STRICT AS '{like}in';
        CREATE FUNCTION {name}_out({name}) RETURNS cstring LANGUAGE internal AS '{output}';
        CREATE TYPE {name} (input = {name}_in, output = {name}_out, like = {like})""")


def await_records(db, topic, count):
    db.wait_for("SELECT count(*) FROM cdc.topic_read(%s)", topic, equals=count)


@pytest.mark.parametrize("worker, restart_after_crash", [("capture", "off"), ("task", "on")])
def test_a_row_that_crashes_its_encoder_stops_its_changelog(
    db, server, worker, restart_after_crash
):
    server.set({"restart_after_crash": restart_after_crash})
    create_type(db, "broken", like="int4", output="textout")  # takes the number for a pointer
    db.sql("CREATE TABLE bad (id int PRIMARY KEY, value broken)")
    capture(db, "good", *(["bad"] if worker == "capture" else []))
    provoke(db, "INSERT INTO bad VALUES (1, '8'), (2, '8'); INSERT INTO good VALUES (1)")
    if worker == "task":
        provoke(db, "SELECT cdc.changelog_add('bad', 'shop')")

    assert crashes_until(server, STOPPED) == TRIES
    db.wait_for_state("shop:public.bad", "lost")
    db.sql("INSERT INTO bad VALUES (3, '8'); INSERT INTO good VALUES (2)")
    await_records(db, "shop:public.good", 2)
    assert crashes(server) == TRIES


def test_a_record_that_crashes_the_kafka_writer_waits_in_its_bucket(db, server, trap, kafka):
    pipe = Pipeline(db, kafka, {"options": {"compression.codec": "none"}}).add("good").add("bad")
    db.flush()
    trap.arm("send", POISON)
    provoke(db, "INSERT INTO good VALUES (1); INSERT INTO bad VALUES (1, %s)", POISON)

    assert crashes_until(server, STOPPED) == TRIES
    pipe.wait_for("failed", STOPPED, table="bad")
    pipe.insert(2, table="good")
    wait_until(lambda: pipe.ids("good") == [1, 2], "the other changelog's records")

    trap.disarm()
    db.sql("SELECT cdc.changelog_resume('bad')")
    assert pipe.delivered("bad") == [1] and crashes(server) == TRIES


def test_a_fault_that_hits_every_changelog_halts_the_worker(db, server, trap):
    """Each changelog fails in its topic, and is then lost in its bucket.  A reload tries again."""
    tables = [f"t{number}" for number in range(6)]
    capture(db, *tables)
    db.sql("SELECT cdc.consume('shop:public.t0', 'live'); INSERT INTO t0 VALUES (0)")
    db.flush()
    trap.arm("compress", POISON)
    provoke(db, "".join(f"INSERT INTO {table} VALUES (1, '{POISON}');" for table in tables))

    assert crashes_until(server, HALTED) == 2 * TRIES
    server.restart()
    down = "SELECT last_error FROM cdc.status WHERE worker = 'publisher' AND state = 'down'"
    wait_until(lambda: HALTED in (db.value(down) or ""), "the halt to outlast a restart")
    assert HALTED in db.value("SELECT detail FROM cdc.doctor() WHERE item = 'publisher worker'")
    db.sql("SELECT cdc.consume('shop:public.t0', 'later')")
    db.wait_for("SELECT count(*) FROM later", equals=1)

    trap.disarm()
    server.reload()
    well = "SELECT changelog FROM cdc.changelog_list() WHERE state = 'replicating'"
    for changelog in wait_until(lambda: db.column(well), "the publisher to run"):
        await_records(db, changelog, len(db.table(changelog.split(":")[1])))
    assert len(db.column(well)) >= 2 and crashes(server) == 2 * TRIES


def test_a_consumer_fails_at_the_record_that_crashes_it(db, server):
    """Its index is written in bulk at first, some records after the one at fault."""
    capture(db, "source")
    db.sql("""CREATE FUNCTION crash(int) RETURNS int LANGUAGE internal IMMUTABLE AS 'textlen';
              CREATE TABLE bad (LIKE source INCLUDING ALL);
              CREATE INDEX ON bad ((CASE id WHEN 700 THEN crash(id) END));
              SELECT cdc.consume('shop:public.source', 'bad');
              SELECT cdc.consume('shop:public.source', 'good')""")
    db.flush()
    provoke(db, "INSERT INTO source SELECT generate_series(1, 1000)")

    assert crashes_until(server, "has stopped") == TRIES
    failure = "SELECT last_error FROM cdc.consumer_list() WHERE state = 'failed'"
    assert STOPPED in wait_until(lambda: db.value(failure), "the failure")
    assert db.value("SELECT count(*) FROM bad") == 699
    db.sql("SELECT cdc.consumer_skip('bad')")
    db.flush()
    assert len(db.table("bad")) == 999 and db.table("good") == db.table("source")
    assert crashes(server) == TRIES


def test_a_replica_that_crashes_the_worker_fails_until_it_is_resumed(db, server, trap):
    capture(db, "t")
    db.sql("INSERT INTO t VALUES (1, %s || repeat('x', 1000))", POISON)
    db.flush()
    trap.arm("decompress", POISON)
    provoke(db, "SELECT cdc.replica_autosetup('shop', 'near')")

    assert crashes_until(server, STOPPED) == TRIES
    assert db.value("SELECT state FROM cdc.replica_list()") == "failed"
    trap.disarm()
    db.sql("SELECT cdc.replica_resume('shop', 'near')")
    db.flush()
    assert replay(db.read("near:public.t")) == db.table("t")


def test_crashes_of_others_and_crashes_long_ago_do_not_count(db, server):
    create_type(db, "slow", like="float8", output="pg_sleep")
    db.sql("CREATE TABLE stalls (id int PRIMARY KEY, seconds slow)")
    capture(db, "stalls")
    capture_pid = "SELECT pid FROM cdc.status WHERE worker = 'capture' AND state = 'idle'"
    server.set({"cdc.crash_window": 0})
    for _ in range(TRIES):
        db.flush()
        server.kill_backend(wait_until(lambda: db.value(capture_pid), "capture to be idle"))

    db.flush()
    server.set({"cdc.crash_window": None})
    db.sql("INSERT INTO stalls VALUES (1, '3600')")
    stalled = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    for _ in range(TRIES):
        db.wait_for(stalled, equals=1)
        server.kill_backend(db.value("SELECT pg_backend_pid()"))
    db.wait_for(stalled, equals=1)
    assert STOPPED not in server.log() and HALTED not in server.log()
