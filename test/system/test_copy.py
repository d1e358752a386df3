"""Copying the existing rows of a table with a key."""

import pytest

from rig import replay, wait_until

TOPIC = "s:public.t"
PERCENT = "SELECT copy_percent FROM cdc.changelog_list('t')"


@pytest.fixture(autouse=True)
def stream(db):
    db.sql("SELECT cdc.stream_create('s')")


def fill(db, rows):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    db.sql("INSERT INTO t SELECT g, 0 FROM generate_series(%s, 1, -1) g", rows)
    db.sql("ANALYZE t")


def add_slowly(db, rows_per_second=200, stream="s"):
    """Returns once the copy is under way."""
    options = {"copy.max.rows.per.second": rows_per_second}
    db.sql("SELECT cdc.changelog_add('t', %s, options => %s)", stream, options)
    db.wait_for("SELECT records_sent > 0 FROM cdc.changelog_list('t')")


def finish(db):
    db.sql("SELECT cdc.changelog_edit('t', options => '{}')")
    db.flush()


def copied(records, column="id"):
    return [record.json["after"][column] for record in records if record.op == "r"]


@pytest.mark.parametrize("rows", [0, 1, 7, 8, 100])
def test_rows_come_once_in_key_order(db, rows):
    db.server.set({"cdc.copy_chunk_rows": 7})
    fill(db, rows)
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.flush()
    records = db.read(TOPIC)
    assert copied(records) == list(range(1, rows + 1))
    positions = [record.position for record in records]
    assert positions == sorted(set(positions))
    db.wait_for_state(TOPIC, "replicating")
    db.wait_for("SELECT count(*) FROM cdc.copy_cursor", equals=0)


