"""Live tables that share an enum or a composite type with their source, through ALTER TYPE."""

import pytest

from rig.live import FORMATS, assert_in_step, capture


@pytest.mark.parametrize("format", [*FORMATS, "delimited"])
def test_records_from_before_a_type_was_altered_are_read_as_it_is_now(db, format):
    db.sql("""CREATE TYPE hue AS ENUM ('red', 'a "b", c'); CREATE DOMAIN shades AS hue[];
              CREATE TYPE spot AS (gone int, h hue, note text)""")
    columns = "id int PRIMARY KEY, h hue, s shades, p spot, ps spot[]"
    capture(db, columns, format=format, options={"on.rewrite": "announce"})
    if format == "delimited":
        db.sql("CREATE TABLE live (LIKE source INCLUDING ALL)")
    db.sql("""INSERT INTO source (id) VALUES (0);
              INSERT INTO source VALUES (1, 'red', '{red,NULL}', (1, 'red', 'red'),
                                         ARRAY[(2, 'a "b", c', '')::spot, NULL]),
                                        (2, 'a "b", c', '{}', (3, NULL, NULL), '{}')""")
    if format in ("json", "delimited"):
        db.sql("INSERT INTO source (id, s) VALUES (3, '{{red},{NULL}}')")
    changes = [
        "hue RENAME VALUE 'red' TO 'pink'",
        "spot DROP ATTRIBUTE gone, ADD ATTRIBUTE size int",
        "hue ADD VALUE 'blue' BEFORE 'pink'",
        """hue RENAME VALUE 'a "b", c' TO 'red'""",
        "spot RENAME ATTRIBUTE note TO remark",
        "spot ADD ATTRIBUTE more hue",
        "hue RENAME TO colour",
        "colour RENAME VALUE 'pink' TO 'NULL'",
    ]
    for n, change in enumerate(changes, 1):
        db.sql(f"ALTER TYPE {change}")
        db.sql("INSERT INTO source SELECT id + 10 * %s, h, s, p, ps FROM source WHERE id < 9", n)
    db.sql("CREATE TABLE plain (id int PRIMARY KEY, h text)")
    db.sql("SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'plain')")
    assert_in_step(db)
    assert db.column("SELECT h FROM plain WHERE id IN (1, 11) ORDER BY id") == ["red", "pink"]


@pytest.mark.parametrize(("dropped", "added"), [("a", "a int"), ("a", "c int"), ("b", "b date")])
def test_an_attribute_that_is_replaced_takes_no_old_value(db, dropped, added):
    db.sql("CREATE TYPE spot AS (a int, b int)")
    capture(db, "id int PRIMARY KEY, p spot", options={"on.rewrite": "announce"})
    db.sql("INSERT INTO source VALUES (1, (1, 2))")
    db.sql(f"ALTER TYPE spot DROP ATTRIBUTE {dropped}, ADD ATTRIBUTE {added}")
    db.sql("SELECT cdc.consume('s:t', 'live')")
    assert_in_step(db)


def test_a_masked_value_is_not_taken_for_a_label(db):
    db.sql("CREATE TYPE hue AS ENUM ('red', 'reddish')")
    mask = {"h": "truncate:3", "hs": "sha256"}
    capture(
        db, "id int PRIMARY KEY, h hue, hs hue[]", mask=mask, options={"on.rewrite": "announce"}
    )
    db.sql("INSERT INTO source VALUES (1, 'reddish', '{red}')")
    db.sql("ALTER TYPE hue RENAME VALUE 'red' TO 'crimson'; SELECT cdc.consume('s:t', 'live')")
    db.flush()
    assert db.rows("SELECT h, length(hs) FROM live") == [("red", 64)]


def test_a_label_that_is_renamed_under_a_running_consumer(db):
    db.sql("CREATE TYPE hue AS ENUM ('red')")
    capture(db, "id int PRIMARY KEY, h hue", partitions=1, options={"on.rewrite": "announce"})
    db.sql("""CREATE TABLE held (id int PRIMARY KEY, h text);
              CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                  AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
              CREATE TRIGGER hold BEFORE INSERT ON held FOR EACH ROW EXECUTE FUNCTION hold();
              SELECT cdc.consume('s:t', 'held'), cdc.consume('s:t', 'live');
              INSERT INTO source VALUES (1, 'red')""")
    db.flush()

    # The first consumer holds up the worker's turn, in which the second is yet to read.
    db.sql("SELECT pg_advisory_lock(1); INSERT INTO source VALUES (2, 'red')")
    db.wait_for("SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'advisory'")
    db.sql("ALTER TYPE hue RENAME VALUE 'red' TO 'pink'")
    db.sql("SELECT pg_advisory_unlock(1)")
    assert_in_step(db)
