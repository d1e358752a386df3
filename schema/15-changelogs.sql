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

