"""What the extension adds to DDL on tables that it does not capture."""

from collections.abc import Iterator
from contextlib import contextmanager

from rig import Database, Server

from .contenders import CDC
from .lab import SERVER_SETTINGS, Lab
from .meter import seconds

OTHER_DDL = "DDL on other tables"
PARTITION_DDL = "DDL on partitions"
STOCK = "a server without cdc"
DECODED = "one whose WAL pgoutput reads"
CAPTURED_TABLES = 100

# Each statement commits by itself, and a wait for the disk would hide what is measured.  The names
# are new each time: any logical slot keeps dead catalog rows, which a used name would have to pass.
SCRIPT = r"""\set n random(1, 1000000000)
SET synchronous_commit = off;
CREATE TYPE mood:n AS ENUM ('calm');
CREATE TABLE other:n (id int PRIMARY KEY, m mood:n);
ALTER TABLE other:n ADD a int DEFAULT 1;
ALTER TABLE other:n RENAME a TO amount;
ALTER TABLE other:n ALTER amount SET NOT NULL;
ALTER TYPE mood:n ADD VALUE 'glad';
CREATE INDEX ON other:n (amount);
TRUNCATE other:n;
ALTER TABLE other:n DROP amount;
DROP TABLE other:n;
DROP TYPE mood:n;
"""


def run_script(db: Database, rounds: int, text: str = SCRIPT) -> float:
    script = db.server.write_file("ddl.sql", text)
    db.sql("VACUUM")
    return seconds(db.run, "pgbench", "-n", f"-t{rounds}", "-f", script)


@contextmanager
def stock_database() -> Iterator[Database]:
    settings = SERVER_SETTINGS | {"wal_level": "logical"}
    with Server(settings, stock=True) as server:
        yield server.start().create_database(extension=False)


@contextmanager
def decoded_database() -> Iterator[Database]:
    """As it is while Debezium is connected."""
    with stock_database() as db:
        db.sql("CREATE PUBLICATION p")
        db.sql("SELECT pg_create_logical_replication_slot('p', 'pgoutput')")
        receive = ["-d", db.name, "-S", "p", "--start", "--no-loop", "-s1", "-f", "/dev/null"]
        options = ["-o", "proto_version=1", "-o", "publication_names=p"]
        reader = db.spawn("pg_recvlogical", *receive, *options)
        try:
            yield db
            assert reader.poll() is None
        finally:
            reader.terminate()
            reader.wait()


def ddl(lab: Lab) -> None:
    with lab.database() as ours, stock_database() as stock, decoded_database() as decoded:
        sides = {CDC: ours, STOCK: stock, DECODED: decoded}
        ours.sql("SELECT cdc.stream_create('s')")
        for n in range(CAPTURED_TABLES):
            for db in sides.values():
                db.sql(f"CREATE TABLE t{n} (id int PRIMARY KEY)")
            ours.sql(f"SELECT cdc.changelog_add('t{n}', 's')")

        for repeat in range(-1, lab.repeats * 2 + 1):
            for name, db in sides.items():
                ours.flush()
                took = run_script(db, max(lab.rows // 2000, 1))
                if repeat >= 0:  # the first is a warm-up
                    lab.record(OTHER_DDL, name, took)


def partitions(lab: Lab) -> None:
    """Creating and dropping a partition of a captured table that has 1,000."""
    script = """\\set n random(1001, 1000000000)
        SET synchronous_commit = off;
        CREATE TABLE part:n PARTITION OF parted FOR VALUES IN (:n);
        DROP TABLE part:n;"""
    with lab.database() as ours, stock_database() as stock:
        sides = {CDC: ours, STOCK: stock}
        for db in sides.values():
            db.sql("CREATE TABLE parted (id int PRIMARY KEY, a text) PARTITION BY LIST (id)")
            for n in range(1000):
                db.sql(f"CREATE TABLE part{n} PARTITION OF parted FOR VALUES IN ({n})")
        ours.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('parted', 's')")
        for _ in range(lab.repeats):
            for name, db in sides.items():
                ours.flush()
                lab.record(PARTITION_DDL, name, run_script(db, 100, script))
