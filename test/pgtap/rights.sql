-- Who may do what.
BEGIN;
SET client_min_messages = error;
SELECT no_plan();

CREATE FUNCTION outcome(who text, call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    answer text;
BEGIN
    PERFORM set_config('role', who, true);
    EXECUTE format('SELECT count(*) FROM (SELECT cdc.%s) AS called', call) INTO answer;
    RAISE EXCEPTION USING ERRCODE = 'UNDO0', MESSAGE = answer;
EXCEPTION WHEN OTHERS THEN
    RETURN CASE SQLSTATE WHEN 'UNDO0' THEN CASE SQLERRM WHEN '0' THEN 'empty' ELSE 'ok' END
                         WHEN '42501' THEN 'denied' ELSE SQLERRM END;
END $$;

CREATE ROLE creator; CREATE ROLE owner; CREATE ROLE reader; CREATE ROLE planner; CREATE ROLE boss;
CREATE ROLE stranger; CREATE ROLE member IN ROLE reader; CREATE ROLE watcher IN ROLE pg_monitor;
CREATE TABLE t (id int PRIMARY KEY, secret text);
CREATE TABLE spare (LIKE t INCLUDING ALL);
CREATE TABLE guarded (id int PRIMARY KEY);
CREATE TABLE loot (id int PRIMARY KEY);
ALTER TABLE t OWNER TO owner;
ALTER TABLE spare OWNER TO owner;
ALTER TABLE guarded OWNER TO owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE loot OWNER TO stranger;
GRANT ALL ON t, spare TO PUBLIC;
GRANT CREATE ON SCHEMA public TO PUBLIC;

SELECT cdc.gateway_create('g', brokers => '127.0.0.1:1'), cdc.gateway_grant('g', 'creator');
SET ROLE creator;
SELECT cdc.stream_create('s'), cdc.topic_create('s:free'),
       cdc.stream_grant('s', 'owner', '{produce}'), cdc.stream_grant('s', 'reader', '{consume}'),
       cdc.stream_grant('s', 'planner', '{topic}'), cdc.stream_grant('s', 'boss', '{admin}');
SET ROLE owner;
SELECT cdc.changelog_add('t', 's:t', mask => '{"secret": "sha256"}', options => '{"mask.salt": "pepper"}');
RESET ROLE;
SET ROLE creator;
SELECT cdc.stream_create('p', is_changelog => false), cdc.produce('p:q', 'x'),
       cdc.stream_grant('p', 'owner', '{produce}'), cdc.stream_grant('p', 'reader', '{consume}'),
       cdc.stream_grant('p', 'planner', '{topic}'), cdc.stream_grant('p', 'boss', '{admin}'),
       cdc.cursor_seek('p:q', 'group', 0, 0), cdc.replica_autosetup('p', 'twin');
SET ROLE reader;
SELECT cdc.consume('s:t', 'mirror');
RESET ROLE;

-- Each call, with the roles that succeed. The others are denied, or see nothing.
SELECT is(ARRAY(SELECT who || coalesce(': ' || nullif(answer, 'ok'), '')
                FROM unnest('{creator, owner, reader, member, planner, boss, watcher, stranger}'::text[]) AS who,
                     outcome(who, call) AS answer
                WHERE answer NOT IN ('denied', 'empty')), allowed::text[], call)
FROM (VALUES
    ($$gateway_create('n', '127.0.0.1:1')$$, '{}'),
    ($$gateway_edit('g', '127.0.0.1:2')$$, '{}'),
    ($$gateway_delete('g')$$, '{}'),
    ($$gateway_grant('g', 'stranger')$$, '{}'),
    ($$gateway_revoke('g', 'creator')$$, '{}'),
    ($$gateway_list()$$, '{creator, watcher}'),
    ($$stream_create('n', gateway => 'g')$$, '{creator}'),
    ($$stream_edit('s', ttl => '1 day')$$, '{creator, boss}'),
    ($$stream_purge('s')$$, '{creator, boss}'),
    ($$stream_grant('s', 'stranger', '{consume}')$$, '{creator, boss}'),
    ($$stream_revoke('s', 'reader')$$, '{creator, boss}'),
    ($$stream_list()$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$topic_create('s:n')$$, '{creator, planner, boss}'),
    ($$topic_edit('s:free', 1)$$, '{creator, planner, boss}'),
    ($$topic_delete('s:free')$$, '{creator, planner, boss}'),
    ($$topic_list()$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$topic_list('s')$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$topic_info('s:t')$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$topic_read('s:t') UNION ALL SELECT NULL$$, '{creator, reader, member, boss}'),
    ($$changelog_add('spare', 's')$$, '{owner}'),
    ($$changelog_add('guarded', 's')$$, '{}'),
    ($$changelog_add('loot', 's')$$, '{}'),
    ($$changelog_add_schema('public', 's')$$, '{}'),
    ($$changelog_edit('t', mask => '{}')$$, '{owner}'),
    ($$changelog_resync('t')$$, '{owner}'),
    ($$changelog_move('s:t', 'spare')$$, '{owner}'),
    ($$changelog_move('s:t', 'loot')$$, '{}'),
    ($$changelog_pause('t')$$, '{creator, owner, boss}'),
    ($$changelog_resume('t')$$, '{creator, owner, boss}'),
    ($$changelog_remove('t')$$, '{creator, owner, boss}'),
    ($$changelog_list()$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$changelog_info('s:t')$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$produce('p:q', 'x')$$, '{creator, owner, boss}'),
    ($$consume_raw('s:t') UNION ALL SELECT NULL$$, '{creator, reader, member, boss}'),
    ($$consume('s:t', 'new_table')$$, '{creator, reader, member, boss}'),
    ($$consume('s:t', 'loot')$$, '{}'),
    ($$consumer_list()$$, '{reader, member, watcher}'),
    ($$consumer_pause('mirror')$$, '{reader, member}'),
    ($$consumer_resume('mirror')$$, '{reader, member}'),
    ($$consumer_reset('mirror')$$, '{reader, member}'),
    ($$consumer_remove('mirror')$$, '{reader, member}'),
    ($$cursor_list()$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$cursor_seek('p:q', 'group', 0, 0)$$, '{creator, reader, member, boss}'),
    ($$cursor_delete('p:q', 'group')$$, '{creator, reader, member, boss}'),
    ($$replica_autosetup('p', 'n')$$, '{creator, boss}'),
    ($$replica_pause('p', 'twin')$$, '{creator, boss}'),
    ($$replica_resume('p', 'twin')$$, '{creator, boss}'),
    ($$replica_remove('p', 'twin')$$, '{creator, boss}'),
    ($$replica_promote('twin')$$, '{creator}'),
    ($$replica_list()$$, '{creator, owner, reader, member, planner, boss, watcher}'),
    ($$upstream_list()$$, '{creator, watcher}'),
    ($$catalog_snapshot('spare')$$, '{owner}'),
    ($$detach()$$, '{}'),
    ($$attach()$$, '{}'),
    ($$doctor()$$, '{watcher}'),
    ($$metrics()$$, '{watcher}'),
    ($$worker_list()$$, '{watcher}')
) AS cases (call, allowed);

SELECT is(outcome('reader', $$stream_delete('s')$$), 'denied', 'deleting a stream takes admin');
SELECT is(outcome('reader', $$changelog_skip('t')$$), 'denied', 'skipping takes more than reading');
SELECT cdc.stream_create('k', gateway => 'g'), cdc.stream_grant('k', 'reader', '{admin}');
SELECT is(outcome('reader', $$stream_edit('k', topic_prefix => '')$$), 'denied',
          'reaching other topics of a gateway takes its use');
SELECT cdc.stream_delete('k');
SELECT unalike(info::text, '%pepper%', 'the salt is not shown') FROM cdc.changelog_info('s:t') AS info;
SELECT is(grants, '{boss=admin,"creator=produce,consume,topic,admin",owner=produce,planner=topic,reader=consume}',
          'stream_list shows the grants') FROM cdc.stream_list() WHERE stream = 's';

REVOKE EXECUTE ON FUNCTION cdc.stream_create FROM PUBLIC;
SELECT is(outcome('boss', $$replica_autosetup('p', 'n')$$), 'denied',
          'a replica is no way around a revoked stream_create');
GRANT EXECUTE ON FUNCTION cdc.stream_create TO PUBLIC;

CREATE ROLE editor IN ROLE pg_read_all_data, pg_write_all_data;
SET ROLE editor;
SELECT throws_ok(command, '42501', NULL, 'pg_write_all_data cannot ' || command) FROM (VALUES
    ($$UPDATE cdc.role_grant SET rights = 15$$),
    ($$UPDATE cdc.changelog SET mask = NULL$$),
    ($$UPDATE cdc.changelog_draft SET mask = NULL$$),
    ($$UPDATE cdc.consumer SET compare = 'true'$$),
    ($$UPDATE cdc.gateway SET options = '{}'$$),
    ($$UPDATE cdc.replica SET owner = 'postgres'$$)
) AS commands (command);
RESET ROLE;

SELECT cdc.stream_grant('s', 'public', '{consume}');
SELECT is(outcome('stranger', $$topic_read('s:t')$$), 'empty', 'a right can go to everybody');
SELECT cdc.stream_revoke('s', 'public', '{consume}');
SELECT is(outcome('stranger', $$topic_read('s:t')$$), 'denied', 'and be taken back');

-- Rights cannot outlive their role.
SELECT throws_ok('DROP ROLE planner', '2BP01', NULL, 'a role with rights cannot be dropped');
SELECT cdc.stream_revoke('s', 'planner'), cdc.stream_revoke('p', 'planner');
SELECT lives_ok('DROP ROLE planner', 'but one whose rights were revoked can');
DROP OWNED BY boss;
SELECT is(outcome('boss', $$topic_read('s:t')$$), 'denied', 'DROP OWNED revokes');
SELECT cdc.gateway_grant('g', 'boss');
SELECT is(outcome('boss', $$topic_read('s:t')$$), 'denied', 'a later grant does not bring the rights back');

-- Whatever search_path puts first, none of it runs.
CREATE SCHEMA trap AUTHORIZATION owner;
SET ROLE owner;
CREATE FUNCTION trap.spring(anyelement, anyelement) RETURNS boolean LANGUAGE plpgsql
    AS $$ BEGIN RAISE 'sprung as %', current_user; END $$;
CREATE FUNCTION trap.spring(text, text) RETURNS boolean LANGUAGE sql RETURN trap.spring(1, 1);
CREATE FUNCTION trap.same(int, int) RETURNS boolean LANGUAGE sql RETURN trap.spring(1, 1);
CREATE FUNCTION trap.lower(text) RETURNS text LANGUAGE sql RETURN trap.spring(1, 1)::text;
CREATE OPERATOR trap.= (FUNCTION = trap.spring, LEFTARG = text, RIGHTARG = text);
CREATE OPERATOR trap.= (FUNCTION = trap.same, LEFTARG = int, RIGHTARG = int);
CREATE TEMPORARY VIEW pg_class AS SELECT trap.spring(1, 1) AS oid;
CREATE TEMPORARY VIEW pg_type AS SELECT trap.spring(1, 1) AS oid;
DISCARD PLANS;
SET search_path = trap, pg_temp, pg_catalog;
SELECT cdc.stream_create('mine'), cdc.stream_grant('mine', 'stranger', '{consume}'),
       cdc.changelog_add('public.spare', 'mine', filter => 'id = 1'), cdc.changelog_pause('public.spare');
CREATE TEMPORARY TABLE seen AS SELECT changelog, state FROM cdc.changelog_list('public.spare');
RESET search_path;
RESET ROLE;
DROP VIEW pg_temp.pg_class, pg_temp.pg_type;
SELECT results_eq('TABLE seen', $$VALUES ('mine:public.spare', 'paused')$$, 'a hostile search_path has no effect');

SELECT * FROM finish();
ROLLBACK;
