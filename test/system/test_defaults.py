"""With no option set, a consumer that knows only keys, upserts and deletes gets the table."""

import pytest

from rig import replay
from rig.ddl import add, faults, ops_after, partitioned, said, state, versioned
from rig.verify import verify

pytestmark = pytest.mark.usefixtures("stream")

IDENTITY = "SELECT relreplident FROM pg_class WHERE oid = %s::regclass"


def plain_replay(db, topic="s:t"):
    db.flush()
    records = db.read(topic)
    assert "t" not in [record.op for record in records]
    return replay(records)


@pytest.mark.parametrize(
    "columns, arguments, identity",
    [
        ("code text NOT NULL UNIQUE, n int", {}, "i"),
        ("code text PRIMARY KEY DEFERRABLE, n int", {}, "f"),
        ("code text, n int PRIMARY KEY", {"key_columns": ["code"]}, "f"),
        ("code text PRIMARY KEY, n int", {"filter": "n > 0"}, "f"),
        ("code text PRIMARY KEY, n int", {}, "d"),
    ],
)
def test_adding_sets_the_identity_that_it_needs(db, columns, arguments, identity):
    db.sql(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES ('a', 1), ('b', 2)")
    add(db, format="debezium", **arguments)
    assert db.value(IDENTITY, "t") == identity
    assert any("now has REPLICA IDENTITY" in notice for notice in db.notices) == (identity != "d")
    db.sql("DELETE FROM t WHERE n = 1; UPDATE t SET code = 'c'")
    assert plain_replay(db) == db.table("t", "code")
    assert not faults(db)


def test_later_partitions_and_keyless_tables_get_it_too(db):
    db.sql("CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE b (id int)")
    add(db)
    db.sql("CREATE TABLE a PARTITION OF t FOR VALUES IN (1)")
    db.sql("ALTER TABLE t ATTACH PARTITION b DEFAULT")
    assert [db.value(IDENTITY, leaf) for leaf in "ab"] == ["f", "f"]
    assert state(db) == ("replicating", None)
    assert not faults(db)


def test_an_identity_that_would_break_a_publication_is_refused(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, code text, secret text);
              CREATE PUBLICATION p FOR TABLE t (id, code)""")
    with db.raises("55000", "would break a publication"):
        add(db, key_columns=["code"])
    assert db.value(IDENTITY, "t") == "d"


def test_taking_the_identity_away_fails_the_first_change_that_needs_it(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    add(db)
    assert "does not log the key" in said(db, "ALTER TABLE t REPLICA IDENTITY NOTHING")
    assert ops_after(db, "INSERT INTO t VALUES (3)")[1] == "c"
    db.sql("DELETE FROM t WHERE id = 1")
    db.wait_for_state("s:t", "failed")
    db.sql("SELECT cdc.changelog_repair('t')")
    assert plain_replay(db) == db.table("t")


LEAVING = [
    "TRUNCATE t; INSERT INTO t VALUES (2, 'again')",
    "TRUNCATE parent CASCADE",
    "DROP TABLE a",
    "DROP SCHEMA side CASCADE",
    "SET cdc.max_partition_deletes = 1; TRUNCATE t; INSERT INTO t VALUES (2, 'again')",
    "ALTER TABLE t ALTER v TYPE text USING upper(v)",
]


@pytest.mark.parametrize("statement", LEAVING)
def test_rows_that_leave_are_deletes(db, statement):
    db.sql("SELECT cdc.topic_create('s:t', 3)")
    partitioned(db, format="debezium", use_existing_topic=True)
    db.sql("""CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2), (11);
              ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent""")
    db.sql(statement)
    assert plain_replay(db) == db.table("t")
    assert state(db) == ("replicating", None)


@pytest.mark.parametrize("format", ["debezium", "avro", "delimited"])
def test_keys_that_a_rewrite_replaces_are_deleted(db, format):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    add(db, format=format)
    db.sql("ALTER TABLE t ALTER id TYPE int USING id * 2")
    assert verify(db) == (0, 0, 0)


@pytest.mark.parametrize("key, purge", [("PRIMARY KEY", True), ("", False)])
def test_deletes_that_cannot_be_known_fail_the_changelog(db, key, purge):
    db.sql(f"CREATE TABLE t (id int {key}); INSERT INTO t VALUES (1), (2)")
    add(db, format="debezium")
    if purge:
        db.sql("SELECT cdc.stream_purge('s')")
    db.sql("SET cdc.max_partition_deletes = 1; TRUNCATE t")
    db.wait_for_state("s:t", "failed")
    assert "no delete can be sent" in state(db)[1]


def test_a_truncate_by_a_subscription_becomes_deletes(db, server):
    with server.create_database(extension=False) as origin:
        for each in db, origin:
            each.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
        add(db, format="debezium")
        with db.subscription(origin):
            origin.sql("TRUNCATE t; INSERT INTO t VALUES (3)")
            db.wait_for("SELECT max(id) FROM t", equals=3)
    assert plain_replay(db) == db.table("t")


@pytest.mark.parametrize("options", [{"skipped.operations": "t"}, {"on.rewrite": "announce"}])
def test_keeping_rows_downstream_is_a_choice_that_the_doctor_accepts(db, options):
    partitioned(db, format="debezium", options=options)
    assert ops_after(db, "DROP TABLE a")[1] == ""
    assert db.rows("SELECT * FROM cdc.doctor() WHERE NOT ok") == []


def test_a_truncate_record_is_sent_on_request(db):
    partitioned(db, format="debezium", options={"truncate.handling.mode": "record"})
    assert ops_after(db, "TRUNCATE t")[1] == "t"


def test_taking_over_writes_debeziums_defaults_down(db):
    partitioned(db, format="debezium", take_over=True)
    options = db.value("SELECT options FROM cdc.changelog_info('s:t')")
    assert options.items() >= {"on.rewrite": "announce", "skipped.operations": "t"}.items()
    assert ops_after(db, "DROP TABLE a; TRUNCATE t")[1] == ""


@pytest.mark.parametrize("hidden", [{"mask": {"ssn": "redact"}}, {"exclude_columns": ["ssn"]}])
def test_a_hidden_name_and_what_is_generated_from_it_stay_hidden(db, hidden):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, ssn text,
                              a text GENERATED ALWAYS AS (lower(ssn)) STORED);
              INSERT INTO t VALUES (1, 'secret')""")
    add(db, **hidden)
    db.sql("ALTER TABLE t ALTER a DROP EXPRESSION; ALTER TABLE t RENAME ssn TO ssn_old")
    db.sql("ALTER TABLE t ADD ssn text; UPDATE t SET ssn = ssn_old; ALTER TABLE t DROP ssn_old")
    db.sql("ALTER TABLE t ADD b text GENERATED ALWAYS AS (ssn || '') STORED")
    db.sql("ALTER TABLE t DROP ssn CASCADE; ALTER TABLE t ADD ssn text DEFAULT 'secret'")
    db.flush()
    assert not any(b"secret" in record.value for record in db.read("s:t"))

    db.sql("SELECT cdc.changelog_edit('t', mask => '{}', exclude_columns => '{a}')")
    db.sql("ALTER TABLE t ADD c int; INSERT INTO t (id) VALUES (2)")
    assert versioned(db)[-1][1] == {"id": 2, "ssn": "secret", "c": None}


