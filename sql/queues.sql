-- Producing records, and reading them as a queue.
\pset null '-'
\set VERBOSITY terse

SELECT cdc.stream_create('work', is_changelog => false);
SELECT cdc.produce('work:mail', '{"to": "ann"}'::jsonb, key => 'ann', headers => '{"lang": "en"}');
SELECT cdc.produce('work:mail', 'plain text');
BEGIN;
SELECT cdc.produce('work:mail', 'rolled back');
ROLLBACK;
SELECT cdc.produce('work:mail', NULL::text, key => 'ann');
SELECT cdc.flush();
SELECT record_offset, key, value, headers->'lang' AS lang FROM cdc.consume_raw('work:mail');

-- A group's cursor moves when its reader commits.
PREPARE next AS
    SELECT record_offset FROM cdc.consume_raw('work:mail', consumer_group => 'senders', max_records => 2);
BEGIN;
EXECUTE next;
ROLLBACK;
EXECUTE next;
SELECT topic, consumer_group, partition, next_offset, lag FROM cdc.cursor_list('work');
EXECUTE next;
EXECUTE next;
SELECT cdc.cursor_seek('work:mail', 'senders', 0, 1);
EXECUTE next;
SELECT cdc.cursor_delete('work:mail', 'senders');
SELECT count(*) FROM cdc.cursor_list('work');

-- Reading takes a right on the stream.
CREATE ROLE regress_cdc_reader;
SET ROLE regress_cdc_reader;
SELECT count(*) FROM cdc.consume_raw('work:mail');
RESET ROLE;
SELECT cdc.stream_grant('work', 'regress_cdc_reader', '{consume}');
SET ROLE regress_cdc_reader;
SELECT count(*) FROM cdc.consume_raw('work:mail');
SELECT cdc.produce('work:mail', 'forged');
RESET ROLE;
SELECT cdc.stream_revoke('work', 'regress_cdc_reader');
DROP ROLE regress_cdc_reader;

-- Topics that others write are named by a spec.
SELECT * FROM cdc.short_spec('shop', 'public', 'orders');
SELECT * FROM cdc.long_spec('orders', value_schema_name => 'orders-value', value_schema_version => '3');

SELECT cdc.stream_delete('work');
