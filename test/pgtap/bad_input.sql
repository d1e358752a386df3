-- Each mistake gets its SQLSTATE and a hint; input as people type it works.
BEGIN;
SET client_min_messages = error;
SELECT no_plan();

CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    hint text;
BEGIN
    EXECUTE 'SELECT cdc.' || call;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN SQLSTATE || CASE WHEN hint = '' THEN ' without a hint: ' || SQLERRM
                            WHEN length(SQLERRM) > 1000 THEN ' with an endless message'
                            ELSE '' END;
END $$;

CREATE TABLE t (id int PRIMARY KEY, note text);
CREATE TABLE other (id int PRIMARY KEY);
CREATE TABLE keyless (id int);
CREATE VIEW v AS SELECT * FROM t;
CREATE MATERIALIZED VIEW m AS SELECT 1;
CREATE SEQUENCE q;
CREATE TEMPORARY TABLE fleeting (id int PRIMARY KEY);
CREATE UNLOGGED TABLE unsafe (id int PRIMARY KEY);
CREATE FOREIGN DATA WRAPPER nothing;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
CREATE FOREIGN TABLE far (id int) SERVER nowhere;
CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE UNLOGGED TABLE leaf PARTITION OF parted DEFAULT;
CREATE SCHEMA "Sales";
CREATE TABLE "Sales".a (id int PRIMARY KEY);

SELECT cdc.gateway_create('g', brokers => '127.0.0.1:1'), cdc.gateway_create('twin', '127.0.0.1:1'),
       cdc.stream_create('s'), cdc.stream_create('plain', is_changelog => false),
       cdc.stream_create('compacted', compact => true), cdc.stream_create('k', gateway => 'g'),
       cdc.stream_create('k2', gateway => 'twin', topic_prefix => 'k.'),
       cdc.topic_create('k:a'), cdc.topic_create('plain:p', 2), cdc.changelog_add('t', 's:t');