@pytest.mark.parametrize(
    ("columns", "index", "order"),
    [
        ("a text COLLATE words, b int", "PRIMARY KEY (a, b)", "a, b"),
        ('a text COLLATE "C", b int', "PRIMARY KEY (b, a)", "b, a"),
        ("a varchar(9), b int", "PRIMARY KEY (a, b)", "a, b"),
        ("a text NOT NULL, b int NOT NULL", "(a COLLATE words DESC, b)", "a COLLATE words DESC, b"),
    ],
)
@pytest.mark.parametrize("partitions", [0, 3])
def test_order_is_that_of_the_index(db, columns, index, order, partitions):
    # conda-forge builds PostgreSQL 16 without ICU, which leaves only the order of bytes to test.
    has_icu = "--without-icu" not in db.server.install.postgresql.config("configure")
    db.sql("CREATE COLLATION words FROM " + ('"und-x-icu"' if has_icu else '"C"'))
    db.server.set({"cdc.copy_chunk_rows": 3})
    db.sql(f"CREATE TABLE t ({columns})" + (" PARTITION BY HASH (b)" if partitions else ""))
    for n in range(partitions):
        db.sql(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 3, REMAINDER {n})")
    if index.startswith("PRIMARY"):
        db.sql(f"ALTER TABLE t ADD {index}")
    else:
        db.sql(f"CREATE UNIQUE INDEX ON t {index}")
        for table in ["t", *(f"t{n}" for n in range(partitions))]:
            db.sql(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
    db.sql(
        "INSERT INTO t SELECT * FROM unnest('{a,B,é,Z,_,z,A,\"\"}'::text[]), generate_series(1, 5)"
    )
    db.sql("SELECT cdc.changelog_add('t', 's', key_columns => '{a,b}')")
    db.flush()
    records = db.read(TOPIC)
    keys = list(zip(copied(records, "a"), copied(records, "b")))
    assert keys == db.rows(f"SELECT a, b FROM t ORDER BY {order}")


def test_rows_that_share_a_key_all_come(db):
    db.server.set({"cdc.copy_chunk_rows": 7})
    fill(db, 100)
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("SELECT cdc.changelog_add('t', 's', key_columns => '{v}', pause => true)")
    db.sql("INSERT INTO t VALUES (101, 0)")
    db.sql("SELECT cdc.changelog_resume('t')")
    db.flush()
    assert set(copied(db.read(TOPIC))) >= set(range(1, 101))


@pytest.mark.parametrize("event", ["crash", "restart", "pause", "task", "publisher"])
def test_it_resumes_from_the_last_chunk(db, event):
    fill(db, 2000)
    add_slowly(db)
    if event == "pause":
        db.sql("SELECT cdc.changelog_pause('t')")
        db.flush()
        assert db.value("SELECT records_pending FROM cdc.changelog_list('t')") <= 80
        db.sql("SELECT cdc.changelog_resume('t')")
    elif event in ("crash", "restart"):
        getattr(db.server, event)()
    else:
        assert db.value("SELECT pg_terminate_backend(pid) FROM cdc.status WHERE worker = %s", event)
    assert len(db.read(TOPIC)) < 2000
    finish(db)
    assert copied(db.read(TOPIC)) == list(range(1, 2001))


def test_progress_and_throttle(db):
    fill(db, 100)
    db.sql("SELECT cdc.changelog_add('t', 's', options => %s)", {"copy.max.rows.per.second": 100})
    wait_until(lambda: 0 < (db.value(PERCENT) or 0) < 99)
    assert db.value("SELECT state FROM cdc.changelog_list('t')") == "copying"
    db.flush()
    times = [record.json["ts_ms"] for record in db.read(TOPIC)]
    assert times[-1] - times[0] >= 800


def test_a_stalled_broker_holds_no_lock_or_snapshot(db, kafka):
    db.server.set({"cdc.outage_timeout": "500ms"})
    stream = kafka.unique()
    db.sql("SELECT cdc.gateway_create('k', brokers => %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'k')", stream)
    db.sql("CREATE TABLE other (id int PRIMARY KEY)")
    db.sql("SELECT cdc.changelog_add('other', 's')")
    fill(db, 5000)
    add_slowly(db, stream=stream)
    db.server.restart()
    kafka.freeze()
    db.wait_for_state(f"{stream}:public.t", "buffering")

    db.sql("SET LOCAL lock_timeout = '2s'; ALTER TABLE t ADD COLUMN extra int")
    db.sql("INSERT INTO other VALUES (1)")
    wait_until(lambda: db.read("s:public.other"))
    db.wait_for(
        "SELECT count(backend_xmin) FROM pg_stat_activity WHERE backend_type ~ 'task'", equals=0
    )
    # Eight chunks are in flight, and as many may follow before the task hears of the outage.
    assert db.value("SELECT records_pending FROM cdc.changelog_list('t')") <= 160

    kafka.thaw()
    finish(db)
    assert copied(kafka.read(f"{stream}.public.t")) == list(range(1, 5001))


def test_vacuum_gets_through(db):
    fill(db, 5000)
    add_slowly(db, 10)
    db.sql("DELETE FROM t WHERE id < 4000")
    size = db.value("SELECT pg_relation_size('t')")

    def has_shrunk():
        db.sql("VACUUM t")
        return db.value("SELECT pg_relation_size('t')") < size

    wait_until(has_shrunk)
    assert db.value("SELECT state FROM cdc.changelog_list('t')") == "copying"
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


def test_a_locked_table_holds_up_no_other(db):
    fill(db, 10)
    db.sql("CREATE TABLE other AS TABLE t; ALTER TABLE other ADD PRIMARY KEY (id)")
    db.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    with db.session() as holder:
        db.sql("SELECT cdc.changelog_add('other', 's', pause => true)")
        holder.sql("BEGIN; LOCK t IN EXCLUSIVE MODE")
        db.sql("SELECT cdc.changelog_resume('t'), cdc.changelog_resume('other')")
        wait_until(lambda: len(db.read("s:public.other")) == 10)
        assert db.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 0
        db.wait_for("SELECT waiting_on ~ 'lock on \"t\"' FROM cdc.status WHERE worker = 'task'")
    db.flush()
    assert len(db.read(TOPIC)) == 10


@pytest.mark.parametrize("commit_first", [False, True])
def test_changes_around_a_chunk(db, commit_first):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v int)")
    db.sql("INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)")
    db.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    with db.session() as writer:
        writer.sql("BEGIN; UPDATE t SET v = 11 WHERE id = 1; DELETE FROM t WHERE id = 2")
        writer.sql("UPDATE t SET id = 0 WHERE id = 3")
        if commit_first:
            writer.sql("COMMIT")
        db.sql("SELECT cdc.changelog_resume('t')")
        db.wait_for_state(TOPIC, "replicating")
        writer.sql("COMMIT")
    db.flush()
    records = db.read(TOPIC)
    assert replay(records) == {(0,): {"id": 0, "v": 30}, (1,): {"id": 1, "v": 11}}
    assert copied(records) == ([] if commit_first else [1, 2, 3])


