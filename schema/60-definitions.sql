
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
