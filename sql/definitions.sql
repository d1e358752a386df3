-- The catalog of table definitions: one version for each DDL that matters, and none for the rest.
\pset format unaligned
\pset tuples_only on

CREATE TABLE seen (table_id int, version int);

-- The versions that were added since the last call.
CREATE FUNCTION news() RETURNS SETOF text LANGUAGE sql AS $$
    WITH fresh AS (
        SELECT h.* FROM cdc.catalog_list() l, cdc.catalog_history(l.table_id::text) h
        WHERE (h.table_id, h.version) NOT IN (TABLE seen)
    ), noted AS (INSERT INTO seen SELECT table_id, version FROM fresh)
    SELECT format('%s %s: %s', name, version, change) FROM fresh ORDER BY table_id, version
$$;
CREATE VIEW faults AS SELECT * FROM cdc.catalog_verify() WHERE NOT ok;

CREATE TABLE item (id int PRIMARY KEY, label text);
SELECT cdc.catalog_snapshot('item'), cdc.catalog_snapshot('item');
SELECT jsonb_pretty(definition) FROM cdc.catalog_history('item');
SELECT news();

-- Columns
ALTER TABLE item ADD price numeric(6, 2), ADD "Odd name" int;
ALTER TABLE item RENAME "Odd name" TO stock;
ALTER TABLE item ALTER stock TYPE bigint;
ALTER TABLE item ALTER stock SET DEFAULT 1;
ALTER TABLE item ALTER stock DROP DEFAULT;
ALTER TABLE item ALTER label SET NOT NULL;
ALTER TABLE item ALTER label DROP NOT NULL;
ALTER TABLE item ALTER label SET NOT NULL;
ALTER TABLE item ALTER label TYPE text COLLATE "C";
ALTER TABLE item ALTER id ADD GENERATED ALWAYS AS IDENTITY;
ALTER TABLE item ADD twice bigint GENERATED ALWAYS AS (stock * 2) STORED;
ALTER TABLE item ALTER twice DROP EXPRESSION;
ALTER TABLE item DROP twice, DROP price;
SELECT news();

-- Keys and replica identity
ALTER TABLE item DROP CONSTRAINT item_pkey;
ALTER TABLE item ADD PRIMARY KEY (id, label);
ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (id) DEFERRABLE;
ALTER TABLE item REPLICA IDENTITY FULL;
CREATE UNIQUE INDEX CONCURRENTLY item_label ON item (label);
ALTER TABLE item REPLICA IDENTITY USING INDEX item_label;
REINDEX TABLE CONCURRENTLY item;
ALTER TABLE item REPLICA IDENTITY DEFAULT;
ALTER TABLE item REPLICA IDENTITY USING INDEX item_label;
DROP INDEX CONCURRENTLY item_label;
ALTER TABLE item REPLICA IDENTITY DEFAULT;
ALTER TABLE item SET UNLOGGED;
ALTER TABLE item SET LOGGED;
SELECT news();

-- Names. The history is found by each of them.
ALTER TABLE item RENAME TO article;
ALTER TABLE article RENAME TO item;
CREATE SCHEMA shop;
ALTER TABLE item SET SCHEMA shop;
ALTER SCHEMA shop RENAME TO store;
SELECT news();
SELECT name, (SELECT max(version) FROM cdc.catalog_history(name))
FROM unnest('{item, article, " PUBLIC.Article ", shop.item, "\"store\".item"}'::text[]) name;
ALTER TABLE store.item SET SCHEMA public;
SELECT news();

-- None of this adds a version.
BEGIN; ALTER TABLE item ADD gone int; ROLLBACK;
BEGIN; SAVEPOINT s; DROP TABLE item; ROLLBACK TO s; COMMIT;
ALTER TABLE item ADD gone int, ADD gone int;
ALTER TABLE item ALTER label SET NOT NULL, ALTER stock TYPE bigint, REPLICA IDENTITY DEFAULT;
ALTER TABLE item SET (fillfactor = 80), ALTER label SET STATISTICS 10, ADD CHECK (stock > 0);
ALTER TABLE item RENAME CONSTRAINT item_pkey TO item_key;
CREATE INDEX item_stock ON item (stock);
CLUSTER item USING item_stock;
VACUUM FULL item;
DROP INDEX item_stock;
COMMENT ON TABLE item IS 'things';
GRANT SELECT ON item TO PUBLIC;
REVOKE SELECT ON item FROM PUBLIC;
TRUNCATE item;
CREATE TABLE bystander (id int);
ALTER TABLE bystander ADD more int;
DROP TABLE bystander;
SELECT news();

