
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
