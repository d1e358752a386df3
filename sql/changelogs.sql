-- Defining changelogs. It is all rolled back, so no worker has a part in it.
\pset null '-'
\set ON_ERROR_ROLLBACK on
BEGIN;

-- A server that is not set up for cdc warns of that.
SET client_min_messages = error;

CREATE TABLE orders (id int PRIMARY KEY, status text, card text);
CREATE TABLE "sales / north" (id int PRIMARY KEY);
CREATE TABLE "sales ? north" (id int PRIMARY KEY);
SELECT cdc.stream_create('shop', default_partitions => 3);

SELECT cdc.changelog_add('orders', 'shop');
SELECT cdc.changelog_add('orders', 'shop', if_not_exists => true);
SELECT cdc.changelog_add('orders', 'shop:safe', format => 'Debezium', pause => true, filter => 'id > 0',
    mask => '{"card": "sha256"}', options => '{"mask.salt": "pepper", "skipped.operations": "d"}');
SELECT cdc.changelog_add('"sales / north"', 'shop');
SELECT source, changelog, state, paused, format, partitions, records_pending FROM cdc.changelog_list();
SELECT columns, filter, mask, options FROM cdc.changelog_info('shop:safe');

-- NULL keeps a value, and an empty one clears it.
SELECT cdc.changelog_edit(changelog => 'shop:safe', columns => '{id, card}', filter => '');
SELECT columns, filter, mask, options FROM cdc.changelog_info('shop:safe');

-- A table alone means all of its changelogs.
SELECT cdc.changelog_pause('orders');
SELECT changelog, state FROM cdc.changelogs;
SELECT cdc.changelog_resume('orders', 'shop:safe');
SELECT changelog, paused FROM cdc.changelog_list('orders');

-- Removing keeps the topic, for the same table only.
SELECT cdc.changelog_remove('orders');
SELECT topic, source FROM cdc.topic_list('shop');
SELECT cdc.changelog_add('orders', 'shop');
SELECT cdc.changelog_add('"sales ? north"', 'shop:public.orders', use_existing_topic => true);
SELECT cdc.changelog_add('orders', 'shop', use_existing_topic => true);

-- What errors say.
SELECT cdc.changelog_add('"sales ? north"', 'shop');
SELECT cdc.changelog_add('pg_class', 'shop');
SELECT cdc.changelog_pause();
SELECT cdc.changelog_pause('"sales ? north"');
SELECT cdc.changelog_skip('orders');
SELECT cdc.stream_delete('shop');
SELECT cdc.flush();
ROLLBACK;
