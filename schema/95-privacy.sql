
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
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.role_grant EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.followed_table EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.consumer EXECUTE FUNCTION cdc.check_writer();
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.replica EXECUTE FUNCTION cdc.check_writer();

-- Takes back what ALTER DEFAULT PRIVILEGES has granted on the tables, which hold secrets and rows.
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
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
