\echo Use "ALTER EXTENSION cdc UPDATE" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;

-- The application goes on meanwhile, and takes these locks in any order. A try that gives way
-- well before deadlock_timeout cannot make it the victim of a deadlock.
DO $$
DECLARE
    patience text := current_setting('lock_timeout');
BEGIN
    LOOP
        BEGIN
            SET LOCAL lock_timeout = '50ms';
            EXECUTE (SELECT format('LOCK TABLE %s', string_agg(oid::regclass::text, ', ' ORDER BY oid))
                     FROM pg_class WHERE relnamespace = 'cdc'::regnamespace AND relkind = 'r');
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.1);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END $$;

-- Publications. Nothing keeps an extension's tables out of one that is FOR ALL TABLES.

CREATE VIEW cdc.harmful_publication AS
    SELECT pubname::text AS name, CASE
        WHEN puballtables THEN format(
            'BEGIN; DROP PUBLICATION %1$I; CREATE PUBLICATION %1$I%2$s WITH (publish = %3$L, '
            'publish_via_partition_root = %4$L%5$s); ALTER PUBLICATION %1$I OWNER TO %6$s; COMMIT;',
            pubname,
            (SELECT ' FOR TABLES IN SCHEMA ' || string_agg(quote_ident(nspname), ', ' ORDER BY nspname)
             FROM pg_namespace WHERE nspname !~ '^(pg_.*|information_schema|cdc)$'),
            concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
                      CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END),
            pubviaroot::text,
            CASE to_jsonb(p) ->> 'pubgencols' WHEN 's' THEN ', publish_generated_columns = stored' END,
            pubowner::regrole)
        ELSE format('ALTER PUBLICATION %I DROP TABLES IN SCHEMA cdc;', pubname) END AS remedy
    FROM pg_publication p
    WHERE puballtables OR oid IN (
        SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = 'cdc'::regnamespace);
COMMENT ON VIEW cdc.harmful_publication IS 'publications that include schema cdc, and the SQL that takes it out';

-- An update goes ahead: its publications have had our tables all along.
DO $$
DECLARE
    harmful record;
BEGIN
    SELECT string_agg(quote_ident(name), ', ') AS names, string_agg(remedy, E'\n') AS remedies
    INTO harmful FROM cdc.harmful_publication;
    IF harmful.names IS NOT NULL
       AND (SELECT age(xmin) <= 0 FROM pg_type WHERE oid = 'cdc.spec'::regtype) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('publication %s would include the tables of extension "cdc"', harmful.names),
            DETAIL = 'That would stop its subscribers, and show them captured rows. The SQL in the '
                     'hint publishes the same tables; add schemas that you create later to it.',
            HINT = harmful.remedies;
    END IF;
END $$;

-- Gateways: who may send through them, and their secrets. See src/catalog/secret.h.

CREATE FOREIGN DATA WRAPPER cdc;
COMMENT ON FOREIGN DATA WRAPPER cdc IS 'its servers'' user mappings hold the secrets of gateways and the salts of masks';
COMMENT ON TABLE cdc.gateway IS 'gateways, with their secrets masked';

ALTER TABLE cdc.gateway ADD home text NOT NULL DEFAULT '';
ALTER TABLE cdc.slot_state ADD home text;

CREATE FUNCTION cdc.database_identity() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_database_identity';
CREATE FUNCTION cdc.move_secrets() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_move_secrets';

DO $$
DECLARE
    here text := cdc.database_identity();
    server name;
BEGIN
    -- A database that is lost may be a copy, unless its slot was found to be spoilt.
    UPDATE cdc.gateway SET home = coalesce((
        SELECT CASE WHEN detached THEN 'detached'
                    WHEN NOT starts_with(here, concat(system_id, '/', database_oid, '/', table_oid, '/'))
                      OR slot_name NOT IN (SELECT slot_name FROM pg_replication_slots) THEN ''
               END FROM cdc.instance), here);
    UPDATE cdc.slot_state SET home = here;

    PERFORM cdc.move_secrets();
    FOR server IN SELECT srvname FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w
                  ON w.oid = srvfdw WHERE fdwname = 'cdc'
    LOOP
        EXECUTE format('ALTER EXTENSION cdc DROP SERVER %I', server);
    END LOOP;
END $$;

DROP FUNCTION cdc.database_identity, cdc.move_secrets;

