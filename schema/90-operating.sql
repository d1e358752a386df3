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

