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
    ADD rule_id          integer,
    ADD route_topic_id   integer,
    ADD routed_from      integer;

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

-- Rules.

CREATE TABLE cdc.rule (
    id                 integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    name               text COLLATE "C" NOT NULL UNIQUE,
    stream_id          integer NOT NULL REFERENCES cdc.stream ON DELETE CASCADE,
    owner              regrole NOT NULL,
    include            text NOT NULL,
    exclude            text,
    use_existing_topic boolean NOT NULL,
    format             text NOT NULL,
    columns            text[],
    exclude_columns    text[],
    key_columns        text[],
    filter             text,
    mask               jsonb,
    options            jsonb NOT NULL,
    mask_salt          text NOT NULL
);
COMMENT ON TABLE cdc.rule IS 'patterns of the tables that get a changelog by themselves';
SELECT pg_catalog.pg_extension_config_dump('cdc.rule', '');
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.rule EXECUTE FUNCTION cdc.check_writer();

CREATE TABLE cdc.rule_failure (
    rule_id integer REFERENCES cdc.rule ON DELETE CASCADE,
    source  oid,
    reason  text NOT NULL,
    PRIMARY KEY (rule_id, source)
);
COMMENT ON TABLE cdc.rule_failure IS 'why a rule could not capture a table';

CREATE FUNCTION cdc.rule_add(rule text, stream text, include text, exclude text DEFAULT NULL,
    use_existing_topic boolean DEFAULT false, propagate_existing_data boolean DEFAULT true,
    pause boolean DEFAULT false, format text DEFAULT 'json', columns text[] DEFAULT NULL,
    exclude_columns text[] DEFAULT NULL, key_columns text[] DEFAULT NULL, filter text DEFAULT NULL,
    mask jsonb DEFAULT NULL, options jsonb DEFAULT '{}', take_over boolean DEFAULT false,
    if_not_exists boolean DEFAULT false, or_replace boolean DEFAULT false) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rule_add';
COMMENT ON FUNCTION cdc.rule_add IS 'capture every table whose name matches, now and later, and return how many were added';

CREATE FUNCTION cdc.rule_edit(rule text, include text DEFAULT NULL, exclude text DEFAULT NULL,
    columns text[] DEFAULT NULL, exclude_columns text[] DEFAULT NULL, key_columns text[] DEFAULT NULL,
    filter text DEFAULT NULL, mask jsonb DEFAULT NULL, options jsonb DEFAULT NULL) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rule_edit';
COMMENT ON FUNCTION cdc.rule_edit IS 'change a rule and its changelogs: NULL keeps a value, an empty one clears it';