def commit_between_snapshot_and_mark(db, statements):
    """A chunk that has been read waits for the outbox, which the changes' commit frees."""
    db.sql(
        f"""LOCK cdc.outbox IN SHARE MODE; {statements};
            DO $$ BEGIN
              WHILE NOT EXISTS (SELECT FROM pg_locks
                                WHERE relation = 'cdc.outbox'::regclass AND NOT granted) LOOP
                PERFORM pg_sleep(0.001);
              END LOOP;
            END $$"""
    )


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("ADD PRIMARY KEY (id)", "UPDATE t SET v = 1, body = 'new'"),
        ("ADD PRIMARY KEY (id)", "UPDATE t SET v = 1"),
        ("ADD PRIMARY KEY (id)", "UPDATE t SET id = -id"),
        ("ADD PRIMARY KEY (id)", "DELETE FROM t"),
        ("ADD PRIMARY KEY (id)", "INSERT INTO t SELECT generate_series(99, 9000); DELETE FROM t"),
        ("REPLICA IDENTITY FULL", "UPDATE t SET v = 1"),
        ("REPLICA IDENTITY FULL", "DELETE FROM t"),
    ],
)
def test_changes_that_overtake_a_chunk(db, table, change):
    db.server.set({"cdc.publisher_memory": "1MB"})
    db.sql("CREATE TABLE t (id int, v int, body text)")
    db.sql(f"ALTER TABLE t ALTER body SET STORAGE EXTERNAL, {table}")
    db.sql("INSERT INTO t SELECT g, 0, repeat('b', 3000) FROM generate_series(1, 50) g")
    options = {"copy.max.rows.per.second": 10}
    db.sql("SELECT cdc.changelog_add('t', 's', key_columns => '{id}', options => %s)", options)
    wait_until(lambda: len(db.read(TOPIC)) >= 2)
    commit_between_snapshot_and_mark(db, change)
    finish(db)
    records = db.read(TOPIC)
    assert replay(records) == db.table("t", "id")
    rows = [record.json["after"] for record in records if record.op != "d"]
    for key in range(1, 51):
        values = [row["v"] for row in rows if row["id"] == key]
        assert values == sorted(values)


@pytest.mark.parametrize(
    "option", [{"skipped.operations": "u"}, {"skip.messages.without.change": True}]
)
def test_an_update_that_is_not_sent_hides_no_row(db, option):
    db.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    slowly = option | {"copy.max.rows.per.second": 100}
    db.sql("SELECT cdc.changelog_add('t', 's', key_columns => '{id}', options => %s)", slowly)
    wait_until(lambda: db.read(TOPIC))
    db.sql("UPDATE t SET id = id")
    db.sql("SELECT cdc.changelog_edit('t', options => %s)", option)
    db.flush()
    assert replay(db.read(TOPIC)) == db.table("t", "id")


def test_a_rewrite_during_the_copy(db):
    fill(db, 500)
    add_slowly(db)
    db.sql("UPDATE t SET v = 1; ALTER TABLE t ALTER v TYPE int USING v + 1")
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


@pytest.mark.parametrize("end", ["DROP TABLE t", "SELECT cdc.changelog_remove('t')"])
def test_a_copy_that_is_called_off_leaves_no_key_behind(db, end):
    fill(db, 5000)
    add_slowly(db)
    assert db.value("SELECT count(*) FROM cdc.copy_cursor") > 0
    db.sql(end)
    db.flush()
    db.wait_for("SELECT count(*) FROM cdc.copy_cursor", equals=0)


