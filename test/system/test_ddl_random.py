"""Random DDL among random writes, first with capture stopped and then with it running."""

import itertools
import random

import pytest

from rig import replay

STEPS = 60
JSON_TYPES = {"integer": int, "bigint": int, "text": str}

# What the server itself says of a table, to hold a recreated one against.
DESCRIPTION = """
    SELECT c.relname, c.relreplident, pg_get_expr(c.relpartbound, c.oid),
           array(SELECT pg_get_constraintdef(oid) FROM pg_constraint
                 WHERE conrelid = c.oid AND contype = 'p'),
           array(SELECT (attname, format_type(atttypid, atttypmod), attnotnull,
                         pg_get_expr(adbin, adrelid))::text
                 FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND NOT c.relispartition
                 ORDER BY attnum)
    FROM pg_class c
    WHERE c.oid = %s::regclass OR c.oid IN (SELECT relid FROM pg_partition_tree(%s))
    ORDER BY 1"""


class Workload:
    """Reads the table's shape from the server before each step, so rollbacks need no model."""

    def __init__(self, db, seed, partitioned):
        self.db = db
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.partitioned = partitioned
        clause = "PARTITION BY RANGE (id)" if partitioned else ""
        db.sql(f"CREATE TABLE t (id int PRIMARY KEY, c0 int) {clause}")
        self.oid = db.value("SELECT 't'::regclass::oid")

    @property
    def table(self):
        return self.db.value("SELECT %s::regclass::text", self.oid)

    @property
    def columns(self):
        return self.db.column(
            """SELECT attname FROM pg_attribute
               WHERE attrelid = %s AND attnum > 1 AND NOT attisdropped ORDER BY attnum""",
            self.oid,
        )

    def has_leaf(self, decade):
        return self.db.value("SELECT to_regclass(%s) IS NOT NULL", f"leaf{decade}")

    def write(self):
        key, value = self.random.randrange(30), next(self.numbers)
        if self.partitioned and not self.has_leaf(key // 10):
            return self.partition(key // 10)
        if self.random.random() < 0.2:
            return f"DELETE FROM {self.table} WHERE id = {key}"
        values = ", ".join([str(key)] + [f"'{value}'"] * len(self.columns))
        return f"""INSERT INTO {self.table} VALUES ({values})
                   ON CONFLICT (id) DO UPDATE SET id = excluded.id"""

    def partition(self, decade):
        table, leaf = self.table, f"leaf{decade}"
        bound = f"FOR VALUES FROM ({decade * 10}) TO ({decade * 10 + 10})"
        if self.has_leaf(decade):
            detach = f"ALTER TABLE {table} DETACH PARTITION {leaf}"
            return self.random.choice(
                [
                    f"TRUNCATE {leaf}",
                    f"DROP TABLE {leaf}",
                    f"{detach}; DROP TABLE {leaf}",
                    f"{detach}; ALTER TABLE {table} ATTACH PARTITION {leaf} {bound}",
                ]
            )
        return f"CREATE TABLE {leaf} PARTITION OF {table} {bound}"

    def ddl(self):
        if self.partitioned and self.random.random() < 0.3:
            return self.partition(self.random.randrange(3))
        table, number = self.table, next(self.numbers)
        kind = self.random.choice(list(JSON_TYPES))
        commands = [
            f"ADD c{number} {kind}",
            f"ADD c{number} {kind} DEFAULT '{number}'",
            f"RENAME TO {'u' if table == 't' else 't'}",
            f"REPLICA IDENTITY {self.random.choice(['FULL', 'DEFAULT'])}",
        ]
        if self.columns:
            column = self.random.choice(self.columns)
            has_nulls = self.db.value(f"SELECT bool_or({column} IS NULL) FROM {table}")
            commands += [
                f"DROP {column}",
                f"RENAME {column} TO c{number}",
                f"ALTER {column} SET DEFAULT '{number}'",
                f"ALTER {column} DROP NOT NULL",
                f"ALTER {column} {'DROP DEFAULT' if has_nulls else 'SET NOT NULL'}",
                f"""ALTER {column} DROP DEFAULT,
                    ALTER {column} TYPE {kind} USING ({column}::int + 1)::{kind}""",
            ]
        return f"ALTER TABLE {table} {self.random.choice(commands)}"

    def run(self):
        for _ in range(STEPS // 3):
            self.db.sql("BEGIN")
            for _ in range(3):
                self.db.sql(self.ddl() if self.random.random() < 0.4 else self.write())
            self.db.sql("ROLLBACK" if self.random.random() < 0.15 else "COMMIT")


def in_newest_shape(row, version, history):
    """What a consumer makes of a row, by following the columns of the later versions."""
    for number in range(version + 1, len(history) + 1):
        change, definition = history[number]
        names = [column["name"] for column in definition["columns"]]
        renamed = change.startswith("rename column")
        row = dict(zip(names, row.values())) if renamed else {name: row.get(name) for name in names}
    return row


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_ddl(db, server, seed, partitioned):
    db.sql("SELECT cdc.stream_create('s')")
    workload = Workload(db, seed, partitioned)
    db.sql("SELECT cdc.changelog_add('t', 's:t', options => %s)", {"include.schema.changes": True})
    db.flush()
    server.set({"cdc.enabled": "off"})
    db.wait_for("SELECT NOT bool_or(active) FROM pg_replication_slots")
    workload.run()
    server.set({"cdc.enabled": None})
    workload.run()
    db.flush()

    versions = db.rows("SELECT version, change, definition FROM cdc.catalog_history('t')")
    history = {version: (change, definition) for version, change, definition in versions}
    assert len(history) > 10
    assert {r.json["version"] for r in db.read("s:schema-changes")} == history.keys()

    records = db.read("s:t")
    for record in records:
        if row := record.json["after"]:
            version = int(record.headers["cdc.version"])
            columns = history[version][1]["columns"]
            assert list(row) == [column["name"] for column in columns]
            for column, value in zip(columns, row.values()):
                nullable = value is None and not column["not_null"]
                assert nullable or isinstance(value, JSON_TYPES[column["type"]])
            record.json["after"] = in_newest_shape(row, version, history)
    table = workload.table
    assert replay(records) == db.table(table)

    assert db.rows("SELECT * FROM cdc.catalog_verify() WHERE NOT ok") == []
    original = db.rows(DESCRIPTION, table, table)
    db.sql(f"DROP TABLE {table}")
    db.sql(db.value("SELECT cdc.catalog_dump(%s)", table))
    assert db.rows(DESCRIPTION, table, table) == original
