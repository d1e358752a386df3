"""Replication between PostgreSQL streams: its shapes, its rules and its faults."""

import random
import socket
import threading
from contextlib import ExitStack, suppress

import psycopg
import pytest

from rig import Server, wait_until
from rig.process import HOST
from rig.replication import assert_copied, connect, create, produce, wait_for_replica


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        names = ("nagoya", "kaesong", "sanfrancisco")
        yield [stack.enter_context(Server({"cluster_name": name})).start() for name in names]


@pytest.fixture
def sites(servers, watch):
    """A database on each of three servers."""
    since = [watch(server) for server in servers]
    with ExitStack() as stack:
        yield [stack.enter_context(server.create_database()) for server in servers]
    for server, position in zip(servers, since):
        server.reset()
        server.check_log(position)


def follow(upstream, replica, arguments="", **overrides):
    gateway = f"to_{replica.name}"
    connect(upstream, gateway, replica, **overrides)
    upstream.sql(f"SELECT cdc.replica_autosetup('metrics', 'metrics', '{gateway}' {arguments})")


def take(db, count):
    return db.rows(
        """SELECT partition, record_offset FROM cdc.consume_raw('metrics:cpu',
               consumer_group => 'g', max_records => %s)""",
        count,
    )


def test_backup_and_promotion(sites):
    nagoya, standby, _ = sites
    create(nagoya)
    produce(nagoya, "metrics:cpu")
    follow(nagoya, standby)
    nagoya.flush()
    produce(nagoya, "metrics:later")
    taken = take(nagoya, 7)
    nagoya.flush()

    assert_copied(nagoya, "metrics:cpu", standby)
    assert_copied(nagoya, "metrics:later", standby)
    assert nagoya.rows("SELECT state, lag, last_error FROM cdc.replica_list()") == [
        ("replicating", 0, None)
    ]
    assert standby.rows("SELECT upstream, topics FROM cdc.upstream_list('metrics')") == [
        (f"nagoya/{nagoya.name}/metrics", ["cpu", "later"])
    ]
    for change in (
        "produce('metrics:cpu', 'x'::text)",
        "topic_edit('metrics:cpu', 9)",
        "topic_delete('metrics:cpu')",
        "stream_purge('metrics')",
    ):
        with standby.raises("55000", "read-only", "nagoya", "replica_promote"):
            standby.sql(f"SELECT cdc.{change}")

    nagoya.server.stop("immediate")
    standby.sql("SELECT cdc.replica_promote('metrics')")
    produce(standby, "metrics:cpu", 5)
    standby.flush()
    everything = [(record.partition, record.offset) for record in standby.read("metrics:cpu")]
    assert sorted(taken + take(standby, 100)) == everything

    nagoya.server.start()
    produce(nagoya, "metrics:cpu")
    wait_for_replica(nagoya, "failed", "promoted")
    assert len(standby.read("metrics:cpu")) == 25


def test_many_to_one_refuses_only_the_second_origin_of_a_topic(sites):
    nagoya, kaesong, sanfrancisco = sites
    for factory, own in ((nagoya, "line_1"), (kaesong, "line_3")):
        create(factory)
        produce(factory, f"metrics:{own}")
        follow(factory, sanfrancisco)
        factory.flush()
    produce(nagoya, "metrics:line_2")
    nagoya.flush()

    produce(kaesong, "metrics:line_2", 50)
    produce(kaesong, "metrics:line_3")
    with kaesong.raises("55000", "line_2", "nagoya/", "kaesong/"):
        kaesong.flush()
    wait_for_replica(kaesong, "failed", "line_2", "nagoya/", "kaesong/")
    for factory, topic in ((nagoya, "line_1"), (nagoya, "line_2"), (kaesong, "line_3")):
        assert_copied(factory, f"metrics:{topic}", sanfrancisco)
    assert sanfrancisco.value("SELECT count(*) FROM cdc.upstream_list('metrics')") == 2


@pytest.mark.parametrize("arguments", ["", ", multimaster => true"])
def test_nothing_echoes_in_a_ring(sites, arguments):
    for site in sites:
        create(site)
    for site, neighbour in zip(sites, sites[1:] + sites[:1]):
        follow(site, neighbour, arguments)
    for _ in range(2):
        for site in sites:
            produce(site, f"metrics:{site.name}")
    for site in sites * 2:
        site.flush()

    for origin in sites:
        assert len(origin.read(f"metrics:{origin.name}")) == 40
        assert origin.rows("SELECT state, lag FROM cdc.replica_list()") == [("replicating", 0)]
        for holder in sites:
            assert_copied(origin, f"metrics:{origin.name}", holder)


