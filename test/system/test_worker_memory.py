def test_capture_does_not_grow_with_temporary_tables_and_ddl(db):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE ignored (id int)")
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's')")

    def used_after(rounds):
        db.sql(f"""DO $$ BEGIN FOR i IN 1..{rounds} LOOP
                     INSERT INTO ignored VALUES (i); INSERT INTO t DEFAULT VALUES;
                     CREATE TEMP TABLE blip (x int); CREATE TABLE brief AS SELECT 1;
                     DROP TABLE blip, brief; GRANT SELECT ON t TO PUBLIC; COMMIT;
                   END LOOP; END $$""")
        db.flush()
        since = db.server.log_position()
        db.sql(
            "SELECT pg_log_backend_memory_contexts(pid) FROM cdc.status WHERE worker = 'capture'"
        )
        return int(db.server.wait_for_log(r"Grand total: .*; (\d+) used", since)[1])

    before = used_after(100)
    assert used_after(500) - before < 100_000
