"""cdc.changelog_verify() finds each kind of difference, and changelog_repair() sends only those."""

import pytest

from rig import replay
from rig.ddl import add, ops_after, state
from rig.load import Load
from rig.pipeline import Pipeline
from rig.verify import unseen, verify

pytestmark = pytest.mark.usefixtures("stream")

SHAPES = {
    "json": {},
    "debezium": {"format": "debezium"},
    "avro": {"format": "avro"},
    "delimited": {"format": "delimited"},
    "flat": {"options": {"envelope": "row"}},
    "hidden": {
        "mask": {"id": "sha256", "v": "sha256"},
        "filter": "id > 0",
        "exclude_columns": ["x"],
    },
}
SPOIL = """INSERT INTO t (id, v) VALUES (1001, 'new'); DELETE FROM t WHERE id IN (1, 2);
           UPDATE t SET v = NULL WHERE id IN (3, 4, 5)"""


def fill(db, rows=100, clause=""):
    db.sql(f"""CREATE TABLE t (id int {clause or "PRIMARY KEY"}, v text, x jsonb DEFAULT
               '{{"a": [1, "]"]}}');
               INSERT INTO t SELECT g, 'a "b", \\' || g FROM generate_series(-1, {rows - 2}) g""")


@pytest.mark.parametrize("shape", SHAPES)
def test_each_kind_of_difference_is_found_and_repaired(db, shape):
    fill(db)
    add(db, **SHAPES[shape])
    rows = 98 if shape == "hidden" else 100
    assert db.rows("SELECT * FROM cdc.changelog_verify('t')") == [("s:t", rows, 0, 0, 0, True)]
    unseen(db, SPOIL)
    assert verify(db) == (1, 2, 3)

    before = len(db.read("s:t"))
    db.sql("SELECT cdc.changelog_repair('t')")
    assert verify(db) == (0, 0, 0)
    tombstones = 2 if shape in ("debezium", "avro") else 0
    assert len(db.read("s:t")) == before + 6 + tombstones
    assert state(db) == ("replicating", None)
    if shape in ("json", "debezium", "avro"):
        db.sql("SELECT cdc.consume('s:t', 'live')")
        db.flush()
        assert db.rows("TABLE live ORDER BY id") == db.rows("TABLE t ORDER BY id")


@pytest.mark.parametrize("format", ["debezium", "avro"])
def test_behind_a_kafka_gateway(db, kafka, registry, format):
    fill(db)
    line = Pipeline(db, kafka, {"schema_registry": registry.url}, {"default_partitions": 3})
    line.add(format=format)
    unseen(db, SPOIL, line.changelog())
    assert verify(db, line.changelog()) == (1, 2, 3)
    db.sql("SELECT cdc.changelog_repair('t')")
    assert verify(db, line.changelog()) == (0, 0, 0)
    places = {(record.key, record.partition) for record in kafka.read(line.topic())}
    assert len(places) == 101


def test_behind_a_postgresql_gateway(db, server):
    fill(db)
    with server.create_database() as far:
        db.sql("SELECT cdc.gateway_create('far', conninfo => %s)", far.conninfo)
        db.sql("SELECT cdc.stream_create('r', gateway => 'far')")
        add(db, topic="r:t")
        unseen(db, SPOIL, "r:t")
        assert verify(db, "r:t") == (1, 2, 3)
        db.sql("SELECT cdc.changelog_repair('t')")
        assert verify(db, "r:t") == (0, 0, 0)


@pytest.mark.parametrize("format", ["json", "debezium", "avro", "delimited"])
def test_old_records_count_as_right_after_ddl_that_sends_none(db, format):
    fill(db)
    add(db, format=format)
    db.sql("""ALTER TABLE t RENAME v TO w; ALTER TABLE t DROP x, ADD v text;
              ALTER TABLE t ALTER id TYPE bigint;
              UPDATE t SET v = 'new' WHERE id = 1""")
    assert verify(db) == (0, 0, 0)
    assert len(db.read("s:t")) == 101


