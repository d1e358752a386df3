"""What happens to a server and its databases must neither hang, nor lose, nor repeat a change."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import installation, replay

# Far below every timeout of a Kafka client, and long enough for a busy machine.
PROMPT = 20

WORKERS = "SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ '^cdc' AND datname = %s"
SLOT = "SELECT slot_name FROM pg_replication_slots WHERE plugin = 'cdc'"


def capture(db, kafka=None):
    """Table t with row 1, delivered to a local topic or to Kafka.  Returns the stream's name."""
    stream = kafka.unique() if kafka else "s"
    db.sql("CREATE TABLE t (id int PRIMARY KEY, pad text)")
    if kafka:
        db.sql("SELECT cdc.gateway_create('g', brokers => %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, gateway => %s)", stream, "g" if kafka else None)
    db.sql("SELECT cdc.changelog_add('t', %s)", f"{stream}:t")
    db.flush()
    insert(db, 1)
    return stream


def insert(db, key):
    db.sql("INSERT INTO t VALUES (%s)", key)
    db.flush()


def events(records):
    return [(record.op, record.key_json and record.key_json["id"]) for record in records]


def created(*keys):
    return [("c", key) for key in keys]


def last_error(db):
    return db.value("SELECT last_error FROM cdc.changelog_list()")


def switch_off(db):
    db.server.set({"cdc.enabled": "off"})
    db.wait_for(WORKERS, db.name, equals=0)


def stall(db, kafka):
    """Leaves the workers in the middle of a large transaction, with a broker that never answers."""
    stream = capture(db, kafka)
    db.server.set({"cdc.outage_timeout": "10min", "cdc.publisher_memory": "1MB"})
    kafka.freeze()
    db.sql("INSERT INTO t SELECT g, repeat('p', 500) FROM generate_series(2, 20000) g")
    db.wait_for("SELECT bool_or(waiting_on ~ 'publisher') FROM cdc.status WHERE worker = 'capture'")
    return stream


def test_cancel_and_shutdown_with_a_frozen_broker(new_server, kafka):
    server = new_server()
    db = server.create_database()
    stream = stall(db, kafka)
    db.sql("SET statement_timeout = '100ms'")
    with db.raises("57014"):
        db.flush("1 h")
    server.stop("fast", timeout=PROMPT)

    kafka.thaw()
    server.start()
    db.flush()
    assert events(kafka.read(f"{stream}.t")) == created(*range(1, 20001))


@pytest.mark.parametrize(
    "statement, slots_left",
    [
        ("DROP EXTENSION cdc", 0),
        ("DROP DATABASE {name}", 0),
        ("DROP DATABASE bystander", 1),
        ("CREATE DATABASE twin TEMPLATE {name}", 1),
    ],
)
def test_commands_are_prompt_with_a_frozen_broker(db, server, kafka, statement, slots_left):
    server.create_database("bystander", extension=False)
    stall(db, kafka)
    db.close()
    with server.database(db.name if "EXTENSION" in statement else "postgres") as session:
        session.sql("SET statement_timeout = %s", PROMPT * 1000)
        session.sql(statement.format(name=db.name))
    server.admin.wait_for(f"SELECT count(*) FROM ({SLOT}) s", equals=slots_left, timeout=PROMPT)