SELECT is(outcome(call), expected, left(call, 100)) FROM (VALUES
    ($$gateway_create(NULL, 'h:1')$$, '22004'),
    ($$gateway_create('  ', 'h:1')$$, '22023'),
    ($$gateway_create('a b', 'h:1')$$, '42602'),
    ($$gateway_create(repeat('g', 1000000), 'h:1')$$, '42622'),
    ($$gateway_create('g', 'h:1')$$, '42710'),
    ($$gateway_create('n')$$, '22023'),
    ($$gateway_create('n', '')$$, '22023'),
    ($$gateway_create('n', 'h:1', 'host=h')$$, '22023'),
    ($$gateway_create('n', repeat('h', 1000000))$$, '54000'),
    ($$gateway_create('n', conninfo => 'nonsense')$$, '22023'),
    ($$gateway_create('n', conninfo => 'host=h', schema_registry => 'http://h')$$, '22023'),
    ($$gateway_create('n', 'h:1', delivery => 'twice')$$, '22023'),
    ($$gateway_create('n', 'h:1', options => '[]')$$, '22023'),
    ($$gateway_create('n', 'h:1', options => '{"acks": 0}')$$, '22023'),
    ($$gateway_create('n', 'h:1', options => '{"sasl.kerberos.kinit.cmd": "true"}')$$, '22023'),
    ($$gateway_edit('G', 'h:1')$$, '42704'),
    ($$gateway_edit('g', brokers => '')$$, '22023'),
    ($$gateway_edit('g', brokers => '', conninfo => 'host=h')$$, '22023'),
    ($$gateway_edit('g', schema_registry => 'http://********@h')$$, '22023'),
    ($$gateway_delete('g')$$, '2BP01'),
    ($$gateway_delete('nope')$$, '42704'),
    ($$gateway_grant('g', 'nobody')$$, '42704'),
    ($$gateway_grant('g', repeat('r', 1000000))$$, '42704'),
    ($$gateway_revoke('g', NULL)$$, '22004'),
    ($$gateway_grant(' g ', ' PUBLIC ')$$, 'ok'),

    ($$stream_create('')$$, '22023'),
    ($$stream_create('..')$$, '42602'),
    ($$stream_create('a:b')$$, '42602'),
    ($$stream_create('größe')$$, '42602'),
    ($$stream_create(repeat('s', 101))$$, '42622'),
    ($$stream_create(repeat('s', 100))$$, 'ok'),
    ($$stream_create(E' s\n')$$, '42710'),
    ($$stream_create('s', if_not_exists => true)$$, 'ok'),
    ($$stream_create('n', 0)$$, '22023'),
    ($$stream_create('n', 2147483647)$$, '22023'),
    ($$stream_create('n', is_changelog => NULL)$$, '22004'),
    ($$stream_create('n', gateway => 'nope')$$, '42704'),
    ($$stream_create('n', gateway => '')$$, '22023'),
    ($$stream_create('n', ttl => '-1 s')$$, '22023'),
    ($$stream_create('n', ttl => '178000000 years')$$, '22023'),
    ($$stream_create('n', topic_prefix => 'a/')$$, '42602'),
    ($$stream_create('n', replication_factor => 3)$$, '22023'),
    ($$stream_create('n', gateway => 'g', replication_factor => 0)$$, '22023'),
    ($$stream_create('n', gateway => 'g', topic_config => '"x"')$$, '22023'),
    ($$stream_create('n', gateway => 'g', topic_config => '{"a b": 1}')$$, '42602'),
    ($$stream_edit('s', compact => true)$$, '55000'),
    ($$stream_edit('s', topic_prefix => 'x.')$$, '55000'),
    ($$stream_edit('s')$$, 'ok'),
    ($$stream_delete('s')$$, '2BP01'),
    ($$stream_delete(NULL)$$, '22004'),
    ($$stream_purge('k')$$, '0A000'),
    ($$stream_grant('s', 'public', '{read}')$$, '22023'),
    ($$stream_grant('s', 'public', '{}')$$, '22023'),
    ($$stream_grant('s', 'public', '{NULL}')$$, '22004'),
    ($$stream_grant('s', 'public', NULL)$$, '22004'),
    ($$stream_grant('s', 'Postgres', '{" Consume "}')$$, 'ok'),

    ($$topic_create('s')$$, '42602'),
    ($$topic_create('s:')$$, '42602'),
    ($$topic_create(':t')$$, '42602'),
    ($$topic_create('s:a:b')$$, '42602'),
    ($$topic_create('S:a')$$, '42704'),
    ($$topic_create('s:t')$$, '42710'),
    ($$topic_create('s:' || repeat('t', 248))$$, '42622'),
    ($$topic_create('s:' || repeat('t', 247))$$, 'ok'),
    ($$topic_create('s:n', 0)$$, '22023'),
    ($$topic_create('s:n', 1001)$$, '22023'),
    ($$topic_create('k2:a')$$, '42710'),
    ($$topic_edit('s:t', 2)$$, '55000'),
    ($$topic_edit('plain:p', 1)$$, '22023'),
    ($$topic_delete('s:t')$$, '2BP01'),
    ($$topic_delete('s:T')$$, '42704'),
    ($$topic_list('nope')$$, '42704'),
    ($$topic_info(NULL)$$, '22004'),
    ($$topic_read('s:t', '{1}')$$, '22023'),
    ($$topic_read('s:t', '{NULL}')$$, '22004'),
    ($$topic_read('s:t', from_offset => -1)$$, '22023'),
    ($$topic_read('s:t', max_records => -1)$$, '22023'),
    ($$topic_read(' s : t ', '{0, 0}', 9223372036854775807, 9223372036854775807)$$, 'ok'),

    ($$changelog_add(NULL, 's')$$, '22004'),
    ($$changelog_add('other', NULL)$$, '22004'),
    ($$changelog_add('other', '')$$, '22023'),
    ($$changelog_add(4000000000, 's')$$, '42P01'),
    ($$changelog_add('other', 'nope')$$, '42704'),
    ($$changelog_add('other', 'plain')$$, '42809'),
    ($$changelog_add('other', 's:a b')$$, '42602'),
    ($$changelog_add('t', 's:t')$$, '42710'),
    ($$changelog_add('other', 's:t', use_existing_topic => true)$$, '55006'),
    ($$changelog_add('other', 's:t', if_not_exists => true)$$, '55006'),
    ($$changelog_add('other', 'k:a')$$, '42710'),
    ($$changelog_add('v', 's')$$, '42809'),
    ($$changelog_add('m', 's')$$, '42809'),
    ($$changelog_add('q', 's')$$, '42809'),
    ($$changelog_add('t_pkey', 's')$$, '42809'),
    ($$changelog_add('fleeting', 's')$$, '42809'),
    ($$changelog_add('unsafe', 's')$$, '42809'),
    ($$changelog_add('far', 's')$$, '42809'),
    ($$changelog_add('parted', 's')$$, '42809'),
    ($$changelog_add('pg_authid', 's')$$, '42809'),
    ($$changelog_add('cdc.gateway', 's')$$, '42809'),
    ($$changelog_add('keyless', 'compacted')$$, '55000'),
    ($$changelog_add('other', 's', pause => NULL)$$, '22004'),
    ($$changelog_add('other', 's', propagate_existing_data => false)$$, '55000'),
    ($$changelog_add('other', 's', format => 'xml')$$, '22023'),
    ($$changelog_add('other', 's', columns => '{id, nope}')$$, '42703'),
    ($$changelog_add('other', 's', columns => '{""}')$$, '22023'),
    ($$changelog_add('other', 's', options => '{"nope": 1}')$$, '22023'),
    ($$changelog_add('other', 's', options => '{"mask.salt": ""}')$$, '22023'),
    ($$changelog_add('other', 's', mask => '["id"]')$$, '22023'),
    ($$changelog_add('other', 's', filter => repeat('id > 0 OR ', 100000) || 'true')$$, '54000'),
    ($$changelog_add('other', 's', filter => repeat(' ', 4000) || 'true' || repeat(' OR true', 400),
        columns => array_fill('id'::text, '{700}'))$$, '54000'),
    ($$changelog_add('other', 's:transaction',
        options => '{"provide.transaction.metadata": true}')$$, '55006'),
    ($$changelog_add('other', ' s : o ', format => ' JSON ', columns => '{" id "}', filter => ' ')$$, 'ok'),
    ($$changelog_add_schema('nope', 's')$$, '3F000'),
    ($$changelog_add_schema('Sales', 's:one')$$, '22023'),
    ($$changelog_add_schema('"Sales"', 's')$$, 'ok'),
    ($$changelog_add_schema('Sales', 's')$$, '42710'),
    ($$changelog_add_schema('Sales', 's', if_not_exists => true)$$, 'ok'),
    ($$changelog_info('s')$$, '42602'),
    ($$changelog_info('k:a')$$, '42704'),
    ($$changelog_pause()$$, '22004'),
    ($$changelog_pause('keyless')$$, '42704'),
    ($$changelog_pause('t', 's:o')$$, '42704'),
    ($$changelog_resume('t', after_lsn => '0/1')$$, '55000'),
    ($$changelog_pause('t', 's')$$, 'ok'),
    ($$changelog_resume('t', after_lsn => 'FFFF/0')$$, '22023'),
    ($$changelog_skip('t')$$, '55000'),
    ($$changelog_edit('t', exclude_columns => '{nope}')$$, '42703'),
    ($$changelog_move('s:t', 't')$$, '22023'),
    ($$changelog_move('s:t', 'v')$$, '42809'),
    ($$changelog_move('s:t', NULL)$$, '22004'),
    ($$changelog_resync(changelog => '')$$, '22023'),
    ($$changelog_remove('t', force => NULL)$$, '22004'),
    ($$flush(NULL)$$, '22004'),
    ($$flush('-1 s')$$, '22023'),
    ($$flush()$$, '25001')
) AS cases (call, expected);

SELECT results_eq('SELECT changelog FROM cdc.changelog_list()', ARRAY['s:Sales.a', 's:o', 's:t'],
                  'mistakes added no changelog');

SET transaction_read_only = on;
SELECT is(outcome($$stream_create('n')$$), '25006', 'a read-only transaction is refused');

SELECT * FROM finish();
ROLLBACK;
