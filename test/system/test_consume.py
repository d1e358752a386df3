"""Live tables that follow a changelog."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.live import (
    FORMATS,
    LARGE,
    assert_in_step,
    capture,
    columns_of,
    consumer,
    contents,
    failure,
)


@pytest.mark.parametrize("format", FORMATS)
def test_a_missing_table_is_created_and_follows(db, format):
    capture(
        db,
        'a text, b int, "Odd name" varchar(9), n numeric(5, 2), PRIMARY KEY (b, a)',
        format=format,
    )
    assert db.value("SELECT cdc.consume('s:t', 'live')::text") == "live"
    assert columns_of(db, "live") == columns_of(db, "source")
    key = """SELECT pg_get_constraintdef(oid) FROM pg_constraint
             WHERE conrelid = 'live'::regclass AND contype = 'p'"""
    assert db.value(key) == "PRIMARY KEY (b, a)"

    db.sql("INSERT INTO source SELECT 'k', g, 'v' || g, g / 4.0 FROM generate_series(1, 50) g")
    db.sql("UPDATE source SET n = NULL WHERE b < 9; DELETE FROM source WHERE b % 7 = 0")
    db.sql("UPDATE source SET a = 'moved' WHERE b % 5 = 0")
    assert_in_step(db)
    row = consumer(db)
    assert (row["topic"], row["state"], row["lag"], row["last_error"]) == (
        "s:t",
        "running",
        0,
        None,
    )


@pytest.mark.parametrize("format", FORMATS)
def test_unchanged_toast_values_survive_updates_and_key_changes(db, format):
    capture(db, "id int PRIMARY KEY, n int, body text, raw bytea, doc jsonb", format=format)
    db.sql(
        f"""INSERT INTO source SELECT g, 0, v, convert_to(v, 'UTF8'), to_jsonb(v)
            FROM generate_series(1, 9) g, {LARGE} large (v)"""
    )
    db.sql("SELECT cdc.consume('s:t', 'live')")
    db.sql("UPDATE source SET n = 1; UPDATE source SET id = id + 100 WHERE id > 2")
    db.sql("UPDATE source SET body = '__debezium_unavailable_value' WHERE id = 1")
    assert_in_step(db)


@pytest.mark.parametrize("format", FORMATS)
def test_partitions_are_applied_in_the_order_of_the_source(db, format):
    capture(db, "id int PRIMARY KEY, name text UNIQUE", partitions=5, format=format)
    fill = "INSERT INTO source SELECT g + %s, 'n' || g FROM generate_series(1, 40) g"
    for round in range(3):
        db.sql("TRUNCATE source")
        db.sql(fill, 100 * round)
        db.sql("DELETE FROM source")
        db.sql(fill, 100 * round + 50)
    db.sql("CREATE TABLE live (LIKE source INCLUDING ALL); SELECT cdc.consume('s:t', 'live')")
    assert_in_step(db)
    db.sql("TRUNCATE source; INSERT INTO source VALUES (1, 'after')")
    assert_in_step(db)


@pytest.mark.parametrize("format", FORMATS)
def test_columns_are_added_renamed_and_widened(db, format):
    capture(db, "id int PRIMARY KEY, name text, price numeric(5, 1)", format=format)
    db.sql("INSERT INTO source VALUES (1, 'one', 1.5); SELECT cdc.consume('s:t', 'live')")
    db.flush()
    db.sql(
        "ALTER TABLE source ADD born date; INSERT INTO source VALUES (2, 'two', 2, '2001-02-03')"
    )
    db.sql("ALTER TABLE source RENAME name TO title; INSERT INTO source VALUES (3, 'three')")
    db.sql("ALTER TABLE source ALTER price TYPE numeric(9, 3)")
    db.sql("INSERT INTO source VALUES (4, 'four', 1234.567)")
    assert_in_step(db)
    assert columns_of(db, "live") == columns_of(db, "source")

    db.sql("ALTER TABLE source DROP born; SELECT cdc.consume('s:t', 'late')")
    db.flush()
    assert contents(db, "late") == contents(db, "source")


@pytest.mark.parametrize("format", FORMATS)
def test_a_compacted_topic_through_truncates_and_a_reset(db, format):
    db.sql("CREATE TABLE source (id int PRIMARY KEY, name text)")
    db.sql(
        """SELECT cdc.stream_create('s', 3, compact => true),
                  cdc.changelog_add('source', 's:t', format => %s, options => %s),
                  cdc.consume('s:t', 'live')""",
        *(format, {"truncate.handling.mode": "record"}),
    )
    db.flush()
    db.sql("INSERT INTO source SELECT generate_series(1, 20); TRUNCATE source")
    db.sql("INSERT INTO source SELECT generate_series(15, 30); DELETE FROM source WHERE id > 25")
    db.sql("UPDATE source SET id = -id WHERE id % 2 = 0")
    assert_in_step(db)
    db.sql("INSERT INTO live VALUES (99); SELECT cdc.changelog_resync('source', reset => true)")
    assert_in_step(db)


def test_a_table_follows_what_is_chosen(db):
    db.sql(
        """CREATE TABLE source (id int PRIMARY KEY, n int, pin int, secret text);
           ALTER TABLE source REPLICA IDENTITY FULL; SELECT cdc.stream_create('s', 3);
           SELECT cdc.changelog_add('source', 's:t', filter => 'n > 0 AND id < 50',
                                    exclude_columns => '{secret}');
           SELECT cdc.consume('s:t', 'live')"""
    )
    db.sql("INSERT INTO source SELECT g, g % 2, g, 's' FROM generate_series(1, 4) g")
    db.flush()
    db.sql("UPDATE source SET n = 1 - n WHERE id < 3; UPDATE source SET id = 77 WHERE id = 3")
    db.flush()
    assert db.rows("SELECT * FROM live") == [(2, 1, 2)]
    db.sql("SELECT cdc.changelog_edit('source', mask => %s)", {"pin": "truncate:1"})
    db.sql("UPDATE source SET pin = -12 WHERE id = 2")
    db.flush()
    assert db.rows("SELECT * FROM live") == [(2, 1, "-")]


def test_a_keyless_table_is_matched_by_its_old_rows(db):
    capture(db, "n int, doc json", partitions=2)
    db.sql("ALTER TABLE source REPLICA IDENTITY FULL; SELECT cdc.consume('s:t', 'live')")
    db.sql("""INSERT INTO source VALUES (1, '{}'), (1, '{}'), (NULL, '[]'), (2, NULL)""")
    db.sql("DELETE FROM source WHERE ctid = '(0,1)'; UPDATE source SET n = 7 WHERE n IS NULL")
    assert_in_step(db)


@pytest.mark.parametrize(
    "arguments", [{"format": "delimited"}, {"options": {"envelope": "row"}}], ids=str
)
def test_changelogs_without_an_envelope(db, arguments):
    capture(db, "a text, b int, n int, body text, PRIMARY KEY (a, b)", **arguments)
    db.sql("CREATE TABLE live (LIKE source INCLUDING ALL); SELECT cdc.consume('s:t', 'live')")
    db.sql(
        f"""INSERT INTO source VALUES ('x,"y"', 1, 0, ''), ('', 2, 0, NULL), ('z', 3, 0, {LARGE})"""
    )
    assert_in_step(db)
    db.sql("UPDATE source SET n = 1; UPDATE source SET b = 4 WHERE b = 3")
    db.sql("DELETE FROM source WHERE b = 1")
    assert_in_step(db)


def test_delimited_fields_keep_their_columns_through_ddl(db):
    capture(db, "id int PRIMARY KEY, gone text, name text, note text", format="delimited")
    db.sql("CREATE TABLE live (note text, name text, id int PRIMARY KEY)")
    db.sql("INSERT INTO source VALUES (1, 'gone', 'name', 'note')")
    db.sql("ALTER TABLE source DROP gone; INSERT INTO source VALUES (2, 'name', 'note')")
    db.sql("ALTER TABLE source ADD n int; INSERT INTO source VALUES (3, 'name', 'note', 3)")
    db.sql("SELECT cdc.consume('s:t', 'live')")
    assert_in_step(db, "id, name, note, n + 1")


def test_a_column_that_becomes_text_is_followed(db):
    capture(db, "id int PRIMARY KEY, code int, doc text")
    db.sql("INSERT INTO source VALUES (1, 1); SELECT cdc.consume('s:t', 'live')")
    db.flush()
    db.sql("ALTER TABLE live ALTER doc TYPE xml USING doc::xml")
    db.sql("ALTER TABLE source ALTER code TYPE text; INSERT INTO source VALUES (2, 'two')")
    assert_in_step(db)
    assert columns_of(db, "live") == ["id integer", "code text", "doc xml"]


def test_a_toast_value_moves_into_a_column_that_has_just_changed_type(db):
    capture(
        db,
        "id int PRIMARY KEY, doc jsonb",
        options={"on.rewrite": "announce", "unchanged.values": "placeholder"},
    )
    db.sql(f"INSERT INTO source VALUES (1, to_jsonb({LARGE})); SELECT cdc.consume('s:t', 'live')")
    db.flush()
    db.sql("SELECT cdc.consumer_pause('live'); UPDATE source SET id = 2")
    db.flush()
    db.sql("ALTER TABLE source ALTER doc TYPE text; SELECT cdc.consumer_resume('live')")
    assert_in_step(db)


@pytest.mark.parametrize("lags", [False, True])
def test_a_name_that_passes_to_another_column_takes_no_values_along(db, lags):
    capture(db, "id int PRIMARY KEY, price int, a text, b text, note text")
    db.sql("INSERT INTO source VALUES (1, 5, 'a', 'b', 'old'); SELECT cdc.consume('s:t', 'live')")
    db.flush()
    if lags:
        db.sql("SELECT cdc.consumer_pause('live')")
    steps = [
        "ALTER TABLE source ADD exact numeric; UPDATE source SET exact = price / 2.0",
        "ALTER TABLE source DROP price, DROP note; INSERT INTO source VALUES (2)",
        """ALTER TABLE source RENAME exact TO price; ALTER TABLE source ADD note date;
           ALTER TABLE source RENAME a TO c; ALTER TABLE source RENAME b TO a;
           ALTER TABLE source RENAME c TO b;
           INSERT INTO source VALUES (3, 'x', 'y', 1.5, 'epoch')""",
    ]
    for step in steps:
        db.sql(step)
        db.flush()
    db.sql("SELECT cdc.consumer_resume('live')")
    assert_in_step(db, "id, price, a, b, note")
    assert db.rows("SELECT price_old2, note_old5 FROM live WHERE id = 1") == [(5, "old")]


def test_a_domain_that_refuses_null_is_no_obstacle(db):
    db.sql("CREATE DOMAIN word AS text NOT NULL")
    capture(db, "id int PRIMARY KEY, name word")
    db.sql("SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'log', stream_table => true)")
    db.sql("INSERT INTO source VALUES (1, 'a'), (2, 'b'); DELETE FROM source WHERE id = 1")
    db.flush()
    db.sql("ALTER TABLE source ADD more word DEFAULT 'x'; UPDATE source SET more = 'y'")
    assert_in_step(db)
    assert columns_of(db, "live") == ["id integer", "name word", "more text"]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_stream_table_gets_each_change_once(db, format):
    capture(
        db,
        "id int PRIMARY KEY, name text, secret text",
        format=format,
        options={"truncate.handling.mode": "record"},
    )
    db.sql("SELECT cdc.consume('s:t', 'live', stream_table => true, cols_to_drop => '{secret}')")
    db.flush()
    db.sql("INSERT INTO source VALUES (1, 'a', 'x'), (2, 'b', 'y')")
    db.sql("UPDATE source SET name = 'c' WHERE id = 1; DELETE FROM source WHERE id = 2")
    db.sql("TRUNCATE source")
    db.flush()
    assert db.rows("SELECT * FROM live ORDER BY ctid") == [
        (1, "a", "c"),
        (2, "b", "c"),
        (1, "c", "u"),
        (2, None, "d"),
        (None, None, "t"),
    ]


def test_chosen_partitions_and_starts(db):
    capture(db)
    db.sql("INSERT INTO source SELECT g FROM generate_series(1, 30) g")
    db.flush()
    db.sql("SELECT cdc.consume('s:t', 'live', partitions => '{0,2}')")
    db.sql("SELECT cdc.consume('s:t', 'recent', start => 'end')")
    db.sql("INSERT INTO source VALUES (31)")
    db.flush()
    assert db.column("SELECT id FROM live ORDER BY 1") == db.column(
        "SELECT (key->'id')::int FROM cdc.consume_raw('s:t', '{0,2}') ORDER BY 1"
    )
    assert db.column("SELECT id FROM recent") == [31]


def test_expired_records_are_reported(db):
    capture(db, partitions=1)
    db.sql("SELECT cdc.consume('s:t', 'live'); SELECT cdc.consumer_pause('live')")
    db.sql("INSERT INTO source VALUES (1)")
    db.flush()
    assert (consumer(db)["state"], consumer(db)["lag"]) == ("paused", 1)
    db.sql("SELECT cdc.stream_purge('s')")
    db.sql("INSERT INTO source VALUES (2); SELECT cdc.consumer_resume('live')")
    assert "expired" in failure(db)

    with db.raises("55000", "expired", "earliest"):
        db.sql("SELECT cdc.consume('s:t', 'late')")
    db.sql("SELECT cdc.consume('s:t', 'late', start => 'earliest'), cdc.consumer_skip('live')")
    db.flush()
    assert db.column("SELECT id FROM live") == db.column("SELECT id FROM late") == [2]


def test_earliest_is_no_leave_to_miss_later_records(db):
    capture(db, partitions=1)
    db.sql(
        "SELECT cdc.consume('s:t', 'live', start => 'earliest'); SELECT cdc.consumer_pause('live')"
    )
    db.sql("INSERT INTO source VALUES (1)")
    db.flush()
    db.sql("SELECT cdc.stream_purge('s'), cdc.consumer_resume('live')")
    assert "expired" in failure(db)


def test_a_bad_record_stops_its_consumer_alone_exactly_there(db):
    capture(db, partitions=1)
    db.sql(
        """INSERT INTO source SELECT g, CASE g WHEN 70 THEN 'private' ELSE g::text END
           FROM generate_series(1, 99) g"""
    )
    db.sql("CREATE TABLE live (id int PRIMARY KEY CONSTRAINT lucky CHECK (id <> 13), name int)")
    db.sql("SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'other')")
    assert 'topic "s:t", partition 0, offset 12: ' in failure(db)
    assert "lucky" in failure(db)
    assert db.value("SELECT count(*) FROM live") == 12
    db.wait_for("SELECT count(*) FROM other", equals=99)
    with db.raises("55000", "public.live", "lucky"):
        db.flush()

    db.sql("ALTER TABLE live DROP CONSTRAINT lucky; SELECT cdc.consumer_resume('live')")
    assert 'offset 69: field "name": invalid input syntax for type integer' in failure(db)
    assert "private" not in failure(db) + db.server.log()
    db.sql("SELECT cdc.consumer_skip('live')")
    db.flush()
    assert db.column("SELECT id FROM source EXCEPT SELECT id FROM live") == [70]
    with db.raises("55000", "has not failed"):
        db.sql("SELECT cdc.consumer_skip('live')")


def test_reset_and_remove(db):
    capture(db)
    db.sql("INSERT INTO source VALUES (1, 'a'), (2, 'b')")
    db.sql("CREATE TABLE shared (LIKE source INCLUDING ALL); INSERT INTO shared VALUES (9)")
    db.sql("SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'shared')")
    db.flush()
    db.sql(
        "UPDATE live SET id = -id; SELECT cdc.consumer_reset('live'), cdc.consumer_reset('shared')"
    )
    assert_in_step(db)
    assert db.column("SELECT id FROM shared ORDER BY 1") == [1, 2, 9]

    db.sql("SELECT cdc.changelog_remove('source')")
    for call in ["stream_delete('s')", "topic_delete('s:t')"]:
        with db.raises("2BP01", "live", "consumer_remove"):
            db.sql(f"SELECT cdc.{call}")
    db.sql("SELECT cdc.consumer_remove('live'); DROP TABLE shared; SELECT cdc.stream_delete('s')")
    assert db.value("SELECT count(*) FROM live") == 2
    assert db.value("SELECT count(*) FROM cdc.cursor") == 0


def test_reset_empties_a_table_that_a_deferred_key_refers_to(db):
    capture(db)
    db.sql(
        """CREATE TABLE live (LIKE source INCLUDING ALL);
           CREATE TABLE child (id int REFERENCES live INITIALLY DEFERRED);
           INSERT INTO source VALUES (1); SELECT cdc.consume('s:t', 'live')"""
    )
    db.flush()
    db.sql("SELECT cdc.consumer_reset('live')")
    assert_in_step(db)


def test_the_table_works_as_for_any_writer(db):
    capture(db, "id int PRIMARY KEY, name text")
    db.sql(
        """CREATE TABLE live (
               serial int GENERATED ALWAYS AS IDENTITY, id int, name text,
               loud text GENERATED ALWAYS AS (upper(name)) STORED, kind text DEFAULT 'copy')
               PARTITION BY LIST (name);
           CREATE INDEX ON live (id);
           CREATE TABLE live_a PARTITION OF live FOR VALUES IN ('a');
           CREATE TABLE live_rest PARTITION OF live DEFAULT;
           CREATE TABLE plain (id int PRIMARY KEY, name text, serial serial);
           CREATE TABLE audit (op text);
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END';
           CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON live EXECUTE FUNCTION note();
           SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'plain')"""
    )
    db.sql(
        "INSERT INTO source VALUES (1, 'a'), (2, 'a'); UPDATE source SET name = 'b' WHERE id = 2"
    )
    db.sql("DELETE FROM source WHERE id = 1")
    db.flush()
    assert (
        db.rows("SELECT * FROM live_rest")
        == db.rows("SELECT * FROM live")
        == [(2, 2, "b", "B", "copy")]
    )
    assert db.rows("SELECT * FROM plain") == [(2, "b", 2)]
    assert db.column("SELECT op FROM audit") == ["INSERT", "INSERT", "UPDATE", "DELETE"]


@pytest.fixture
def alice(db):
    """May consume s:t, and owns table `live`."""
    capture(db)
    db.sql("CREATE ROLE alice LOGIN; GRANT CREATE ON SCHEMA public TO alice")
    db.sql("SELECT cdc.stream_grant('s', 'alice', '{consume}')")
    with db.session("alice") as session:
        session.sql(
            "CREATE TABLE live (id int PRIMARY KEY, name text, writer text DEFAULT current_user)"
        )
        yield session


def test_rows_are_written_as_the_owner(db, alice):
    alice.sql(
        """CREATE TABLE seen (who text);
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO seen VALUES (current_user);
               IF NEW.id = 2 THEN RESET ROLE; END IF;
               RETURN NULL; END $$;
           CREATE CONSTRAINT TRIGGER note AFTER INSERT ON live INITIALLY DEFERRED
               FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    db.sql("SELECT cdc.consume('s:t', 'live'); INSERT INTO source VALUES (1)")
    db.sql("INSERT INTO source VALUES (2)")
    assert "security-restricted" in failure(db)
    assert db.rows("SELECT id, writer, who FROM live, seen") == [(1, "alice", "alice")]


