"""The publisher's memory under a load that never lets up."""


def test_memory_does_not_grow_with_the_number_of_writes(db):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, pad text)")
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's')")
    for _ in range(60):
        db.sql("INSERT INTO t (pad) SELECT repeat('p', 1000) FROM generate_series(1, 40)")
        db.flush()

    since = db.server.log_position()
    db.sql("SELECT pg_log_backend_memory_contexts(pid) FROM cdc.status WHERE worker = 'publisher'")
    assert int(db.server.wait_for_log(r"cdc parcels: (\d+) total", since)[1]) < 1024 * 1024
