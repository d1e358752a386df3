"""Local topics and buckets: retention, compaction, and the space that they take."""

import threading
from contextlib import contextmanager
from subprocess import PIPE

import pytest

from rig import replay, wait_until
from rig.process import give_to_server_user

TOPIC = "s:public.t"
SMALL = 300_000  # bytes: empty tables and indexes, and a few marks
NOISE = "(SELECT string_agg(md5(i || '-' || n), '') FROM generate_series(1, 20) n)"


def capture(db, stream="", changelog=""):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.sql(f"SELECT cdc.stream_create('s' {stream})")
    db.sql(f"SELECT cdc.changelog_add('t', 's' {changelog})")


def fill(db, first, last):
    db.sql(f"INSERT INTO t SELECT i, {NOISE} FROM generate_series({first}, {last}) i")
    db.flush()


def size(db, ring):
    return db.value(
        """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
           WHERE relnamespace = 'cdc'::regnamespace AND relname ~ %s""",
        f"^{ring}_segment_.$",
    )


def wait_for_shrinking(db, ring, limit=SMALL):
    wait_until(lambda: size(db, ring) < limit, lambda: f"{size(db, ring)} bytes to shrink")


def extents(db, topic=TOPIC):
    return db.rows("SELECT first_offset, next_offset FROM cdc.topic_info(%s)", topic)


def offsets(db, topic=TOPIC):
    return [record.offset for record in db.read(topic)]


def wait_for_offsets(db, expected, topic=TOPIC):
    wait_until(lambda: offsets(db, topic) == expected, lambda: f"{offsets(db, topic)} to change")


def restart_workers(db):
    db.sql(
        """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
           WHERE datname = current_database() AND backend_type ~ '^cdc'"""
    )


def test_expired_records_give_their_space_back_and_offsets_go_on(db):
    capture(db)
    fill(db, 1, 3000)
    assert size(db, "log") > 2_000_000

    db.sql("SELECT cdc.stream_edit('s', ttl => '1 s')")
    wait_for_shrinking(db, "log")
    assert extents(db) == [(3000, 3000)]

    db.sql("SELECT cdc.stream_edit('s', ttl => '1 h')")
    restart_workers(db)
    fill(db, 3001, 3001)
    assert offsets(db) == [3000]


def test_records_expire_in_an_idle_database(db):
    capture(db, ", ttl => '4 s'")
    fill(db, 1, 3)
    wait_until(lambda: extents(db) == [(3, 3)], "the records to expire")


def test_a_purge_is_transactional_and_keeps_the_progress(db):
    capture(db)
    fill(db, 1, 10)
    db.sql("BEGIN; SELECT cdc.stream_purge('s'); ROLLBACK")
    assert extents(db) == [(0, 10)]

    with db.session() as purger:
        purger.sql("BEGIN; SELECT cdc.stream_purge('s')")
        fill(db, 11, 12)
        purger.sql("COMMIT")
    restart_workers(db)
    fill(db, 13, 13)
    assert [(r.offset, r.key_json["id"]) for r in db.read(TOPIC)] == [(10, 11), (11, 12), (12, 13)]


def test_a_drained_bucket_shrinks_beside_a_long_transaction(db):
    capture(db, changelog=", pause => true")
    with db.session() as long:
        long.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM cdc.changelog_list()")
        fill(db, 1, 3000)
        assert size(db, "bucket") > 2_000_000
        db.sql("SELECT cdc.changelog_resume('t')")
        db.flush()
        wait_for_shrinking(db, "bucket")
    assert offsets(db) == list(range(3000))


def test_steady_use_beside_a_long_transaction_neither_bloats_nor_slows(db, eager):
    """Each round goes through the bucket and replaces every key.  Pages stand in for time."""
    capture(db, ", compact => true")
    fill(db, 1, 20)

    def pages_for_a_look():
        query = f"SELECT * FROM cdc.changelog_list(), cdc.topic_read('{TOPIC}')"
        db.sql(query)
        plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")[0]["Plan"]
        return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]

    fresh = pages_for_a_look()
    with db.session() as long:
        long.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
        for _ in range(100):
            db.sql("SELECT cdc.changelog_pause('t')")
            db.flush()
            db.sql("UPDATE t SET v = reverse(v)")
            db.flush()
            db.sql("SELECT cdc.changelog_resume('t')")
            db.flush()
        wait_until(lambda: len(db.read(TOPIC)) == 20, "one record a key")
        wait_for_shrinking(db, "bucket")
        wait_for_shrinking(db, "log", 2 * SMALL)
        assert pages_for_a_look() < 3 * fresh
    assert replay(db.read(TOPIC)) == db.table("t")


def test_a_deleted_topic_and_its_bucket_go(db):
    capture(db)
    fill(db, 1, 2000)
    db.sql("SELECT cdc.changelog_pause('t')")
    fill(db, 2001, 4000)
    db.sql("SELECT cdc.changelog_remove('t', force => true); SELECT cdc.stream_delete('s')")
    wait_for_shrinking(db, "log")
    wait_for_shrinking(db, "bucket")


