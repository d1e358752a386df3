"""One catalog for the table definitions of several databases."""

import pytest


@pytest.fixture
def hub(server):
    with server.create_database() as hub:
        hub.sql(f"CREATE ROLE sharer LOGIN; GRANT CREATE ON DATABASE {hub.name} TO sharer")
        yield hub


def share(db, hub, instance="east"):
    conninfo = hub.session("sharer").conninfo
    db.sql("SELECT cdc.gateway_create('hub', conninfo => %s, if_not_exists => true)", conninfo)
    db.sql("SELECT cdc.catalog_share('hub', %s)", instance)


def assert_same_catalog(db, hub, *tables):
    db.flush()
    calls = ["catalog_list(%s)", "catalog_dump(NULL, NULL, %s)"]
    calls += [f"catalog_history('{table}', %s)" for table in tables]
    for call in calls:
        query = f"SELECT * FROM cdc.{call}"
        assert hub.rows(query, "east") == db.rows(query, None)


def test_past_and_future_definitions_arrive_once(db, hub):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE gone (é
              int);
              SELECT cdc.catalog_snapshot('t'), cdc.catalog_snapshot('gone');
              ALTER TABLE t ADD a text DEFAULT 'x'; DROP TABLE gone""")
    share(db, hub)
    db.sql("CREATE TABLE p PARTITION OF t DEFAULT; ALTER TABLE t RENAME TO u")
    db.sql("CREATE TABLE q PARTITION OF u FOR VALUES FROM (0) TO (9)")
    db.sql("BEGIN; ALTER TABLE u ADD never int; ROLLBACK")
    assert_same_catalog(db, hub, "t", "public.u", "gone")
    assert hub.value("SELECT cdc.catalog_dump('u', 2, 'east')") == db.value(
        "SELECT cdc.catalog_dump('u', 2)"
    )
    newest = db.value("SELECT max(changed_at) FROM cdc.catalog_list()")
    assert hub.rows(
        "SELECT instance, role, is_sharing, tables, last_change FROM cdc.catalog_instances()"
    ) == [("east", "sharer", True, 2, newest)]

    db.sql("SELECT cdc.catalog_unregister('gone')")
    assert_same_catalog(db, hub)
    share(db, hub)
    assert_same_catalog(db, hub, "u")


def test_ddl_does_not_wait_for_the_hub(db, hub, server):
    db.sql("CREATE TABLE t (id int); SELECT cdc.catalog_snapshot('t')")
    server.admin.sql(f"ALTER DATABASE {hub.name} CONNECTION LIMIT 0")
    share(db, hub)
    db.sql("SET statement_timeout = '5 s'; ALTER TABLE t ADD a int")
    db.wait_for_state("catalog.east:definitions", "buffering")
    server.admin.sql(f"ALTER DATABASE {hub.name} CONNECTION LIMIT -1")
    db.sql("RESET statement_timeout")
    db.wait_for_state("catalog.east:definitions", "replicating")
    assert_same_catalog(db, hub, "t")


def test_a_name_is_one_databases_until_it_ends_its_share(db, hub, server):
    db.sql("CREATE TABLE t (id int); SELECT cdc.catalog_snapshot('t')")
    share(db, hub)
    db.flush()
    with server.create_database() as other:
        with other.raises("42710", db.name):
            share(other, hub)
        db.sql("SELECT cdc.catalog_unshare('hub'); ALTER TABLE t ADD a int")
        db.sql("SELECT cdc.gateway_delete('hub')")
        assert not db.rows("SELECT * FROM cdc.stream_list()")
        assert hub.rows("SELECT is_sharing FROM cdc.catalog_instances()") == [(False,)]
        assert hub.column("SELECT version FROM cdc.catalog_list('east')") == [1]

        share(other, hub)
        assert_same_catalog(other, hub)


def test_the_role_that_shares_decides_who_reads_and_unregisters(db, hub):
    db.sql("CREATE TABLE t (id int); SELECT cdc.catalog_snapshot('t'); CREATE ROLE ann LOGIN")
    share(db, hub)
    db.flush()
    db.sql("SELECT cdc.gateway_grant('hub', 'ann')")
    with db.session("ann") as ann, ann.raises("42501", "pg_read_all_data"):
        ann.sql("SELECT cdc.catalog_share('hub', 'mine')")

    listed = "SELECT table_name FROM cdc.catalog_list(instance => 'east')"
    unregister = "SELECT cdc.catalog_unregister('t', instance => 'east')"
    with hub.session("ann") as ann, hub.session("sharer") as sharer:
        assert not ann.rows("SELECT * FROM cdc.catalog_instances()")
        with ann.raises("42501"):
            ann.sql(listed)
        sharer.sql("SELECT cdc.stream_grant('catalog.east', 'ann', '{consume}')")
        assert ann.column(listed) == ["public.t"]
        with ann.raises("42501"):
            ann.sql(unregister)
        sharer.sql(unregister)
        assert ann.column(listed) == []
    db.sql("ALTER TABLE t ADD a int")
    assert_same_catalog(db, hub, "t")


@pytest.mark.parametrize("definition", ["7", "[]", '{"columns": [[]]}', '{"partition_changes": 1}'])
def test_a_malformed_definition_is_an_error(db, definition):
    record = f"""{{"table_id": 1, "version": 1, "schema_name": "s", "relation_name": "t",
                   "change": "", "changed_at": "2024-01-01", "changed_by": "", "previous": 0,
                   "columns_from": 1, "definition": {definition}}}"""
    db.sql("SELECT cdc.stream_create('catalog.odd', is_changelog => false)")
    db.sql("SELECT cdc.produce('catalog.odd:definitions', %s::text)", record)
    db.flush()
    with db.raises("XX001"):
        db.sql("SELECT cdc.catalog_dump(instance => 'odd')")
