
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

CREATE TABLE cdc.consumer (
    id                integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    revision          integer NOT NULL DEFAULT 0,
    target            regclass NOT NULL UNIQUE,
    made_target       boolean NOT NULL,
    began_empty       boolean NOT NULL DEFAULT false,
    creator           regrole NOT NULL,
    search_path       text NOT NULL,
    topic_id          integer REFERENCES cdc.topic,
    gateway_id        integer REFERENCES cdc.gateway,
    external_name     text,
    partitions        integer[],
    from_earliest     boolean NOT NULL DEFAULT false,
    format            text,
    stream_table      boolean NOT NULL,
    only_columns      text[],
    cols_to_drop      text[],
    key_columns       text[],
    compare           text,
    options           jsonb,
    paused            boolean NOT NULL DEFAULT false,
    failed            boolean NOT NULL DEFAULT false,
    last_error        text,
    failed_partition  integer,
    failed_offset     bigint,
    header            text[],
    truncated_epoch   bigint,
    truncated_lsn     bigint,
    truncated_ordinal bigint,
    truncated_time    bigint,
    source_version    integer
);
COMMENT ON TABLE cdc.consumer IS 'what keeps each live table in step with its topic';
SELECT pg_catalog.pg_extension_config_dump('cdc.consumer',
    'WHERE target IN (SELECT oid FROM pg_catalog.pg_class)');

CREATE TRIGGER changed AFTER INSERT OR UPDATE OF revision OR DELETE ON cdc.consumer
    EXECUTE FUNCTION cdc.config_changed();
ALTER TABLE cdc.consumer ENABLE ALWAYS TRIGGER changed;

-- Not dumped: a consumer must not write while a restore is still loading its table and cursors.
CREATE TABLE cdc.started_consumer (
    id integer PRIMARY KEY REFERENCES cdc.consumer ON DELETE CASCADE
);
COMMENT ON TABLE cdc.started_consumer IS 'the consumers that were started here, and not just restored';

CREATE FUNCTION cdc.consume(topic text, target text, partitions integer[] DEFAULT NULL,
    stream_table boolean DEFAULT false, cols_to_drop text[] DEFAULT NULL, gateway text DEFAULT NULL,
    format text DEFAULT NULL, key_columns text[] DEFAULT NULL, compare text DEFAULT NULL,
    start text DEFAULT 'beginning', options jsonb DEFAULT '{}', if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume';
COMMENT ON FUNCTION cdc.consume(text, text, integer[], boolean, text[], text, text, text[], text,
    text, jsonb, boolean) IS 'keeps a table in step with a stream''s topic';

CREATE FUNCTION cdc.consume(topic cdc.spec, target text, partitions integer[] DEFAULT NULL,
    stream_table boolean DEFAULT false, cols_to_drop text[] DEFAULT NULL, gateway text DEFAULT NULL,
    format text DEFAULT NULL, key_columns text[] DEFAULT NULL, compare text DEFAULT NULL,
    start text DEFAULT 'beginning', options jsonb DEFAULT '{}', if_not_exists boolean DEFAULT false)
    RETURNS regclass LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume';
COMMENT ON FUNCTION cdc.consume(cdc.spec, text, integer[], boolean, text[], text, text, text[], text,
    text, jsonb, boolean) IS 'keeps a table in step with a topic that someone else writes';

CREATE FUNCTION cdc.consumer_list()
    RETURNS TABLE (target text, topic text, state text, lag bigint, last_error text,
        failed_partition integer, failed_offset bigint, gateway text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_list';
COMMENT ON FUNCTION cdc.consumer_list IS 'the consumers and their states';

CREATE FUNCTION cdc.consumer_pause(target regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_pause';
COMMENT ON FUNCTION cdc.consumer_pause IS 'stops a consumer until it is resumed';

CREATE FUNCTION cdc.consumer_resume(target regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_resume';
COMMENT ON FUNCTION cdc.consumer_resume IS 'goes on after a pause, or after the cause of a failure was mended';

CREATE FUNCTION cdc.consumer_skip(target regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_skip';
COMMENT ON FUNCTION cdc.consumer_skip IS 'steps over the record, or the expired records, that a consumer failed on';

CREATE FUNCTION cdc.consumer_reset(target regclass, start text DEFAULT NULL,
    empty boolean DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_reset';
COMMENT ON FUNCTION cdc.consumer_reset IS 'has a consumer read its topic again';

CREATE FUNCTION cdc.consumer_remove(target regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consumer_remove';
COMMENT ON FUNCTION cdc.consumer_remove IS 'ends a consumer, and keeps its table';