def test_a_mask_holds_from_the_commit_that_sets_it(db):
    fill(db, 5000)
    add_slowly(db)
    db.sql(
        "SELECT cdc.changelog_edit('t', mask => %s, options => '{}'); INSERT INTO t VALUES (0, 0)",
        {"v": "redact"},
    )
    db.flush()
    records = db.read(TOPIC)
    edit = [record.op for record in records].index("c")
    assert copied(records) == list(range(1, 5001))
    assert set(copied(records[:edit], "v")) == {0}
    assert 0 not in copied(records[edit:], "v")


def test_a_second_resync_keeps_the_truncate_of_the_first(db):
    fill(db, 3)
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.flush()
    db.sql("SELECT cdc.changelog_resync('t', reset => true); SELECT cdc.changelog_resync('t')")
    db.flush()
    assert [record.op for record in db.read(TOPIC)] == list("rrrtrrr")


def test_a_commit_that_is_not_visible_yet(db):
    fill(db, 200)
    db.server.set({"cdc.copy_chunk_rows": 10})
    db.sql("SELECT cdc.changelog_add('t', 's', pause => true)")
    db.flush()
    db.server.require_absent_standby()
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query ~ '^SET'"
    with db.spawn("psql", "-Xqc", "SET synchronous_commit = on; UPDATE t SET v = 1"):
        wait_until(lambda: db.value(waiting))
        db.sql("SELECT cdc.changelog_resume('t')")
        db.wait_for("SELECT count(*) > 0 FROM cdc.copy_cursor")  # the old rows have been read
        assert db.value("SELECT max(v) FROM t") == 0
        assert not any(record.json["after"]["v"] for record in db.read(TOPIC))
        db.server.set({"synchronous_standby_names": None})
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


