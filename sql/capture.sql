-- A table's rows and changes reach a local topic.
\pset null '-'
\set VERBOSITY terse
SET client_min_messages = warning;

CREATE TABLE orders (id int PRIMARY KEY, status text, total numeric(8, 2), card varchar(20));
INSERT INTO orders VALUES (1, 'old', 9.5, '4111');
SELECT cdc.stream_create('shop');
SELECT cdc.changelog_add('orders', 'shop');
SELECT cdc.changelog_add('orders', 'shop:safe', columns => '{id, card}', filter => 'id > 1',
                         mask => '{"card": "truncate:2"}');
SELECT cdc.changelog_add('orders', 'shop:lines', format => 'delimited', columns => '{id, status}');
SELECT cdc.flush();

CREATE VIEW events AS
    SELECT record_offset, op, key, value->'after' AS after FROM cdc.consume_raw('shop:public.orders');

-- Only what commits is sent.
BEGIN;
INSERT INTO orders VALUES (2, 'new', 20, '5500');
SAVEPOINT mistake;
INSERT INTO orders VALUES (3, 'never', 0, NULL);
ROLLBACK TO mistake;
UPDATE orders SET status = 'paid' WHERE id = 2;
COMMIT;
DELETE FROM orders WHERE id = 1;
SELECT cdc.flush();
SELECT * FROM events;
SELECT op, value->'after' AS after FROM cdc.consume_raw('shop:safe');
SELECT convert_from(value, 'UTF8') AS line FROM cdc.topic_read('shop:lines');
SELECT * FROM cdc.topic_info('shop:public.orders');
SELECT cdc.changelog_remove(changelog => 'shop:safe'), cdc.changelog_remove(changelog => 'shop:lines');

-- A paused changelog keeps its records in the bucket.
SELECT cdc.changelog_pause('orders');
INSERT INTO orders VALUES (4, 'waiting', 1, NULL);
SELECT cdc.flush();
SELECT state, records_pending FROM cdc.changelog_list('orders');
SELECT count(*) FROM events WHERE key = '{"id": 4}';
SELECT cdc.changelog_resume('orders');
SELECT cdc.flush();
SELECT count(*) FROM events WHERE key = '{"id": 4}';

-- Records follow DDL.
ALTER TABLE orders DROP total, DROP card, ADD note varchar(20);
UPDATE orders SET note = 'gift' WHERE id = 4;
SELECT cdc.flush();
SELECT op, after FROM events ORDER BY record_offset DESC LIMIT 1;

-- A resync copies the table again, and a move copies another. Both are read from an empty topic.
SELECT cdc.stream_purge('shop');
SELECT cdc.changelog_resync('orders', reset => true);
SELECT cdc.flush();
SELECT op, key FROM events;
CREATE TABLE new_orders (LIKE orders INCLUDING ALL);
INSERT INTO new_orders VALUES (7, 'moved');
SELECT cdc.stream_purge('shop');
SELECT cdc.changelog_move('shop:public.orders', 'new_orders');
SELECT cdc.flush();
SELECT op, key FROM events;

-- A whole schema at once.
CREATE SCHEMA sales;
CREATE TABLE sales.north (id int PRIMARY KEY);
CREATE TABLE sales.south (id int PRIMARY KEY);
SELECT cdc.changelog_add_schema('sales', 'shop');
SELECT cdc.flush();
SELECT source, changelog, state FROM cdc.changelog_list() WHERE source LIKE 'sales.%';

-- Watching.
SELECT worker, state <> 'down' AS is_up FROM cdc.status ORDER BY 1;
SELECT item, detail FROM cdc.doctor() WHERE NOT ok;
SELECT line FROM string_to_table(cdc.metrics(), E'\n') AS line
WHERE line LIKE 'cdc_changelog_state{%north%} 1';
SELECT count(*) FROM cdc.skipped_records;

SELECT cdc.changelog_remove(changelog => changelog) FROM cdc.changelog_list();
SELECT cdc.stream_delete('shop');
DROP VIEW events;
SELECT cdc.catalog_unregister(table_name) FROM cdc.catalog_list();
DROP TABLE orders, new_orders, sales.north, sales.south;
DROP SCHEMA sales;
