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

