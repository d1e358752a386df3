"""Replication into Kafka and out of it."""

from confluent_kafka import TopicPartition

from rig.replication import create, produce, wait_for_replica


def to_kafka(db, kafka, stream, registry=None, replica=None):
    replica = replica or kafka.unique("replica")
    db.sql(
        "SELECT cdc.gateway_create('k', %s, schema_registry => %s, if_not_exists => true)",
        *(kafka.brokers, registry and registry.url),
    )
    db.sql("SELECT cdc.replica_autosetup(%s, %s, 'k')", stream, replica)
    return replica


def from_kafka(db, kafka, name, registry=None):
    db.sql(
        "SELECT cdc.gateway_create('k', %s, schema_registry => %s, if_not_exists => true)",
        *(kafka.brokers, registry and registry.url),
    )
    db.sql("SELECT cdc.stream_create(%s, is_changelog => false, gateway => 'k')", name)
    db.sql("SELECT cdc.replica_autosetup(%s, 'copy')", name)


def terminate_task_worker(db):
    db.sql(
        """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE datname = current_database() AND backend_type ~ 'task'"""
    )


def test_into_kafka_a_header_carries_the_offset(db, kafka):
    create(db)
    replica = to_kafka(db, kafka, "metrics")
    for _ in range(3):
        produce(db, "metrics:cpu", 300)
        db.flush()
        produce(db, "metrics:cpu", 300)
        terminate_task_worker(db)
    db.flush()

    copies = kafka.read(f"{replica}.cpu")
    assert [
        (r.partition, int(r.headers.pop("cdc.offset")), r.key, r.value, r.headers) for r in copies
    ] == [(r.partition, r.offset, r.key, r.value, r.headers) for r in db.read("metrics:cpu")]
    times = "SELECT (extract(epoch FROM ts) * 1000)::bigint FROM cdc.topic_read('metrics:cpu')"
    assert {m.timestamp()[1] for m in kafka.messages(f"{replica}.cpu")} == set(db.column(times))

    create(db, "rival")
    produce(db, "rival:cpu")
    to_kafka(db, kafka, "rival", replica=replica)
    wait_for_replica(db, "failed", '"cpu"', "/rival", "/metrics")


def test_out_of_kafka_offsets_are_kept(db, kafka):
    name = kafka.unique("source")
    kafka.create_topic(f"{name}.t", 2)
    producer = kafka.producer({"transactional.id": name})
    producer.init_transactions()

    def send(end):
        producer.begin_transaction()
        for i in range(10):
            value = b"\0\0\0\0\1 binary" if i else None
            producer.produce(f"{name}.t", value, f"key {i}", headers={"n": str(i), "null": None})
        producer.flush()
        end()

    send(producer.commit_transaction)
    from_kafka(db, kafka, name)
    db.sql("SELECT cdc.topic_create(%s, 2)", f"{name}:t")
    db.flush()
    send(producer.abort_transaction)
    send(producer.commit_transaction)
    terminate_task_worker(db)

    original = kafka.read(f"{name}.t")
    db.flush()
    assert len(original) == 20 and db.read("copy:t") == original
    assert db.rows("SELECT state, lag FROM cdc.replica_list()") == [("replicating", 0)]


def test_a_replica_on_kafka_goes_on_after_detach_and_attach(db, kafka):
    create(db)
    produce(db, "metrics:cpu")
    replica = to_kafka(db, kafka, "metrics")
    db.flush()
    db.sql("SELECT cdc.detach()")
    threads = """SELECT count(*) FROM pg_stat_activity, pg_ls_dir('/proc/' || pid || '/task')
                 WHERE datname = current_database() AND backend_type ~ 'task'"""
    db.wait_for(threads, equals=1)  # It has let go of Kafka.
    db.sql("SELECT cdc.attach()")
    produce(db, "metrics:cpu")
    db.flush()
    assert len(kafka.read(f"{replica}.cpu")) == 40


def test_a_record_too_large_for_kafka_stops_its_topic_alone(db, kafka):
    create(db, partitions=1)
    db.sql("SELECT cdc.produce('metrics:large', repeat('x', 2000000))")
    produce(db, "metrics:cpu")
    db.flush()
    replica = to_kafka(db, kafka, "metrics")
    wait_for_replica(db, "failed", '"large"', "offset 0", "larger")
    assert len(kafka.read(f"{replica}.cpu")) == 20


def test_from_kafka_to_kafka_past_expired_records(db, kafka):
    name, replica = kafka.unique("source"), kafka.unique("replica")
    db.sql("SELECT cdc.gateway_create('k', %s)", kafka.brokers)
    db.sql("SELECT cdc.stream_create(%s, is_changelog => false, gateway => 'k')", name)
    produce(db, f"{name}:t", 2)
    db.flush()
    to_kafka(db, kafka, name, replica=replica)
    db.flush()

    db.sql("SELECT cdc.replica_pause(%s, %s)", name, replica)
    produce(db, f"{name}:t", 3)
    db.flush()
    original = kafka.read(f"{name}.t")
    cut = TopicPartition(f"{name}.t", 0, original[-1].offset)
    kafka.admin.delete_records([cut])[cut].result()
    db.sql("SELECT cdc.replica_resume(%s, %s)", name, replica)
    wait_for_replica(db, "lost", "expired")
    db.sql("SELECT cdc.replica_resume(%s, %s)", name, replica)
    db.flush()
    assert [(int(r.headers["cdc.offset"]), r.value) for r in kafka.read(f"{replica}.t")] == [
        (r.offset, r.value) for r in original[:2] + original[-1:]
    ]


def test_avro_stays_decodable_there_and_back(db, kafka, registry):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's', format => 'avro')")
    replica = to_kafka(db, kafka, "s", registry)
    db.sql("INSERT INTO t VALUES (1)")
    db.flush()
    db.sql("ALTER TABLE t ADD note text")
    db.sql("INSERT INTO t VALUES (2, 'two')")
    db.flush()
    rows = [{"id": 1}, {"id": 2, "note": "two"}]
    assert [registry.decode(r.value)["after"] for r in kafka.read(f"{replica}.public.t")] == rows

    from_kafka(db, kafka, replica, registry)
    db.sql("SELECT cdc.topic_create(%s)", f"{replica}:public.t")
    db.flush()
    assert db.column("SELECT value->'after' FROM cdc.consume_raw('copy:public.t')") == rows