def test_the_owner_of_the_source_runs_no_code_as_the_owner_of_the_table(db, alice):
    db.sql("SELECT cdc.consume('s:t', 'theirs'); ALTER TABLE source OWNER TO alice")
    alice.sql(
        """CREATE FUNCTION is_alice() RETURNS bool LANGUAGE sql RETURN current_user = 'alice';
           CREATE DOMAIN hers AS varchar(9) CHECK (VALUE IS NULL OR is_alice());
           CREATE TYPE pair AS (a hers); CREATE TYPE mood AS ENUM ('ok');
           ALTER TABLE source ADD one hers, ADD many hers[], ADD pair pair, ADD mood mood;
           INSERT INTO source VALUES (1, 'a', 'b', '{c}', '(d)', 'ok')"""
    )
    db.flush()
    assert contents(db, "theirs") == contents(db, "source")
    assert columns_of(db, "theirs")[2:] == [
        "one character varying(9)",
        "many character varying(9)[]",
        "pair text",
        "mood mood",
    ]


def test_forced_row_security_holds(db, alice):
    alice.sql(
        """ALTER TABLE live ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
           CREATE POLICY small ON live USING (id < 2); SELECT cdc.consume('s:t', 'live')"""
    )
    db.sql("INSERT INTO source VALUES (1), (2)")
    assert "row-level security" in failure(alice)
    assert db.column("SELECT id FROM live") == [1]


