"""The life of a changelog, as SQL shows it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.records import replay

TOPIC = "s:public.t"
WAITS_FOR_LOCK = (
    "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 't'::regclass AND NOT granted)"
)


@pytest.fixture
def shop(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    db.sql("SELECT cdc.stream_create('s')")
    db.flush()
    return db


def listed(db, columns):
    [row] = db.rows(f"SELECT {columns} FROM cdc.changelog_info(%s)", TOPIC)
    return row


def events(db, topic=TOPIC):
    return [(record.op, record.key_json and record.key_json["id"]) for record in db.read(topic)]


def test_existing_rows_come_first_unless_declined(shop):
    shop.sql("INSERT INTO t VALUES (1, 0)")
    shop.sql("SELECT cdc.changelog_add('t', 's')")
    shop.sql("SELECT cdc.changelog_add('t', 's:new', propagate_existing_data => false)")
    shop.flush()
    shop.sql("INSERT INTO t VALUES (2, 0)")
    shop.flush()
    assert events(shop) == [("r", 1), ("c", 2)]
    assert events(shop, "s:new") == [("c", 2)]
    assert listed(shop, "state, records_sent, copy_percent, last_error") == (
        "replicating",
        2,
        100,
        None,
    )
    shop.wait_for("SELECT bool_and(is_up_to_date) FROM cdc.changelog_list()")


def test_partition_counts_and_reading(shop):
    shop.sql("SELECT cdc.topic_create(%s, 3)", TOPIC)
    shop.sql("SELECT cdc.changelog_add('t', 's', use_existing_topic => true)")
    shop.sql("INSERT INTO t SELECT generate_series(1, 3000), 0")
    shop.flush()
    extents = shop.rows("SELECT * FROM cdc.topic_info(%s)", TOPIC)
    assert [extent[:2] for extent in extents] == [(0, 0), (1, 0), (2, 0)]
    assert sum(extent[2] for extent in extents) == 3000
    query = "SELECT partition, record_offset FROM cdc.topic_read(%s, '{2}', 700, 2)"
    assert shop.rows(query, TOPIC) == [(2, 700), (2, 701)]
    assert shop.value("SELECT count(*) FROM cdc.topic_read(%s, max_records => 1500)", TOPIC) == 1500

    shop.sql("SELECT cdc.stream_purge('s')")
    assert shop.read(TOPIC) == []
    assert shop.rows("SELECT * FROM cdc.topic_info(%s)", TOPIC) == [
        (partition, end, end) for partition, _, end in extents
    ]


def test_no_copy_needs_a_slot(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    add = "SELECT cdc.changelog_add('t', 's', propagate_existing_data => false)"
    with db.raises("55000", "would miss changes", "commit cdc.stream_create()"):
        db.sql(f"SELECT cdc.stream_create('s'); {add}")
    db.sql("SELECT cdc.stream_create('s')")
    db.sql(f"{add}; INSERT INTO t VALUES (1)")
    db.flush()
    assert events(db) == [("c", 1)]


def test_add_waits_for_an_open_writer_and_lets_others_pass(shop):
    with shop.session() as writer, shop.session() as adder, ThreadPoolExecutor() as pool:
        writer.sql("BEGIN; INSERT INTO t VALUES (1, 0)")
        adding = pool.submit(adder.sql, "SELECT cdc.changelog_add('t', 's')")
        shop.wait_for(WAITS_FOR_LOCK)
        shop.sql("SET LOCAL lock_timeout = '20 s'; INSERT INTO t VALUES (2, 0)")
        assert not adding.done()
        writer.sql("INSERT INTO t VALUES (3, 0); COMMIT")
        adding.result()
    shop.flush()
    assert replay(shop.read(TOPIC)) == shop.table("t")


def test_add_sees_rows_that_its_snapshot_does_not(shop):
    with shop.session() as adder:
        adder.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t")
        shop.sql("INSERT INTO t VALUES (1, 0)")
        adder.sql("SELECT cdc.changelog_add('t', 's'); COMMIT")
    shop.flush()
    assert events(shop) == [("r", 1)]


def test_of_two_adds_at_once_one_stands(shop):
    add = "SELECT cdc.changelog_add('t', 's', if_not_exists => true)"
    with shop.session() as first, shop.session() as second, ThreadPoolExecutor() as pool:
        first.sql(f"BEGIN; {add}")
        adding = pool.submit(second.sql, add)
        shop.wait_for(WAITS_FOR_LOCK)
        first.sql("COMMIT")
        adding.result()
        assert "already exists" in second.notices[-1]
    assert shop.column("SELECT changelog FROM cdc.changelogs") == [TOPIC]


def test_add_gives_way_in_a_deadlock(shop):
    shop.sql("CREATE TABLE u (id int PRIMARY KEY)")
    with shop.session() as writer, ThreadPoolExecutor() as pool:
        writer.sql("BEGIN; SET deadlock_timeout = '1 min'; INSERT INTO u VALUES (1)")
        shop.sql("BEGIN; SELECT cdc.changelog_add('t', 's')")
        writing = pool.submit(writer.sql, "INSERT INTO t VALUES (1, 0); COMMIT")
        shop.wait_for(WAITS_FOR_LOCK)
        with shop.raises("40P01"):
            shop.sql("SELECT cdc.changelog_add('u', 's')")
        shop.sql("ROLLBACK")
        writing.result()


def test_autovacuum_gives_way_to_add(shop):
    shop.sql(
        """ALTER TABLE t SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1,
                              fillfactor = 10);
           INSERT INTO t SELECT generate_series(1, 20000), 0;
           SELECT pg_stat_force_next_flush()"""
    )
    shop.server.set({"autovacuum_naptime": "1s"})
    shop.wait_for(
        "SELECT count(*) FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass", equals=1
    )
    shop.sql("SET lock_timeout = '20 s'")
    assert shop.value("SELECT cdc.changelog_add('t', 's')") == TOPIC


def test_lock_timeout_ends_add_but_pause_takes_no_lock(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's')")
    with shop.session() as writer:
        writer.sql("BEGIN; INSERT INTO t VALUES (1, 0)")
        shop.sql("SET lock_timeout = '100 ms'")
        with shop.raises("55P03", "public.t", "still open"):
            shop.sql("SELECT cdc.changelog_add('t', 's:second')")
        shop.sql("SELECT cdc.changelog_pause('t')")
        shop.sql("SELECT cdc.changelog_resume('t')")
    assert shop.column("SELECT topic FROM cdc.topic_list()") == [TOPIC]


def test_a_paused_changelog_survives_a_restart_and_drains_in_order(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    shop.sql("INSERT INTO t SELECT generate_series(1, 100), 0")
    end = shop.value("SELECT pg_current_wal_lsn()")
    shop.flush()
    pending = "state, records_pending, bytes_pending > 0, oldest_pending <= now(), is_up_to_date"
    assert listed(shop, pending) == ("paused", 100, True, True, False)
    shop.wait_for("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots", end)
    assert shop.read(TOPIC) == []

    shop.server.restart()
    shop.sql("SELECT cdc.changelog_resume('t')")
    shop.sql("INSERT INTO t VALUES (101, 0)")
    shop.flush()
    assert events(shop) == [("c", number) for number in range(1, 102)]
    assert listed(shop, "state, records_pending, bytes_pending, oldest_pending") == (
        "replicating",
        0,
        0,
        None,
    )


def test_resume_after_an_lsn(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    shop.sql("INSERT INTO t VALUES (1, 0)")
    sent_elsewhere = shop.value("SELECT pg_current_wal_lsn()")
    shop.sql("INSERT INTO t VALUES (2, 0)")
    shop.sql("SELECT cdc.changelog_resume('t', after_lsn => %s)", sent_elsewhere)
    shop.flush()
    assert events(shop) == [("c", 2)]


def test_remove_delivers_what_was_captured_and_add_goes_on(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's')")
    shop.sql("INSERT INTO t VALUES (1, 0), (2, 0)")
    shop.sql("SELECT cdc.changelog_remove('t')")
    shop.sql("DELETE FROM t WHERE id = 1")
    shop.flush()
    assert events(shop) == [("c", 1), ("c", 2)]
    assert shop.rows("SELECT * FROM cdc.changelog_list()") == []

    shop.sql("SELECT cdc.changelog_add('t', 's', use_existing_topic => true)")
    shop.flush()
    assert replay(shop.read(TOPIC)) == shop.table("t")


def test_only_force_throws_a_bucket_away(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    shop.sql("INSERT INTO t VALUES (1, 0)")
    with shop.raises("55000", "1 undelivered record", "force"):
        shop.sql("SELECT cdc.changelog_remove('t')")
    shop.sql("SELECT cdc.changelog_remove('t', force => true)")
    shop.flush()
    assert shop.rows("SELECT * FROM cdc.changelog_list()") == []
    assert shop.read(TOPIC) == []
    shop.sql("SELECT cdc.stream_delete('s')")
    shop.wait_for("SELECT count(*) FROM pg_replication_slots", equals=0)


def test_an_edit_that_hides_more(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    shop.sql("INSERT INTO t VALUES (1, 10)")
    for hiding in (
        "exclude_columns => '{v}'",
        """mask => '{"v": "redact"}'""",
        "filter => 'id > 1'",
    ):
        with shop.raises("55000", "bucket"):
            shop.sql(f"SELECT cdc.changelog_edit('t', {hiding})")
    shop.sql("SELECT cdc.changelog_resume('t')")
    shop.flush()
    shop.sql("SELECT cdc.changelog_edit('t', columns => '{id}')")
    assert "keeps the values" in shop.notices[-1]
    shop.sql("INSERT INTO t VALUES (2, 20)")
    shop.sql("SELECT cdc.changelog_edit('t', columns => '{}')")
    assert "only to later changes" in shop.notices[-1]
    shop.sql("INSERT INTO t VALUES (3, 30)")
    shop.flush()
    rows = [record.json["after"] for record in shop.read(TOPIC)]
    assert rows == [{"id": 1, "v": 10}, {"id": 2}, {"id": 3, "v": 30}]


def test_an_edit_of_the_key_fails_until_a_resync(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's')")
    shop.sql("INSERT INTO t VALUES (1, 0)")
    shop.sql("""SELECT cdc.changelog_edit('t', mask => '{"id": "sha256"}')""")
    assert "changelog_resync" in shop.notices[-1]
    shop.sql("INSERT INTO t VALUES (2, 0)")
    with shop.raises("55000", "failed", TOPIC):
        shop.flush()
    shop.sql("SELECT cdc.changelog_resync('t', reset => true)")
    shop.flush()
    assert [record.op for record in shop.read(TOPIC)] == ["c", "t", "r", "r"]


def test_move_replaces_the_rows(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's')")
    shop.sql("INSERT INTO t VALUES (1, 0); CREATE TABLE u (LIKE t INCLUDING ALL)")
    shop.sql("INSERT INTO u VALUES (2, 0)")
    shop.sql("SELECT cdc.changelog_move(%s, 'u')", TOPIC)
    shop.sql("INSERT INTO t VALUES (3, 0); INSERT INTO u VALUES (4, 0)")
    shop.flush()
    assert replay(shop.read(TOPIC)) == shop.table("u")
    assert listed(shop, "source, state") == ("public.u", "replicating")


def test_skip_steps_over_a_gap(shop):
    shop.sql("SELECT cdc.changelog_add('t', 's', filter => '10 / id > 0')")
    shop.sql("INSERT INTO t VALUES (1, 0), (0, 0), (2, 0)")
    with shop.raises("55000", TOPIC, "changelog_skip"):
        shop.flush()
    (position,) = listed(shop, "failed_at")
    shop.sql("SELECT cdc.changelog_skip('t')")
    shop.flush()
    assert events(shop) == [("c", 1), ("c", 2)]
    query = "SELECT changelog, position, value FROM cdc.skipped_records"
    assert shop.rows(query) == [(TOPIC, position, None)]
    shop.sql("SELECT cdc.stream_edit('s', ttl => '1 ms')")
    shop.wait_for("SELECT count(*) FROM cdc.skipped_records", equals=0)


def test_a_skipped_record_is_kept_for_those_who_may_consume(db, kafka):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, body text)")
    db.sql("CREATE ROLE watcher LOGIN IN ROLE pg_monitor")
    db.sql("SELECT cdc.gateway_create('g', %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create('s', gateway => 'g', topic_prefix => 'skipped.')")
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.flush()
    db.sql("INSERT INTO t VALUES (1, ''), (2, repeat('x', 2000000)), (3, '')")
    db.wait_for_state(TOPIC, "failed")
    db.sql("SELECT cdc.changelog_skip('t')")
    db.flush()
    assert events(db) == [("c", 1), ("c", 3)]

    query = "SELECT key, length(value) > 2000000 FROM cdc.skipped_records"
    with db.session("watcher") as watcher:
        assert watcher.rows(query) == []
        db.sql("SELECT cdc.stream_grant('s', 'watcher', '{consume}')")
        assert watcher.rows(query) == [(b'{"id":2}', True)]


@pytest.mark.parametrize("column", ["id int", "id int PRIMARY KEY DEFERRABLE"])
def test_a_table_with_no_usable_key_gets_the_full_identity(shop, column):
    shop.sql(f"CREATE TABLE loose ({column})")
    shop.sql("SELECT cdc.changelog_add('loose', 's:loose')")
    assert any("now has REPLICA IDENTITY FULL" in note for note in shop.notices)
    shop.sql("INSERT INTO loose VALUES (1); UPDATE loose SET id = 2; DELETE FROM loose")
    shop.flush()
    assert shop.read("s:loose")[-1].json["before"] == {"id": 2}


def test_a_schema_of_a_thousand_tables(new_server):
    # Prepared transactions and more workers would enlarge the table of locks.
    server = new_server({"max_prepared_transactions": None, "max_worker_processes": None})
    with server.create_database() as db:
        db.sql(
            """DO $$ BEGIN FOR i IN 1..1000 LOOP
                   EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY)', i);
               END LOOP; END $$"""
        )
        db.sql("CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id)")
        db.sql("CREATE TABLE leaf PARTITION OF parted DEFAULT; CREATE UNLOGGED TABLE scratch ()")
        db.sql("INSERT INTO t1 VALUES (1); SELECT cdc.stream_create('s')")
        assert db.value("SELECT cdc.changelog_add_schema('public', 's')") == 1001
        assert any("public.scratch" in notice for notice in db.notices)
        db.sql("INSERT INTO t1000 VALUES (2)")
        db.flush()
        assert events(db, "s:public.t1") + events(db, "s:public.t1000") == [("r", 1), ("c", 2)]
        assert db.value("SELECT count(*) FROM cdc.changelogs WHERE state = 'replicating'") == 1001


def test_transaction_metadata_has_a_topic(shop):
    options = {"provide.transaction.metadata": True}
    shop.sql("SELECT cdc.changelog_add('t', 's', options => %s)", options)
    shop.sql("INSERT INTO t VALUES (1, 0)")
    shop.flush()
    assert [record.json["status"] for record in shop.read("s:transaction")] == ["BEGIN", "END"]
    with shop.raises("2BP01", "public.t"):
        shop.sql("SELECT cdc.topic_delete('s:transaction')")
    shop.sql("SELECT cdc.changelog_remove('t')")
    shop.sql("SELECT cdc.stream_delete('s')")


def test_a_restored_database_is_resynced_in_one_statement(shop):
    options = {"provide.transaction.metadata": True, "include.schema.changes": True}
    shop.sql("SELECT cdc.changelog_add('t', 's', options => %s)", options)
    shop.sql("INSERT INTO t VALUES (1, 0), (2, 0)")
    shop.flush()
    with shop.server.create_database(extension=False) as restored:
        restored.psql(shop.run("pg_dump").stdout)
        restored.sql("DELETE FROM t WHERE id = 1")
        assert restored.column("SELECT state FROM cdc.changelogs") == ["lost"] * 3
        restored.sql("SELECT cdc.changelog_resync('t')")
        restored.flush()
        assert restored.column("SELECT state FROM cdc.changelogs") == ["replicating"] * 3
        assert replay(restored.read(TOPIC)) == restored.table("t")


def test_rights_follow_names_through_a_dump(shop):
    shop.sql("CREATE ROLE kept LOGIN; CREATE ROLE gone")
    shop.sql("SELECT cdc.stream_grant('s', unnest('{kept, gone}'::text[]), '{consume}')")
    shop.sql("DROP OWNED BY gone; DROP ROLE gone")
    with shop.server.create_database(extension=False) as restored:
        restored.psql(shop.run("pg_dump").stdout)
        grantees = restored.column("SELECT grantee::text FROM cdc.role_grant ORDER BY 1")
        assert grantees == ["kept", "postgres"]
        with restored.session("kept") as kept:
            assert kept.column("SELECT stream FROM cdc.stream_list()") == ["s"]
