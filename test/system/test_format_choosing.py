"""Choosing what leaves the database: columns, keys, filters and masks."""

import hashlib

import pytest

from rig import replay
from rig.decoding import AvroReader

FORMATS = ["json", "debezium", "avro", "delimited"]


@pytest.fixture(autouse=True)
def people(db):
    db.sql("""
        CREATE TYPE hue AS ENUM ('red', 'blue');
        CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE TABLE t (id positive PRIMARY KEY, team hue, n int, note text);
        ALTER TABLE t REPLICA IDENTITY FULL;
        SELECT cdc.stream_create('s')""")


def add(db, topic="s:t", table="t", **arguments):
    named = "".join(f", {name} => %s" for name in arguments)
    db.sql(f"SELECT cdc.changelog_add(%s, %s{named})", table, topic, *arguments.values())


def last_error(db, topic="s:t"):
    return db.value("SELECT last_error FROM cdc.changelog_list() WHERE changelog = %s", topic)


def test_columns_and_key_columns(db):
    db.sql("INSERT INTO t VALUES (1, 'red', 2, 'x')")
    add(db, "s:only", columns=["note", "id"])
    add(db, "s:but", exclude_columns=["team", "n"])
    add(db, "s:keyed", key_columns=["note", "n"], exclude_columns=["id"])
    db.flush()
    db.sql("ALTER TABLE t ADD later int; UPDATE t SET later = 3")
    db.flush()

    assert db.read("s:only")[-1].json["after"] == {"id": 1, "note": "x"}
    assert db.read("s:but")[-1].json["after"] == {"id": 1, "note": "x", "later": 3}
    assert [record.key for record in db.read("s:keyed")] == [b'{"note":"x","n":2}'] * 2


def test_bad_choices_are_refused(db):
    for arguments, sqlstate, *texts in [
        ({"columns": ["id", "Note"]}, "42703", '"Note"', "columns"),
        ({"exclude_columns": ["ctid"]}, "42703", '"ctid"'),
        ({"exclude_columns": ["id"]}, "22023", 'key column "id"', "sha256"),
        ({"columns": ["note"]}, "22023", 'key column "id"'),
        ({"key_columns": ["n", "n"]}, "42701", "twice"),
        ({"mask": {"nope": "redact"}}, "42703", '"nope"'),
        ({"mask": {"note": "md5"}}, "22023", '"md5"', "truncate:N"),
        ({"mask": {"note": "truncate:-1"}}, "22023", '"truncate:-1"'),
        ({"mask": {"note": None}}, "22023", '"note"'),
        ({"mask": {"id": "redact"}}, "22023", 'key column "id"', "sha256"),
    ]:
        with db.raises(sqlstate, *texts):
            add(db, **arguments)
    assert db.rows("SELECT * FROM cdc.changelog_list()") == []


def test_a_filter_is_the_same_for_copy_and_stream(db):
    db.sql("INSERT INTO t VALUES (1, 'red'), (2, 'blue'), (3, NULL)")
    add(db, filter="team = 'red' AND id IN (1, 2, 4, 5) -- ours")
    db.flush()
    db.sql("""
        INSERT INTO t VALUES (4, 'red'), (5, 'blue');
        UPDATE t SET n = 1 WHERE id < 3;
        UPDATE t SET team = 'blue' WHERE id = 1;
        UPDATE t SET team = 'red' WHERE id = 2;
        DELETE FROM t WHERE id > 3""")
    db.flush()

    records = db.read("s:t")
    assert [f"{r.op}{r.key_json['id']}" for r in records] == ["r1", "c4", "u1", "d1", "c2", "d4"]
    assert replay(records) == {(2,): db.table("t")[2,]}


def test_a_filter_reads_an_unchanged_toast_value(db):
    db.sql("ALTER TABLE t ALTER note SET STORAGE EXTERNAL")
    db.sql(
        "INSERT INTO t VALUES (1, 'red', 0, repeat('a', 9000)), (2, 'red', 0, repeat('b', 9000))"
    )
    add(db, filter="note LIKE 'a%'")
    db.flush()
    db.sql("UPDATE t SET n = 1")
    db.flush()
    assert [(r.op, r.key_json["id"]) for r in db.read("s:t")] == [("r", 1), ("u", 1)]