CREATE FUNCTION cdc.gateway_claim(gateway text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_claim';
COMMENT ON FUNCTION cdc.gateway_claim IS 'say that this restored or promoted database is the original, and may send through a gateway';

-- What the publisher has found of topics.

ALTER TABLE cdc.topic_state
    ADD unused_partitions integer NOT NULL DEFAULT 0,
    ADD schemas_published integer NOT NULL DEFAULT 0;
UPDATE cdc.topic_state t SET schemas_published = (SELECT count(*) FROM cdc.topic_schema WHERE topic_id = t.topic_id)
WHERE opened AND trouble = 'n';

-- Following DDL.

DROP FUNCTION cdc.generation_text, cdc.partition_key_text;
COMMENT ON TABLE cdc.changelog_draft IS 'changes of changelogs that DDL in release 1.0 has left beside their rows';

-- Changelogs. See src/catalog/changelog.h.

ALTER TABLE cdc.changelog
    ADD release          text,
    ADD hidden_patterns  text[],
    ADD key_schemas      text[],
    ADD copy_differences boolean,
    ADD copy_strict      boolean,
    ADD copy_condition   text,
    ADD rule_id          integer;

CREATE FUNCTION cdc.update_changelogs() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_update_changelogs';
SELECT cdc.update_changelogs();
DROP FUNCTION cdc.update_changelogs;

CREATE FUNCTION cdc.changelog_verify(source regclass DEFAULT NULL, changelog text DEFAULT NULL)
    RETURNS TABLE (changelog text, rows bigint, missing bigint, extra bigint, different bigint,
        complete boolean)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_verify';
COMMENT ON FUNCTION cdc.changelog_verify IS 'compare a replay of a changelog''s topic with its table';

CREATE FUNCTION cdc.changelog_repair(source regclass DEFAULT NULL, changelog text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_changelog_repair';
COMMENT ON FUNCTION cdc.changelog_repair IS 'send only what a changelog''s topic lacks or has too much';

-- Calls that gain an argument are made anew, with their comments and privileges.

CREATE PROCEDURE cdc.add_arguments(name text, added text) LANGUAGE plpgsql AS $$
DECLARE
    old record;
    grantee text;
    new regprocedure;
BEGIN
    FOR old IN SELECT oid::regprocedure AS signature, pg_get_functiondef(oid) AS definition,
                      pg_get_function_arguments(oid) AS arguments, obj_description(oid, 'pg_proc') AS comment, proacl
               FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace AND proname = name ORDER BY oid
    LOOP
        EXECUTE format('DROP FUNCTION %s', old.signature);
        EXECUTE replace(old.definition, old.arguments, old.arguments || ', ' || added);
        SELECT oid INTO new FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace AND proname = name
            AND pg_get_function_arguments(oid) ^@ (old.arguments || ', ');
        EXECUTE format('COMMENT ON FUNCTION %s IS %L', new, old.comment);
        CONTINUE WHEN old.proacl IS NULL;
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', new);
        FOR grantee IN SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                       FROM aclexplode(old.proacl) a
        LOOP
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', new, grantee);
        END LOOP;
    END LOOP;
END $$;

CALL cdc.add_arguments('gateway_create', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('stream_create', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('topic_create', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('changelog_add', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('changelog_add_schema', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('consume', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('replica_autosetup', 'or_replace boolean DEFAULT false');
CALL cdc.add_arguments('changelog_resync', 'condition text DEFAULT NULL');
DROP PROCEDURE cdc.add_arguments;

-- Every table, old or new.

DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        WITH member AS (
            SELECT c.*, age(c.xmin) <= 0 AND relname <> ALL ('{changelogs, skipped_records, status}') AS is_private
            FROM pg_depend JOIN pg_class c ON c.oid = objid AND classid = 'pg_class'::regclass
            WHERE refclassid = 'pg_extension'::regclass
              AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'cdc'))
        -- pg_repack passes over a table that has a trigger of this name. It would miss our writes,
        -- which fire none, and its copy of a user catalog table would stop every logical slot.
        SELECT format('CREATE TRIGGER repack_trigger BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION '
                      'cdc.check_writer(); ALTER TABLE %1$s DISABLE TRIGGER repack_trigger', oid::regclass)
        FROM member WHERE relkind = 'r'
        UNION ALL
        -- Takes back what ALTER DEFAULT PRIVILEGES has granted on the new tables.
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM member, aclexplode(relacl)
        WHERE is_private AND grantee <> relowner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;
