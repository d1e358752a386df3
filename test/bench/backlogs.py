"""Cases that time how quickly a backlog of WAL is drained."""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rig import Database, Registry

from .contenders import (
    AT_LEAST_ONCE,
    CDC,
    EXACTLY_ONCE,
    Cdc,
    Contender,
    LocalCdc,
    Sample,
    debezium,
)
from .lab import Lab, flush_wal, write_orders
from .meter import seconds

PGOUTPUT = "pgoutput, thrown away"
UNCAPTURED = "no changelog"
NOTHING = "a plugin that does nothing"

WARM_UP_ROUNDS = 4
WARM_UP_ROWS = 250_000


def drain(
    contenders: Sequence[Contender], write: Callable[[], object], records: int
) -> list[Sample]:
    """Each contender in turn drains the same WAL, which `write` makes while they are held."""
    for contender in contenders:
        contender.hold()
    write()
    return [contender.drain(records) for contender in contenders]


def drain_orders(contenders: Sequence[Contender], rows: int) -> list[Sample]:
    db = contenders[0].db
    return drain(contenders, lambda: write_orders(db, rows), rows)


def warm_up_broker(lab: Lab) -> None:
    """Small writes, to get the broker's code compiled.

    Its JVM compiles by the number of requests, and a backlog takes few.  So the compiler would
    have a fifth of the machine through the first ten million records.
    """
    lab.server.set({"cdc.publisher_memory": "1MB"})
    with lab.database() as db:
        contenders = [Cdc(lab, db, delivery=d).start() for d in (EXACTLY_ONCE, AT_LEAST_ONCE)]
        for _ in range(WARM_UP_ROUNDS):
            tallies = [contender.tally() for contender in contenders]
            write_orders(db, WARM_UP_ROWS)
            for tally in tallies:
                tally.arrival(WARM_UP_ROWS)
                tally.verify(WARM_UP_ROWS)
            db.sql("TRUNCATE orders")
            contenders[0].quiesce()


