-- A consumer keeps a table equal to the source of a topic.
\pset null '-'
\set VERBOSITY terse
SET client_min_messages = warning;

CREATE TABLE stock (item int PRIMARY KEY, amount int);
INSERT INTO stock VALUES (1, 10), (2, 20);
SELECT cdc.stream_create('depot');
SELECT cdc.changelog_add('stock', 'depot');
SELECT cdc.consume('depot:public.stock', 'stock_live');
SELECT cdc.consume('depot:public.stock', 'stock_history', stream_table => true);
SELECT cdc.flush();

UPDATE stock SET amount = 11 WHERE item = 1;
DELETE FROM stock WHERE item = 2;
SELECT cdc.flush();
SELECT * FROM stock_live ORDER BY 1;
SELECT op, item, amount FROM stock_history ORDER BY item, op;
SELECT cdc.consumer_remove('stock_history');

-- Nothing is applied during a pause.
SELECT cdc.consumer_pause('stock_live');
INSERT INTO stock VALUES (3, 30);
SELECT cdc.flush();
SELECT target, topic, state, lag FROM cdc.consumer_list();
SELECT cdc.consumer_resume('stock_live');
SELECT cdc.flush();
SELECT * FROM stock_live ORDER BY 1;

-- A record that cannot be applied stops the consumer, until it is skipped.
ALTER TABLE stock_live ADD CONSTRAINT positive CHECK (amount > 0);
INSERT INTO stock VALUES (4, -1), (5, 50);
\set VERBOSITY sqlstate
SELECT cdc.flush();
\set VERBOSITY terse
SELECT state, failed_partition, failed_offset FROM cdc.consumer_list();
SELECT cdc.consumer_skip('stock_live');
SELECT cdc.flush();
SELECT * FROM stock_live ORDER BY 1;

-- A reset reads the topic again.
ALTER TABLE stock_live DROP CONSTRAINT positive;
SELECT cdc.consumer_reset('stock_live');
SELECT cdc.flush();
SELECT * FROM stock_live ORDER BY 1;

SELECT cdc.consumer_remove('stock_live'), cdc.changelog_remove('stock');
SELECT cdc.stream_delete('depot'), cdc.catalog_unregister('stock');
DROP TABLE stock, stock_live, stock_history;
