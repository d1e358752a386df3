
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
