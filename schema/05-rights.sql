-- Rights on streams and gateways.

CREATE DOMAIN cdc.rights AS integer;
REVOKE ALL ON TYPE cdc.rights FROM PUBLIC;
COMMENT ON DOMAIN cdc.rights IS 'a set of rights; a role''s rights count only while it has USAGE on this type';

CREATE TABLE cdc.role_grant (
    object_id integer NOT NULL,
    grantee   regrole NOT NULL,
    rights    cdc.rights NOT NULL,
    PRIMARY KEY (object_id, grantee)
);
COMMENT ON TABLE cdc.role_grant IS 'rights on streams and gateways';

CREATE VIEW cdc.valid_grant AS
    SELECT object_id, grantee, rights::integer
    FROM cdc.role_grant
    WHERE grantee::oid = 0::oid OR grantee::oid IN (
        SELECT (pg_catalog.aclexplode(typacl)).grantee
        FROM pg_catalog.pg_type WHERE oid = 'cdc.rights'::regtype::oid);
COMMENT ON VIEW cdc.valid_grant IS 'the rights that DROP OWNED has not taken away';

-- The same condition, since pg_dump may not read views.
SELECT pg_catalog.pg_extension_config_dump('cdc.role_grant', $$WHERE grantee = 0 OR grantee IN (
    SELECT (aclexplode(typacl)).grantee FROM pg_type WHERE oid = 'cdc.rights'::regtype)$$);

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON cdc.role_grant EXECUTE FUNCTION cdc.config_changed();
ALTER TABLE cdc.role_grant ENABLE ALWAYS TRIGGER changed;