def test_a_filter_is_one_immutable_built_in_condition(db):
    db.sql("""
        CREATE FUNCTION trap(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN RAISE 'ran'; END$$;
        CREATE FUNCTION pg_catalog.inside(int) RETURNS bool IMMUTABLE RETURN true;
        CREATE DOMAIN trapped AS int CHECK (trap(VALUE));
        ALTER TABLE t ADD list trapped[], ADD at timestamptz""")
    for condition, sqlstate, text in [
        ("public.trap(n)", "0A000", "user-defined"),
        ("trap(n)", "42883", "trap"),
        ("inside(n)", "0A000", "user-defined function"),
        ("'{1}'::public.trapped[] IS NULL", "0A000", "user-defined"),
        ("list = '{1}'", "0A000", "user-defined type"),
        ("random() < 0.5", "0A000", "not immutable"),
        ("note = current_user", "0A000", "not immutable"),
        ("at > 'today'", "0A000", "not immutable"),
        ("at > E' 12:00 Today'", "0A000", "not immutable"),
        ("at = ANY ($${2020-01-01, now}$$)", "0A000", "not immutable"),
        ("at <@ '[yesterday,)'::tstzrange", "0A000", "not immutable"),
        ("n IN (SELECT 1)", "0A000", "subquery"),
        ("t.n = 1", "0A000", "qualified"),
        ("count(*) > 0", "42803", "aggregate"),
        ("n", "42804", "boolean"),
        ("xmin = 1", "42703", "xmin"),
        ("n = $1", "42P02", "$1"),
        ("true FROM pg_class", "42601", "one condition"),
        ("true, false", "42601", "one condition"),
        ("true; SELECT 1", "42601", "syntax error"),
        ("true) OR (false", "42601", "syntax error"),
    ]:
        with db.raises(sqlstate, text):
            add(db, filter=condition)
    add(db, filter="note <> 'today' AND at > '2020-01-01 America/Asuncion'")


def test_a_filter_needs_its_columns_logged(db):
    db.sql("ALTER TABLE t REPLICA IDENTITY DEFAULT")
    add(db, "s:inserts", filter="n > 0", options={"skipped.operations": "u,d"})
    add(db, "s:by_key", filter="id > 1")
    db.flush()
    db.sql("""INSERT INTO t (id, n) VALUES (1, 1), (2, 0);
              UPDATE t SET n = 5; UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2""")
    db.flush()
    assert [f"{r.op}{r.key_json['id']}" for r in db.read("s:inserts")] == ["c1"]
    assert [f"{r.op}{r.key_json['id']}" for r in db.read("s:by_key")] == ["c2", "u2", "c3", "d2"]

    identity = "SELECT relreplident FROM pg_class WHERE relname = 't'"
    assert db.value(identity) == "d"
    add(db, filter="n > 0")
    assert db.value(identity) == "f"


def test_an_error_in_a_filter_fails_that_changelog_alone(db, server):
    add(db, filter="note::int > 0")
    add(db, "s:other")
    db.flush()
    db.sql("INSERT INTO t (id, note) VALUES (1, 'sec' || 'ret'), (2, '2')")
    db.wait_for_state("s:t", "failed")
    db.wait_for("SELECT count(*) FROM cdc.topic_read('s:other')", equals=2)

    assert "could not evaluate the filter: invalid input syntax" in last_error(db)
    assert "secret" not in last_error(db) and '"secret"' not in server.log()
    db.sql("SELECT cdc.changelog_skip('t', 's:t')")
    db.flush()
    assert [record.key_json for record in db.read("s:t")] == [{"id": 2}]


