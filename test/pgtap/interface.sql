-- The names, arguments, defaults and columns that programs are written against.
BEGIN;
SELECT no_plan();

SELECT is(pg_get_function_arguments(name::regproc),
          regexp_replace(arguments, '\s+', ' ', 'g'), name || ' takes its arguments')
FROM (VALUES
    ('cdc.gateway_create', $$gateway text, brokers text DEFAULT NULL::text,
        conninfo text DEFAULT NULL::text, schema_registry text DEFAULT NULL::text,
        delivery text DEFAULT 'exactly_once'::text, options jsonb DEFAULT '{}'::jsonb,
        if_not_exists boolean DEFAULT false$$),
    ('cdc.stream_create', $$stream text, default_partitions integer DEFAULT 1,
        is_changelog boolean DEFAULT true, gateway text DEFAULT NULL::text,
        ttl interval DEFAULT NULL::interval, compact boolean DEFAULT false,
        topic_prefix text DEFAULT NULL::text, replication_factor integer DEFAULT NULL::integer,
        topic_config jsonb DEFAULT '{}'::jsonb, create_topics boolean DEFAULT true,
        if_not_exists boolean DEFAULT false$$),
    ('cdc.topic_create', $$topic text, partitions integer DEFAULT NULL::integer,
        if_not_exists boolean DEFAULT false$$),
    ('cdc.changelog_add', $$source regclass, changelog text,
        use_existing_topic boolean DEFAULT false, propagate_existing_data boolean DEFAULT true,
        pause boolean DEFAULT false, format text DEFAULT 'json'::text,
        columns text[] DEFAULT NULL::text[], exclude_columns text[] DEFAULT NULL::text[],
        key_columns text[] DEFAULT NULL::text[], filter text DEFAULT NULL::text,
        mask jsonb DEFAULT NULL::jsonb, options jsonb DEFAULT '{}'::jsonb,
        take_over boolean DEFAULT false, if_not_exists boolean DEFAULT false$$),
    ('cdc.changelog_resume', $$source regclass DEFAULT NULL::regclass,
        changelog text DEFAULT NULL::text, after_lsn pg_lsn DEFAULT NULL::pg_lsn$$),
    ('cdc.changelog_remove', $$source regclass DEFAULT NULL::regclass,
        changelog text DEFAULT NULL::text, force boolean DEFAULT false$$),
    ('cdc.changelog_resync', $$source regclass DEFAULT NULL::regclass,
        changelog text DEFAULT NULL::text, reset boolean DEFAULT NULL::boolean$$),
    ('cdc.changelog_move', 'changelog text, source regclass'),
    ('cdc.stream_grant', 'stream text, role text, privileges text[]'),
    ('cdc.flush', $$timeout interval DEFAULT '00:00:30'::interval$$)
) AS expected (name, arguments);

SELECT is(proargnames[pronargs + 1:pronargs + cardinality(columns)], columns,
          name || ' starts with its columns')
FROM (VALUES
    ('changelog_list', '{source, changelog, state, paused, format, partitions, is_up_to_date,
        records_sent, records_pending, bytes_pending, oldest_pending, copy_percent,
        last_error}'::text[]),
    ('topic_list', '{topic, partitions}'),
    ('topic_info', '{partition, first_offset, next_offset}'),
    ('topic_read', '{partition, record_offset, ts, key, value, headers}'),
    ('doctor', '{item, ok, detail, fix}')
) AS expected (name, columns)
LEFT JOIN pg_proc ON proname = name AND pronamespace = 'cdc'::regnamespace;

SELECT is_empty($$
    SELECT oid::regprocedure FROM pg_proc
    WHERE pronamespace = 'cdc'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL
$$, 'every function has a comment');

SELECT is_empty($$
    SELECT oid::regclass FROM pg_class
    WHERE relnamespace = 'cdc'::regnamespace AND relkind IN ('r', 'v')
      AND obj_description(oid, 'pg_class') IS NULL
$$, 'every table and view has a comment');

SELECT is_empty($$ SELECT name FROM pg_settings WHERE name LIKE 'cdc.%' AND short_desc = '' $$,
                'every setting has a description');

SELECT is_empty($$
    SELECT oid::regclass FROM pg_class, unnest('{public, pg_monitor}'::text[]) AS role
    WHERE relnamespace = 'cdc'::regnamespace AND relkind = 'r'
      AND has_table_privilege(role, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')
$$, 'the tables are private');

SELECT * FROM finish();
ROLLBACK;