-- Nor do the settings of a session.
ALTER TABLE item ADD at timestamptz DEFAULT '2020-02-03 04:05+00', ADD span interval DEFAULT '1 day';
SELECT news();
BEGIN;
SET LOCAL timezone = 'Asia/Tokyo';
SET LOCAL datestyle = 'German';
SET LOCAL intervalstyle = 'iso_8601';
SET LOCAL quote_all_identifiers = on;
SET LOCAL search_path = '';
ALTER TABLE public.item SET (fillfactor = 90);
COMMIT;
SELECT news();

-- Types, however deep they lie
CREATE TYPE hue AS ENUM ('red');
CREATE TYPE pair AS (a int, hues hue[]);
CREATE DOMAIN cash AS numeric(9, 2);
CREATE TABLE zoo (id int PRIMARY KEY, p pair, c cash);
SELECT cdc.catalog_snapshot('zoo');
ALTER TYPE hue ADD VALUE 'blue';
ALTER TYPE hue RENAME VALUE 'red' TO 'pink';
ALTER TYPE pair ADD ATTRIBUTE b text;
ALTER TYPE pair RENAME ATTRIBUTE a TO n;
ALTER TYPE pair RENAME TO duo;
ALTER TYPE duo SET SCHEMA store;
ALTER DOMAIN cash SET NOT NULL;
ALTER DOMAIN cash SET DEFAULT 0;
ALTER DOMAIN cash ADD CONSTRAINT positive CHECK (VALUE >= 0);
ALTER DOMAIN cash DROP CONSTRAINT positive;
ALTER SCHEMA store RENAME TO shop;
SELECT news();
SELECT jsonb_path_query(definition, '$.columns[*].types') FROM cdc.catalog_history('zoo') WHERE version = 12;

-- What defaults name, and cascades
CREATE FUNCTION one() RETURNS int LANGUAGE sql RETURN 1;
CREATE SEQUENCE numbers;
ALTER TABLE zoo ADD f int DEFAULT one(), ADD s int DEFAULT nextval('numbers');
ALTER FUNCTION one RENAME TO uno;
ALTER SEQUENCE numbers RENAME TO figures;
DROP FUNCTION uno CASCADE;
DROP SEQUENCE figures CASCADE;
DROP DOMAIN cash CASCADE;
DROP TYPE hue CASCADE;
SELECT news();

-- A parent, and the type of a typed table
CREATE TABLE parent (id int);
CREATE TABLE child (own int) INHERITS (parent);
CREATE TYPE shape AS (id int);
CREATE TABLE typed OF shape;
SELECT cdc.catalog_snapshot('child'), cdc.catalog_snapshot('typed');
ALTER TABLE parent ADD note text;
ALTER TABLE parent RENAME note TO remark;
ALTER TABLE parent ALTER remark SET DEFAULT '';
ALTER TABLE parent ALTER remark DROP DEFAULT;
ALTER TABLE parent ALTER id SET NOT NULL;
ALTER TABLE parent ALTER id DROP NOT NULL;
ALTER TABLE parent DROP remark;
ALTER TYPE shape ADD ATTRIBUTE sides int CASCADE;
ALTER TYPE shape RENAME ATTRIBUTE sides TO corners CASCADE;
ALTER TYPE shape ALTER ATTRIBUTE corners TYPE bigint CASCADE;
DROP TABLE parent CASCADE;
DROP TYPE shape CASCADE;
SELECT news();

-- Inside functions and procedures, and while triggers are off
CREATE PROCEDURE migrate() LANGUAGE plpgsql AS $$
BEGIN
    ALTER TABLE item DROP at;
    COMMIT;
    BEGIN
        ALTER TABLE item DROP stock;
        RAISE 'undo';
    EXCEPTION WHEN raise_exception THEN
        EXECUTE 'ALTER TABLE item DROP span';
    END;
END $$;
CALL migrate();
SET session_replication_role = replica;
ALTER TABLE item ADD replicated int;
RESET session_replication_role;
SELECT news();

