"""DDL on captured tables: versions, names, and what stops a changelog."""

from contextlib import suppress

import psycopg
import pytest

from rig import replay
from rig.ddl import add, faults, hiding_changelog, said, state, versioned

FORMATS = ["json", "debezium", "avro", "delimited"]


pytestmark = pytest.mark.usefixtures("stream")


def test_not_null_and_back_in_every_format(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)")
    for name in FORMATS:
        add(db, topic=f"s:{name}", format=name)
    db.sql("INSERT INTO t VALUES (1, 'a')")
    assert not said(db, "ALTER TABLE t ALTER v DROP NOT NULL")
    db.sql("INSERT INTO t VALUES (2, NULL); UPDATE t SET v = 'b' WHERE id = 2")
    assert not said(db, "ALTER TABLE t ALTER v SET NOT NULL")
    db.sql("INSERT INTO t VALUES (3, 'c')")
    db.flush()

    for name in FORMATS:
        assert state(db, f"s:{name}") == ("replicating", None)
        assert [r.headers["cdc.version"] for r in db.read(f"s:{name}")] == ["1", "2", "2", "3"]
    for name in FORMATS[:3]:
        values = db.column("SELECT value #>> '{after,v}' FROM cdc.consume_raw(%s)", f"s:{name}")
        assert values == ["a", None, "b", "c"]


@pytest.mark.parametrize("delay", ["none", "bucket", "capture off"])
def test_each_record_has_the_definition_of_its_time(db, delay):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int)")
    add(db, pause=delay == "bucket")
    if delay == "capture off":
        db.server.set({"cdc.enabled": "off"})
        db.wait_for("SELECT NOT bool_or(active) FROM pg_replication_slots")
    db.sql("""BEGIN;
              INSERT INTO t VALUES (1, 1);
              ALTER TABLE t RENAME a TO b;
              INSERT INTO t VALUES (2, 2);
              SAVEPOINT s; ALTER TABLE t ADD gone int; INSERT INTO t VALUES (9); ROLLBACK TO s;
              INSERT INTO t VALUES (3, 3);
              ALTER TABLE t ADD c text;
              INSERT INTO t VALUES (4, 4, 'x');
              COMMIT""")
    db.sql("ALTER TABLE t DROP b; INSERT INTO t VALUES (5, 'y')")
    db.sql("DROP TABLE t")
    db.server.set({"cdc.enabled": None})
    if delay == "bucket":
        db.flush()
        db.sql("SELECT cdc.changelog_resume(changelog => 's:t')")

    assert versioned(db) == [
        (1, {"id": 1, "a": 1}),
        (2, {"id": 2, "b": 2}),
        (2, {"id": 3, "b": 3}),
        (3, {"id": 4, "b": 4, "c": "x"}),
        (4, {"id": 5, "c": "y"}),
    ]
    assert state(db)[0] == "dropped"


def test_changelog_follows_the_table_and_not_its_name(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE SCHEMA a")
    add(db)
    db.sql("ALTER TABLE t RENAME TO u; ALTER TABLE u SET SCHEMA a; ALTER SCHEMA a RENAME TO b")
    db.sql("INSERT INTO b.u VALUES (1)")
    assert versioned(db) == [(4, {"id": 1})]
    assert db.read("s:t")[0].json["source"]["table"] == "u"
    assert db.rows("SELECT source, last_error FROM cdc.changelog_list()") == [("b.u", None)]

    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2)")
    assert "taken the name public.t" in state(db)[1]
    assert versioned(db) == [(4, {"id": 1})]
    db.sql("DROP TABLE t")
    assert state(db) == ("replicating", None)