def test_readers_see_no_gap_while_live_rows_move(db):
    capture(db)
    fill(db, 1, 500)
    db.sql("SELECT cdc.stream_create('junk', is_changelog => false)")
    expected = db.read(TOPIC)
    stop = threading.Event()
    results = []

    def read():
        with db.session() as reader:
            reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
            while not stop.is_set():
                results.append(reader.read(TOPIC) == expected)

    thread = threading.Thread(target=read)
    thread.start()
    try:
        for _ in range(2):
            db.sql(f"SELECT cdc.produce('junk:j', {NOISE}) FROM generate_series(1, 3000) i")
            db.flush()
            before = size(db, "log")
            db.sql("SELECT cdc.stream_purge('junk')")
            wait_for_shrinking(db, "log", before // 2)
    finally:
        stop.set()
        thread.join()
    assert results and all(results)


def test_a_locked_segment_holds_up_only_its_own_truncation(db):
    capture(db)
    fill(db, 1, 2000)
    with db.session() as holder:
        holder.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
        holder.sql("LOCK cdc.log_segment_0 IN ACCESS SHARE MODE")
        rows = holder.value("SELECT count(*) FROM cdc.log_segment_0")
        db.sql("SELECT cdc.stream_purge('s'); SELECT cdc.changelog_pause('t')")
        fill(db, 2001, 3000)
        db.sql("SELECT cdc.changelog_resume('t')")
        wait_for_shrinking(db, "bucket")
        fill(db, 3001, 3001)
        assert offsets(db) == list(range(2000, 3001))
        assert holder.value("SELECT count(*) FROM cdc.log_segment_0") == rows
    db.sql("SELECT cdc.stream_purge('s')")
    wait_for_shrinking(db, "log")


@contextmanager
def stalled_dump(db):
    """A pg_dump that has its snapshot, and is stuck in a table before those of schema cdc."""
    dump = db.spawn(
        "pg_dump", "-v", "-d", "application_name=nightly", stdout=PIPE, stderr=PIPE, text=True
    )
    try:
        db.wait_for("SELECT bool_or(query ~ '^COPY a.ballast') FROM pg_stat_activity")
        yield dump
    finally:
        dump.kill()
        dump.communicate()


def add_ballast_and_junk(db):
    db.sql("CREATE SCHEMA a CREATE TABLE ballast (v text)")
    db.sql("INSERT INTO a.ballast SELECT repeat('x', 1000000) FROM generate_series(1, 20)")
    db.sql("SELECT cdc.stream_create('junk', is_changelog => false)")
    db.sql(f"SELECT cdc.produce('junk:j', {NOISE}) FROM generate_series(1, 2000) i")
    db.flush()


def test_no_row_moves_out_of_sight_of_a_dump(db, server):
    capture(db)
    fill(db, 1, 10)
    add_ballast_and_junk(db)
    since = server.log_position()
    with stalled_dump(db) as dump:
        db.sql("SELECT cdc.stream_purge('junk')")
        server.wait_for_log("gives no space back until the dump", since)
        fill(db, 11, 11)
        script, remarks = dump.communicate()
    assert "WARNING" not in remarks
    with server.create_database(extension=False) as restored:
        restored.psql(script)
        assert offsets(restored) == list(range(10))
    wait_for_shrinking(db, "log")


def test_a_dump_of_a_standby_says_when_it_may_lack_records(new_server):
    primary = new_server()
    db = primary.create_database("shop")
    add_ballast_and_junk(db)
    follower = new_server({"hot_standby_feedback": "on"}, standby_of=primary).database("shop")
    with stalled_dump(follower) as dump:
        db.sql("SELECT cdc.stream_purge('junk')")
        wait_for_shrinking(follower, "log")
        assert dump.communicate()[1].count("log_segment_0 was truncated during this dump") == 1


def test_a_dump_can_leave_out_all_that_names_roles_and_tables(db, server):
    capture(db)
    db.sql("CREATE ROLE app; SELECT cdc.stream_grant('s', 'app', '{all}')")
    fill(db, 1, 3)
    script = db.run("pg_dump", "-Ox", "--exclude-table-data=cdc.*").stdout
    db.sql("DROP OWNED BY app; DROP ROLE app")
    with server.create_database(extension=False) as restored:
        restored.psql(script)
        assert restored.table("t") == db.table("t")
        assert restored.rows("SELECT * FROM cdc.stream_list()") == []


def test_a_dump_keeps_topics_and_buckets(db, server):
    capture(db, ", default_partitions => 2")
    fill(db, 1, 300)
    db.sql("SELECT cdc.changelog_pause('t')")
    fill(db, 301, 305)
    db.sql("CREATE ROLE backup LOGIN IN ROLE pg_read_all_data")
    with server.create_database(extension=False) as restored:
        restored.psql(db.run("pg_dump", "--username=backup").stdout)
        assert restored.read(TOPIC) == db.read(TOPIC)
        assert restored.value("SELECT records_pending FROM cdc.changelog_list()") == 5


@pytest.fixture
def eager(server):
    server.set({"cdc.compaction_lag": 0})


def test_compaction_keeps_the_latest_of_each_key_at_its_offset(db, server, eager):
    capture(db, ", compact => true")
    fill(db, 1, 3)
    db.sql("UPDATE t SET v = 'new' WHERE id = 1")
    db.sql("DELETE FROM t WHERE id = 2")
    wait_for_offsets(db, [2, 3, 5])
    assert db.read(TOPIC)[-1].value is None
    assert replay(db.read(TOPIC)) == db.table("t")

    server.set({"cdc.tombstone_retention": 0})
    db.sql("SELECT cdc.stream_edit('s', ttl => '0')")
    wait_for_offsets(db, [2, 3])
    assert extents(db) == [(0, 6)]


def test_a_truncate_record_supersedes_all_before_it(db, eager):
    capture(db, ", compact => true")
    fill(db, 1, 3)
    db.sql("TRUNCATE t")
    fill(db, 4, 4)
    wait_for_offsets(db, [3, 4])
    assert [record.op for record in db.read(TOPIC)] == ["t", "c"]


def test_compaction_gives_space_back_and_replay_still_equals_the_table(db, eager):
    capture(db, ", default_partitions => 3, compact => true")
    fill(db, 1, 200)
    for round in range(20):
        db.sql("UPDATE t SET v = reverse(v) || %s WHERE id %% 7 > 0", str(round))
    db.flush()
    wait_until(lambda: len(db.read(TOPIC)) == 200, "one record a key")
    wait_for_shrinking(db, "log", 900_000)
    assert replay(db.read(TOPIC)) == db.table("t")


def test_replay_equals_the_table_though_upkeep_is_cut_short(db, server, eager):
    """Enough for the ring to rotate, and for compaction and moves to take many steps."""
    server.set({"cdc.tombstone_retention": 0})
    capture(db, ", default_partitions => 2, compact => true")
    fill(db, 1, 25000)
    for round in range(3):
        db.sql("UPDATE t SET v = reverse(v) WHERE id %% 3 <> %s", round)
        db.sql("DELETE FROM t WHERE id %% 50 = %s", round)
        db.flush()
        restart_workers(db)
    table = db.table("t")
    db.wait_for("SELECT count(*) < %s FROM cdc.topic_read(%s)", 2 * len(table), TOPIC)
    assert replay(db.read(TOPIC)) == table


def test_compaction_keeps_records_without_a_key(db, eager):
    db.sql("SELECT cdc.stream_create('p', is_changelog => false)")
    for key in (None, "a", None, "a"):
        db.sql("SELECT cdc.produce('p:t', 'value'::text, %s)", key)
    db.flush()
    db.sql("SELECT cdc.stream_edit('p', compact => true)")
    wait_for_offsets(db, [0, 2, 3], "p:t")


def test_storage_moves_to_its_tablespace(new_server):
    server = new_server()
    location = server.directory / "space"
    location.mkdir()
    server.admin.sql("CREATE TABLESPACE space LOCATION %s", str(give_to_server_user(location)))
    db = server.create_database()
    capture(db)
    fill(db, 1, 100)

    server.set({"cdc.tablespace": "space"})
    fill(db, 101, 101)
    db.wait_for(
        """SELECT count(*) FILTER (WHERE reltablespace = 0) FROM pg_class
           WHERE relnamespace = 'cdc'::regnamespace AND relname ~ '_segment_'""",
        equals=0,
    )
    assert offsets(db) == list(range(101))


def test_space_returns_though_the_tablespace_cannot_be_used(db, server):
    server.set({"cdc.tablespace": "pg_global"})
    capture(db)
    fill(db, 1, 1000)
    db.sql("SELECT cdc.stream_purge('s')")
    wait_for_shrinking(db, "log")
    assert db.column("SELECT item FROM cdc.doctor() WHERE NOT ok") == ["cdc.tablespace"]


def test_the_task_worker_leaves_an_idle_database(db):
    capture(db)
    fill(db, 1, 10)
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND backend_type ~ 'task'"
    db.wait_for(query, db.name, equals=1)
    db.wait_for(query, db.name, equals=0)


def test_skipped_records_expire_with_their_stream(db):
    capture(db, changelog=", filter => '1 / id >= 0'")
    fill(db, 1, 1)
    db.sql("INSERT INTO t VALUES (0, 'fails the filter')")
    db.wait_for_state(TOPIC, "failed")
    db.sql("SELECT cdc.changelog_skip('t')")
    assert db.value("SELECT count(*) FROM cdc.skipped_records") == 1
    db.sql("SELECT cdc.stream_edit('s', ttl => '1 s')")
    db.wait_for("SELECT count(*) FROM cdc.skipped_records", equals=0)
