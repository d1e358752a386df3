\echo Use "CREATE EXTENSION cdc" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;

-- Whoever may create in the schema could overload our functions, for a superuser to call.
DO $$
DECLARE
    stranger text := (
        SELECT min(coalesce(rolname, 'public'))
        FROM pg_namespace n
        CROSS JOIN LATERAL (SELECT nspowner UNION SELECT grantee FROM aclexplode(nspacl)
                            WHERE privilege_type = 'CREATE') AS creator (id)
        LEFT JOIN pg_roles r ON r.oid = creator.id
        WHERE nspname = 'cdc' AND rolsuper IS NOT TRUE);
BEGIN
    IF stranger IS NOT NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may create objects in schema "cdc"', stranger),
            HINT = 'Rename that schema, or make one in which only superusers may create.';
    END IF;
END $$;

-- Anyone may call the functions, which check rights themselves. The tables are private.
GRANT USAGE ON SCHEMA cdc TO PUBLIC;

-- Every table has a primary key, or a publication FOR ALL TABLES would make our updates fail.

-- Configuration, written by users' transactions.

CREATE SEQUENCE cdc.object_id AS integer;

CREATE TABLE cdc.instance (
    singleton    boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    slot_name    text NOT NULL,
    system_id    bigint NOT NULL,
    database_oid oid NOT NULL,
    table_oid    oid NOT NULL,
    valid_from   bigint NOT NULL,
    lost_reason  text,
    detached     boolean NOT NULL DEFAULT false,
    attached     boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE cdc.instance IS 'the identity of this database as a source of changes';

CREATE TABLE cdc.gateway (
    id              integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    name            text COLLATE "C" NOT NULL UNIQUE,
    brokers         text,
    conninfo        text,
    schema_registry text,
    exactly_once    boolean NOT NULL,
    options         jsonb NOT NULL,
    revision        integer NOT NULL DEFAULT 1
);
COMMENT ON TABLE cdc.gateway IS 'gateways, with their secrets';

CREATE TABLE cdc.stream (
    id                 integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    name               text COLLATE "C" NOT NULL UNIQUE,
    owner              regrole NOT NULL,
    gateway_id         integer REFERENCES cdc.gateway,
    is_changelog       boolean NOT NULL,
    default_partitions integer NOT NULL,
    ttl_ms             bigint NOT NULL,
    compact            boolean NOT NULL,
    topic_prefix       text NOT NULL,
    replication_factor integer,
    topic_config       jsonb NOT NULL,
    create_topics      boolean NOT NULL,
    mask_salt          text NOT NULL,
    uid                text NOT NULL DEFAULT pg_catalog.gen_random_uuid()
);
COMMENT ON TABLE cdc.stream IS 'streams';

CREATE TABLE cdc.topic (
    id            integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    stream_id     integer NOT NULL REFERENCES cdc.stream ON DELETE CASCADE,
    name          text COLLATE "C" NOT NULL,
    external_name text COLLATE "C" NOT NULL,
    partitions    integer NOT NULL,
    kafka_claim   text COLLATE "C" UNIQUE,
    UNIQUE (stream_id, name)
);
COMMENT ON TABLE cdc.topic IS 'topics';

CREATE TABLE cdc.changelog (
    topic_id             integer PRIMARY KEY REFERENCES cdc.topic ON DELETE CASCADE,
    kind                 "char" NOT NULL,
    source               regclass,
    source_name          text,
    epoch                bigint NOT NULL,
    removed              boolean NOT NULL,
    format               text,
    server_name          text,
    external_name        text,
    compact              boolean NOT NULL,
    columns              text[],
    exclude_columns      text[],
    key_columns          text[],
    once_nullable        text[],
    filter               text,
    mask                 jsonb,
    options              jsonb,
    mask_salt            text,
    key_signature        bigint NOT NULL,
    table_version        integer NOT NULL,
    transaction_topic_id integer NOT NULL,
    revision             integer NOT NULL,
    copy_id              bigint NOT NULL,
    copy_reset           boolean NOT NULL,
    copy_awaits_writers  boolean NOT NULL,
    paused               boolean NOT NULL,
    attempt              integer NOT NULL,
    use_existing_topic   boolean NOT NULL,
    take_over            boolean NOT NULL,
    stale_rows           boolean NOT NULL,
    skip_through         text,
    lost_reason          text,
    misfit               text,
    divergence           text
) WITH (user_catalog_table = true, toast_tuple_target = 8160);
CREATE INDEX changelog_source ON cdc.changelog (source);
COMMENT ON TABLE cdc.changelog IS 'what feeds each topic';

CREATE TABLE cdc.changelog_draft (
    LIKE cdc.changelog,
    xid         bigint NOT NULL,
    place       integer NOT NULL,
    parts       integer NOT NULL,
    stamp       bigint NOT NULL,
    is_stamping boolean NOT NULL,
    PRIMARY KEY (topic_id, place, xid)
) WITH (user_catalog_table = true, toast_tuple_target = 8160);
COMMENT ON TABLE cdc.changelog_draft IS 'what DDL has made of a changelog, until that is in its row';

CREATE TABLE cdc.topic_schema (
    topic_id  integer NOT NULL,
    schema_id integer NOT NULL,
    seq       integer NOT NULL DEFAULT nextval('cdc.object_id'),
    is_key    boolean NOT NULL,
    schema    bytea NOT NULL,
    PRIMARY KEY (topic_id, schema_id)
);
COMMENT ON TABLE cdc.topic_schema IS 'the Avro schemas of the records of each topic';

CREATE TABLE cdc.outbox (
    id       bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY,
    topic_id integer NOT NULL,
    kept     boolean NOT NULL,
    records  bytea NOT NULL
);
ALTER TABLE cdc.outbox ALTER records SET STORAGE EXTERNAL;
CREATE INDEX outbox_kept ON cdc.outbox (topic_id, id) WHERE kept;
COMMENT ON TABLE cdc.outbox IS 'records on their way through WAL';

-- State, written by the publisher.

CREATE TABLE cdc.slot_state (
    singleton   boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    slot_name   text NOT NULL,
    timeline    bigint NOT NULL,
    lost_reason text
);
COMMENT ON TABLE cdc.slot_state IS 'what the publisher has found of the replication slot';

-- A sequence, because it is set often and leaves no dead rows.
CREATE SEQUENCE cdc.slot_mark MINVALUE 0 START 0;
COMMENT ON SEQUENCE cdc.slot_mark IS 'the LSN up to which the replication slot may be confirmed';

CREATE TABLE cdc.topic_state (
    topic_id         integer PRIMARY KEY,
    epoch            bigint NOT NULL,
    attempt          integer NOT NULL,
    opened           boolean NOT NULL,
    trouble          "char" NOT NULL,
    last_error       text,
    failed_at        text NOT NULL,
    partitions       integer NOT NULL,
    key_schema_id    integer NOT NULL,
    delivered_epoch  bigint NOT NULL,
    copied_id        bigint NOT NULL,
    records_sent     bigint NOT NULL,
    keyless_begun_id bigint NOT NULL
);
COMMENT ON TABLE cdc.topic_state IS 'what the publisher has found of each topic';

CREATE TABLE cdc.publisher_run (
    start_lsn bigint PRIMARY KEY,
    run       bigint NOT NULL
);
COMMENT ON TABLE cdc.publisher_run IS 'the latest starts of the publisher, to tell its progress from that of a copy of the server';

SELECT pg_catalog.pg_extension_config_dump('cdc.object_id', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.instance', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.gateway', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.stream', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.topic', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.changelog', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.changelog_draft', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.topic_schema', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.outbox', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.outbox_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.topic_state', '');

CREATE FUNCTION cdc.config_changed() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_config_changed';
REVOKE ALL ON FUNCTION cdc.config_changed() FROM PUBLIC;
COMMENT ON FUNCTION cdc.config_changed() IS 'trigger that tells the workers of a commit that changes configuration';

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.instance EXECUTE FUNCTION cdc.config_changed();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.gateway EXECUTE FUNCTION cdc.config_changed();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.stream EXECUTE FUNCTION cdc.config_changed();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.topic EXECUTE FUNCTION cdc.config_changed();
CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.changelog EXECUTE FUNCTION cdc.config_changed();
ALTER TABLE cdc.instance ENABLE ALWAYS TRIGGER changed;
ALTER TABLE cdc.gateway ENABLE ALWAYS TRIGGER changed;
ALTER TABLE cdc.stream ENABLE ALWAYS TRIGGER changed;
ALTER TABLE cdc.topic ENABLE ALWAYS TRIGGER changed;
ALTER TABLE cdc.changelog ENABLE ALWAYS TRIGGER changed;

-- Rights on streams and gateways.

CREATE DOMAIN cdc.rights AS integer;
REVOKE ALL ON TYPE cdc.rights FROM PUBLIC;
COMMENT ON DOMAIN cdc.rights IS 'a set of rights; a role''s rights count only while it has USAGE on this type';

CREATE TABLE cdc.role_grant (
    object_id integer NOT NULL,
    grantee   regrole NOT NULL,
    rights    cdc.rights NOT NULL,
    PRIMARY KEY (object_id, grantee)
);
COMMENT ON TABLE cdc.role_grant IS 'rights on streams and gateways';

CREATE VIEW cdc.valid_grant AS
    SELECT object_id, grantee, rights::integer
    FROM cdc.role_grant
    WHERE grantee::oid = 0::oid OR grantee::oid IN (
        SELECT (pg_catalog.aclexplode(typacl)).grantee
        FROM pg_catalog.pg_type WHERE oid = 'cdc.rights'::regtype::oid);
COMMENT ON VIEW cdc.valid_grant IS 'the rights that DROP OWNED has not taken away';

-- The same condition, since pg_dump may not read views.
SELECT pg_catalog.pg_extension_config_dump('cdc.role_grant', $$WHERE grantee = 0 OR grantee IN (
    SELECT (aclexplode(typacl)).grantee FROM pg_type WHERE oid = 'cdc.rights'::regtype)$$);

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.role_grant EXECUTE FUNCTION cdc.config_changed();
ALTER TABLE cdc.role_grant ENABLE ALWAYS TRIGGER changed;

-- Gateways.

CREATE FUNCTION cdc.gateway_create(gateway text, brokers text DEFAULT NULL, conninfo text DEFAULT NULL,
    schema_registry text DEFAULT NULL, delivery text DEFAULT 'exactly_once', options jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_create';
COMMENT ON FUNCTION cdc.gateway_create IS 'define the way to a Kafka cluster or to another PostgreSQL server';

CREATE FUNCTION cdc.gateway_edit(gateway text, brokers text DEFAULT NULL, conninfo text DEFAULT NULL,
    schema_registry text DEFAULT NULL, delivery text DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_edit';
COMMENT ON FUNCTION cdc.gateway_edit IS 'change a gateway: NULL keeps a value, an empty one clears it';

CREATE FUNCTION cdc.gateway_delete(gateway text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_delete';
COMMENT ON FUNCTION cdc.gateway_delete IS 'delete a gateway that nothing uses';

CREATE FUNCTION cdc.gateway_list()
    RETURNS TABLE (gateway text, kind text, brokers text, conninfo text, schema_registry text,
        delivery text, options jsonb, grants text[])
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_list';
COMMENT ON FUNCTION cdc.gateway_list IS 'the gateways that you may use or monitor, without their secrets';

CREATE FUNCTION cdc.gateway_grant(gateway text, role text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_grant';
COMMENT ON FUNCTION cdc.gateway_grant IS 'let a role use a gateway';

CREATE FUNCTION cdc.gateway_revoke(gateway text, role text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_revoke';
COMMENT ON FUNCTION cdc.gateway_revoke IS 'take the use of a gateway from a role';

CREATE FUNCTION cdc.gateway_check(gateway text)
    RETURNS TABLE (item text, ok boolean, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_check';
COMMENT ON FUNCTION cdc.gateway_check IS 'connects to a gateway now, and reports what works and what is missing';

-- Streams.

CREATE FUNCTION cdc.stream_create(stream text, default_partitions integer DEFAULT 1,
    is_changelog boolean DEFAULT true, gateway text DEFAULT NULL, ttl interval DEFAULT NULL,
    compact boolean DEFAULT false, topic_prefix text DEFAULT NULL, replication_factor integer DEFAULT NULL,
    topic_config jsonb DEFAULT '{}', create_topics boolean DEFAULT true,
    if_not_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_create';
COMMENT ON FUNCTION cdc.stream_create IS 'create a group of topics, in this database or behind a gateway';

CREATE FUNCTION cdc.stream_edit(stream text, default_partitions integer DEFAULT NULL,
    ttl interval DEFAULT NULL, compact boolean DEFAULT NULL, topic_prefix text DEFAULT NULL,
    replication_factor integer DEFAULT NULL, topic_config jsonb DEFAULT NULL,
    create_topics boolean DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_edit';
COMMENT ON FUNCTION cdc.stream_edit IS 'change a stream: NULL keeps a value, an empty one clears it';

CREATE FUNCTION cdc.stream_delete(stream text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_delete';
COMMENT ON FUNCTION cdc.stream_delete IS 'delete a stream and its topics; data behind a gateway stays';

CREATE FUNCTION cdc.stream_purge(stream text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_purge';
COMMENT ON FUNCTION cdc.stream_purge IS 'delete the records of a local stream, and keep its topics';

CREATE FUNCTION cdc.stream_list()
    RETURNS TABLE (stream text, default_partitions integer, is_changelog boolean, gateway text,
        ttl interval, compact boolean, topic_prefix text, replication_factor integer,
        topic_config jsonb, create_topics boolean, topics integer, owner text, grants text[])
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_list';
COMMENT ON FUNCTION cdc.stream_list IS 'the streams that you have a right on or may monitor';

CREATE FUNCTION cdc.stream_grant(stream text, role text, privileges text[]) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_grant';
COMMENT ON FUNCTION cdc.stream_grant IS 'give a role rights on a stream: produce, consume, topic, admin';

CREATE FUNCTION cdc.stream_revoke(stream text, role text, privileges text[] DEFAULT '{all}') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stream_revoke';
COMMENT ON FUNCTION cdc.stream_revoke IS 'take rights on a stream from a role';

-- Topics.

CREATE FUNCTION cdc.topic_create(topic text, partitions integer DEFAULT NULL,
    if_not_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_create';
COMMENT ON FUNCTION cdc.topic_create IS 'create the topic ''stream:topic''';

CREATE FUNCTION cdc.topic_edit(topic text, partitions integer) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_edit';
COMMENT ON FUNCTION cdc.topic_edit IS 'add partitions to a topic that is not in a changelog stream';

CREATE FUNCTION cdc.topic_delete(topic text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_delete';
COMMENT ON FUNCTION cdc.topic_delete IS 'delete a topic; data behind a gateway stays';

CREATE FUNCTION cdc.topic_list(stream text DEFAULT NULL)
    RETURNS TABLE (topic text, partitions integer, external_name text, source text, last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_list';
COMMENT ON FUNCTION cdc.topic_list IS 'the topics of one stream, or of all that you may see';

CREATE FUNCTION cdc.topic_info(topic text)
    RETURNS TABLE (partition integer, first_offset bigint, next_offset bigint)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_info';
COMMENT ON FUNCTION cdc.topic_info IS 'the offsets that each partition of a topic holds now';

CREATE FUNCTION cdc.topic_read(topic text, partitions integer[] DEFAULT NULL,
    from_offset bigint DEFAULT NULL, max_records bigint DEFAULT NULL)
    RETURNS TABLE (partition integer, record_offset bigint, ts timestamptz, key bytea, value bytea,
        headers jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_topic_read';
COMMENT ON FUNCTION cdc.topic_read IS 'the records of a topic as they are stored, up to its present end';

-- Changelogs.

CREATE FUNCTION cdc.changelog_add(source regclass, changelog text,
    use_existing_topic boolean DEFAULT false, propagate_existing_data boolean DEFAULT true,
    pause boolean DEFAULT false, format text DEFAULT 'json', columns text[] DEFAULT NULL,
    exclude_columns text[] DEFAULT NULL, key_columns text[] DEFAULT NULL, filter text DEFAULT NULL,
    mask jsonb DEFAULT NULL, options jsonb DEFAULT '{}', take_over boolean DEFAULT false,
    if_not_exists boolean DEFAULT false) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_add';
COMMENT ON FUNCTION cdc.changelog_add IS 'send a table''s rows and changes to a topic, and return its address';

CREATE FUNCTION cdc.changelog_add_schema(schema text, stream text,
    use_existing_topic boolean DEFAULT false, propagate_existing_data boolean DEFAULT true,
    pause boolean DEFAULT false, format text DEFAULT 'json', columns text[] DEFAULT NULL,
    exclude_columns text[] DEFAULT NULL, key_columns text[] DEFAULT NULL, filter text DEFAULT NULL,
    mask jsonb DEFAULT NULL, options jsonb DEFAULT '{}', take_over boolean DEFAULT false,
    if_not_exists boolean DEFAULT false) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_add_schema';
COMMENT ON FUNCTION cdc.changelog_add_schema IS 'add a changelog for each table that a schema has now, and return how many';

CREATE FUNCTION cdc.changelog_edit(source regclass DEFAULT NULL, changelog text DEFAULT NULL,
    columns text[] DEFAULT NULL, exclude_columns text[] DEFAULT NULL, key_columns text[] DEFAULT NULL,
    filter text DEFAULT NULL, mask jsonb DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_edit';
COMMENT ON FUNCTION cdc.changelog_edit IS 'change what a changelog sends: NULL keeps a value, an empty one clears it';

CREATE FUNCTION cdc.changelog_move(changelog text, source regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_move';
COMMENT ON FUNCTION cdc.changelog_move IS 'point a changelog at another table, and copy that';

CREATE FUNCTION cdc.changelog_resync(source regclass DEFAULT NULL, changelog text DEFAULT NULL,
    reset boolean DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_resync';
COMMENT ON FUNCTION cdc.changelog_resync IS 'copy a changelog''s table again; the way back from the state lost';

CREATE FUNCTION cdc.changelog_remove(source regclass DEFAULT NULL, changelog text DEFAULT NULL,
    force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_remove';
COMMENT ON FUNCTION cdc.changelog_remove IS 'stop sending a table''s changes, and keep the topic';

CREATE FUNCTION cdc.changelog_pause(source regclass DEFAULT NULL, changelog text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_pause';
COMMENT ON FUNCTION cdc.changelog_pause IS 'keep a changelog''s records in its bucket until it is resumed';

CREATE FUNCTION cdc.changelog_resume(source regclass DEFAULT NULL, changelog text DEFAULT NULL,
    after_lsn pg_lsn DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_resume';
COMMENT ON FUNCTION cdc.changelog_resume IS 'go on with a paused changelog, or try a failed one again';

CREATE FUNCTION cdc.changelog_skip(source regclass DEFAULT NULL, changelog text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_skip';
COMMENT ON FUNCTION cdc.changelog_skip IS 'step over the record that made a changelog fail';

CREATE FUNCTION cdc.changelog_list(source regclass DEFAULT NULL)
    RETURNS TABLE (source text, changelog text, state text, paused boolean, format text,
        partitions integer, is_up_to_date boolean, records_sent bigint, records_pending bigint,
        bytes_pending bigint, oldest_pending timestamptz, copy_percent double precision,
        last_error text, copy_time_left interval)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_list';
COMMENT ON FUNCTION cdc.changelog_list IS 'the state of one table''s changelogs, or of all that you may see';

CREATE FUNCTION cdc.changelog_info(changelog text)
    RETURNS TABLE (source text, changelog text, state text, paused boolean, format text,
        partitions integer, is_up_to_date boolean, records_sent bigint, records_pending bigint,
        bytes_pending bigint, oldest_pending timestamptz, copy_percent double precision,
        last_error text, copy_time_left interval, gateway text, external_name text, columns text[],
        exclude_columns text[], key_columns text[], filter text, mask jsonb, options jsonb,
        use_existing_topic boolean, take_over boolean, epoch bigint, table_version integer,
        failed_at text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_info';
COMMENT ON FUNCTION cdc.changelog_info IS 'one changelog''s whole definition and state';

CREATE VIEW cdc.changelogs AS
    SELECT changelog, state, records_sent AS sent, records_pending AS pending,
           CASE WHEN copy_percent < 100 THEN copy_percent END AS "copy %", copy_time_left AS "left"
    FROM cdc.changelog_list();
GRANT SELECT ON cdc.changelogs TO PUBLIC;
COMMENT ON VIEW cdc.changelogs IS 'changelog_list(), narrow enough for a terminal';

CREATE TABLE cdc.skipped_record (
    topic_id   integer NOT NULL REFERENCES cdc.topic ON DELETE CASCADE,
    position   text COLLATE "C" NOT NULL,
    skipped_at timestamptz NOT NULL,
    skipped_by text NOT NULL,
    reason     text,
    record     bytea NOT NULL,
    PRIMARY KEY (topic_id, position)
);
COMMENT ON TABLE cdc.skipped_record IS 'the records that changelog_skip() stepped over';
SELECT pg_catalog.pg_extension_config_dump('cdc.skipped_record', '');

CREATE FUNCTION cdc.skipped_record_list()
    RETURNS TABLE (changelog text, "position" text, skipped_at timestamptz, skipped_by text,
        reason text, key bytea, value bytea, headers jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_skipped_record_list';
COMMENT ON FUNCTION cdc.skipped_record_list IS 'the rows of the view skipped_records';

CREATE VIEW cdc.skipped_records AS SELECT * FROM cdc.skipped_record_list();
GRANT SELECT ON cdc.skipped_records TO PUBLIC;
COMMENT ON VIEW cdc.skipped_records IS 'the skipped records of the streams that you may consume, kept for the stream''s ttl';

CREATE FUNCTION cdc.flush(timeout interval DEFAULT '30 s') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_flush';
COMMENT ON FUNCTION cdc.flush IS 'wait until all that has committed is delivered';

-- A destination stores only the number of a chunk: its keys may be masked, so they stay here.
CREATE TABLE cdc.copy_cursor (
    topic_id integer NOT NULL,
    chunk    bigint NOT NULL,
    marks    bytea NOT NULL,
    last_key bytea,
    end_key  bytea,
    PRIMARY KEY (topic_id, chunk)
);
COMMENT ON TABLE cdc.copy_cursor IS 'where each unfinished copy stood after each of its chunks';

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

-- The catalog of table definitions.

CREATE TABLE cdc.followed_table (
    id     integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    source regclass UNIQUE,
    owner  regrole
);
COMMENT ON TABLE cdc.followed_table IS 'tables whose definitions are recorded; a dropped one has its last owner and no source';

CREATE TABLE cdc.table_version (
    table_id      integer NOT NULL,
    version       integer NOT NULL,
    schema_name   name NOT NULL,
    relation_name name NOT NULL,
    changed_at    timestamptz NOT NULL,
    changed_by    name NOT NULL,
    change        text NOT NULL,
    definition    jsonb NOT NULL,
    previous      integer NOT NULL,
    columns_from  integer NOT NULL,
    PRIMARY KEY (table_id, version)
);
CREATE INDEX table_version_name ON cdc.table_version (relation_name);
COMMENT ON TABLE cdc.table_version IS 'every definition that a followed table has had';

SELECT pg_catalog.pg_extension_config_dump('cdc.followed_table', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.table_version', '');

CREATE FUNCTION cdc.catalog_list(
    OUT table_name text, OUT version integer, OUT changed_at timestamptz, OUT change text,
    OUT dropped boolean, OUT table_id integer)
    RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_list';
COMMENT ON FUNCTION cdc.catalog_list IS 'tables with a recorded definition, dropped ones too';

CREATE FUNCTION cdc.catalog_history(table_name text)
    RETURNS TABLE (version integer, changed_at timestamptz, change text, definition jsonb,
                   changed_by text, name text, table_id integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_history';
COMMENT ON FUNCTION cdc.catalog_history IS 'every version of the tables that have had this name';

CREATE FUNCTION cdc.catalog_dump(table_name text DEFAULT NULL, version integer DEFAULT NULL)
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_dump';
COMMENT ON FUNCTION cdc.catalog_dump IS 'recorded definitions as CREATE TABLE';

CREATE FUNCTION cdc.catalog_snapshot(source regclass)
    RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_snapshot';
COMMENT ON FUNCTION cdc.catalog_snapshot IS 'records the definition of a table and follows it from now on; returns the version';

CREATE FUNCTION cdc.catalog_unregister(table_name text)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_unregister';
COMMENT ON FUNCTION cdc.catalog_unregister IS 'forgets a table that has no changelog';

CREATE FUNCTION cdc.catalog_verify(OUT item text, OUT ok boolean, OUT detail text)
    RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_verify';
COMMENT ON FUNCTION cdc.catalog_verify IS 'checks the catalog, and each newest definition against its table';

CREATE FUNCTION cdc.catalog_ddl()
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_ddl';
COMMENT ON FUNCTION cdc.catalog_ddl IS 'the DDL of the tables that hold the catalog';

CREATE FUNCTION cdc.generation_text(relation oid, expression pg_node_tree) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'cdc_generation_text';
CREATE FUNCTION cdc.partition_key_text(relation oid) RETURNS text
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'cdc_partition_key_text';
REVOKE ALL ON FUNCTION cdc.generation_text, cdc.partition_key_text FROM PUBLIC;
COMMENT ON FUNCTION cdc.generation_text IS 'internal: as pg_get_expr, without a lock on the table';
COMMENT ON FUNCTION cdc.partition_key_text IS 'internal: as pg_get_partkeydef, without a lock on the table';

-- Consuming.

CREATE TABLE cdc.cursor (
    owner_id       integer,
    topic          text COLLATE "C",
    consumer_group text COLLATE "C",
    partition      integer,
    moved_at       timestamptz,
    next_offset    bigint NOT NULL,
    position       text,
    source_time    bigint,
    source_hash    integer,
    unbroken_from  text,
    repeating      boolean,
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
    source_version    integer,
    patient_since     bigint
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

-- Stream replication, on the side that sends.

-- A removed replica stays until the other side has been told, so it may outlive its stream.
CREATE TABLE cdc.replica (
    id          integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    stream_id   integer NOT NULL,
    stream_uid  text NOT NULL,
    name        text COLLATE "C" NOT NULL,
    gateway_id  integer REFERENCES cdc.gateway,
    owner       regrole NOT NULL,
    multimaster boolean NOT NULL,
    paused      boolean NOT NULL,
    removed     boolean NOT NULL DEFAULT false,
    epoch       bigint NOT NULL,
    attempt     integer NOT NULL DEFAULT 1
);
CREATE UNIQUE INDEX replica_name ON cdc.replica (stream_id, name, coalesce(gateway_id, 0))
    WHERE NOT removed;
COMMENT ON TABLE cdc.replica IS 'the replicas of this database''s streams';

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.replica EXECUTE FUNCTION cdc.config_changed();
ALTER TABLE cdc.replica ENABLE ALWAYS TRIGGER changed;

CREATE TABLE cdc.replica_state (
    replica_id integer,
    inbound    boolean,
    state      text NOT NULL,
    lag        bigint,
    last_error text,
    attempt    integer NOT NULL,
    synced_at  timestamptz NOT NULL,
    source_uid text,
    PRIMARY KEY (replica_id, inbound)
);
COMMENT ON TABLE cdc.replica_state IS 'what the task worker has found of each direction of a replica';

-- On the side that receives.

CREATE TABLE cdc.upstream (
    stream_id integer REFERENCES cdc.stream ON DELETE CASCADE,
    uid       text COLLATE "C",
    label     text NOT NULL,
    state     text NOT NULL CHECK (state IN ('active', 'removed', 'refused')),
    joined_as text NOT NULL,
    joined_at timestamptz NOT NULL,
    PRIMARY KEY (stream_id, uid)
);
COMMENT ON TABLE cdc.upstream IS 'the streams that replicate into this database''s streams';

CREATE TABLE cdc.topic_copy (
    topic_id     integer PRIMARY KEY REFERENCES cdc.topic ON DELETE CASCADE,
    lineage      text NOT NULL,
    generation   integer NOT NULL,
    origin_uid   text NOT NULL,
    origin_label text NOT NULL,
    promoted     boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE cdc.topic_copy IS 'where the topics that came by replication come from';

CREATE TABLE cdc.topic_writer (
    topic_id integer PRIMARY KEY REFERENCES cdc.topic ON DELETE CASCADE,
    writer   text NOT NULL,
    label    text NOT NULL,
    token    bigint NOT NULL
);
COMMENT ON TABLE cdc.topic_writer IS 'the topics that another database writes through a gateway';

SELECT pg_catalog.pg_extension_config_dump('cdc.replica', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.replica_state', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.upstream', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.topic_copy', '');
SELECT pg_catalog.pg_extension_config_dump('cdc.topic_writer', '');

CREATE FUNCTION cdc.replica_autosetup(stream text, replica text, gateway text DEFAULT NULL,
        multimaster boolean DEFAULT false, pause boolean DEFAULT false,
        if_not_exists boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_autosetup';
COMMENT ON FUNCTION cdc.replica_autosetup IS 'make a stream, here or behind a gateway, follow this one';

CREATE FUNCTION cdc.replica_pause(stream text, replica text, gateway text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_pause';
COMMENT ON FUNCTION cdc.replica_pause IS 'stop sending to a replica for now';

CREATE FUNCTION cdc.replica_resume(stream text, replica text, gateway text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_resume';
COMMENT ON FUNCTION cdc.replica_resume IS 'go on after a pause, or past a reported loss';

CREATE FUNCTION cdc.replica_remove(stream text, replica text, gateway text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_remove';
COMMENT ON FUNCTION cdc.replica_remove IS 'stop sending to a replica, which keeps what it has';

CREATE FUNCTION cdc.replica_promote(stream text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_promote';
COMMENT ON FUNCTION cdc.replica_promote IS 'make a replica''s copies writable, and refuse its upstreams';

CREATE FUNCTION cdc.replica_list(stream text DEFAULT NULL)
    RETURNS TABLE (stream text, replica text, gateway text, state text, lag bigint, last_error text,
        multimaster boolean, paused boolean)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_replica_list';
COMMENT ON FUNCTION cdc.replica_list IS 'the replicas of a stream, or of all';

CREATE FUNCTION cdc.upstream_list(stream text DEFAULT NULL)
    RETURNS TABLE (stream text, upstream text, state text, joined_as text, joined_at timestamptz,
        topics text[])
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_upstream_list';
COMMENT ON FUNCTION cdc.upstream_list IS 'the streams that replicate into a stream, or into any';

CREATE FUNCTION cdc.serve(request bytea) RETURNS bytea
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'cdc_serve';
COMMENT ON FUNCTION cdc.serve IS 'answer another database''s gateway, with the rights of the caller';

-- Around pg_upgrade.

CREATE FUNCTION cdc.detach(timeout interval DEFAULT '5 min') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_detach';
COMMENT ON FUNCTION cdc.detach IS 'delivers everything and gives up the replication slot, before pg_upgrade';

CREATE FUNCTION cdc.attach() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_attach';
COMMENT ON FUNCTION cdc.attach IS 'goes on after cdc.detach() with a new replication slot and no copy';

-- Operating. These show no row data, and are for pg_monitor.

CREATE FUNCTION cdc.doctor() RETURNS TABLE (item text, ok boolean, detail text, fix text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_doctor';
COMMENT ON FUNCTION cdc.doctor IS 'what keeps cdc from working here, and the SQL that mends it';

CREATE FUNCTION cdc.worker_list()
    RETURNS TABLE (worker text, pid integer, state text, waiting_on text, waiting_since timestamptz,
        blocked_by integer[], slot_name text, decoded_lsn pg_lsn, handled_lsn pg_lsn,
        confirmed_lsn pg_lsn, lag_bytes bigint, lag_time interval, wal_held_bytes bigint,
        wal_headroom_bytes bigint, spill_bytes bigint, bucket_bytes bigint,
        bucket_percent double precision, last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_worker_list';
COMMENT ON FUNCTION cdc.worker_list IS 'the rows of the view status';

CREATE VIEW cdc.status AS SELECT * FROM cdc.worker_list();
COMMENT ON VIEW cdc.status IS 'what each worker of this database is doing, and how far behind it is';

CREATE FUNCTION cdc.metrics() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_metrics';
COMMENT ON FUNCTION cdc.metrics IS 'the workers and changelogs of this database, in Prometheus''s text format';

REVOKE ALL ON FUNCTION cdc.doctor, cdc.worker_list, cdc.metrics FROM PUBLIC;
GRANT EXECUTE ON FUNCTION cdc.doctor, cdc.worker_list, cdc.metrics TO pg_monitor;
GRANT SELECT ON cdc.status TO pg_monitor;

-- The workers act on the configuration with a superuser's rights, so the privilege to write
-- these tables, as pg_write_all_data has it, must not be enough.

CREATE FUNCTION cdc.check_writer() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_check_writer';
REVOKE ALL ON FUNCTION cdc.check_writer() FROM PUBLIC;
COMMENT ON FUNCTION cdc.check_writer() IS 'trigger that lets only a table''s owner write to it';

CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.instance EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.gateway EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.stream EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.topic EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.changelog EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.changelog_draft EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.role_grant EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.followed_table EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.consumer EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.replica EXECUTE FUNCTION cdc.check_writer();

-- Takes back what ALTER DEFAULT PRIVILEGES has granted on the tables, which hold secrets and rows,
-- and on the functions that trust their arguments.
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', c.oid::regclass,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_depend d JOIN pg_class c ON c.oid = d.objid, aclexplode(relacl)
        WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_extension'::regclass
          AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cdc')
          AND (relkind <> 'v' OR relname = 'valid_grant') AND grantee <> relowner
        UNION
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', oid::regprocedure, grantee::regrole)
        FROM pg_proc, aclexplode(proacl)
        WHERE oid IN ('cdc.generation_text'::regproc, 'cdc.partition_key_text'::regproc)
          AND grantee <> proowner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
