-- Logical decoding gives a row the columns of later DDL, after DDL was rolled back to a savepoint.
-- It needs only wal_level = logical and test_decoding. Run it with psql -X -f, in a new database,
-- with the connection in the environment, since a second session has to vacuum.
--
-- The reorder buffer keeps the (cmin, cmax) of catalog rows that the savepoint wrote. Once vacuum
-- has freed their places, the transaction's later rows take them, and get the older cmin.
--
-- Expected: the first row has the columns id, card and n, and the second id, pan, n and pan_too.
-- 15.20 gives that. 18.6 fails with "cache lookup failed for type 0". With assertions, a
-- release that has the fault fails "ent->cmin == change->data.tuplecid.cmin" in reorderbuffer.c.

CREATE TABLE t (id int, card text, note text);
SELECT FROM pg_create_logical_replication_slot('savepoint', 'test_decoding');
VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) pg_attribute, pg_class;

BEGIN;
ALTER TABLE t ADD n int;
SAVEPOINT s;
ALTER TABLE t RENAME card TO undone;
ALTER TABLE t ADD undone_too int;
ROLLBACK TO s;
\setenv PGDATABASE :DBNAME
\! psql -Xqc 'VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) pg_attribute, pg_class'
ALTER TABLE t DROP note;
INSERT INTO t VALUES (1, 'first');
ALTER TABLE t RENAME card TO pan;
ALTER TABLE t ADD pan_too int;
INSERT INTO t VALUES (2, 'second');
COMMIT;

SELECT data FROM pg_logical_slot_get_changes('savepoint', NULL, NULL) WHERE data LIKE 'table %';
SELECT FROM pg_drop_replication_slot('savepoint');