@pytest.mark.parametrize("leave", ["DROP TABLE t", "ALTER TABLE t RENAME TO old"])
def test_swapped_table_is_reported_and_moved_to(db, leave):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE next (LIKE t INCLUDING ALL)")
    add(db)
    db.sql("INSERT INTO t VALUES (7); INSERT INTO next VALUES (1)")
    db.sql(f"{leave}; ALTER TABLE next RENAME TO t")
    db.sql("INSERT INTO t VALUES (2)")
    db.flush()
    assert state(db)[0] == ("dropped" if "DROP" in leave else "replicating")
    assert "taken the name public.t" in state(db)[1]
    assert "taken the name" in str(db.rows("SELECT detail FROM cdc.doctor() WHERE NOT ok"))
    with db.raises("55006", "has a changelog"):
        db.sql("SELECT cdc.catalog_unregister('t')")

    db.sql("SELECT cdc.changelog_move('s:t', 't')")
    db.flush()
    assert state(db) == ("replicating", None)
    assert replay(db.read("s:t")) == db.table("t")
    assert not faults(db)


def test_schema_changes_come_before_their_records(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add(db, options={"include.schema.changes": True})
    db.sql("INSERT INTO t VALUES (1)")
    db.sql("ALTER TABLE t ADD a int; INSERT INTO t VALUES (2)")
    db.sql("BEGIN; ALTER TABLE t ADD gone int; ROLLBACK")
    db.sql("ALTER TABLE t ADD b int DEFAULT 1")
    db.flush()
    db.sql("DROP TABLE t")
    db.flush()

    changes = db.read("s:schema-changes")
    history = db.rows("SELECT version, change, definition FROM cdc.catalog_history('t')")
    assert [(c.json["version"], c.json["change"], c.json["definition"]) for c in changes] == history
    assert [c.json["rows"] for c in changes] == ["unchanged", "unchanged", "copy", "unchanged"]
    assert changes[0].key_json == {"topic": "t", "table": "public.t", "version": 1}
    for record in db.read("s:t"):
        change = changes[int(record.headers["cdc.version"]) - 1]
        assert change.position.split("-")[1] <= record.position.split("-")[1]


def test_schema_changes_hide_what_the_changelog_hides(db):
    db.sql("""CREATE TYPE level AS ENUM ('secret-label');
              CREATE TABLE t (id int, m text DEFAULT 'secret-m', x text DEFAULT 'secret-x',
                              e level, shown text DEFAULT 'plain') PARTITION BY LIST (m)""")
    add(db, mask={"m": "redact", "e": "redact"}, exclude_columns=["x"])
    db.sql("SELECT cdc.changelog_edit('t', options => %s)", {"include.schema.changes": True})
    db.sql("CREATE TABLE leaf PARTITION OF t FOR VALUES IN ('secret-bound')")
    db.sql("ALTER TABLE t RENAME x TO y; ALTER TABLE t ALTER y SET DEFAULT 'secret-y'")
    db.flush()

    changes = db.read("s:schema-changes")
    assert [change.json["version"] for change in changes] == [1, 2, 3, 4]
    assert not any(b"secret" in change.value for change in changes)
    columns = changes[-1].json["definition"]["columns"]
    assert [column["name"] for column in columns] == ["id", "m", "e", "shown"]
    assert columns[1]["masked"] and "plain" in columns[3]["default"]


def test_renames_do_not_unmask(db):
    hiding_changelog(db)
    db.sql("""ALTER TABLE t RENAME card TO tmp; ALTER TABLE t RENAME note TO card;
              ALTER TABLE t RENAME tmp TO note; ALTER TABLE t RENAME pin TO "P";
              ALTER TABLE t RENAME n TO "order";
              INSERT INTO t VALUES (1, 'secret', 'secret', 'plain', 1), (2, '', '', '', 0)""")
    [(_, row)] = versioned(db)
    assert row.keys() == {"id", "note", "card", "order"}
    assert row["card"] == row["note"] == "********"  # the one by its name, the other by its past

    assert not said(db, """ALTER TABLE t DROP note, DROP "P"; INSERT INTO t VALUES (3, 'x', 1)""")
    assert versioned(db)[-1][1] == {"id": 3, "card": "********", "order": 1}


def test_ddl_in_an_event_trigger_does_not_unmask(db):
    hiding_changelog(db)
    db.sql("""CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$
              BEGIN
                  IF NOT EXISTS (SELECT FROM pg_attribute WHERE attname = 'audited') THEN
                      ALTER TABLE t ADD audited int;
                  END IF;
              END $$;
              CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit()""")
    db.sql("ALTER TABLE t RENAME card TO number")
    db.sql("INSERT INTO t VALUES (1, 'secret', 'secret', 'plain', 1)")
    [(_, row)] = versioned(db)
    assert "number" in row and "secret" not in str(row)
    assert state(db) == ("replicating", None)
    assert not faults(db)


@pytest.mark.parametrize("jobs", [1, 3])
def test_restore_adds_no_version_and_does_not_unmask(db, server, tmp_path, jobs):
    hiding_changelog(db)
    db.sql("""ALTER TABLE t RENAME card TO number;
              CREATE TABLE p (id int PRIMARY KEY, u int NOT NULL) PARTITION BY RANGE (id);
              CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
              CREATE UNIQUE INDEX p1_u ON p1 (id, u);
              ALTER TABLE p1 REPLICA IDENTITY USING INDEX p1_u;
              CREATE TABLE r (id serial PRIMARY KEY REFERENCES p, u int NOT NULL UNIQUE);
              ALTER TABLE r REPLICA IDENTITY USING INDEX r_u_key;
              CREATE TABLE gone (id int PRIMARY KEY);
              SELECT cdc.catalog_snapshot('r')""")
    add(db, "p", "s:p")
    add(db, "gone", "s:gone")
    db.sql("DROP TABLE gone")
    db.run("pg_dump", "-Fc", "-f", tmp_path / "dump")

    with server.create_database(extension=False) as copy:
        done = copy.run("pg_restore", f"--jobs={jobs}", "-d", copy.name, tmp_path / "dump")
        assert not done.stderr
        for query in (
            "SELECT * FROM cdc.catalog_list()",
            "SELECT copy_id, misfit, divergence, lost_reason FROM cdc.changelog ORDER BY topic_id",
        ):
            assert copy.rows(query) == db.rows(query)
        assert not faults(copy)

        copy.sql("ALTER TABLE t RENAME number TO pan")
        copy.sql("SELECT cdc.changelog_resync('t')")
        copy.sql("INSERT INTO t VALUES (1, 'secret', 'secret', 'plain', 1)")
        copy.wait_for("SELECT count(*) > 0 FROM cdc.topic_read('s:t') WHERE value ~~ '%plain%'")
        row = copy.read("s:t")[-1].json["after"]
        assert row.keys() == {"id", "pan", "note", "n"} and "secret" not in str(row)


@pytest.mark.parametrize("table", ["t", "leaf"])
def test_unlogged_is_lost_until_a_resync(db, table):
    if table == "t":
        db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    else:
        db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
                  CREATE TABLE leaf PARTITION OF t DEFAULT""")
    add(db)
    warning = said(db, f"ALTER TABLE {table} SET UNLOGGED")
    assert warning.startswith("WARNING") and "changelog_resync" in warning
    db.sql(f"INSERT INTO t VALUES (1); ALTER TABLE {table} SET LOGGED")
    assert state(db)[0] == "lost" and f"public.{table} is unlogged" in state(db)[1]

    db.sql("SELECT cdc.changelog_resync('t')")
    db.flush()
    assert replay(db.read("s:t")) == {(1,): {"id": 1}}


def test_a_foreign_partition_is_lost_until_it_leaves(db):
    db.sql("""CREATE TABLE t (n int) PARTITION BY LIST (n);
              CREATE FOREIGN DATA WRAPPER idle; CREATE SERVER nowhere FOREIGN DATA WRAPPER idle""")
    add(db)
    warning = said(db, "CREATE FOREIGN TABLE far PARTITION OF t DEFAULT SERVER nowhere")
    assert "public.far is a foreign table" in warning and state(db)[0] == "lost"
    with db.raises("42809", "foreign table"):
        db.sql("SELECT cdc.changelog_resync('t')")
    db.sql("DROP FOREIGN TABLE far; SELECT cdc.changelog_resync('t')")
    db.flush()
    assert state(db) == ("replicating", None)


@pytest.mark.parametrize(
    "arguments, ddl, cause",
    [
        ({}, "DROP id", "key"),
        ({}, "RENAME id TO other", "key"),
        ({}, "DROP CONSTRAINT t_pkey", "key"),
        ({"key_columns": ["n"]}, "DROP n", '"n"'),
        ({"filter": "n IS NULL"}, "DROP n", '"n"'),
        ({"columns": ["id"]}, "DROP id", '"id"'),
    ],
)
def test_losing_what_the_changelog_needs_is_loud(db, arguments, ddl, cause):
    db.sql("""CREATE TABLE t (id serial PRIMARY KEY, n int, v text);
              ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t (v) VALUES ('first')""")
    add(db, **arguments)
    db.flush()
    warning = said(db, f"ALTER TABLE t {ddl}")
    assert "WARNING" in warning and "s:t" in warning and cause in warning
    assert cause in state(db)[1]
    db.sql("INSERT INTO t (v) VALUES ('x')")
    db.wait_for_state("s:t", "failed")
    assert [record.op for record in db.read("s:t")] == ["r"]


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_an_index_becomes_the_key(db, how):
    db.sql("CREATE TABLE t (id int NOT NULL); INSERT INTO t VALUES (1)")
    add(db)
    db.flush()
    assert not said(db, f"CREATE INDEX {how} ON t (id)")
    assert "now has a key" in said(db, f"CREATE UNIQUE INDEX {how} u ON t (id)")
    db.flush()
    assert state(db) == ("replicating", None)
    assert db.read("s:t")[-1].key_json == {"id": 1}


def test_mending_in_time_clears_the_remark(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    add(db, filter="n > 0")
    assert "REPLICA IDENTITY FULL" in said(db, "ALTER TABLE t REPLICA IDENTITY DEFAULT")
    assert "filter" in state(db)[1]
    assert not said(db, "ALTER TABLE t REPLICA IDENTITY FULL")
    assert state(db) == ("replicating", None)

    db.sql("ALTER TABLE t DROP n")
    db.sql("SELECT cdc.changelog_edit('t', filter => '')")
    db.sql("INSERT INTO t VALUES (1)")
    assert versioned(db) == [(4, {"id": 1})]
    assert state(db) == ("replicating", None)


def test_a_failed_changelog_takes_a_new_filter(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    add(db, filter="n > 0")
    db.sql("ALTER TABLE t DROP n; INSERT INTO t VALUES (1), (2)")
    db.wait_for_state("s:t", "failed")
    db.sql("SELECT cdc.changelog_edit('t', filter => 'id > 1'), cdc.changelog_resync('t')")
    assert versioned(db) == [(2, {"id": 2})]


def test_replica_identity_is_checked_on_later_leaves(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
              ALTER TABLE t REPLICA IDENTITY FULL; CREATE TABLE b (LIKE t)""")
    add(db)
    warning = said(db, "CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)")
    assert "ALTER TABLE public.a REPLICA IDENTITY FULL" in warning
    assert not said(db, "ALTER TABLE a REPLICA IDENTITY FULL")
    assert "public.b" in said(db, "ALTER TABLE t ATTACH PARTITION b FOR VALUES FROM (10) TO (20)")


