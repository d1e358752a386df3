"""Cases that move rows or records which exist already."""

import time

from rig import Database, Server

from .contenders import (
    CDC,
    DEBEZIUM,
    DEBEZIUM_THROUGHPUT,
    EXACTLY_ONCE,
    Cdc,
    Debezium,
    LocalCdc,
    Sample,
    stored,
    worker,
)
from .lab import SERVER_SETTINGS, Lab, write_orders
from .live import PGBENCH_TABLES
from .meter import Meter, seconds

COPY_TO = "COPY TO"
COPY_FROM = "COPY FROM"
SUBSCRIPTION = "logical replication"


def copy_to_kafka(lab: Lab, db: Database, rows: int) -> tuple[Sample, Sample]:
    """The copy, and then its verification.

    The time includes creating the topic.  A row of another table has opened the connection.
    """
    cdc = Cdc(lab, db)
    db.sql("CREATE TABLE IF NOT EXISTS opener (id) AS VALUES (1)")
    db.sql("SELECT cdc.changelog_add('opener', %s)", cdc.prefix)
    cdc.quiesce()
    with Meter(cdc.pids) as meter:
        start = time.monotonic()
        cdc.add(existing=True)
        db.flush("1 h")
        end = time.monotonic()
    tally = cdc.tally()
    tally.start = dict.fromkeys(tally.start, 0)
    tally.arrival(rows)
    tally.verify(rows)
    verified = verify(cdc, rows)
    db.sql("SELECT cdc.changelog_remove('orders'), cdc.changelog_remove('opener')")
    return Sample(end - start, meter.cpu_seconds, meter.peak_megabytes), verified


def verify(cdc: Cdc, rows: int) -> Sample:
    query = "SELECT rows, missing + extra + different FROM cdc.changelog_verify('orders')"
    with cdc.db.session() as session:
        backend = session.value("SELECT pg_backend_pid()")
        with Meter(lambda: [backend]) as meter:
            start = time.monotonic()
            assert session.rows(query) == [(rows, 0)]
            end = time.monotonic()
    return Sample(end - start, meter.cpu_seconds, meter.peak_megabytes)


def snapshot(debezium: Debezium, rows: int) -> float:
    """The time begins with its first record at the broker."""
    tally = debezium.tally()
    debezium.start(DEBEZIUM_THROUGHPUT, existing=True)
    start = tally.arrival(1, quiet=0)
    end = tally.arrival(rows)
    tally.verify(rows)
    debezium.stop()
    return end - start


def copy(lab: Lab) -> None:
    with lab.database() as db:
        write_orders(db, lab.rows)
        db.sql("VACUUM orders")
        for _ in range(lab.repeats):
            lab.record("copy", COPY_TO, seconds(db.sql, "COPY orders TO '/dev/null'"))
            for measure, sample in zip(("copy", "verify"), copy_to_kafka(lab, db, lab.rows)):
                lab.record(measure, CDC, sample.seconds)
        if lab.with_debezium:
            warm_up = lab.rows // 5
            db.sql("CREATE TABLE warm_up (LIKE orders INCLUDING ALL)")
            db.sql("INSERT INTO warm_up SELECT * FROM orders LIMIT %s", warm_up)
            with worker(lab, EXACTLY_ONCE) as connect:
                snapshot(Debezium(lab, db, ["warm_up"], connect), warm_up)
                for _ in range(lab.repeats):
                    debezium = Debezium(lab, db, ["orders"], connect)
                    lab.record("copy", DEBEZIUM, snapshot(debezium, lab.rows))


def hold_wal(db: Database, *tables: str) -> None:
    db.sql(f"CREATE PUBLICATION held FOR TABLE {', '.join(tables)}")
    db.sql("SELECT pg_create_logical_replication_slot('held', 'pgoutput')")


def subscribe(db: Database, target: Database, is_done: str) -> float:
    """Applies the WAL since hold_wal(), with PostgreSQL's own replication."""
    db.sql("SELECT pg_copy_logical_replication_slot('held', 'subscription')")
    target.sql(
        """CREATE SUBSCRIPTION subscription CONNECTION %s PUBLICATION held
           WITH (create_slot = false, copy_data = false, binary = true)""",
        db.conninfo,
    )
    start = time.monotonic()
    target.wait_for(is_done, timeout=3600)
    elapsed = time.monotonic() - start
    target.sql("DROP SUBSCRIPTION subscription")
    return elapsed