-- Partitions
CREATE TABLE tick (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
SELECT cdc.catalog_snapshot('tick');
CREATE TABLE tick_a PARTITION OF tick FOR VALUES FROM (0) TO (10);
CREATE TABLE tick_b (v text, id int NOT NULL) PARTITION BY HASH (id);
ALTER TABLE tick ATTACH PARTITION tick_b FOR VALUES FROM (10) TO (20);
CREATE TABLE shop.tick_b0 PARTITION OF tick_b FOR VALUES WITH (MODULUS 1, REMAINDER 0);
ALTER TABLE shop.tick_b0 REPLICA IDENTITY FULL;
ALTER TABLE tick_a RENAME TO tick_first;
SELECT cdc.catalog_snapshot('tick_first');
ALTER TABLE tick ADD w int;
TRUNCATE tick_first;
SELECT news();
SELECT cdc.catalog_dump();
ALTER TABLE tick DETACH PARTITION tick_first CONCURRENTLY;
DROP SCHEMA shop CASCADE;
ALTER TABLE tick DETACH PARTITION tick_b;
DROP TABLE tick, tick_b, tick_first;
SELECT news();
TABLE faults;

-- A dump makes an equal table, whatever the names.
CREATE SCHEMA "a ""b""; --";
CREATE TABLE "a ""b""; --".U&"x\000Ay; DROP TABLE item" (
    "select" bigserial,
    "it's" text COLLATE "C" NOT NULL DEFAULT E'a\\''b',
    n int GENERATED BY DEFAULT AS IDENTITY,
    g int GENERATED ALWAYS AS (n + 1) STORED,
    grid varchar(3)[],
    flag boolean DEFAULT (1 < 2 AND true),
    UNIQUE ("it's"),
    PRIMARY KEY (n, "select") DEFERRABLE INITIALLY DEFERRED);
SELECT oid::regclass AS odd FROM pg_class WHERE relname LIKE 'x%item' \gset
SELECT indexrelid::regclass AS odd_index FROM pg_index WHERE indrelid = :'odd'::regclass AND NOT indisprimary \gset
ALTER INDEX :odd_index RENAME TO odd_index;
ALTER TABLE :odd REPLICA IDENTITY USING INDEX odd_index;
SELECT cdc.catalog_snapshot(:'odd');
SELECT cdc.catalog_dump(:'odd') AS dump \gset
\echo :dump
DROP TABLE :odd;
:dump
SELECT cdc.catalog_snapshot(:'odd');
SELECT count(*), count(DISTINCT table_id), count(DISTINCT definition) FROM cdc.catalog_history(:'odd');
DROP SCHEMA "a ""b""; --" CASCADE;
SELECT cdc.catalog_dump('article', 1);
SELECT count(*) FROM news();

-- Who sees what
CREATE ROLE regress_cdc_owner;
CREATE ROLE regress_cdc_reader;
GRANT CREATE ON SCHEMA public TO regress_cdc_owner;
SET ROLE regress_cdc_owner;
CREATE TABLE mine (id int);
SELECT cdc.catalog_snapshot('mine');
SELECT cdc.catalog_snapshot('item');
ALTER TABLE mine ADD more int;
SELECT table_name, version FROM cdc.catalog_list();
SELECT changed_by FROM cdc.catalog_history('mine');
SELECT cdc.catalog_history('item');
SET ROLE regress_cdc_reader;
SELECT cdc.catalog_dump('mine');
SELECT cdc.catalog_dump(), array(SELECT item FROM cdc.catalog_verify());
RESET ROLE;
GRANT SELECT ON mine TO regress_cdc_reader;
SET ROLE regress_cdc_reader;
SELECT cdc.catalog_dump('mine');
SELECT cdc.catalog_unregister('mine');
RESET ROLE;
DROP OWNED BY regress_cdc_owner;
SET ROLE regress_cdc_owner;
SELECT table_name, version, change, dropped FROM cdc.catalog_list();
RESET ROLE;
DROP ROLE regress_cdc_owner, regress_cdc_reader;
SELECT cdc.catalog_unregister('mine');
SELECT count(*) FROM cdc.catalog_list() WHERE table_name = 'public.mine';

-- Mistakes
SELECT cdc.catalog_history('nothing');
SELECT cdc.catalog_history(NULL);
SELECT cdc.catalog_history('a b');
SELECT cdc.catalog_dump('item', 99);
SELECT cdc.catalog_dump(version => 1);
SELECT cdc.catalog_snapshot('faults');
SELECT cdc.catalog_snapshot('cdc.topic');
SELECT cdc.catalog_snapshot(0);

-- What no hook sees, catalog_verify does.
UPDATE pg_attribute SET attname = 'hidden' WHERE attrelid = 'item'::regclass AND attname = 'replicated';
TABLE faults;
SELECT cdc.catalog_snapshot('item') > 1;
TABLE faults;
DELETE FROM cdc.table_version WHERE relation_name = 'article';
DELETE FROM cdc.followed_table WHERE source = 'zoo'::regclass;
TABLE faults;
SELECT cdc.catalog_ddl();

-- DDL goes on without the extension.
DROP EXTENSION cdc CASCADE;
ALTER TABLE item ADD last int;
CREATE EXTENSION cdc;
DROP TABLE item, zoo, seen;
SELECT count(*) FROM cdc.catalog_list();
