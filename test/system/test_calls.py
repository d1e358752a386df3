"""Every call, with each argument spoiled in turn, and on a standby.

test/pgtap/bad_input.sql has the SQLSTATE of particular mistakes.
"""

import psycopg
import pytest
from psycopg import sql

from rig import Server

CHANGELOG = {"source": "t", "changelog": "s:t"}
GROUP = {"topic": "p:q", "consumer_group": "group"}
REPLICA = {"stream": "p", "replica": "twin"}

# Arguments that each function accepts.
READING = {
    "catalog_ddl": {},
    "catalog_dump": {"table_name": "t"},
    "catalog_history": {"table_name": "t"},
    "catalog_instances": {},
    "catalog_list": {},
    "catalog_verify": {},
    "changelog_info": {"changelog": "s:t"},
    "changelog_list": {"source": "t"},
    "check_dump": {"segment": "cdc.log_segment_0"},
    "consume_raw": {"topic": "s:t"},
    "consumer_list": {},
    "cursor_list": {"stream": "p"},
    "doctor": {},
    "from_debezium": {"config": '{"topic.prefix": "a"}', "gateway": "g"},
    "gateway_check": {"gateway": "g"},
    "gateway_list": {},
    "long_spec": {"topic": "a"},
    "metrics": {},
    "replica_list": {"stream": "p"},
    "rule_list": {},
    "short_spec": {"server_name": "a", "db_name": "b", "table_name": "c"},
    "skipped_record_list": {},
    "stream_list": {},
    "topic_info": {"topic": "s:t"},
    "topic_list": {"stream": "s"},
    "topic_read": {"topic": "s:t"},
    "upstream_list": {"stream": "twin"},
    "worker_list": {},
}
WRITING = {
    "attach": {},
    "catalog_share": {"gateway": "g", "instance": "east"},
    "catalog_snapshot": {"source": "spare"},
    "catalog_unregister": {"table_name": "followed"},
    "catalog_unshare": {"gateway": "hub"},
    "changelog_add": {"source": "spare", "changelog": "s"},
    "changelog_add_schema": {"schema": "other", "stream": "s"},
    "changelog_edit": CHANGELOG,
    "changelog_move": {"changelog": "s:t", "source": "spare"},
    "changelog_pause": CHANGELOG,
    "changelog_remove": CHANGELOG,
    "changelog_repair": CHANGELOG,
    "changelog_resume": CHANGELOG,
    "changelog_resync": CHANGELOG,
    "changelog_skip": CHANGELOG,
    "changelog_verify": CHANGELOG,
    "consume": {"topic": "s:t", "target": "fresh"},
    "consume_stream": {"stream": "s", "target_schema": "other"},
    "consume_stream_remove": {"stream": "idle", "target_schema": "other"},
    "consumer_pause": {"target": "mirror"},
    "consumer_remove": {"target": "mirror"},
    "consumer_reset": {"target": "mirror"},
    "consumer_resume": {"target": "mirror"},
    "consumer_skip": {"target": "mirror"},
    "cursor_delete": GROUP,
    "cursor_seek": {**GROUP, "partition": 0, "next_offset": 0},
    "detach": {},
    "flush": {},
    "gateway_claim": {"gateway": "g"},
    "gateway_create": {"gateway": "n", "conninfo": "dbname=postgres"},
    "gateway_delete": {"gateway": "g"},
    "gateway_edit": {"gateway": "g"},
    "gateway_grant": {"gateway": "g", "role": "public"},
    "gateway_revoke": {"gateway": "g", "role": "public"},
    "produce": {"topic": "p:q", "value": "x"},
    "replica_autosetup": {"stream": "p", "replica": "n"},
    "replica_pause": REPLICA,
    "replica_promote": {"stream": "twin"},
    "replica_remove": REPLICA,
    "replica_resume": REPLICA,
    "rule_add": {"rule": "n", "stream": "s", "include": "public.spare"},
    "rule_edit": {"rule": "r"},
    "rule_remove": {"rule": "r"},
    "stream_create": {"stream": "n"},
    "stream_delete": {"stream": "unused"},
    "stream_edit": {"stream": "s"},
    "stream_grant": {"stream": "s", "role": "public", "privileges": "{all}"},
    "stream_purge": {"stream": "s"},
    "stream_revoke": {"stream": "s", "role": "public"},
    "topic_create": {"topic": "s:n"},
    "topic_delete": {"topic": "unused:t"},
    "topic_edit": {"topic": "p:q", "partitions": 2},
}
CALLS = READING | WRITING
NOT_FOR_USERS = {"check_writer", "config_changed", "serve"}
PROCEDURES = {"take_over"}
NEED_A_FAILURE = {"changelog_skip", "consumer_skip"}

# A syntax error, a missing table, and a missing or repeated column need no hint.
THE_SERVERS_OWN = {"42601", "42P01", "42703", "42701"}

