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

