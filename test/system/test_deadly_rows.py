"""A row that kills its worker again and again parks its changelog, and no other row does."""

from contextlib import suppress

import psycopg
import pytest

from rig import wait_until

WORKERS = """SELECT count(*) FROM pg_stat_activity
             WHERE datname = current_database() AND backend_type LIKE 'cdc %'"""
PARKED = "died again and again"


def create_type(db, name, like, output):
    """A type that is read as `like` and printed by a built-in function meant for something else."""
    db.sql(f"""CREATE TYPE {name};
        CREATE FUNCTION {name}_in(cstring) RETURNS {name} LANGUAGE internal STRICT AS '{like}in';
        CREATE FUNCTION {name}_out({name}) RETURNS cstring LANGUAGE internal AS '{output}';
        CREATE TYPE {name} (input = {name}_in, output = {name}_out, like = {like})""")


def stall(db, *workers):
    """Leaves the task worker encoding a row of `copied`, and capture one of `changed`."""
    create_type(db, "slow", like="float8", output="pg_sleep")
    db.sql("""CREATE TABLE changed (id int PRIMARY KEY, seconds slow);
              CREATE TABLE copied (LIKE changed INCLUDING ALL);
              INSERT INTO copied VALUES (1, '3600')""")
    db.sql("SELECT cdc.stream_create('shop')")
    db.sql("SELECT cdc.changelog_add('changed', 'shop')")
    db.flush()
    if "task" in workers:
        db.sql("SELECT cdc.changelog_add('copied', 'shop')")
        stalled(db, "task")
    if "capture" in workers:
        db.sql("INSERT INTO changed VALUES (1, '3600')")


def stalled(db, worker):
    """The worker's pid, once it is in the slow type's output function."""
    query = "SELECT max(pid) FROM pg_stat_activity WHERE backend_type = %s AND wait_event = %s"
    return wait_until(lambda: db.value(query, f"cdc {worker}", "PgSleep"), f"{worker} to stall")


def test_a_row_that_crashes_capture_parks_its_changelog_alone(new_server):
    """In two databases at once, whose deaths have to be counted apart."""
    server = new_server()
    server.expect_crash = True
    databases = [server.create_database() for _ in range(2)]
    for db in databases:
        create_type(db, "broken", like="int4", output="textout")  # takes the number for a pointer
        db.sql("""CREATE TABLE orders (id int PRIMARY KEY, status text);
                  CREATE TABLE bad (id int PRIMARY KEY, value broken)""")
        db.sql("SELECT cdc.stream_create(%s)", db.name)
        for table in ("orders", "bad"):
            db.sql("SELECT cdc.changelog_add(%s, %s)", table, db.name)
        db.flush()
    server.set({"cdc.enabled": "off"})
    for db in databases:
        db.wait_for(WORKERS, equals=0)
        db.sql("INSERT INTO bad VALUES (1, '8'), (2, '8'); INSERT INTO orders VALUES (1, 'new')")
    with suppress(psycopg.OperationalError):  # the first crash may come before the answer
        server.set({"cdc.enabled": None})

    def crashes():
        return server.log().count("terminated by signal")

    for db in databases:
        server.wait_for_log(f"{db.name}:public.bad.*{PARKED}")
    parked_after = crashes()
    assert 3 <= parked_after <= 6
    for db in databases:
        db.wait_for_state(f"{db.name}:public.bad", "lost")
        db.sql("INSERT INTO bad VALUES (3, '8'); INSERT INTO orders VALUES (2, 'new')")
        orders = f"{db.name}:public.orders"
        db.wait_for("SELECT count(*) FROM cdc.topic_read(%s)", orders, equals=2)
    assert crashes() == parked_after


@pytest.mark.parametrize("worker", ["capture", "task"])
def test_a_row_is_not_blamed_for_the_crash_of_another_process(new_server, worker):
    server = new_server()
    db = server.create_database()
    stall(db, worker)

    for _ in range(8):  # enough to halt a worker, if they were its own
        stalled(db, worker)
        server.kill_backend(db.value("SELECT pg_backend_pid()"))

    stalled(db, worker)
    assert PARKED not in server.log()


def test_deaths_of_capture_and_of_the_copy_are_counted_apart(new_server):
    server = new_server()
    db = server.create_database()
    stall(db, "capture", "task")

    for worker in ("task", "capture", "task", "capture", "task"):
        pids = {each: stalled(db, each) for each in ("capture", "task")}
        server.kill_backend(pids[worker])
    db.wait_for_state("shop:public.copied", "lost")
    assert server.log().count(PARKED) == 1

    server.kill_backend(stalled(db, "capture"))
    db.wait_for_state("shop:public.changed", "lost")


def test_a_parking_that_a_crash_interrupts_is_logged_once(new_server):
    server = new_server()
    db = server.create_database()
    stall(db, "capture")
    db.sql("BEGIN; SELECT FROM cdc.topic_state FOR UPDATE; PREPARE TRANSACTION 'obstacle'")
    for _ in range(3):
        server.kill_backend(stalled(db, "capture"))

    db.wait_for("SELECT blocked_by = '{0}' FROM cdc.status WHERE worker = 'publisher'")
    server.kill_backend(db.value("SELECT pg_backend_pid()"))
    db.sql("ROLLBACK PREPARED 'obstacle'")
    db.wait_for_state("shop:public.changed", "lost")
    assert server.log().count(PARKED) == 1
