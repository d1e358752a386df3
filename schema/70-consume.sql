
-- Consuming.

CREATE TABLE cdc.cursor (
    owner_id       integer,
    topic          text COLLATE "C",
    consumer_group text COLLATE "C",
    partition      integer,
    moved_at       timestamptz,
    next_offset    bigint NOT NULL,
    position       text,
    PRIMARY KEY (owner_id, topic, consumer_group, partition, moved_at)
);
COMMENT ON TABLE cdc.cursor IS 'how far each group, consumer and replica has read';
SELECT pg_catalog.pg_extension_config_dump('cdc.cursor', '');

CREATE TYPE cdc.spec AS (
    topic                text,
    key_schema_name      text,
    key_schema_version   text,
    value_schema_name    text,
    value_schema_version text
);
COMMENT ON TYPE cdc.spec IS 'a Kafka topic that someone else writes, and the subjects of its schemas';

CREATE FUNCTION cdc.short_spec(server_name text, db_name text, table_name text) RETURNS cdc.spec
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'cdc_short_spec';
COMMENT ON FUNCTION cdc.short_spec IS 'the topic and subjects that Debezium gives a table';

CREATE FUNCTION cdc.long_spec(topic text, key_schema_name text DEFAULT NULL,
    key_schema_version text DEFAULT NULL, value_schema_name text DEFAULT NULL,
    value_schema_version text DEFAULT NULL) RETURNS cdc.spec
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'cdc_long_spec';
COMMENT ON FUNCTION cdc.long_spec IS 'a Kafka topic and its subjects, by name';

CREATE FUNCTION cdc.produce(topic text, value text, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_produce';
COMMENT ON FUNCTION cdc.produce(text, text, text, jsonb) IS 'publishes a record if the transaction commits';

CREATE FUNCTION cdc.produce(topic text, value bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_produce';
COMMENT ON FUNCTION cdc.produce(text, bytea, text, jsonb) IS 'publishes a record if the transaction commits';

CREATE FUNCTION cdc.produce(topic text, value json, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_produce';
COMMENT ON FUNCTION cdc.produce(text, json, text, jsonb) IS 'publishes a record if the transaction commits';

CREATE FUNCTION cdc.produce(topic text, value jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_produce';
COMMENT ON FUNCTION cdc.produce(text, jsonb, text, jsonb) IS 'publishes a record if the transaction commits';

CREATE FUNCTION cdc.consume_raw(topic text, partitions integer[] DEFAULT NULL,
    consumer_group text DEFAULT NULL, max_records bigint DEFAULT NULL, gateway text DEFAULT NULL,
    format text DEFAULT NULL)
    RETURNS TABLE (partition integer, record_offset bigint, ts timestamptz, op text, key jsonb,
        value jsonb, headers jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume_raw';
COMMENT ON FUNCTION cdc.consume_raw(text, integer[], text, bigint, text, text)
    IS 'the decoded events of a stream''s topic';

CREATE FUNCTION cdc.cursor_seek(topic text, consumer_group text, partition integer,
    next_offset bigint, gateway text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_cursor_seek';
COMMENT ON FUNCTION cdc.cursor_seek(text, text, integer, bigint, text)
    IS 'moves the cursor of a group on a stream''s topic';

CREATE FUNCTION cdc.cursor_delete(topic text, consumer_group text, gateway text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_cursor_delete';
COMMENT ON FUNCTION cdc.cursor_delete(text, text, text)
    IS 'forgets a group of a stream''s topic';

CREATE FUNCTION cdc.consume_raw(topic cdc.spec, partitions integer[] DEFAULT NULL,
    consumer_group text DEFAULT NULL, max_records bigint DEFAULT NULL, gateway text DEFAULT NULL,
    format text DEFAULT NULL)
    RETURNS TABLE (partition integer, record_offset bigint, ts timestamptz, op text, key jsonb,
        value jsonb, headers jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume_raw';
COMMENT ON FUNCTION cdc.consume_raw(cdc.spec, integer[], text, bigint, text, text)
    IS 'the decoded events of a topic that someone else writes';

CREATE FUNCTION cdc.cursor_seek(topic cdc.spec, consumer_group text, partition integer,
    next_offset bigint, gateway text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_cursor_seek';
COMMENT ON FUNCTION cdc.cursor_seek(cdc.spec, text, integer, bigint, text)
    IS 'moves the cursor of a group on a topic that someone else writes';

CREATE FUNCTION cdc.cursor_delete(topic cdc.spec, consumer_group text, gateway text DEFAULT NULL)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_cursor_delete';
COMMENT ON FUNCTION cdc.cursor_delete(cdc.spec, text, text)
    IS 'forgets a group of a topic that someone else writes';

CREATE FUNCTION cdc.cursor_list(stream text DEFAULT NULL)
    RETURNS TABLE (topic text, consumer_group text, partition integer, next_offset bigint,
        lag bigint, gateway text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_cursor_list';
COMMENT ON FUNCTION cdc.cursor_list IS 'the cursors of consumer groups';