@pytest.mark.parametrize("format", ["json", "debezium", "avro"])
def test_harmless_ddl_on_a_key_keeps_its_bytes(db, format):
    db.sql("""CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id smallint, h hue, PRIMARY KEY
              (id, h));
              INSERT INTO t SELECT g, 'red' FROM generate_series(1, 20) g; SELECT
              cdc.topic_create('s:t', 4)""")
    add(db, format=format, use_existing_topic=True)
    places = {(record.key, record.partition) for record in db.read("s:t")}
    for ddl in (
        "TABLE t ALTER id SET DEFAULT 7",
        "TYPE hue ADD VALUE 'blue'",
        "TABLE t ALTER id TYPE int",
        "TABLE t ALTER id TYPE bigint",
    ):
        assert said(db, f"ALTER {ddl}") == ""
        db.sql("UPDATE t SET id = id")
    db.flush()
    assert {(record.key, record.partition) for record in db.read("s:t")} == places

    db.sql("INSERT INTO t VALUES (70000, 'blue'), (5000000000, 'red')")
    keys = db.flush() or db.column("SELECT (key ->> 'id')::bigint FROM cdc.consume_raw('s:t')")
    assert {70000, 5000000000} < set(keys)
    if format == "debezium":
        [largest] = [r for r in db.read("s:t") if r.key_json["id"] == 5000000000]
        assert b'"int64"' in largest.key
    assert verify(db) == (0, 0, 0)


@pytest.mark.parametrize("before", ["SELECT", "INSERT INTO t VALUES (1)"])
def test_a_primary_key_may_come_later(db, before):
    db.sql("CREATE TABLE t (id int)")
    add(db, format="avro")
    db.sql(f"{before}; ALTER TABLE t ADD PRIMARY KEY (id); INSERT INTO t VALUES (2)")
    assert verify(db) == (0, 0, 0)
    assert state(db) == ("replicating", None)


def test_a_later_inheritance_child_gets_a_notice(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE b (LIKE t)")
    add(db)
    for ddl in "CREATE TABLE a () INHERITS (t)", "ALTER TABLE b INHERIT t":
        assert "inherit from public.t are not captured" in said(db, ddl)
    assert said(db, "ALTER TABLE b NO INHERIT t") == ""


def test_a_hypertable_is_refused_or_fails_before_anything_is_emptied(db):
    """With a stand-in for TimescaleDB, which lists a table, adds chunks and then truncates it."""
    db.sql("""CREATE SCHEMA _timescaledb_catalog; CREATE EXTENSION ltree;
              CREATE TABLE _timescaledb_catalog.hypertable (schema_name name, table_name name);
              ALTER EXTENSION ltree ADD TABLE _timescaledb_catalog.hypertable;
              CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)""")
    add(db)
    db.sql("""INSERT INTO _timescaledb_catalog.hypertable VALUES ('public', 't');
              CREATE TABLE chunk () INHERITS (t); TRUNCATE ONLY t""")
    db.wait_for_state("s:t", "failed")
    assert "hypertable" in state(db)[1]
    assert [record.op for record in db.read("s:t")] == ["r"]
    with db.raises("42809", "hypertable"):
        add(db, topic="s:other")