@pytest.mark.parametrize("fate", ["dropped", "made again", "advanced", "invalidated"])
def test_a_slot_that_has_missed_changes_is_lost_until_a_resync(db, server, fate):
    capture(db)
    slot = db.value(SLOT)
    switch_off(db)
    db.sql("DELETE FROM t; INSERT INTO t VALUES (2)")
    if fate == "advanced":
        db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", slot)
    elif fate == "invalidated":
        server.set({"max_slot_wal_keep_size": 0})
        for _ in range(2):
            db.sql("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
            db.sql("CHECKPOINT")
        assert db.value("SELECT wal_status FROM pg_replication_slots") == "lost"
    else:
        db.sql("SELECT pg_drop_replication_slot(%s)", slot)
    if fate == "made again":
        db.sql("SELECT pg_create_logical_replication_slot(%s, 'cdc')", slot)
    server.set({"ALL": None})

    db.sql("INSERT INTO t VALUES (3)")
    db.wait_for_state("s:t", "lost")
    assert "slot" in last_error(db)
    assert events(db.read("s:t")) == created(1)
    db.sql("SELECT cdc.changelog_resync('t')")
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")


def test_a_slot_that_is_read_while_capture_cannot_start_is_lost(new_server):
    """The publisher has found it sound by then, and keeps running."""
    server = new_server({"max_logical_replication_workers": 0})
    db = server.create_database()
    capture(db)
    server.set({"max_worker_processes": 2})
    server.restart()
    db.wait_for("SELECT last_error ~ 'capture.*max_worker_processes' FROM cdc.changelog_list()")
    db.sql("INSERT INTO t VALUES (2)")
    db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", db.value(SLOT))

    db.wait_for_state("s:t", "lost")
    assert "someone else has read" in last_error(db)


@pytest.mark.parametrize("option", ["IS_TEMPLATE true", "ALLOW_CONNECTIONS false"])
def test_a_database_that_is_set_aside_pins_no_wal(new_server, option):
    server = new_server()
    db = server.create_database()
    capture(db)
    server.admin.sql(f"ALTER DATABASE {db.name} {option}; CREATE ROLE maker LOGIN CREATEDB")
    server.restart()
    server.admin.sql("CREATE TABLE noise ()")

    written = server.admin.value("SELECT pg_current_wal_lsn()")
    server.admin.wait_for("SELECT confirmed_flush_lsn >= %s FROM pg_replication_slots", written)
    with server.admin.session("maker" if "TEMPLATE" in option else "postgres") as maker:
        maker.sql(f"CREATE DATABASE twin TEMPLATE {db.name}")


@pytest.mark.parametrize("way", ["dump", "parallel restore", "template"])
def test_a_copy_of_the_database_keeps_its_data_and_sends_nothing(db, server, kafka, way, tmp_path):
    stream = capture(db, kafka)
    db.sql("SELECT cdc.stream_create('local'), cdc.changelog_add('t', 'local:t')")
    db.sql("SELECT cdc.changelog_pause(changelog => %s)", f"{stream}:t")
    db.flush()
    insert(db, 2)
    if way == "dump":
        server.create_database("staging", extension=False).psql(db.run("pg_dump").stdout)
    elif way == "parallel restore":
        db.run("pg_dump", "-Fc", "-f", tmp_path / "dump")
        server.create_database("staging", extension=False)
        db.run("pg_restore", "--jobs=4", "-d", "staging", tmp_path / "dump")
    else:
        db.close()
        server.admin.sql(f"CREATE DATABASE staging TEMPLATE {db.name}")

    with server.database("staging") as staging:
        assert staging.column("SELECT state FROM cdc.changelog_list()") == ["lost", "lost"]
        assert staging.read("local:t") == db.read("local:t") != []
        assert staging.value("SELECT sum(records_pending) FROM cdc.changelog_list()") == 1
        staging.sql("INSERT INTO t VALUES (99)")

        # Starting the local changelog again must not let the other one's bucket out.
        staging.sql("SELECT cdc.changelog_resync(changelog => 'local:t')")
        staging.wait_for_state("local:t", "replicating")
        assert replay(staging.read("local:t")) == staging.table("t")
        staging.wait_for_state(f"{stream}:t", "lost")

        db.sql("SELECT cdc.changelog_resume('t')")
        insert(db, 3)
        assert events(kafka.read(f"{stream}.t", committed=False)) == created(1, 2, 3)


def test_a_server_recovered_to_a_point_in_time_is_lost(new_server, kafka):
    production = new_server()
    db = production.create_database()
    stream = capture(db, kafka)
    recovered = new_server(
        {"recovery_target_name": "before", "recovery_target_action": "promote"},
        standby_of=production,
        start=False,
    )
    db.sql("SELECT pg_create_restore_point('before')")
    insert(db, 2)

    copy = recovered.start().database(db.name)
    copy.wait_for("SELECT NOT pg_is_in_recovery()")
    copy.sql("INSERT INTO t VALUES (99)")
    copy.wait_for_state(f"{stream}:t", "lost")
    insert(db, 3)
    assert events(kafka.read(f"{stream}.t", committed=False)) == created(1, 2, 3)


@pytest.mark.slow
def test_pg_upgrade_with_detach_and_attach(new_server, kafka):
    """From the same release, unless UPGRADE_FROM names an earlier one."""
    earlier = os.environ.get("UPGRADE_FROM")
    old = new_server(install=installation(int(earlier)) if earlier else None)
    new = new_server(start=False)
    if new.major >= 18 > old.major:
        new.run("pg_checksums", "--disable", "--no-sync", new.data)
    db = old.create_database()
    stream = capture(db, kafka)
    db.sql("SELECT cdc.stream_create('local')")
    db.sql("SELECT cdc.changelog_add('t', 'local:t', mask => %s)", {"pad": "redact"})
    db.flush()
    db.sql("ALTER TABLE t RENAME pad TO card; INSERT INTO t VALUES (2)")
    db.sql("SELECT cdc.detach()")
    db.wait_for(SLOT, equals=None)
    old.stop()

    directories = ["-b", old.install.bindir, "-B", new.install.bindir]
    directories += ["-d", old.data, "-D", new.data]
    ports = ["-p", str(old.port), "-P", str(new.port)]
    done = new.run("pg_upgrade", *directories, *ports, "-U", "postgres", "--no-sync", check=False)
    logs = new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log")
    errors = [line for log in logs for line in log.read_text().splitlines() if "ERROR" in line]
    assert done.returncode == 0, "\n".join([done.stdout, *errors])
    upgraded = new.start().database(db.name)
    upgraded.sql("SELECT cdc.attach()")
    upgraded.sql("INSERT INTO t VALUES (3, 'secret')")
    upgraded.flush()

    assert events(kafka.read(f"{stream}.t")) == created(1, 2, 3)
    local = upgraded.read("local:t")
    assert events(local) == [("r", 1), *created(2, 3)] and b"secret" not in local[-1].value
    assert upgraded.value("SELECT version FROM cdc.catalog_list()") == 2
    assert upgraded.value("SELECT bool_and(ok) FROM cdc.catalog_verify()")


def test_attach_does_not_pass_over_a_record_that_cannot_be_delivered(db):
    capture(db)
    db.sql("SELECT cdc.changelog_add('t', 's:odd', filter => '1 / (id - 2) <> 9')")
    db.flush()
    db.sql("SELECT cdc.changelog_pause(changelog => 's:odd')")
    insert(db, 2)
    db.sql("SELECT cdc.detach()")
    db.sql("SELECT cdc.attach()")

    db.sql("SELECT cdc.changelog_resume('t')")
    db.wait_for_state("s:odd", "failed")
    db.sql("SELECT cdc.changelog_skip('t')")
    insert(db, 3)
    assert events(db.read("s:odd")) == [("r", 1), ("c", 3)]


def test_detach_refuses_while_a_consumer_feeds_a_changelog(db):
    capture(db)
    db.sql("SELECT cdc.consume('s:t', 'live')")
    db.sql("SELECT cdc.changelog_add('live', 's')")
    with db.raises("55006", "consumer_pause"):
        db.sql("SELECT cdc.detach()")
    db.sql("SELECT cdc.consumer_pause('live')")
    db.sql("SELECT cdc.detach()")


def test_a_destination_that_was_restored_to_an_earlier_state_is_lost(db, new_server):
    far = new_server().create_database()
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.sql("SELECT cdc.gateway_create('far', conninfo => %s)", far.conninfo)
    db.sql("SELECT cdc.stream_create('s', gateway => 'far')")
    db.sql("SELECT cdc.changelog_add('t', 's:t')")
    insert(db, 1)
    backup = new_server(like=far.server).database(far.name)
    insert(db, 2)

    db.sql("SELECT cdc.gateway_edit('far', conninfo => %s)", backup.conninfo)
    db.sql("INSERT INTO t VALUES (3)")
    db.wait_for_state("s:t", "lost")
    assert "acknowledged" in last_error(db)
    db.sql("SELECT cdc.changelog_resync('t')")
    db.flush()
    assert replay(backup.read("s:t")) == db.table("t")


def test_nothing_is_published_that_a_synchronous_standby_lacks(new_server, kafka):
    primary = new_server()
    db = primary.create_database()
    stream = capture(db, kafka)
    standby = new_server(standby_of=primary)
    primary.set({"synchronous_standby_names": "standby"})
    db.wait_for("SELECT sync_state FROM pg_stat_replication", equals="sync")
    insert(db, 2)

    standby.freeze()
    db.sql("SET synchronous_commit = local; INSERT INTO t VALUES (3)")
    with db.session() as writer, ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer.sql, "INSERT INTO t VALUES (4)")
        try:
            db.wait_for("SELECT bool_or(waiting_on ~ 'standby') FROM cdc.status")
            assert events(kafka.read(f"{stream}.t", committed=False)) == created(1, 2)
        finally:
            standby.thaw()
        written.result()
    db.flush()
    assert events(kafka.read(f"{stream}.t")) == created(1, 2, 3, 4)


