"""What the tests of live tables share: table `source`, its topic s:t, and table `live`."""

from typing import Any

from .database import Database

FORMATS = ["json", "debezium", "avro"]

# Does not compress, and so is stored out of line.
LARGE = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 300) g)"


def capture(
    db: Database,
    definition: str = "id int PRIMARY KEY, name text",
    partitions: int = 3,
    **arguments: Any,
) -> None:
    """Creates table `source` and its topic s:t.  The arguments are those of changelog_add."""
    arguments.setdefault("options", {"skipped.operations": "none"})
    db.sql(f"CREATE TABLE source ({definition})")
    db.sql("SELECT cdc.stream_create('s', default_partitions => %s)", partitions)
    named = "".join(f", {name} => %s" for name in arguments)
    db.sql(f"SELECT cdc.changelog_add('source', 's:t'{named})", *arguments.values())


def contents(db: Database, table: str, columns: str = "*") -> list[str]:
    return db.column(f"SELECT r::text FROM (SELECT {columns} FROM {table}) r ORDER BY 1")


def assert_in_step(db: Database, columns: str = "*") -> None:
    db.flush()
    live, source = contents(db, "live", columns), contents(db, "source", columns)
    assert live == source, f"live has {live}, but source has {source}"


def columns_of(db: Database, table: str) -> list[str]:
    return db.column(
        """SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
           WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
        table,
    )


def consumer(db: Database, target: str = "live") -> dict[str, Any]:
    """The table's row of consumer_list()."""
    (row,) = db.dicts(
        "SELECT * FROM cdc.consumer_list() WHERE target::regclass = %s::regclass", target
    )
    return row


def failure(db: Database, target: str = "live") -> str:
    """Waits until the table's consumer has failed, and returns its last_error."""
    db.wait_for(
        "SELECT state FROM cdc.consumer_list() WHERE target::regclass = %s::regclass",
        target,
        equals="failed",
    )
    return consumer(db, target)["last_error"]
