-- A replica follows another stream, here in the same database.
\pset null '-'
\set VERBOSITY terse

SELECT cdc.stream_create('metrics', is_changelog => false);
SELECT cdc.produce('metrics:cpu', 'before the replica');
SELECT cdc.replica_autosetup('metrics', 'backup');
SELECT cdc.produce('metrics:cpu', 'after it');
SELECT cdc.flush();
SELECT record_offset, value FROM cdc.consume_raw('backup:cpu');
SELECT stream, replica, multimaster, paused FROM cdc.replica_list();
SELECT stream, state, topics FROM cdc.upstream_list();

-- Records wait in the upstream during a pause.
SELECT cdc.replica_pause('metrics', 'backup');
SELECT cdc.produce('metrics:cpu', 'during the pause');
SELECT cdc.flush();
SELECT state FROM cdc.replica_list();
SELECT cdc.replica_resume('metrics', 'backup');
SELECT cdc.flush();
SELECT record_offset, value FROM cdc.consume_raw('backup:cpu');

-- A copy is read-only until it is promoted.
SELECT cdc.produce('backup:cpu', 'refused');
SELECT cdc.replica_promote('backup');
SELECT cdc.replica_remove('metrics', 'backup');
SELECT cdc.produce('backup:cpu', 'promoted');
SELECT cdc.flush();
SELECT record_offset, value FROM cdc.consume_raw('backup:cpu');

SELECT cdc.stream_delete('backup'), cdc.stream_delete('metrics');