def test_a_table_without_a_key_is_compared_by_its_rows(db):
    fill(db, clause="NULL")
    db.sql("INSERT INTO t SELECT * FROM t WHERE id < 3")
    add(db)
    db.sql("UPDATE t SET v = 'b' WHERE id = 0; DELETE FROM t WHERE id = 9")
    assert verify(db) == (0, 0, 0)
    unseen(db, "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (7)")
    assert verify(db) == (1, 2, 0)
    with db.raises("0A000", "no key"):
        db.sql("SELECT cdc.changelog_repair('t')")


def test_a_truncate_record_empties_the_replay(db):
    fill(db)
    add(db)
    db.sql("TRUNCATE t; INSERT INTO t VALUES (1)")
    assert verify(db) == (0, 0, 0)


def test_what_has_expired_is_not_missing(db):
    fill(db)
    add(db)
    db.sql("SELECT cdc.stream_purge('s')")
    db.sql("UPDATE t SET v = 'b' WHERE id = 1")
    unseen(db, "UPDATE t SET v = 'c' WHERE id = 1")
    assert db.rows("SELECT * FROM cdc.changelog_verify('t')") == [("s:t", 100, 0, 0, 1, False)]


def test_both_spill_and_are_right_while_the_table_is_written(db, server):
    server.set({"work_mem": "64kB", "log_temp_files": 0})
    fill(db, 30000)
    add(db, format="debezium", options={"schemas.enable": False})
    unseen(db, "DELETE FROM t WHERE id % 3 = 0; UPDATE t SET v = 'b' WHERE id % 3 = 1")
    since = server.log_position()
    assert verify(db) == (0, 10000, 10000)
    assert "temporary file" in server.log(since)

    def work(session, n):
        session.sql(
            "INSERT INTO t VALUES (%s) ON CONFLICT (id) DO UPDATE SET v = %s", n * 7 % 30000, str(n)
        )
        session.sql("DELETE FROM t WHERE id = %s", n * 11 % 30000)

    with Load(db, work) as load:
        load.advance()
        db.sql("SELECT cdc.changelog_repair('t')")
        for _ in range(2):
            assert verify(db) == (0, 0, 0)
    db.flush()
    replayed = {key: row["v"] for key, row in replay(db.read("s:t")).items()}
    assert replayed == {(id,): v for id, v in db.rows("SELECT id, v FROM t")}


def test_a_repair_is_throttled_and_shows_its_progress(db):
    fill(db, 1000)
    add(db)
    unseen(db, SPOIL)
    db.sql("SELECT cdc.changelog_edit('t', options => %s)", {"copy.max.rows.per.second": 100})
    db.sql("SELECT cdc.changelog_repair('t')")
    db.wait_for(
        "SELECT state = 'copying' AND copy_percent BETWEEN 1 AND 50 FROM cdc.changelog_list()"
    )
    db.sql("SELECT cdc.changelog_edit('t', options => '{}')")
    assert verify(db) == (0, 0, 0)


def test_a_repair_is_a_way_back_from_lost(db):
    fill(db)
    add(db, format="avro")
    db.sql(f"ALTER TABLE t SET UNLOGGED; {SPOIL}; ALTER TABLE t SET LOGGED")
    assert state(db)[0] == "lost"
    assert verify(db) == (1, 2, 3)
    db.sql("SELECT cdc.changelog_repair('t')")
    assert verify(db) == (0, 0, 0)
    assert state(db) == ("replicating", None)


def test_a_resync_sends_only_the_rows_of_its_condition(db):
    fill(db)
    add(db)
    epoch = db.value("SELECT epoch FROM cdc.changelog_info('s:t')")
    assert ops_after(db, "SELECT cdc.changelog_resync('t', condition => 'id IN (7, 8)')")[1] == "rr"
    assert db.value("SELECT epoch FROM cdc.changelog_info('s:t')") == epoch
    assert (
        ops_after(db, "INSERT INTO t VALUES (500); SELECT cdc.changelog_resync('t')")[1].count("r")
        > 99
    )
    with db.raises("42703"):
        db.sql("SELECT cdc.changelog_resync('t', condition => 'nope = 1')")
