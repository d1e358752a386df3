"""produce, and consume_raw with and without a group."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

# A sanitizer keeps freed memory out of use.
SANITIZED = bool(os.environ.get("SANITIZE"))

TAKE = "SELECT value FROM cdc.consume_raw('q:jobs', consumer_group => %s, max_records => %s)"


@pytest.fixture
def queue(db):
    db.sql("SELECT cdc.stream_create('q', is_changelog => false)")
    return db


def fill(db, count, partitions=1):
    db.sql("SELECT cdc.topic_create('q:jobs', %s)", partitions)
    db.sql("SELECT cdc.produce('q:jobs', g::text, g::text) FROM generate_series(1, %s) g", count)
    db.flush()


def test_values_of_each_type_come_back(queue):
    queue.sql(
        r"""SELECT cdc.produce('q:t', 'plain é', '007', '{"text": "x", "number": 1, "none": null}');
            SELECT cdc.produce('q:t', '\xff00'::bytea);
            SELECT cdc.produce('q:t', '{"b":1,  "a":2}'::json, '{"id": 1}');
            SELECT cdc.produce('q:t', '{"b":1,  "a":2}'::jsonb);
            SELECT cdc.produce('q:t', NULL, key => 'gone')"""
    )
    queue.flush()
    records = queue.read("q:t")
    assert [record.value for record in records] == [
        "plain é".encode(),
        b"\xff\x00",
        b'{"b":1,  "a":2}',
        b'{"a": 2, "b": 1}',
        None,
    ]
    assert records[0].headers.items() >= {"text": "x", "number": "1", "none": None}.items()
    assert queue.rows("SELECT op, key, value FROM cdc.consume_raw('q:t')") == [
        (None, "007", "plain é"),
        (None, None, "/wA="),
        (None, {"id": 1}, {"a": 2, "b": 1}),
        (None, None, {"a": 2, "b": 1}),
        (None, "gone", None),
    ]
    assert queue.rows("SELECT source, changelog FROM cdc.changelog_list()") == [(None, "q:t")]


def test_records_are_published_at_commit_in_order_with_changes(queue):
    queue.sql("CREATE TABLE t (id int PRIMARY KEY); SELECT cdc.stream_create('s')")
    queue.sql("SELECT cdc.changelog_add('t', 's:t'), cdc.produce('q:t', 'first')")
    queue.flush()
    queue.sql("BEGIN; SELECT cdc.produce('q:t', 'undone'); ROLLBACK")
    with queue.session() as slow:
        slow.sql("BEGIN; SELECT cdc.produce('q:t', 'slow'); INSERT INTO t VALUES (1)")
        slow.sql("SAVEPOINT s; SELECT cdc.produce('q:t', 'undone'); ROLLBACK TO s")
        queue.sql("SELECT cdc.produce('q:t', 'quick')")
        slow.sql("COMMIT")
    queue.flush()
    records = queue.read("q:t")
    assert [record.value for record in records] == [b"first", b"quick", b"slow"]
    assert records[-1].position.split("-")[1] == queue.read("s:t")[0].position.split("-")[1]


def test_produce_is_exactly_once_through_a_crash(queue):
    send = "SELECT cdc.produce('q:t', g::text) FROM generate_series(%s, %s) g"
    queue.sql(send, 1, 1)
    queue.flush()
    queue.sql(send, 2, 3000)
    with queue.session() as unfinished:
        unfinished.sql(f"BEGIN; {send}", -9, 0)
        queue.sql(send, 3001, 3010)
        queue.server.crash()
    queue.flush()
    assert queue.column("SELECT value FROM cdc.consume_raw('q:t')") == list(range(1, 3011))


def test_produce_refuses_at_the_call(queue):
    queue.sql(
        """SELECT cdc.stream_create('s');
           SELECT cdc.stream_create('c', is_changelog => false, compact => true);
           CREATE ROLE bob LOGIN; SELECT cdc.stream_grant('q', 'bob', '{consume}')"""
    )
    for arguments, sqlstate, text in [
        ("'s:t', 'x'", "42809", "is_changelog"),
        ("'c:t', 'x'", "22004", "needs a key"),
        ("'q', 'x'", "42602", "stream:topic"),
        ("'q:t', repeat('x', 64 * 1024 * 1024 + 1)", "54000", "too large"),
        ("'q:t', 'x', headers => '[]'", "22023", "JSON object"),
        ("""'q:t', 'x', headers => '{"cdc.position": "1"}'""", "42939", "reserved"),
    ]:
        with queue.raises(sqlstate, text):
            queue.sql(f"SELECT cdc.produce({arguments})")
    with queue.session("bob") as bob, bob.raises("42501"):
        bob.sql("SELECT cdc.produce('q:t', 'x')")
    assert queue.rows("SELECT topic FROM cdc.topic_list()") == []


def test_each_format_decodes_to_the_same_event(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, name text); SELECT cdc.stream_create('s')")
    for format in ["json", "debezium", "avro", "delimited"]:
        db.sql("SELECT cdc.changelog_add('t', %s, format => %s)", f"s:{format}", format)
    db.flush()
    db.sql("INSERT INTO t VALUES (1, 'é, \"x\"')")
    db.flush()
    for format in ["json", "debezium", "avro"]:
        assert db.rows(
            "SELECT op, key, value->'after', ts <= now() FROM cdc.consume_raw(%s)", f"s:{format}"
        ) == [("c", {"id": 1}, {"id": 1, "name": 'é, "x"'}, True)]
    assert db.rows("SELECT op, key, value FROM cdc.consume_raw('s:delimited')") == [
        (None, "1", ["1", 'é, "x"'])
    ]


def test_a_rollback_gives_the_records_back(queue):
    fill(queue, 5)
    queue.sql("BEGIN")
    assert queue.column(TAKE, "g", 2) + queue.column(TAKE, "g", 1) == [1, 2, 3]
    with queue.session() as other:
        assert other.column(TAKE, "g", 9) == []
        assert other.column(TAKE, "another", 1) == [1]
    queue.sql("ROLLBACK")
    assert queue.column(TAKE, "g", 4) == [1, 2, 3, 4]
    assert queue.column(TAKE, "g", 4) == [5]
    with queue.raises("22023", "max_records"):
        queue.sql(TAKE, "g", None)


def test_two_callers_never_get_the_same_record(queue):
    fill(queue, 600, partitions=3)

    def work(isolation):
        taken = []
        with queue.session() as session:
            session.sql("SET default_transaction_isolation = %s", isolation)
            while batch := session.column(TAKE, "g", 7):
                taken += batch
        return taken

    with ThreadPoolExecutor() as pool:
        shares = pool.map(work, ["read committed", "repeatable read", "serializable"] * 2)
        assert sorted(job for share in shares for job in share) == list(range(1, 601))


@pytest.mark.parametrize(
    "call",
    [
        "SELECT cdc.produce('q:jobs', %s::text)",
        "SELECT FROM cdc.consume_raw('q:jobs', consumer_group => %s, max_records => 1)",
    ],
)
def test_serializable_callers_do_not_conflict_over_our_tables(queue, call):
    fill(queue, 5)
    with queue.session() as one, queue.session() as other:
        for statement in ["BEGIN ISOLATION LEVEL SERIALIZABLE", call, call, "COMMIT"]:
            for name, session in [("one", one), ("other", other)]:
                session.sql(statement, *[name] * statement.count("%s"))
    queue.flush()
    offsets = queue.column("SELECT next_offset FROM cdc.cursor_list('q')")
    assert (len(queue.read("q:jobs")), offsets) == ((9, []) if "produce" in call else (5, [2, 2]))


def test_cursors_are_listed_moved_and_deleted(queue):
    fill(queue, 5)
    queue.sql(TAKE, "g", 2)
    listed = "SELECT topic, consumer_group, partition, next_offset, lag FROM cdc.cursor_list('q')"
    assert queue.rows(listed) == [("q:jobs", "g", 0, 2, 3)]
    queue.sql("SELECT cdc.cursor_seek('q:jobs', 'g', 0, 4)")
    assert queue.column(TAKE, "g", 9) == [5]
    for arguments in ["0, 6", "0, -1", "1, 0"]:
        with queue.raises("22023"):
            queue.sql(f"SELECT cdc.cursor_seek('q:jobs', 'g', {arguments})")

    queue.sql("SELECT cdc.cursor_delete('q:jobs', 'g')")
    assert queue.rows(listed) == []
    with queue.raises("42704", "no cursor"):
        queue.sql("SELECT cdc.cursor_delete('q:jobs', 'g')")
    assert queue.column(TAKE, "g", 1) == [1]

    queue.sql("SELECT cdc.stream_purge('q')")
    with queue.raises("55000", "offsets 1 to 4", "expired", "cursor_seek"):
        queue.sql(TAKE, "g", 1)


def test_a_cursor_costs_the_same_beside_a_long_transaction(queue):
    def pages_touched():
        query = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {TAKE}"
        return queue.value(query, "g", 1)[0]["Plan"]["Shared Hit Blocks"]

    fill(queue, 10)
    with queue.session() as old:
        old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        early = [pages_touched() for _ in range(3)][-1]
        queue.sql(
            """DO $$ BEGIN FOR i IN 1..4000 LOOP
                   PERFORM cdc.cursor_seek('q:jobs', 'g', 0, 3); COMMIT;
               END LOOP; END $$"""
        )
        assert pages_touched() < early + 25


def test_a_large_topic_is_not_held_in_memory(queue):
    def peak_kb():
        status = queue.value("SELECT pg_read_file('/proc/self/status')")
        fields = dict(line.split(":", 1) for line in status.splitlines())
        return int(fields["VmHWM"].split()[0])

    queue.sql("SELECT count(cdc.produce('q:t', repeat('x', 50000))) FROM generate_series(1, 2000)")
    queue.flush()
    queue.close()
    queue.sql("SELECT FROM cdc.consume_raw('q:t', max_records => 1)")
    before = peak_kb()
    assert queue.value("SELECT count(*) FROM cdc.consume_raw('q:t')") == 2000
    assert SANITIZED or peak_kb() - before < 40_000