HUGE = "x" * 200_000
SPOILED = {
    "text": ["", " ", "nope", "s:nope", "a'b\"c%s%n\\;--", HUGE, f"s:{HUGE}"],
    "text[]": ["{}", "{NULL}", '{""}', "{nope}", "{{id}, {id}}", f"{{{HUGE}}}"],
    "integer": [-(2**31), -1, 0, 2**31 - 1],
    "integer[]": ["{}", "{NULL}", "{-1}", f"{{{2**31 - 1}}}"],
    "bigint": [-(2**63), -1, 0, 2**63 - 1],
    "boolean": [True, False],
    "interval": ["-1 s", "178000000 years"],
    "jsonb": ["null", "[]", '{"nope": {}}', '{"": null}', f'{{"{HUGE}": 1}}'],
    "pg_lsn": ["0/0", "FFFFFFFF/FFFFFFFF"],
    "regclass": ["0", "4000000000", "pg_class", "t_pkey", "cdc.status", "followed"],
}


@pytest.fixture(scope="module")
def shop():
    """A database with one of everything, on a server that can have a standby."""
    with Server() as server, server.start().create_database("shop") as db:
        for table in "t", "spare", "followed", "other.t":
            db.sql(f"CREATE SCHEMA IF NOT EXISTS other; CREATE TABLE {table} (id int PRIMARY KEY)")
        db.sql("SELECT cdc.gateway_create('g', conninfo => %s)", db.conninfo)
        with server.create_database("hub") as hub:
            db.sql("SELECT cdc.gateway_create('hub', conninfo => %s)", hub.conninfo)
        db.sql(
            """INSERT INTO t VALUES (1);
               SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t'),
                      cdc.stream_create('unused'), cdc.topic_create('unused:t'),
                      cdc.stream_create('p', is_changelog => false), cdc.produce('p:q', 'x'),
                      cdc.cursor_seek('p:q', 'group', 0, 0), cdc.replica_autosetup('p', 'twin'),
                      cdc.consume('s:t', 'mirror'), cdc.catalog_snapshot('followed'),
                      cdc.stream_create('idle'), cdc.consume_stream('idle', 'other'),
                      cdc.rule_add('r', 'idle', 'none'), cdc.catalog_share('hub', 'west')"""
        )
        db.flush()
        yield db
        server.check_log()


def parameters(db, function):
    """Names and types.  Of overloaded functions, the one that takes text."""
    names, types = db.rows(
        """SELECT ARRAY(SELECT name FROM unnest(proargnames, proargmodes) AS a (name, mode)
                        WHERE coalesce(mode, 'i') = 'i'),
                  proargtypes::regtype[]::text[] FROM pg_proc
           WHERE proname = %s AND pronamespace = 'cdc'::regnamespace ORDER BY oid""",
        function,
    )[0]
    return dict(zip(names, types))


def refusal(db, function, arguments):
    """The error of a call that is rolled back, or None."""
    named = sql.SQL(", ").join(
        sql.SQL("{} => {}").format(sql.Identifier(name), None if value is None else str(value))
        for name, value in arguments.items()
    )
    try:
        with db.connection.transaction(force_rollback=True):
            db.connection.execute(sql.SQL(f"SELECT cdc.{function}({{}})").format(named))
    except psycopg.Error as error:
        return error.diag
    return None


def test_the_lists_have_every_function(shop):
    functions = shop.column("SELECT proname FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace")
    assert set(functions) == CALLS.keys() | NOT_FOR_USERS | PROCEDURES


@pytest.mark.parametrize("function", sorted(CALLS.keys() - NEED_A_FAILURE))
def test_stray_spaces_are_ignored(shop, function):
    types = parameters(shop, function)
    padded = {
        name: f" {value}\n" if types[name] == "text" else value
        for name, value in CALLS[function].items()
    }
    error = refusal(shop, function, padded)
    assert error is None, error.message_primary


@pytest.mark.parametrize("function", sorted(CALLS))
def test_a_mistake_gets_a_short_error_that_says_what_to_do(shop, function):
    valid = CALLS[function]
    faults = []
    for name, kind in parameters(shop, function).items():
        for value in None, str(valid.get(name, "")).upper() or None, *SPOILED[kind]:
            error = refusal(shop, function, {**valid, name: value})
            if error is None or error.sqlstate in THE_SERVERS_OWN:
                continue
            said = f"{error.message_primary} {error.message_detail} {error.message_hint}"
            if error.sqlstate.startswith("XX") or not error.message_hint or len(said) > 1000:
                faults.append(f"{name} => {str(value)[:20]!r}: {error.sqlstate} {said[:150]}")
    assert not faults, "\n".join(faults)


def test_a_standby_answers_and_refuses_changes(shop, new_server):
    shop.flush()
    with new_server(standby_of=shop.server).database("shop") as db:
        assert [record.op for record in db.read("s:t")] == ["r"]
        assert db.column("SELECT DISTINCT state FROM cdc.changelogs") == ["replicating"]
        assert db.column("SELECT DISTINCT state FROM cdc.status") == ["off"]
        assert db.column("SELECT item FROM cdc.doctor() WHERE NOT ok") == ["failover", "reload"]

        errors = {function: refusal(db, function, CALLS[function]) for function in CALLS}
        answers = {f: error and (error.sqlstate, error.message_hint) for f, error in errors.items()}
        refused = ("25006", "Run it on the primary.")
        assert answers == dict.fromkeys(READING) | dict.fromkeys(WRITING, refused)