def apply(lab: Lab) -> None:
    """A topic into a live table."""
    with lab.database() as db, lab.server.create_database(extension=False) as target:
        write_orders(target, 0)
        cdc = LocalCdc(lab, db).start()
        hold_wal(db, "orders")
        write_orders(db, lab.rows)
        file = str(lab.server.directory / "orders.tsv")
        db.sql("COPY orders TO %s; CREATE TABLE live (LIKE orders INCLUDING ALL)", file)

        def consume() -> None:
            db.sql("SELECT cdc.consume(%s, 'live')", cdc.topic)
            db.flush("1 h")

        for _ in range(lab.repeats):
            cdc.quiesce()
            target.sql("TRUNCATE orders")
            is_done = f"SELECT max(id) = {lab.rows} FROM orders"
            lab.record("apply", SUBSCRIPTION, subscribe(db, target, is_done))
        for _ in range(lab.repeats):
            lab.record("apply", COPY_FROM, seconds(db.sql, "COPY live FROM %s", file))
            db.sql("TRUNCATE live")
            cdc.quiesce()
            lab.record("apply", CDC, seconds(consume))
            assert db.value("SELECT count(*) FROM live") == lab.rows
            db.sql("SELECT cdc.consumer_remove('live'); TRUNCATE live")


def schema(lab: Lab) -> None:
    """pgbench's transactions into four live tables, which begin as the source's did."""
    tables = [*PGBENCH_TABLES, "last"]
    totals = (
        "SELECT sum(abalance), (SELECT count(*) FROM {0}.pgbench_history) FROM {0}.pgbench_accounts"
    )
    for _ in range(lab.repeats):
        with lab.database() as db, lab.server.create_database(extension=False) as target:
            for each in (db, target):
                each.run("pgbench", "-i", "-q")
                each.sql("CREATE TABLE last (id int PRIMARY KEY)")
            db.sql("CREATE SCHEMA live; SELECT cdc.stream_create('s')")
            for table in tables:
                db.sql("SELECT cdc.changelog_add(%s, 's')", table)
            db.flush("1 h")
            db.sql("SELECT cdc.consume_stream('s', 'live')")
            db.flush("1 h")
            db.sql("SELECT cdc.consumer_pause(target) FROM cdc.consumer_list()")
            hold_wal(db, *tables)
            db.sql(f"ALTER DATABASE {db.name} SET synchronous_commit = off")
            db.run("pgbench", "-n", "-Mprepared", f"-t{lab.rows // 20}")
            db.sql("INSERT INTO last VALUES (1)")
            db.flush("1 h")
            is_done = "SELECT EXISTS (TABLE {}.last)".format
            lab.record("apply pgbench", SUBSCRIPTION, subscribe(db, target, is_done("public")))

            start = time.monotonic()
            db.sql("SELECT cdc.consumer_resume(target) FROM cdc.consumer_list()")
            db.wait_for(is_done("live"), timeout=3600)
            lab.record("apply pgbench", CDC, time.monotonic() - start)
            assert db.rows(totals.format("live")) == db.rows(totals.format("public"))


def replica(lab: Lab) -> None:
    """A local topic to another server."""
    with lab.database() as db, Server(SERVER_SETTINGS) as other:
        remote = other.start().create_database()
        cdc = LocalCdc(lab, db).start()
        write_orders(db, lab.rows)
        db.sql("SELECT cdc.gateway_create('other', conninfo => %s)", remote.conninfo)
        cdc.quiesce()

        for repeat in range(lab.repeats):
            arguments = (cdc.prefix, f"replica{repeat}", "other")
            start = time.monotonic()
            db.sql("SELECT cdc.replica_autosetup(%s, %s, %s)", *arguments)
            db.flush("1 h")
            lab.record("replicating a topic", CDC, time.monotonic() - start)
            assert stored(remote, f"replica{repeat}:public.orders") == lab.rows
            db.sql("SELECT cdc.replica_remove(%s, %s, %s)", *arguments)
