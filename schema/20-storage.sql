-- Local topics and buckets: two rings of tables, described in src/log/segment.h. Rows are only
-- added and moved, and space returns by truncation, so there is nothing for autovacuum to do.

CREATE TABLE cdc.log_segment_0 (
    topic_id     integer NOT NULL,
    partition    integer NOT NULL,
    kind         "char" NOT NULL,
    records      integer NOT NULL,
    first_offset bigint NOT NULL,
    next_offset  bigint NOT NULL,
    written_at   timestamptz NOT NULL,
    note         bytea,
    batch        bytea,
    PRIMARY KEY (topic_id, partition, kind, next_offset)
) WITH (autovacuum_enabled = false);
ALTER TABLE cdc.log_segment_0 ALTER batch SET STORAGE EXTERNAL;

CREATE TABLE cdc.log_segment_1 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_2 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_3 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_4 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_5 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_6 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.log_segment_7 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.bucket_segment_0 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.bucket_segment_1 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.bucket_segment_2 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);
CREATE TABLE cdc.bucket_segment_3 (LIKE cdc.log_segment_0 INCLUDING ALL) WITH (autovacuum_enabled = false);

COMMENT ON TABLE cdc.log_segment_0 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_1 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_2 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_3 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_4 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_5 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_6 IS 'batches of local topics';
COMMENT ON TABLE cdc.log_segment_7 IS 'batches of local topics';
COMMENT ON TABLE cdc.bucket_segment_0 IS 'batches of buckets';
COMMENT ON TABLE cdc.bucket_segment_1 IS 'batches of buckets';
COMMENT ON TABLE cdc.bucket_segment_2 IS 'batches of buckets';
COMMENT ON TABLE cdc.bucket_segment_3 IS 'batches of buckets';

CREATE TABLE cdc.ring (
    name   text COLLATE "C" PRIMARY KEY,
    active integer NOT NULL
);
INSERT INTO cdc.ring VALUES ('log', 0), ('bucket', 0);
COMMENT ON TABLE cdc.ring IS 'the segment of each ring that takes new rows';

-- That a topic is missing does not show that its rows are garbage: a restore loads them first.
CREATE TABLE cdc.deleted_topic (
    topic_id integer PRIMARY KEY
);
COMMENT ON TABLE cdc.deleted_topic IS 'topics whose stored batches are garbage';

CREATE FUNCTION cdc.check_dump(segment regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'cdc_check_dump';
COMMENT ON FUNCTION cdc.check_dump IS 'for pg_dump: warns if a segment was truncated after the snapshot was taken';

SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_0', $$WHERE cdc.check_dump('cdc.log_segment_0')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_1', $$WHERE cdc.check_dump('cdc.log_segment_1')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_2', $$WHERE cdc.check_dump('cdc.log_segment_2')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_3', $$WHERE cdc.check_dump('cdc.log_segment_3')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_4', $$WHERE cdc.check_dump('cdc.log_segment_4')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_5', $$WHERE cdc.check_dump('cdc.log_segment_5')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_6', $$WHERE cdc.check_dump('cdc.log_segment_6')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.log_segment_7', $$WHERE cdc.check_dump('cdc.log_segment_7')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.bucket_segment_0', $$WHERE cdc.check_dump('cdc.bucket_segment_0')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.bucket_segment_1', $$WHERE cdc.check_dump('cdc.bucket_segment_1')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.bucket_segment_2', $$WHERE cdc.check_dump('cdc.bucket_segment_2')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.bucket_segment_3', $$WHERE cdc.check_dump('cdc.bucket_segment_3')$$);
SELECT pg_catalog.pg_extension_config_dump('cdc.deleted_topic', '');
