"""What changes under load: writes are spaced out, and the Kafka writer reuses headers."""

from rig import wait_until
from rig.pipeline import Pipeline

MANY_COMMITS = """
    DO $$ BEGIN
        FOR n IN 0..499 LOOP
            INSERT INTO t SELECT n * 20 + i FROM generate_series(1, 20) i;
            COMMIT;
        END LOOP;
    END $$"""


def test_the_end_of_a_burst_arrives_without_a_flush(db, kafka):
    db.server.set({"cdc.max_batch_delay": "1s"})
    pipe = Pipeline(db, kafka).add()
    db.flush()
    db.psql(MANY_COMMITS)

    wait_until(lambda: len(pipe.ids()) >= 10000, "the last record")
    assert pipe.ids() == list(range(1, 10001))


def test_each_record_has_its_own_headers_as_in_a_local_topic(db, kafka):
    pipe = Pipeline(db, kafka).add()
    db.sql("SELECT cdc.stream_create('here'), cdc.changelog_add('t', 'here')")
    db.flush()
    for statement in [
        "INSERT INTO t SELECT generate_series(1, 300)",
        "UPDATE t SET id = -id WHERE id % 3 = 0",  # these carry the other key
        "UPDATE t SET v = 'x'",
        "ALTER TABLE t ADD note text",
        "UPDATE t SET note = 'y'",
    ]:
        db.sql(statement)
        db.flush()

    def without_epochs(records):
        return [{**r.headers, "cdc.position": r.position.partition("-")[2]} for r in records]

    headers = without_epochs(kafka.read(pipe.topic()))
    assert headers == without_epochs(db.read("here:public.t"))
    assert [h["cdc.version"] for h in headers] == ["1"] * 800 + ["2"] * 300