def test_partition_keys_are_recorded_as_the_server_spells_them(db):
    for number, key in enumerate(
        [
            'RANGE (n, "Odd one")',
            "HASH (v)",
            "LIST ((t2))",
            "LIST (v text_pattern_ops)",
            'LIST (v COLLATE "C")',
            "RANGE (n, (n + 1))",
            'RANGE (lower(v) COLLATE "C" text_pattern_ops, (n::int8), abs(n))',
        ]
    ):
        db.sql(f'CREATE TABLE t{number} (n int, "Odd one" date, v varchar(9)) PARTITION BY {key}')
        db.sql(f"SELECT cdc.catalog_snapshot('t{number}')")
        query = f"SELECT definition ->> 'partition_key' FROM cdc.catalog_history('t{number}')"
        assert db.value(query) == db.value(f"SELECT pg_get_partkeydef('t{number}'::regclass)")


def test_ddl_stands_when_it_cannot_be_recorded(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add(db)
    db.sql("ALTER TABLE cdc.table_version ADD CONSTRAINT broken CHECK (version = 1)")
    assert "could not record" in said(db, "ALTER TABLE t ADD a int")
    db.sql("INSERT INTO t VALUES (1, 1)")
    assert state(db)[0] == "lost"
    assert "add column a" in faults(db)[0][2]

    db.sql("ALTER TABLE cdc.table_version DROP CONSTRAINT broken")
    db.sql("SELECT cdc.changelog_resync('t')")
    assert versioned(db)[-1] == (2, {"id": 1, "a": 1})
    assert not faults(db)


@pytest.mark.parametrize("ddl", ["SET UNLOGGED", "DROP n", f"RENAME n TO {'n' * 63}"])
def test_ddl_stands_when_the_changelog_has_no_room_left(db, ddl):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    for length in range(7490, 0, -10):
        with suppress(psycopg.errors.ProgramLimitExceeded):
            add(db, filter=f"n > 0 --{'x' * length}")
            break
    assert said(db, f"ALTER TABLE t {ddl}").startswith("WARNING")
    assert state(db)[1]
    assert db.column("""SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid IN
                        ('cdc.changelog'::regclass, 'cdc.changelog_draft'::regclass)""") == [0, 0]


def test_ddl_by_a_role_without_rights_on_the_stream(db):
    db.sql("""CREATE ROLE plain LOGIN; CREATE TABLE t (id int PRIMARY KEY);
              ALTER TABLE t OWNER TO plain; INSERT INTO t VALUES (1)""")
    add(db, options={"include.schema.changes": True})
    db.sql("REVOKE USAGE ON SCHEMA cdc FROM PUBLIC")
    with db.session("plain") as plain:
        plain.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; ALTER TABLE t ADD a int DEFAULT 1; COMMIT")
    assert versioned(db)[-1] == (2, {"id": 1, "a": 1})
    assert db.column("SELECT changed_by FROM cdc.catalog_history('t')") == ["postgres", "plain"]


def test_ddl_on_other_tables_writes_and_locks_nothing_of_ours(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add(db)
    db.sql("""BEGIN; CREATE TABLE other (id int PRIMARY KEY); ALTER TABLE other ADD a int DEFAULT 1;
              ALTER TABLE other RENAME TO another; TRUNCATE another; DROP TABLE another""")
    assert not db.rows("""SELECT relname FROM pg_locks JOIN pg_class ON oid = relation
                          WHERE pid = pg_backend_pid() AND relnamespace = 'cdc'::regnamespace""")
    db.sql("COMMIT")


def test_avro_on_kafka_goes_on_through_ddl(db, kafka, registry):
    stream = kafka.unique()
    db.sql("SELECT cdc.gateway_create('g', %s, schema_registry => %s)", kafka.brokers, registry.url)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'g')", stream)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)")
    add(db, topic=f"{stream}:t", format="avro", options={"include.schema.changes": True})
    for key, ddl in enumerate(["ALTER v DROP NOT NULL", "ALTER v SET NOT NULL", "ADD n int"]):
        db.sql(f"ALTER TABLE t {ddl}; INSERT INTO t VALUES ({key}, 'x')")
    db.flush()

    assert [r.headers["cdc.version"] for r in kafka.read(f"{stream}.t")] == ["2", "3", "4"]
    assert [r.json["version"] for r in kafka.read(f"{stream}.schema-changes")] == [1, 2, 3, 4]
    rows = db.column("SELECT value -> 'after' FROM cdc.consume_raw(%s)", f"{stream}:t")
    assert rows == [{"id": 0, "v": "x"}, {"id": 1, "v": "x"}, {"id": 2, "v": "x", "n": None}]
