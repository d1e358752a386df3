"""Table, topic, live table: equal for every type and format, whichever worker dies."""

import random

from rig.live import columns_of
from rig.random_rows import COLUMNS, NAMES, TYPES, insert

SEED = 1
ROUNDS = 6

LOSSLESS_MODES = {"interval.handling.mode": "string", "skipped.operations": "none"}
OTHER_MODES = {
    "decimal.handling.mode": "string",
    "time.precision.mode": "isostring",
    "binary.handling.mode": "hex",
    "array.handling.mode": "string",
}
CHANGELOGS = {
    "json": ("json", {}),
    "json_with_modes": (
        "json",
        {"decimal.handling.mode": "precise", "time.precision.mode": "adaptive"},
    ),
    "delimited": ("delimited", {}),
    "debezium": ("debezium", LOSSLESS_MODES),
    "schemaless": ("debezium", {**LOSSLESS_MODES, "schemas.enable": False}),
    "avro": ("avro", LOSSLESS_MODES),
    "avro_with_modes": ("avro", {**LOSSLESS_MODES, **OTHER_MODES}),
}

# What is left of a value where the format does not carry all of it.
UNSCALED = {
    "numeric": "trim_scale($)",
    "numeric[]": "ARRAY(SELECT trim_scale(e) FROM unnest($) e)",
}
WITH_SCHEMAS = {**UNSCALED, "timetz": "$ AT TIME ZONE 'UTC'"}
LOSSES = {
    "json": {"json": "$::jsonb"},
    "json_with_modes": {**UNSCALED, "json": "$::jsonb"},
    "delimited": {},
}


def differing_columns(db, name):
    losses = LOSSES.get(name, WITH_SCHEMAS)
    values = ", ".join(
        f"({losses.get(kind, '$').replace('$', column)})::text AS {column}"
        for column, (kind, *_) in zip(NAMES, COLUMNS)
    )
    source, live = (
        db.dicts(f"SELECT id, {values} FROM {table} ORDER BY id") for table in ("t", f"live_{name}")
    )
    assert [row["id"] for row in live] == [row["id"] for row in source] != []
    return {
        kind: (expected[column], found[column])
        for expected, found in zip(source, live)
        for column, (kind, *_) in zip(NAMES, COLUMNS)
        if expected[column] != found[column]
    }


def change_at_random(db, r, first_id):
    insert(db, r, range(first_id, first_id + 25))
    for _ in range(6):
        some = f"id % 5 = {r.randrange(5)}"
        column = r.choice(NAMES)
        db.sql(
            r.choice(
                [
                    f"UPDATE t SET {column} = NULL WHERE {some}",
                    f"UPDATE t SET {column} = (SELECT {column} FROM t LIMIT 1) WHERE {some}",
                    f"UPDATE t SET id = -id WHERE {some}",
                    f"DELETE FROM t WHERE {some} AND id % 2 = 0",
                ]
            )
        )


def kill_a_worker(db, r):
    kind = r.choice(["task", "task", "publisher", "capture"])
    db.sql(
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE datname = current_database() AND backend_type = %s""",
        f"cdc {kind}",
    )


def test_live_tables_equal_their_source(db):
    r = random.Random(SEED)
    columns = ", ".join(f"{name} {kind}" for name, (kind, *_) in zip(NAMES, COLUMNS))
    db.sql(f"{TYPES} CREATE TABLE t (id int PRIMARY KEY, {columns})")
    insert(db, r, range(1, 26))
    db.sql("CREATE TABLE live_delimited (LIKE t INCLUDING ALL); SELECT cdc.stream_create('s', 3)")
    for name, (format, options) in CHANGELOGS.items():
        db.sql(
            "SELECT cdc.changelog_add('t', %s, format => %s, options => %s)",
            f"s:{name}",
            format,
            options,
        )
        db.sql("SELECT cdc.consume(%s, %s)", f"s:{name}", f"live_{name}")

    for round in range(1, ROUNDS + 1):
        change_at_random(db, r, 100 * round)
        kill_a_worker(db, r)
        if round % 3 == 0:
            db.flush()
    db.flush()

    for name in CHANGELOGS:
        assert columns_of(db, f"live_{name}") == columns_of(db, "t")
    assert {name: differing_columns(db, name) for name in CHANGELOGS} == dict.fromkeys(
        CHANGELOGS, {}
    )