def test_multimaster_pulls_through_the_same_gateway(sites):
    here, there, _ = sites
    for site in (here, there):
        create(site)
        produce(site, f"metrics:{site.name}")
    follow(here, there, ", multimaster => true")
    there.flush()
    here.flush()
    assert_copied(here, f"metrics:{here.name}", there)
    assert_copied(there, f"metrics:{there.name}", here)
    assert there.rows("SELECT * FROM cdc.gateway_list()") == []

    here.sql("SELECT cdc.replica_remove('metrics', 'metrics')")
    there.wait_for("SELECT count(*) FROM cdc.upstream_list('metrics')", equals=0)
    for site in (here, there):
        site.sql("SELECT cdc.stream_delete('metrics')")


def test_a_frozen_replica_holds_up_no_other_and_no_shutdown(sites):
    upstream, frozen, well = sites
    create(upstream)
    follow(upstream, frozen)
    follow(upstream, well)
    upstream.flush()

    frozen.server.freeze()
    produce(upstream, "metrics:cpu")
    well.wait_for("SELECT count(*) FROM cdc.topic_list()", equals=1)
    wait_until(lambda: len(well.read("metrics:cpu")) == 20, "the other replica")
    with upstream.raises("55000", "timed out", 'replica "metrics"'):
        upstream.flush("0.3 s")
    upstream.server.stop(timeout=10)

    frozen.server.thaw()
    upstream.server.start()
    upstream.flush()
    assert_copied(upstream, "metrics:cpu", frozen)