def rounds(lab: Lab, contenders: Sequence[Contender]) -> Iterator[int]:
    """Warms up the JVMs, and then yields once a repeat with the orders table empty."""
    drain_orders(contenders, max(lab.rows // 2000, 1) * 1000)
    for repeat in range(lab.repeats):
        contenders[0].db.sql("TRUNCATE orders")
        yield repeat


@contextmanager
def rivals(lab: Lab, db: Database, delivery: str) -> Iterator[list[Contender]]:
    with ExitStack() as stack:
        contenders: list[Contender] = [Cdc(lab, db, delivery=delivery).start()]
        if lab.with_debezium:
            contenders.append(stack.enter_context(debezium(lab, db, delivery=delivery)))
        yield contenders


@contextmanager
def floors(lab: Lab, db: Database, measure: str) -> Iterator[None]:
    """Times the two floors on the WAL that is written inside the `with`."""
    db.sql("CREATE PUBLICATION floor FOR TABLE orders")
    for plugin in ("pgoutput", "nothing"):
        db.sql("SELECT pg_create_logical_replication_slot(%s, %s)", plugin, plugin)
    yield
    end = db.value("SELECT pg_current_wal_flush_lsn()::text")
    receive = ["-d", db.name, "-S", "pgoutput", "--start", "-E", end, "-F", "0", "-f", "/dev/null"]
    options = ["-o", "proto_version=1", "-o", "publication_names=floor"]
    lab.record(measure, PGOUTPUT, seconds(db.run, "pg_recvlogical", *receive, *options))
    peek = "SELECT count(*) FROM pg_logical_slot_peek_binary_changes('nothing', %s, NULL)"
    lab.record(measure, NOTHING, seconds(db.sql, peek, end))
    db.sql("SELECT pg_drop_replication_slot('pgoutput'), pg_drop_replication_slot('nothing')")
    db.sql("DROP PUBLICATION floor")


def backlog(lab: Lab) -> None:
    """Orders to Kafka as json, in both delivery modes.  The floors are the same for both."""
    for delivery in (EXACTLY_ONCE, AT_LEAST_ONCE):
        with lab.database() as db, rivals(lab, db, delivery) as contenders:
            for _ in rounds(lab, contenders):
                with ExitStack() as stack:
                    if delivery == EXACTLY_ONCE:
                        stack.enter_context(floors(lab, db, f"backlog, {delivery}"))
                    samples = drain_orders(contenders, lab.rows)
                for contender, sample in zip(contenders, samples):
                    cpu = sample.cpu_seconds * 1e6 / lab.rows
                    lab.record(f"backlog, {delivery}", contender.name, sample.seconds)
                    lab.record(f"CPU a million records, {delivery}", contender.name, cpu)
                    lab.record(f"peak memory, {delivery}", contender.name, sample.megabytes, "MB")


def avro(lab: Lab) -> None:
    with Registry() as registry, lab.database() as db:
        cdc = Cdc(lab, db, registry=registry.start().url).start()
        for _ in rounds(lab, [cdc]):
            lab.record("backlog, avro", CDC, drain_orders([cdc], lab.rows)[0].seconds)


def local(lab: Lab) -> None:
    with lab.database() as db:
        cdc = LocalCdc(lab, db).start()
        for _ in rounds(lab, [cdc]):
            lab.record("backlog, local topic", CDC, drain_orders([cdc], lab.rows)[0].seconds)


def bucket(lab: Lab) -> None:
    with lab.database() as db:
        cdc = Cdc(lab, db).start()
        for _ in rounds(lab, [cdc]):
            cdc.quiesce()
            db.sql("SELECT cdc.changelog_pause('orders')")
            write_orders(db, lab.rows)
            cdc.quiesce()
            tally, start = cdc.tally(), time.monotonic()
            db.sql("SELECT cdc.changelog_resume('orders')")
            lab.record("draining a bucket", CDC, tally.arrival(lab.rows) - start)
            tally.verify(lab.rows)


def update_one_by_one(db: Database, rows: int) -> None:
    db.psql(f"""
        SET synchronous_commit = off;
        DO $$ BEGIN
            FOR n IN 1..{rows} LOOP
                UPDATE orders SET amount = amount + 1 WHERE id = n;
                COMMIT;
            END LOOP;
        END $$""")
    flush_wal(db)


def updates(lab: Lab) -> None:
    """Transactions that update one row each."""
    count = lab.rows * 3 // 10
    with lab.database() as db:
        write_orders(db, count + 999)
        with rivals(lab, db, EXACTLY_ONCE) as contenders:
            drain(contenders, lambda: update_one_by_one(db, count // 3), count // 3)
            for _ in range(lab.repeats):
                with floors(lab, db, "one-row updates"):
                    samples = drain(contenders, lambda: update_one_by_one(db, count), count)
                for contender, sample in zip(contenders, samples):
                    lab.record("one-row updates", contender.name, sample.seconds)


def uncaptured(lab: Lab) -> None:
    """How long a change waits behind a load into a table without a changelog."""
    load = "INSERT INTO bulk SELECT g, md5(g::text) FROM generate_series(1, %s) g"
    spilled = "SELECT sum(spill_bytes)::float8 / 2^20 FROM pg_stat_replication_slots"

    def measure(db: Database, contender: str, await_order: Callable[[], object]) -> None:
        for _ in range(lab.repeats):
            db.sql("TRUNCATE bulk, orders; SELECT pg_stat_reset_replication_slot(NULL)")
            db.sql(load, lab.rows * 3)
            write_orders(db, 1000)
            lab.record("waiting behind an uncaptured load", contender, seconds(await_order))
            lab.record("spilled by an uncaptured load", contender, db.value(spilled), "MB")

    with lab.database() as db:
        db.sql("CREATE TABLE bulk (id bigint, note text)")
        Cdc(lab, db).start()
        measure(db, CDC, lambda: db.flush("1 h"))
    with lab.database() as db:
        db.sql("DROP EXTENSION cdc; CREATE TABLE bulk (id bigint, note text)")
        db.sql("CREATE PUBLICATION p FOR TABLE orders")
        db.sql("SELECT pg_create_logical_replication_slot('p', 'pgoutput')")
        receive = ["-d", db.name, "-S", "p", "--start", "--no-loop", "-f", "/dev/null"]
        options = ["-o", "proto_version=1", "-o", "publication_names=p"]
        reader = db.spawn("pg_recvlogical", *receive, *options, stderr=subprocess.DEVNULL)
        has_sent = "SELECT sent_lsn >= %s FROM pg_stat_replication"
        end = "SELECT pg_current_wal_flush_lsn()"
        try:
            measure(db, PGOUTPUT, lambda: db.wait_for(has_sent, db.value(end), timeout=3600))
        finally:
            reader.kill()
            reader.wait()


def toast(lab: Lab) -> None:
    """Updates that leave a value of 10 kB alone, which cdc reads from the table."""
    count = lab.rows // 50
    body = "(SELECT string_agg(md5(g || '.' || n), '') FROM generate_series(1, 320) n)"
    with lab.database() as db:
        db.sql("CREATE TABLE docs (id int PRIMARY KEY, views int, body text)")
        db.sql(f"INSERT INTO docs SELECT g, 0, {body} FROM generate_series(1, {count}) g")
        cdc = Cdc(lab, db, ["docs"]).start()
        edit = (
            "SELECT cdc.changelog_edit('docs', options => "
            "jsonb_build_object('unchanged.values', %s))"
        )
        for values in ("read", "placeholder"):
            db.sql(edit, values)
            for _ in range(lab.repeats):
                [sample] = drain([cdc], lambda: db.sql("UPDATE docs SET views = views + 1"), count)
                lab.record("updates beside a large value", values, sample.seconds)


def wal(lab: Lab) -> None:
    """The WAL of one-row transactions at 100 a second, without and with a compacted local topic."""
    script = lab.server.write_file(
        "one_row.sql", "INSERT INTO notes (note) VALUES (md5(random()::text))"
    )
    load = ["-n", "-R100", f"-t{200 * lab.seconds}", "-f", script]
    with lab.database() as db:
        db.sql("CREATE TABLE notes (id bigserial PRIMARY KEY, note text)")
        db.sql("SELECT cdc.stream_create('s', compact => true)")
        for contender in (UNCAPTURED, CDC):
            db.run("pgbench", *load)
            start = db.value("SELECT pg_current_wal_insert_lsn()")
            db.run("pgbench", *load)
            written = db.value("SELECT (pg_current_wal_insert_lsn() - %s)::float8", start)
            lab.record("WAL a transaction", contender, written / (200 * lab.seconds), "bytes")
            db.sql("SELECT cdc.changelog_add('notes', 's', if_not_exists => true)")
