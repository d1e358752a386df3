-- The names, arguments, defaults and columns that programs are written against.
BEGIN;
SELECT no_plan();

CREATE VIEW signature AS
    SELECT format('%s(%s)', proname,
                  replace(regexp_replace(pg_get_function_arguments(oid), '::\w+(\[\])?', '', 'g'),
                          ' DEFAULT ', ' = ')) AS signature
    FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace;

SELECT set_has('TABLE signature', $list$SELECT regexp_replace(trim(E' \n' FROM s), '\s+', ' ', 'g')
FROM string_to_table($$
    gateway_create(gateway text, brokers text = NULL, conninfo text = NULL,
        schema_registry text = NULL, delivery text = 'exactly_once', options jsonb = '{}',
        if_not_exists boolean = false, or_replace boolean = false);
    gateway_edit(gateway text, brokers text = NULL, conninfo text = NULL,
        schema_registry text = NULL, delivery text = NULL, options jsonb = NULL);
    gateway_claim(gateway text); rule_list();
    from_debezium(config jsonb, gateway text, take_over boolean = false);
    gateway_delete(gateway text); gateway_list(); gateway_check(gateway text);
    gateway_grant(gateway text, role text); gateway_revoke(gateway text, role text);

    stream_create(stream text, default_partitions integer = 1, is_changelog boolean = true,
        gateway text = NULL, ttl interval = NULL, compact boolean = false, topic_prefix text = NULL,
        replication_factor integer = NULL, topic_config jsonb = '{}', create_topics boolean = true,
        if_not_exists boolean = false, or_replace boolean = false);
    stream_edit(stream text, default_partitions integer = NULL, ttl interval = NULL,
        compact boolean = NULL, topic_prefix text = NULL, replication_factor integer = NULL,
        topic_config jsonb = NULL, create_topics boolean = NULL);
    stream_delete(stream text, force boolean = false); stream_purge(stream text); stream_list();
    stream_grant(stream text, role text, privileges text[]);
    stream_revoke(stream text, role text, privileges text[] = '{all}');

    topic_create(topic text, partitions integer = NULL, if_not_exists boolean = false, or_replace boolean = false);
    topic_edit(topic text, partitions integer); topic_delete(topic text, force boolean = false);
    topic_list(stream text = NULL); topic_info(topic text);
    topic_read(topic text, partitions integer[] = NULL, from_offset bigint = NULL,
        max_records bigint = NULL);
    produce(topic text, value text, key text = NULL, headers jsonb = NULL);
    produce(topic text, value bytea, key text = NULL, headers jsonb = NULL);
    produce(topic text, value json, key text = NULL, headers jsonb = NULL);
    produce(topic text, value jsonb, key text = NULL, headers jsonb = NULL);

    changelog_add(source regclass, changelog text, use_existing_topic boolean = false,
        propagate_existing_data boolean = true, pause boolean = false, format text = 'json',
        columns text[] = NULL, exclude_columns text[] = NULL, key_columns text[] = NULL,
        filter text = NULL, mask jsonb = NULL, options jsonb = '{}', take_over boolean = false,
        if_not_exists boolean = false, or_replace boolean = false);
    changelog_add_schema(schema text, stream text, use_existing_topic boolean = false,
        propagate_existing_data boolean = true, pause boolean = false, format text = 'json',
        columns text[] = NULL, exclude_columns text[] = NULL, key_columns text[] = NULL,
        filter text = NULL, mask jsonb = NULL, options jsonb = '{}', take_over boolean = false,
        if_not_exists boolean = false, or_replace boolean = false);
    changelog_edit(source regclass = NULL, changelog text = NULL, columns text[] = NULL,
        exclude_columns text[] = NULL, key_columns text[] = NULL, filter text = NULL,
        mask jsonb = NULL, options jsonb = NULL);
    changelog_list(source regclass = NULL); changelog_info(changelog text);
    changelog_pause(source regclass = NULL, changelog text = NULL);
    changelog_resume(source regclass = NULL, changelog text = NULL, after_lsn pg_lsn = NULL);
    changelog_remove(source regclass = NULL, changelog text = NULL, force boolean = false);
    changelog_resync(source regclass = NULL, changelog text = NULL, reset boolean = NULL,
        condition text = NULL);
    changelog_verify(source regclass = NULL, changelog text = NULL);
    changelog_repair(source regclass = NULL, changelog text = NULL);
    changelog_skip(source regclass = NULL, changelog text = NULL);
    changelog_move(changelog text, source regclass);
    flush(timeout interval = '00:00:30'); detach(timeout interval = '00:05:00'); attach();

    short_spec(server_name text, db_name text, table_name text);
    long_spec(topic text, key_schema_name text = NULL, key_schema_version text = NULL,
        value_schema_name text = NULL, value_schema_version text = NULL);
    consume_raw(topic text, partitions integer[] = NULL, consumer_group text = NULL,
        max_records bigint = NULL, gateway text = NULL, format text = NULL, wait interval = NULL);
    consume_raw(topic cdc.spec, partitions integer[] = NULL, consumer_group text = NULL,
        max_records bigint = NULL, gateway text = NULL, format text = NULL, wait interval = NULL);
    consume(topic text, target text, partitions integer[] = NULL, stream_table boolean = false,
        cols_to_drop text[] = NULL, gateway text = NULL, format text = NULL,
        key_columns text[] = NULL, compare text = NULL, start text = 'beginning',
        options jsonb = '{}', if_not_exists boolean = false, or_replace boolean = false);
    consume(topic cdc.spec, target text, partitions integer[] = NULL, stream_table boolean = false,
        cols_to_drop text[] = NULL, gateway text = NULL, format text = NULL,
        key_columns text[] = NULL, compare text = NULL, start text = 'beginning',
        options jsonb = '{}', if_not_exists boolean = false, or_replace boolean = false);
    consumer_list(); consumer_pause(target regclass); consumer_resume(target regclass);
    consumer_skip(target regclass); consumer_remove(target regclass);
    consumer_reset(target regclass, start text = NULL, empty boolean = NULL);
    cursor_list(stream text = NULL);
    cursor_seek(topic text, consumer_group text, partition integer, next_offset bigint,
        gateway text = NULL);
    cursor_delete(topic text, consumer_group text, gateway text = NULL);

    catalog_history(table_name text, instance text = NULL);
    catalog_dump(table_name text = NULL, version integer = NULL, instance text = NULL);
    catalog_share(gateway text, instance text); catalog_unshare(gateway text); catalog_instances();
    catalog_snapshot(source regclass); catalog_unregister(table_name text, instance text = NULL);
    catalog_ddl();

    replica_autosetup(stream text, replica text, gateway text = NULL, multimaster boolean = false,
        pause boolean = false, if_not_exists boolean = false, or_replace boolean = false);
    replica_pause(stream text, replica text, gateway text = NULL);
    replica_resume(stream text, replica text, gateway text = NULL);
    replica_remove(stream text, replica text, gateway text = NULL);
    replica_list(stream text = NULL); upstream_list(stream text = NULL);
    replica_promote(stream text);

    doctor(); metrics()
$$, ';') AS s$list$, 'each function takes its arguments');

SELECT is(ARRAY(SELECT result FROM unnest(proargnames, proargmodes) AS a (result, mode)
                WHERE mode <> 'i' LIMIT cardinality(columns)),
          columns, name || ' starts with its columns')
FROM (VALUES
    ('changelog_list', '{source, changelog, state, paused, format, partitions, is_up_to_date,
        records_sent, records_pending, bytes_pending, oldest_pending, copy_percent,
        last_error}'::text[]),
    ('changelog_verify', '{changelog, rows, missing, extra, different, complete}'),
    ('topic_list', '{topic, partitions}'),
    ('topic_info', '{partition, first_offset, next_offset}'),
    ('topic_read', '{partition, record_offset, ts, key, value, headers}'),
    ('consume_raw', '{partition, record_offset, ts, op, key, value, headers}'),
    ('consumer_list', '{target, topic, state, lag, last_error}'),
    ('cursor_list', '{topic, consumer_group, partition, next_offset, lag}'),
    ('catalog_list', '{table_name, version}'),
    ('catalog_history', '{version, changed_at, change, definition}'),
    ('catalog_verify', '{item, ok, detail}'),
    ('replica_list', '{stream, replica, gateway, state, lag, last_error}'),
    ('gateway_check', '{item, ok, detail}'),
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