def test_capture_waits_for_the_standby_slots_where_the_server_has_that_setting(db, server):
    capture(db)
    db.sql("SELECT pg_create_physical_replication_slot('away', true)")
    has_setting = server.install.knows_setting("synchronized_standby_slots")
    assert has_setting == (server.major >= 17)
    failover = "SELECT to_jsonb(s)->'failover' FROM pg_replication_slots s WHERE plugin = 'cdc'"
    assert db.value(failover) is (True if has_setting else None)

    switch_off(db)
    server.set(
        {"cdc.enabled": None} | ({"synchronized_standby_slots": "away"} if has_setting else {})
    )
    db.sql("INSERT INTO t VALUES (2)")
    if has_setting:
        db.wait_for("SELECT bool_or(waiting_on = 'standby') FROM cdc.status")
        assert events(db.read("s:t")) == created(1)
        server.set({"synchronized_standby_slots": None})
    db.flush()
    assert events(db.read("s:t")) == created(1, 2)


def test_the_off_switch_stops_every_worker_and_loses_nothing(db, server):
    capture(db)
    switch_off(db)
    db.sql("INSERT INTO t VALUES (2)")
    assert "cdc.enabled" in last_error(db)
    assert events(db.read("s:t")) == created(1)
    server.set({"cdc.enabled": None})
    db.flush()
    assert events(db.read("s:t")) == created(1, 2)


def test_running_out_of_worker_slots_is_reported(new_server):
    server = new_server({"max_worker_processes": 1, "max_logical_replication_workers": 0})
    db = server.create_database()
    db.sql("""CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
              SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t')""")
    db.wait_for("SELECT last_error ~ 'max_worker_processes' FROM cdc.changelog_list()")
    server.set({"max_worker_processes": 8})
    server.restart()
    db.flush()
    assert replay(db.read("s:t")) == db.table("t")
