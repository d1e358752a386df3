-- Around pg_upgrade.

CREATE FUNCTION cdc.detach(timeout interval DEFAULT '5 min') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_detach';
COMMENT ON FUNCTION cdc.detach IS 'delivers everything and gives up the replication slot, before pg_upgrade';

CREATE FUNCTION cdc.attach() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_attach';
COMMENT ON FUNCTION cdc.attach IS 'goes on after cdc.detach() with a new replication slot and no copy';