def test_masks(db):
    db.sql("INSERT INTO t VALUES (1, 'red', 5, '😀éabc'), (2, NULL, NULL, NULL)")
    mask = {"id": "sha256", "team": "redact", "n": "truncate:9", "note": "truncate:3"}
    add(db, mask=mask, options={"mask.salt": "pepper"})
    add(db, "s:own_salt", mask=mask)
    db.flush()

    first, second = (hashlib.sha256(text).hexdigest() for text in (b"pepper1", b"pepper2"))
    assert replay(db.read("s:t")) == {
        (first,): {"id": first, "team": "********", "n": "5", "note": "😀éa"},
        (second,): {"id": second, "team": None, "n": None, "note": None},
    }
    assert db.read("s:own_salt")[0].key_json["id"] not in (first, hashlib.sha256(b"1").hexdigest())


def test_a_hidden_value_appears_nowhere(db):
    db.sql("""
        CREATE TYPE level AS ENUM ('secret level');
        CREATE TABLE hidden (id text PRIMARY KEY DEFAULT 'secret key', a level NOT NULL,
                             b text NOT NULL DEFAULT 'secret default', c text DEFAULT 'secret too');
        INSERT INTO hidden (a) VALUES ('secret level')""")
    mask = {"id": "sha256", "a": "sha256", "b": "redact"}
    for format in FORMATS:
        add(db, f"s:{format}", "hidden", format=format, mask=mask, exclude_columns=["c"])
    db.flush()
    db.sql("UPDATE hidden SET id = 'secret 2'")
    db.sql("ALTER TABLE hidden REPLICA IDENTITY FULL")
    db.sql("ALTER TABLE hidden RENAME b TO x; ALTER TABLE hidden RENAME c TO b")
    db.sql("UPDATE hidden SET id = 'secret 3'; DELETE FROM hidden")
    db.flush()

    for format in FORMATS:
        records = db.read(f"s:{format}")
        assert len(records) >= 6 and "secret" not in repr(records)
    record = db.read("s:avro")[0]
    assert AvroReader(db)(record.value)["after"]["b"] == "********"
    assert "secret" not in repr(db.column("SELECT schema FROM cdc.topic_schema"))


def test_a_hidden_value_is_in_no_bucket_skipped_record_or_log(db, server, kafka):
    stream = kafka.unique()
    since = server.log_position()
    db.sql("SELECT cdc.gateway_create('k', %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'k')", stream)
    db.sql("CREATE TABLE hidden (id text PRIMARY KEY, a text, b text, big text)")
    db.sql("ALTER TABLE hidden REPLICA IDENTITY FULL")
    mask = {"id": "sha256", "a": "truncate:3"}
    add(db, f"{stream}:t", "hidden", mask=mask, exclude_columns=["b"], pause=True)
    db.flush()
    db.sql("INSERT INTO hidden VALUES ('secret', 'secret', 'secret', repeat('x', 2000000))")
    db.sql("INSERT INTO hidden VALUES ('secret 2', 'secret', 'secret', 'plain')")
    db.flush()
    db.sql("SELECT cdc.changelog_resume('hidden')")
    db.wait_for_state(f"{stream}:t", "failed")
    db.sql("SELECT cdc.changelog_skip('hidden')")
    db.flush()

    [skipped] = db.rows("SELECT * FROM cdc.skipped_records")
    [from_bucket] = kafka.read(f"{stream}.t")
    for shown in (repr(skipped), repr(from_bucket)):
        assert '"a":"sec"' in shown and "secret" not in shown
    assert "has failed" in server.log(since) and "secret" not in server.log(since)


def test_a_hidden_column_that_is_renamed_unseen_stops_the_changelog(db):
    add(db, exclude_columns=["note"])
    db.flush()
    db.sql("UPDATE pg_attribute SET attname = 'x' WHERE attrelid = 't'::regclass AND attnum = 4")
    db.sql("INSERT INTO t (id, x) VALUES (1, 'secret')")
    db.wait_for_state("s:t", "failed")
    assert '"note"' in last_error(db)
    assert db.read("s:t") == []
