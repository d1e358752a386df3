"""Cases that make one thing much larger.  Each runs once, since they are long."""

from collections.abc import Callable
from pathlib import Path

from rig import Database
from rig.pipeline import Pipeline

from .backlogs import drain, drain_orders
from .contenders import Cdc, Sample
from .copies import copy_to_kafka
from .lab import Lab, flush_wal
from .meter import Meter, seconds

BASE = "base size"
TEN_TIMES = "10 times the rows"
TEN_TIMES_AS_MANY = "10 times as many"
MANY_TABLES = "1,000 tables"
MANY_COLUMNS = "100 columns"
LARGE_VALUES = "100 kB values"


def record_shape(lab: Lab, shape: str, sample: Sample) -> None:
    lab.record("time a GB of records", shape, sample.seconds / sample.value_bytes * 1e9)
    lab.record("peak memory by shape", shape, sample.megabytes, "MB")


def insert_in_batches(db: Database, insert: Callable[[int], str], batches: int, size: int) -> None:
    """`insert` gives the start of a batch's statement, which selects from a series g."""
    statements = (
        f"{insert(n)} FROM generate_series({n * size + 1}, {(n + 1) * size}) g;"
        for n in range(batches)
    )
    db.psql("SET synchronous_commit = off;\n" + "\n".join(statements))
    flush_wal(db)


def size(lab: Lab) -> None:
    """The backlog and the copy of ten times as many orders."""
    for shape, rows in [(BASE, lab.rows), (TEN_TIMES, lab.rows * 10)]:
        with lab.database() as db:
            record_shape(lab, shape, drain_orders([Cdc(lab, db).start()], rows)[0])
            db.sql("SELECT cdc.changelog_remove('orders')")
            for step, sample in zip(("a copy", "verify"), copy_to_kafka(lab, db, rows)):
                lab.record(f"peak memory of {step}", shape, sample.megabytes, "MB")


def shapes(lab: Lab) -> None:
    """Many tables, many columns and large values."""

    def measure(
        shape: str, tables: int, columns: str, values: str, batches: int, batch_size: int
    ) -> None:
        names = [f"t{n}" for n in range(tables)]
        with lab.database() as db:
            db.psql("".join(f"CREATE TABLE {t} (id bigint PRIMARY KEY, {columns});" for t in names))

            def insert(batch: int) -> str:
                return f"INSERT INTO {names[batch % tables]} SELECT g, {values}"

            [sample] = drain(
                [Cdc(lab, db, names).start()],
                lambda: insert_in_batches(db, insert, batches, batch_size),
                batches * batch_size,
            )
            record_shape(lab, shape, sample)

    wide = ", ".join(f"number{n} int, text{n} text" for n in range(50))
    wide_values = ", ".join(f"g + {n}, 'text ' || g" for n in range(50))
    large_value = "repeat(md5(g::text), 3200)"
    measure(MANY_COLUMNS, 1, wide, wide_values, max(lab.rows // 4000, 1), 1000)
    measure(LARGE_VALUES, 1, "body text", large_value, max(lab.rows // 2000, 1), 10)
    # Last, because its topics keep the broker busy.
    measure(MANY_TABLES, lab.rows // 1000, "a int, b text", "g, md5(g::text)", lab.rows // 100, 100)


def transaction(lab: Lab) -> None:
    """The workers' memory while they pass on one huge transaction."""
    for shape, rows in [(BASE, lab.rows), (TEN_TIMES, lab.rows * 10)]:
        with lab.database() as db:
            db.sql("CREATE TABLE huge (id bigint, note text)")
            cdc = Cdc(lab, db, ["huge"]).start()

            def write(db: Database = db, rows: int = rows) -> None:
                db.sql("INSERT INTO huge SELECT g, 'row ' || g FROM generate_series(1, %s) g", rows)

            [sample] = drain([cdc], write, rows)
            lab.record("peak memory of one transaction, broker up", shape, sample.megabytes, "MB")

            cdc.hold()
            write()
            lab.kafka.freeze()
            with Meter(cdc.pids) as meter:
                cdc.release()
                pending = "SELECT records_pending FROM cdc.changelog_list()"
                db.wait_for(pending, equals=rows, timeout=3600)
            lab.kafka.thaw()
            megabytes = meter.peak_megabytes
            lab.record("peak memory of one transaction, broker down", shape, megabytes, "MB")


def catalog(lab: Lab) -> None:
    """Calls that go through all tables: 500 of them, and 5,000."""
    for shape, count in [(BASE, lab.rows // 2000), (TEN_TIMES_AS_MANY, lab.rows // 200)]:
        with lab.database() as db:
            db.psql(
                "SET synchronous_commit = off; CREATE SCHEMA app;"
                + "".join(
                    f"CREATE TABLE app.t{n} (id int PRIMARY KEY, a int);" for n in range(count)
                )
            )
            db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('orders', 's')")
            db.flush()
            for call in ("changelog_add_schema('app', 's')", "catalog_verify()"):
                took = seconds(db.sql, f"SELECT * FROM cdc.{call}")
                lab.record(f"{call.partition('(')[0]}, a table", shape, took * 1000 / count, "ms")
                db.flush("1 h")


def sockets(pid: int) -> int:
    return sum(descriptor.is_socket() for descriptor in Path(f"/proc/{pid}/fd").iterdir())


def clients(lab: Lab) -> None:
    """The workers' sockets with 50 consumers and 5 gateways, and with 500 and 50.

    Tables' files are left out: the server keeps as many open as the limit leaves room for.
    """
    for shape, gateways in [(BASE, 5), (TEN_TIMES_AS_MANY, 50)]:
        with lab.database() as db:
            first, *_ = [Pipeline(db, lab.kafka).add() for _ in range(gateways)]
            consume = "SELECT cdc.consume(%s, 'live' || g) FROM generate_series(1, %s) g"
            db.sql(consume, first.changelog(), gateways * 10)
            first.insert(1)
            db.flush("1 h")
            pids = db.column("SELECT pid FROM cdc.status WHERE pid IS NOT NULL")
            lab.record("sockets of a worker", shape, max(map(sockets, pids)), "open")