def test_a_consumer_has_no_more_rights_than_its_creator(db, alice):
    db.sql("SELECT cdc.consume('s:t', 'theirs')")
    for call in ["consume('s:t', 'source')", "consumer_pause('theirs')"]:
        with alice.raises("42501", "must be owner"):
            alice.sql(f"SELECT cdc.{call}")
    alice.sql("SELECT cdc.consume('s:t', 'live')")
    assert alice.column("SELECT target FROM cdc.consumer_list()") == ["public.live"]

    db.sql("SELECT cdc.stream_revoke('s', 'alice', '{consume}'); INSERT INTO source VALUES (1)")
    assert "permission denied" in failure(db)
    with alice.raises("42501"):
        alice.sql("SELECT cdc.consumer_resume('live')")
    assert db.value("SELECT count(*) FROM live") == 0

    db.sql("SELECT cdc.stream_grant('s', 'alice', '{consume}'), cdc.consumer_resume('live')")
    db.flush()
    db.sql("ALTER TABLE live OWNER TO postgres; INSERT INTO source VALUES (2)")
    assert "no longer owns" in failure(db)
    db.sql("SELECT cdc.consumer_resume('live')")
    assert_in_step(db, "id")


@pytest.mark.parametrize("lock", ["LOCK live", "SELECT FROM live FOR UPDATE"])
def test_a_locked_table_holds_up_no_other(db, lock):
    capture(db)
    db.sql(
        """INSERT INTO source VALUES (1);
           SELECT cdc.consume('s:t', 'live'), cdc.consume('s:t', 'other')"""
    )
    db.flush()
    with db.session() as holder:
        holder.sql(f"BEGIN; {lock}")
        db.sql("UPDATE source SET name = 'new'")
        db.wait_for("SELECT name FROM other", equals="new")
        db.wait_for(
            "SELECT bool_or(state = 'waiting' AND last_error ~ 'lock') FROM cdc.consumer_list()"
        )
    assert_in_step(db)
    assert consumer(db)["state"] == "running"