class Cutter:
    """Relays connections to a port, and cuts each after a seeded number of bytes."""

    def __init__(self, port, chance):
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.cutting = True
        self.cuts = 0
        threading.Thread(target=self.accept, args=(port, chance), daemon=True).start()

    def accept(self, port, chance):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                with suppress(ConnectionError):
                    server = socket.create_connection((HOST, port))
                    for way, most in (((client, server), 400_000), ((server, client), 20_000)):
                        arguments = (*way, chance.randrange(most))
                        threading.Thread(target=self.relay, args=arguments, daemon=True).start()

    def relay(self, source, sink, left):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if self.cutting and len(data) > left:
                    sink.sendall(data[:left])
                    self.cuts += 1
                    break
                left -= len(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def test_exactly_once_through_crashes_and_cut_connections(sites, request):
    here, there, _ = sites
    chance = random.Random(8)
    there.server.set({"synchronous_commit": "off"})
    there.sql("SET synchronous_commit = on")
    cutter = Cutter(there.server.port, random.Random(9))
    request.addfinalizer(cutter.close)
    for site in (here, there):
        create(site)
    follow(here, there, ", multimaster => true", port=cutter.port)

    def terminate(site):
        site.sql(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
               WHERE backend_type ~ '^cdc task' OR application_name = 'cdc'"""
        )

    rounds = 0
    while rounds < 8 or cutter.cuts < 3:
        rounds += 1
        for site in (here, there):
            site.sql("SET synchronous_commit = on")
            produce(site, f"metrics:{site.name}", 200)
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            here.flush(f"{chance.randrange(20, 300)} ms")
        chance.choice([terminate, terminate, lambda site: site.server.crash()])(
            chance.choice([here, there])
        )

    cutter.cutting = False
    there.flush()
    here.flush()
    for origin, holder in ((here, there), (there, here)):
        assert len(origin.read(f"metrics:{origin.name}")) == 200 * rounds
        assert_copied(origin, f"metrics:{origin.name}", holder)


@pytest.fixture
def pair(db):
    """Stream `metrics` and its replica `copy`, in one database."""
    create(db, partitions=1)
    produce(db, "metrics:cpu")
    db.sql("SELECT cdc.replica_autosetup('metrics', 'copy')")
    db.flush()
    return db


def test_pause_resume_and_lag(pair):
    pair.sql("SELECT cdc.replica_pause('metrics', 'copy')")
    produce(pair, "metrics:cpu", 7)
    pair.flush()
    assert pair.rows("SELECT state, lag FROM cdc.replica_list()") == [("paused", 7)]
    assert len(pair.read("copy:cpu")) == 20

    pair.sql("SELECT cdc.replica_resume('metrics', 'copy')")
    pair.flush()
    assert pair.rows("SELECT state, lag FROM cdc.replica_list()") == [("replicating", 0)]
    assert_copied(pair, "metrics:cpu", pair, "copy:cpu")


def test_flush_follows_a_chain_and_partitions_grow(pair):
    pair.sql("SELECT cdc.replica_autosetup('copy', 'third')")
    pair.sql("SELECT cdc.topic_edit('metrics:cpu', 4)")
    pair.flush()
    produce(pair, "metrics:cpu")
    pair.flush()
    assert_copied(pair, "metrics:cpu", pair, "third:cpu")

    pair.sql("SELECT cdc.replica_remove('metrics', 'copy'); SELECT cdc.replica_promote('copy')")
    produce(pair, "copy:cpu")
    pair.flush()
    assert_copied(pair, "copy:cpu", pair, "third:cpu")


def test_records_that_expired_unsent_are_reported(pair):
    pair.sql("SELECT cdc.replica_pause('metrics', 'copy')")
    produce(pair, "metrics:cpu", 5)
    pair.flush()
    pair.sql("SELECT cdc.stream_purge('metrics'); SELECT cdc.replica_resume('metrics', 'copy')")
    produce(pair, "metrics:cpu", 2)
    wait_for_replica(pair, "lost", '"cpu"', "offsets 20 to 24", "expired")

    pair.sql("SELECT cdc.replica_resume('metrics', 'copy')")
    pair.flush()
    assert [record.offset for record in pair.read("copy:cpu")] == [*range(20), 25, 26]


def test_a_new_replica_starts_where_the_upstream_does(pair):
    pair.sql("SELECT cdc.stream_purge('metrics')")
    produce(pair, "metrics:cpu", 2)
    pair.sql("SELECT cdc.replica_autosetup('metrics', 'late')")
    pair.flush()
    assert pair.rows("SELECT first_offset, next_offset FROM cdc.topic_info('late:cpu')") == [
        (20, 22)
    ]


def test_a_topic_that_was_made_again_overwrites_nothing(pair):
    before = pair.read("copy:cpu")
    pair.sql("SELECT cdc.topic_delete('metrics:cpu')")
    produce(pair, "metrics:cpu", 30)
    wait_for_replica(pair, "failed", "earlier topic")
    assert pair.read("copy:cpu") == before

    pair.sql("SELECT cdc.replica_remove('metrics', 'copy'), cdc.topic_delete('copy:cpu')")
    pair.sql("SELECT cdc.replica_autosetup('metrics', 'copy')")
    pair.flush()
    assert_copied(pair, "metrics:cpu", pair, "copy:cpu")


def test_a_live_table_goes_on_through_a_promotion(pair):
    pair.sql("SELECT cdc.produce('metrics:rows', '{\"id\": 1}')")
    pair.flush()
    pair.sql("SELECT cdc.consume('copy:rows', 'live', stream_table => true)")
    pair.flush()
    pair.sql("SELECT cdc.replica_remove('metrics', 'copy'); SELECT cdc.replica_promote('copy')")
    pair.sql("SELECT cdc.produce('copy:rows', '{\"id\": 2}')")
    pair.flush()
    assert pair.column("SELECT id FROM live ORDER BY id") == [1, 2]


def test_a_gateway_that_leads_back_to_the_stream_is_reported(db):
    create(db)
    produce(db, "metrics:cpu")
    follow(db, db)
    wait_for_replica(db, "failed", "itself")
    assert db.rows("SELECT * FROM cdc.upstream_list()") == []


def test_avro_stays_decodable_and_batches_are_not_encoded_again(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's', format => 'avro')")
    db.sql("SELECT cdc.replica_autosetup('s', 'copy')")
    db.sql("INSERT INTO t VALUES (1)")
    db.flush()
    db.sql("ALTER TABLE t ADD note text")
    db.sql("INSERT INTO t VALUES (2, 'two')")
    db.flush()
    assert db.column("SELECT value->'after' FROM cdc.consume_raw('copy:public.t')") == [
        {"id": 1},
        {"id": 2, "note": "two"},
    ]
    original, copy = db.column(
        """SELECT array_agg(batch ORDER BY next_offset)
           FROM cdc.log_segment_0 JOIN cdc.topic ON id = topic_id
           WHERE name = 'public.t' AND kind = 'b' GROUP BY id"""
    )
    assert copy == original
    with db.raises("55000", "read-only"):
        db.sql("SELECT cdc.changelog_add('t', 'copy', take_over => true)")


def test_a_restored_upstream_sends_nothing_and_then_mixes_nothing(db, server):
    with server.create_database() as far, server.create_database(extension=False) as restored:
        create(db, partitions=1)
        follow(db, far)
        produce(db, "metrics:cpu")
        db.flush()
        dump = db.run("pg_dump").stdout
        produce(db, "metrics:cpu", 3)
        db.flush()
        db.sql("SELECT cdc.replica_pause('metrics', 'metrics')")

        restored.psql(dump)
        wait_for_replica(restored, "lost", "replica_resume")
        restored.sql("SELECT cdc.gateway_claim(gateway) FROM cdc.gateway_list()")
        restored.sql("SELECT cdc.replica_resume('metrics', 'metrics')")
        wait_for_replica(restored, "failed", "ahead")

        restored.sql("SELECT cdc.changelog_resync(changelog => 'metrics:cpu')")
        produce(restored, "metrics:cpu", 10)
        with restored.raises("55000"):
            restored.flush()
        wait_for_replica(restored, "failed", "another record at offset 22")
        assert_copied(db, "metrics:cpu", far)


def test_a_replica_within_a_database_waits_after_a_restore(pair, server):
    with server.create_database(extension=False) as restored:
        restored.psql(pair.run("pg_dump").stdout)
        wait_for_replica(restored, "lost", "replica_resume")
        restored.sql("SELECT cdc.replica_resume('metrics', 'copy')")
        restored.sql("SELECT cdc.changelog_resync(changelog => 'metrics:cpu')")
        produce(restored, "metrics:cpu")
        restored.flush()
        assert len(restored.read("copy:cpu")) == 40
        assert_copied(restored, "metrics:cpu", restored, "copy:cpu")


def test_a_replica_that_starts_paused_gets_only_its_stream(db, server):
    with server.create_database() as far:
        create(db)
        produce(db, "metrics:cpu")
        follow(db, far, ", pause => true")
        db.flush()
        assert far.rows("SELECT stream, topics FROM cdc.upstream_list()") == [("metrics", [])]
        assert db.rows("SELECT state, lag FROM cdc.replica_list()") == [("paused", 20)]


def test_rights_hold_on_both_sides(db, server):
    with server.create_database() as far:
        create(db)
        produce(db, "metrics:cpu")
        far.sql("SELECT cdc.stream_create('metrics', is_changelog => false)")
        follow(db, far)
        wait_for_replica(db, "buffering", "permission denied")
        assert far.rows("SELECT * FROM cdc.topic_list()") == []
        far.sql("SELECT cdc.stream_grant('metrics', 'courier', '{produce}')")
        db.flush()
        assert_copied(db, "metrics:cpu", far)

    with db.session("courier") as courier:
        for call in ("autosetup('metrics', 'mine')", "remove('metrics', 'metrics')"):
            with courier.raises("42501"):
                courier.sql(f"SELECT cdc.replica_{call}")


@pytest.mark.parametrize(
    "call, sqlstate, text",
    [
        ("replica_autosetup('metrics', 'metrics')", "22023", "itself"),
        ("replica_autosetup('metrics', 'copy')", "42710", "if_not_exists"),
        ("replica_autosetup('metrics', 'x', 'nowhere')", "42704", "nowhere"),
        ("replica_autosetup('metrics', 'x', 'kafka', true)", "0A000", "multimaster"),
        ("replica_pause('metrics', 'other')", "42704", "other"),
        ("replica_promote('metrics')", "55000", "not a replica"),
        ("stream_delete('metrics')", "2BP01", "replica_remove"),
        ("stream_delete('copy')", "2BP01", "replica_remove"),
    ],
)
def test_mistakes(db, call, sqlstate, text):
    db.sql("BEGIN")
    create(db)
    db.sql("SELECT cdc.gateway_create('kafka', brokers => '127.0.0.1:1')")
    db.sql("SELECT cdc.replica_autosetup('metrics', 'copy')")
    with db.raises(sqlstate, text):
        db.sql(f"SELECT cdc.{call}")