CREATE FUNCTION cdc.rule_remove(rule text, remove_changelogs boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rule_remove';
COMMENT ON FUNCTION cdc.rule_remove IS 'capture no further tables by a rule';

CREATE FUNCTION cdc.rule_list()
    RETURNS TABLE (rule text, stream text, include text, exclude text, tables integer, uncaptured jsonb,
        owner text, format text, columns text[], exclude_columns text[], key_columns text[], filter text,
        mask jsonb, options jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rule_list';
COMMENT ON FUNCTION cdc.rule_list IS 'the rules that you may see, each with the tables that it could not capture';

CREATE FUNCTION cdc.from_debezium(config jsonb, gateway text, take_over boolean DEFAULT false)
    RETURNS TABLE (statement text) LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_from_debezium';
COMMENT ON FUNCTION cdc.from_debezium IS 'the statements that do what a Debezium connector does';

-- It commits as it goes, which only a procedure can, and so it cannot set search_path. It has the
-- caller's rights. The cut is noted on the publication, so that a second call goes on from there.
CREATE PROCEDURE cdc.take_over(stream text, slot text DEFAULT 'debezium', publication text DEFAULT 'dbz_publication')
    LANGUAGE plpgsql AS $$
DECLARE
    tables text;
    obstacle text;
    cut pg_lsn := (SELECT substring(obj_description(oid, 'pg_publication') FROM '^taken over by cdc at (\S+)$')
                   FROM pg_catalog.pg_publication WHERE pubname = publication AND NOT pubinsert);
BEGIN
    SELECT string_agg(source, ', ' ORDER BY source) INTO tables
    FROM cdc.changelog_list() WHERE starts_with(changelog, stream || ':') AND paused AND source IS NOT NULL;
    obstacle := coalesce(
        (SELECT format('rule "%s" cannot capture %s', rule, uncaptured) FROM cdc.rule_list() r
         WHERE r.stream = take_over.stream AND uncaptured <> '{}' LIMIT 1),
        (SELECT 'it has no paused changelog' WHERE tables IS NULL),
        (SELECT format('this database has no slot "%s" of pgoutput', slot) WHERE NOT EXISTS (
             SELECT FROM pg_catalog.pg_replication_slots
             WHERE slot_name = slot AND database = current_database() AND plugin = 'pgoutput')),
        (SELECT format('slot "%s" reads publication "%s" too', slot_name, publication)
         FROM pg_catalog.pg_replication_slots JOIN pg_catalog.pg_stat_activity ON pid = active_pid
         WHERE slot_name <> slot AND database = current_database()
           AND publication = ANY (regexp_split_to_array(query, '[''",]')) LIMIT 1));
    IF obstacle IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('stream "%s" cannot take over: %s', stream, obstacle);
    END IF;

    -- Debezium may stop within a transaction, so its stream is ended between two.
    IF cut IS NULL THEN
        EXECUTE format('LOCK TABLE %s IN SHARE MODE', tables);
        EXECUTE format('ALTER PUBLICATION %I SET (publish = %L)', publication, '');
        cut := pg_catalog.pg_logical_emit_message(true, 'cdc', 'take-over');
        EXECUTE format('COMMENT ON PUBLICATION %I IS %L', publication, 'taken over by cdc at ' || cut);
        COMMIT;
    END IF;

    -- It confirms a commit only once it has sent a later record.
    PERFORM pg_catalog.pg_logical_emit_message(true, 'cdc', 'taken over');
    RAISE NOTICE 'waiting for slot "%" to pass %', slot, cut;
    LOOP
        COMMIT;
        EXIT WHEN (SELECT confirmed_flush_lsn >= cut FROM pg_catalog.pg_replication_slots WHERE slot_name = slot);
        PERFORM pg_catalog.pg_sleep(0.1);
    END LOOP;

    PERFORM cdc.changelog_resume(changelog => changelog, after_lsn => cut)
    FROM cdc.changelog_list() WHERE starts_with(changelog, stream || ':') AND paused AND source IS NOT NULL;
    RAISE NOTICE 'stream "%" has taken over', stream USING HINT = format(
        'Delete the connector. Then run: SELECT pg_drop_replication_slot(%L); DROP PUBLICATION %I;', slot, publication);
END $$;
COMMENT ON PROCEDURE cdc.take_over IS 'end a Debezium connector''s stream, and resume a stream''s changelogs at that point';

-- Consumers. See src/catalog/stream_consumer.h.

CREATE TABLE cdc.stream_consumer (
    id            integer PRIMARY KEY DEFAULT nextval('cdc.object_id'),
    stream_id     integer NOT NULL REFERENCES cdc.stream ON DELETE CASCADE,
    target_schema name NOT NULL,  -- pg_upgrade refuses regnamespace
    creator       regrole NOT NULL,
    search_path   text NOT NULL,
    options       jsonb NOT NULL,
    topics        text[],
    last_error    text,
    UNIQUE (stream_id, target_schema)
);
COMMENT ON TABLE cdc.stream_consumer IS 'what keeps a live table for each topic of a stream';
SELECT pg_catalog.pg_extension_config_dump('cdc.stream_consumer',
    'WHERE target_schema IN (SELECT nspname FROM pg_catalog.pg_namespace)');
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.stream_consumer EXECUTE FUNCTION cdc.check_writer();

ALTER TABLE cdc.consumer
    ADD stream_consumer_id integer,
    ADD skipped            text[];

CREATE FUNCTION cdc.consume_stream(stream text, target_schema text, start text DEFAULT 'beginning',
    options jsonb DEFAULT '{}', if_not_exists boolean DEFAULT false, or_replace boolean DEFAULT false)
    RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume_stream';
COMMENT ON FUNCTION cdc.consume_stream IS 'keep a live table for each changelog topic of a stream, now and later, and return how many were added';

CREATE FUNCTION cdc.consume_stream_remove(stream text, target_schema text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_consume_stream_remove';
COMMENT ON FUNCTION cdc.consume_stream_remove IS 'end what cdc.consume_stream began, and keep the tables';

-- The shared catalog. See src/definition/share.h.

CREATE TABLE cdc.catalog_share (
    stream_id integer PRIMARY KEY REFERENCES cdc.stream ON DELETE CASCADE,
    has_ended boolean NOT NULL
);
COMMENT ON TABLE cdc.catalog_share IS 'the streams that carry this database''s table definitions to another';
SELECT pg_catalog.pg_extension_config_dump('cdc.catalog_share', '');
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.catalog_share EXECUTE FUNCTION cdc.check_writer();

CREATE TABLE cdc.unregistered_table (
    topic_id    integer REFERENCES cdc.topic ON DELETE CASCADE,
    table_id    integer,
    last_offset bigint NOT NULL,
    PRIMARY KEY (topic_id, table_id)
);
COMMENT ON TABLE cdc.unregistered_table IS 'tables of other databases that are left out of the catalog until they change again';
SELECT pg_catalog.pg_extension_config_dump('cdc.unregistered_table', '');
CREATE TRIGGER private BEFORE INSERT OR UPDATE OR DELETE ON cdc.unregistered_table EXECUTE FUNCTION cdc.check_writer();

CREATE FUNCTION cdc.catalog_share(gateway text, instance text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_share';
COMMENT ON FUNCTION cdc.catalog_share IS 'sends this database''s table definitions, past and future, to another database';

CREATE FUNCTION cdc.catalog_unshare(gateway text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_unshare';
COMMENT ON FUNCTION cdc.catalog_unshare IS 'sends no further definitions through a gateway';

CREATE FUNCTION cdc.catalog_instances()
    RETURNS TABLE (instance text, database text, role text, is_sharing boolean, tables integer,
        last_change timestamptz, last_received timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_catalog_instances';
COMMENT ON FUNCTION cdc.catalog_instances IS 'the databases whose table definitions you may read here';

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
CALL cdc.add_arguments('consume_raw', 'wait interval DEFAULT NULL');
CALL cdc.add_arguments('catalog_list', 'instance text DEFAULT NULL');
CALL cdc.add_arguments('catalog_history', 'instance text DEFAULT NULL');
CALL cdc.add_arguments('catalog_dump', 'instance text DEFAULT NULL');
CALL cdc.add_arguments('catalog_unregister', 'instance text DEFAULT NULL');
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
