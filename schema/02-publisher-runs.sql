CREATE TABLE cdc.publisher_run (
    start_lsn bigint PRIMARY KEY,
    run       bigint NOT NULL
);
COMMENT ON TABLE cdc.publisher_run IS 'the latest starts of the publisher, to tell its progress from that of a copy of the server';