def test_a_table_that_joins_a_lagging_stream(db):
    db.sql("CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
    db.sql("SELECT cdc.changelog_add('other', 's')")
    db.flush()
    fill(db, 2)
    db.server.set({"cdc.enabled": "off"})
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.sql("INSERT INTO t VALUES (3, 0)")
    db.server.set({"cdc.enabled": None})
    db.flush()
    assert sorted((r.key_json["id"], r.op) for r in db.read(TOPIC)) == [
        (1, "r"),
        (2, "r"),
        (3, "c"),
    ]
    assert len(db.read("s:public.other")) == 1


def test_row_security_thins_nothing_and_the_filter_holds(db):
    db.sql(
        """CREATE ROLE keeper; CREATE TABLE t (id int PRIMARY KEY, team text);
           INSERT INTO t VALUES (1, 'red'), (2, 'blue');
           ALTER TABLE t OWNER TO keeper, REPLICA IDENTITY FULL, ENABLE ROW LEVEL SECURITY;
           ALTER TABLE t FORCE ROW LEVEL SECURITY; CREATE POLICY nothing ON t USING (false)"""
    )
    db.sql("SELECT cdc.changelog_add('t', 's', filter => $$team = 'red'$$)")
    db.flush()
    db.sql("INSERT INTO t VALUES (3, 'red'), (4, 'blue')")
    db.flush()
    assert [(r.key_json["id"], r.op) for r in db.read(TOPIC)] == [(1, "r"), (3, "c")]


def test_inheritance_children_are_other_tables(db):
    fill(db, 2)
    db.sql("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (9, 0)")
    db.sql("SELECT cdc.changelog_add('t', 's')")
    db.flush()
    assert copied(db.read(TOPIC)) == [1, 2]


@pytest.mark.parametrize("name", ["json", "debezium", "avro", "delimited"])
def test_copy_and_stream_give_the_same_bytes(db, name):
    db.sql(
        """CREATE TABLE t (id int PRIMARY KEY, gone int, x numeric, at timestamptz, span interval,
                           f float8, raw bytea, doc jsonb, list int[], body text);
           ALTER TABLE t DROP gone;
           INSERT INTO t VALUES (1, 1.50, '2024-02-29 12:00+01', '1 mon 2 days', 0.1, '\\x00ff',
               '{"a": [1]}', '{1,NULL}',
               (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g));
           ALTER TABLE t ADD later text DEFAULT 'filled in'"""
    )
    options = {} if name == "delimited" else {"envelope": "row"}
    db.sql("SELECT cdc.changelog_add('t', 's', format => %s, options => %s)", name, options)
    db.flush()
    db.sql("WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO t TABLE gone")
    db.flush()
    first, *_, last = db.read(TOPIC)
    assert first.offset != last.offset
    assert (first.key, first.value) == (last.key, last.value)


def test_first_and_last_rows_say_so(db):
    db.server.set({"cdc.copy_chunk_rows": 2})
    fill(db, 4)
    db.sql("SELECT cdc.changelog_add('t', 's', format => 'debezium')")
    db.flush()
    places = [record.json["source"]["snapshot"] for record in db.read(TOPIC)]
    assert places == ["first", "true", "true", "last"]


def test_a_row_that_cannot_be_encoded_is_a_gap(db):
    fill(db, 5)
    db.sql("SELECT cdc.changelog_add('t', 's', filter => '1 / (id - 3) < 9')")
    db.wait_for_state(TOPIC, "failed")
    assert copied(db.read(TOPIC)) == [1, 2]
    db.sql("SELECT cdc.changelog_skip('t')")
    db.flush()
    assert copied(db.read(TOPIC)) == [1, 2, 4, 5]


def test_a_reset_loses_no_change_to_its_truncate(db):
    fill(db, 3)
    db.sql("SELECT cdc.changelog_add('t', 's', options => %s)", {"skipped.operations": "t"})
    db.flush()
    db.sql("SELECT cdc.changelog_resync('t', reset => true); UPDATE t SET v = 1 WHERE id = 2")
    db.flush()
    records = db.read(TOPIC)
    assert [record.op for record in records].count("t") == 1
    assert replay(records) == db.table("t")


def test_a_growing_table_does_not_prolong_the_copy(db):
    fill(db, 20)
    add_slowly(db, 20)
    db.sql("INSERT INTO t SELECT g, 0 FROM generate_series(21, 5000) g")
    db.flush("30 s")
    assert len(db.read(TOPIC)) == 5000


def test_more_changes_than_the_publisher_can_remember(db):
    db.server.set({"cdc.publisher_memory": "1MB"})
    fill(db, 12000)
    add_slowly(db)
    db.sql("UPDATE t SET v = 1 WHERE id % 4 > 0")
    finish(db)
    assert replay(db.read(TOPIC)) == db.table("t")


def test_a_masked_key_stays_out_of_the_progress(db, kafka):
    stream = kafka.unique()
    options = {"progress.topic": f"{stream}-progress"}
    db.server.set({"cdc.copy_chunk_rows": 2})
    db.sql("SELECT cdc.gateway_create('k', brokers => %s, options => %s)", kafka.brokers, options)
    db.sql("SELECT cdc.stream_create(%s, gateway => 'k')", stream)
    db.sql("CREATE TABLE t (mail text PRIMARY KEY)")
    db.sql("INSERT INTO t SELECT 'private' || g FROM generate_series(1, 20) g")
    db.sql("SELECT cdc.changelog_add('t', %s, mask => %s)", stream, {"mail": "sha256"})
    db.flush()
    progress = kafka.read(f"{stream}-progress")
    assert progress
    assert not any(b"private" in record.value for record in progress)


def test_a_thousand_tables(db):
    for first in range(0, 1000, 100):
        db.sql(
            "".join(
                f"CREATE TABLE t{n} (id int PRIMARY KEY); INSERT INTO t{n} VALUES ({n}), (-1);"
                for n in range(first, first + 100)
            )
        )
    db.sql("SELECT cdc.changelog_add_schema('public', 's')")
    db.flush("120 s")
    assert db.rows(
        "SELECT state, records_sent, count(*) FROM cdc.changelog_list() GROUP BY 1, 2"
    ) == [("replicating", 2, 1000)]
    assert copied(db.read("s:public.t999")) == [-1, 999]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_migration_in_one_transaction(server, key):
    with server.create_database(extension=False) as db:
        db.sql(
            f"""CREATE EXTENSION cdc; CREATE TABLE t (id int {key}); INSERT INTO t VALUES (1);
                SELECT cdc.stream_create('s'); SELECT cdc.changelog_add('t', 's');
                INSERT INTO t VALUES (2), (3)"""
        )
        db.sql("INSERT INTO t VALUES (4)")
        db.flush()
        assert sorted(record.json["after"]["id"] for record in db.read(TOPIC)) == [1, 2, 3, 4]
