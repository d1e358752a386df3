"""A backlog's rows are inserted in bulk, which must make no difference but in speed."""

import pytest

from rig import replay
from rig.live import LARGE, assert_in_step, capture, failure

ROWS = 1000


def fill(db):
    """Row n is at offset n - 1."""
    capture(db, partitions=1)
    db.sql("INSERT INTO source SELECT g, 'n' || g FROM generate_series(1, %s) g", ROWS)
    db.flush()


def consume(db):
    db.sql("SELECT cdc.consume('s:t', 'live')")


def commands(db):
    """How many commands inserted the rows."""
    return db.value("SELECT count(DISTINCT (xmin::text, cmin::text)) FROM live")


def test_new_rows_go_in_together_and_are_indexed_and_captured(db):
    fill(db)
    db.sql(f"INSERT INTO source SELECT -g, {LARGE} || g FROM generate_series(1, 3) g")
    db.sql("UPDATE source SET name = 'new' WHERE id = 1000; INSERT INTO source VALUES (0)")
    db.sql("DELETE FROM source WHERE id = 0")
    db.sql(
        """CREATE TABLE live (id int PRIMARY KEY, name text, serial serial);
           CREATE INDEX ON live (md5(name)) WHERE id > 500;
           SELECT cdc.changelog_add('live', 's:live')"""
    )
    db.flush()
    consume(db)
    assert_in_step(db, "id, name")
    assert commands(db) < ROWS / 2
    assert db.value("SELECT count(*) FROM live WHERE id = serial") == ROWS
    assert replay(db.read("s:live")) == db.table("live")
    db.sql("SET enable_seqscan = off")
    assert db.column("SELECT id FROM live WHERE id > 500 AND md5(name) = md5('n700')") == [700]


def test_rows_that_wait_are_truncated_and_get_new_columns(db):
    fill(db)
    db.sql("TRUNCATE source; INSERT INTO source SELECT g FROM generate_series(1, 150) g")
    db.sql("ALTER TABLE source ADD n int; INSERT INTO source VALUES (0, 'last', 1)")
    db.sql("CREATE TABLE live (id int PRIMARY KEY, name text)")
    db.flush()
    consume(db)
    assert_in_step(db)


@pytest.mark.parametrize("again", [299, 120, 5], ids=["same batch", "earlier batch", "stored"])
def test_a_key_that_comes_again_is_an_update(db, again):
    db.sql("SELECT cdc.stream_create('s', is_changelog => false)")
    keys = [*range(300 if again == 299 else 500), again, 1000]
    db.sql(
        """SELECT cdc.produce('s:t', jsonb_build_object(
               'op', 'c', 'source', '{}'::jsonb, 'before', NULL,
               'after', jsonb_build_object('id', id, 'place', place)))
           FROM unnest(%s::int[]) WITH ORDINALITY k (id, place)""",
        keys,
    )
    db.sql("CREATE TABLE live (id int PRIMARY KEY, place int)")
    db.flush()
    consume(db)
    db.flush()
    assert dict(db.rows("SELECT * FROM live")) == {key: n + 1 for n, key in enumerate(keys)}


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("ALTER TABLE live ADD CHECK (id <> 700)", "check constraint"),
        ("CREATE UNIQUE INDEX ON live ((id % 699))", "duplicate key"),
        ("ALTER TABLE live ADD EXCLUDE ((id % 699) WITH =)", "exclusion constraint"),
        ("CREATE INDEX ON live ((1 / (700 - id)))", "division by zero"),
        (
            "ALTER TABLE live ADD UNIQUE (name); INSERT INTO live VALUES (0, 'n700')",
            "duplicate key",
        ),
        (
            "CREATE TABLE parent (LIKE live) PARTITION BY RANGE (id); "
            "ALTER TABLE parent ATTACH PARTITION live FOR VALUES FROM (0) TO (700)",
            "partition constraint",
        ),
    ],
    ids=["check", "unique", "exclusion", "index", "stored", "partition"],
)
def test_an_error_names_its_own_record(db, setup, cause):
    fill(db)
    db.sql(f"CREATE TABLE live (LIKE source INCLUDING ALL); {setup}")
    consume(db)
    assert "offset 699: " in failure(db)
    assert cause in failure(db)
    assert db.rows("SELECT count(*), max(id) FROM live WHERE id > 0") == [(699, 699)]


@pytest.mark.parametrize(
    "setup",
    [
        "ALTER TABLE live ADD n int GENERATED ALWAYS AS (id - 1) STORED",
        "ALTER TABLE live ADD n int DEFAULT rows_so_far()",
        """ALTER TABLE live ADD n int;
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN NEW.n = rows_so_far(); RETURN NEW; END';
           CREATE TRIGGER note BEFORE INSERT ON live FOR EACH ROW EXECUTE FUNCTION note()""",
    ],
    ids=["generated", "volatile default", "trigger"],
)
def test_what_is_computed_sees_all_earlier_rows(db, setup):
    fill(db)
    db.sql(
        f"""CREATE TABLE live (LIKE source INCLUDING ALL);
            CREATE FUNCTION rows_so_far() RETURNS int LANGUAGE sql
                AS 'SELECT coalesce(max(id), 0) FROM live';
            {setup}"""
    )
    consume(db)
    db.flush()
    assert db.value("SELECT count(*) FROM live WHERE n = id - 1") == ROWS


def test_a_deferrable_key_that_is_stored_already_is_updated(db):
    fill(db)
    db.sql("CREATE TABLE live (id int PRIMARY KEY INITIALLY DEFERRED, name text)")
    db.sql("INSERT INTO live VALUES (700, 'old')")
    consume(db)
    assert_in_step(db)