def test_a_trigger_that_hangs_can_be_cancelled(db):
    capture(db)
    db.sql(
        """CREATE TABLE live (LIKE source);
           CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
           CREATE TRIGGER hang AFTER INSERT ON live EXECUTE FUNCTION hang();
           SELECT cdc.consume('s:t', 'live'); INSERT INTO source VALUES (1)"""
    )
    hung = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    db.wait_for(f"SELECT true {hung}")
    with ThreadPoolExecutor() as pool, db.session() as other:
        pause = pool.submit(other.sql, "SELECT cdc.consumer_pause('live')")
        db.wait_for("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
        db.sql(f"SELECT pg_cancel_backend(pid) {hung}")
        pause.result()
    db.sql("DROP TRIGGER hang ON live; SELECT cdc.consumer_resume('live')")
    assert_in_step(db)


def test_a_table_that_became_unlogged_is_not_written(db):
    capture(db)
    db.sql("SELECT cdc.consume('s:t', 'live'); ALTER TABLE live SET UNLOGGED")
    db.sql("INSERT INTO source VALUES (1)")
    assert "unlogged" in failure(db)
    with db.raises("55000", "has not failed on a record"):
        db.sql("SELECT cdc.consumer_skip('live')")
    db.sql("ALTER TABLE live SET LOGGED; SELECT cdc.consumer_resume('live')")
    assert_in_step(db)


def test_a_restored_consumer_waits_to_be_resumed(db, server):
    """Or it would write to its table before the rows and the cursors are back."""
    capture(db)
    db.sql("SELECT cdc.consume('s:t', 'live', stream_table => true)")
    db.sql("INSERT INTO source VALUES (1), (2)")
    db.flush()
    with server.create_database(extension=False) as restored:
        restored.psql(db.run("pg_dump").stdout)
        assert consumer(restored)["state"] == "failed"
        assert "restored" in consumer(restored)["last_error"]
        restored.sql(
            "SELECT cdc.consumer_resume('live'), cdc.changelog_resync('source', reset => false)"
        )
        restored.flush()
        assert restored.rows("SELECT id, op FROM live ORDER BY 2, 1") == [
            (1, "c"),
            (2, "c"),
            (1, "r"),
            (2, "r"),
        ]


def test_a_crash_repeats_nothing(db):
    capture(db)
    db.sql("SELECT cdc.consume('s:t', 'live', stream_table => true)")
    db.sql("INSERT INTO source SELECT g FROM generate_series(1, 60000) g")
    db.wait_for("SELECT EXISTS (SELECT FROM live)")
    db.server.crash()
    db.flush()
    assert db.rows("SELECT count(*), count(DISTINCT id) FROM live") == [(60000, 60000)]


MISTAKES = [
    ("'s:t', 'live', cols_to_drop => '{id}'", "22023", "cannot be dropped"),
    ("'s:t', 'live', cols_to_drop => '{nmae}'", "42703", "nmae"),
    ("'s:t', 'live', partitions => '{3}'", "22023", "no partition 3"),
    ("'s:t', 'live', start => 'now'", "22023", "now"),
    ("'s:t', 'live', format => 'xml'", "22023", "xml"),
    ("'s:t', 'live', format => 'delimited'", "42P01", "create the table first"),
    ("""'s:t', 'live', options => '{"seperator": ";"}'""", "22023", "seperator"),
    ("""'s:t', 'live', options => '{"header": true}'""", "22023", "only to delimited"),
    ("""'s:t', 'live', options => '{"op.column": "name"}'""", "22C02", "op.column"),
    ("'s:t', 'live', compare => 'lower(nmae)'", "42703", "nmae"),
    ("'s:t', 'live', compare => 'name FROM source'", "42601", "not an expression"),
    ("'s:t', 'live', compare => '1; DROP TABLE source'", "42601", "syntax error"),
    ("'s:t', 'live', compare => '(SELECT 1)'", "0A000", "subquery"),
    ("'s:t', 'live', gateway => 'g'", "22023", "only with a spec"),
    ("cdc.short_spec('a', 'b', 'c'), 'live'", "22023", "needs a Kafka gateway"),
    ("cdc.long_spec('a', 'k', 'first', 'v', NULL), 'live'", "22023", "first"),
    ("'s:nothing', 'live'", "42704", "s:nothing"),
    ("'s:t', 'source'", "22023", "feeds the topic"),
    ("'s:t', 'taken'", "42710", "already exists"),
    ("'s:t', 'pg_temp.live'", "42809", "temporary"),
    ("'s:t', 'cdc.stream'", "42809", "of the extension"),
    ("'s:t', 'pg_stat_activity'", "42809", "not a table"),
    ("'s:t', NULL", "22004", "target"),
]


def test_mistakes_are_refused_and_change_nothing(db):
    capture(db)
    for _ in range(2):
        db.sql("SELECT cdc.consume('s:t', 'taken', if_not_exists => true)")
    for arguments, sqlstate, text in MISTAKES:
        with db.raises(sqlstate, text):
            db.sql(f"SELECT cdc.consume({arguments})")
    assert db.column("SELECT target FROM cdc.consumer_list()") == ["public.taken"]
    assert db.value("SELECT to_regclass('live')") is None
