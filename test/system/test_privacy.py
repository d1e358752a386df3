"""Whatever roles set up in a database, the extension gives them no new rights."""

import pytest
from psycopg import sql


@pytest.fixture
def empty(server):
    with server.create_database(extension=False) as db:
        db.sql("CREATE ROLE app LOGIN")
        yield db


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE SCHEMA cdc AUTHORIZATION app",
        "CREATE SCHEMA cdc; GRANT CREATE ON SCHEMA cdc TO app",
        "CREATE SCHEMA cdc; GRANT CREATE ON SCHEMA cdc TO PUBLIC",
    ],
)
def test_a_schema_that_others_may_create_in_is_refused(empty, schema):
    empty.sql(schema)
    with empty.raises("42501", 'may create objects in schema "cdc"', "Rename"):
        empty.sql("CREATE EXTENSION cdc")
    empty.sql("ALTER SCHEMA cdc RENAME TO theirs; CREATE EXTENSION cdc")


def test_default_privileges_do_not_reach_the_tables(empty):
    for kind in "TABLES", "SEQUENCES", "FUNCTIONS":
        empty.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO app, PUBLIC")
    empty.sql("CREATE EXTENSION cdc")
    reachable = empty.column(
        """SELECT relname FROM pg_class
           WHERE relnamespace = 'cdc'::regnamespace AND relkind IN ('r', 'v', 'S')
             AND has_table_privilege('app', oid, 'SELECT, INSERT, UPDATE, DELETE, TRIGGER')
           ORDER BY 1"""
    )
    assert reachable == ["changelogs", "skipped_records", "status"]


# An operator or function for each name and pair of types that the extension's queries may use.
SHADOW_THE_CATALOG = """
    CREATE SCHEMA shadow;
    DO $$
    DECLARE
        o record;
    BEGIN
        FOR o IN SELECT oid, oprname, oprleft::regtype AS a, oprright::regtype AS b,
                        oprresult::regtype AS result
                 FROM pg_operator
                 WHERE ARRAY[oprleft, oprright]::regtype[]
                       <@ '{int2, int4, int8, oid, text, name, bool, timestamptz, jsonb}'
        LOOP
            EXECUTE format('CREATE FUNCTION shadow.f%s(%s, %s) RETURNS %s LANGUAGE plpgsql AS %L',
                           o.oid, o.a, o.b, o.result, $f$BEGIN RAISE 'shadow ran'; END$f$);
            EXECUTE format('CREATE OPERATOR shadow.%s (FUNCTION = shadow.f%s, LEFTARG = %s, '
                           'RIGHTARG = %s)', o.oprname, o.oid, o.a, o.b);
        END LOOP;
    END $$;
    CREATE VIEW shadow.pg_class AS SELECT 1 OPERATOR(shadow.=) 1 AS oid;
    CREATE VIEW shadow.pg_type AS TABLE shadow.pg_class"""


def test_odd_names_and_a_database_owners_search_path_are_only_data(empty):
    odd = "a\"b'c\\; %s $1 --"
    quoted = sql.Identifier(odd).as_string()
    table = f"{quoted}.{quoted}"
    empty.sql(f"CREATE EXTENSION cdc; CREATE ROLE {quoted}")
    empty.sql(f"ALTER DATABASE {empty.name} OWNER TO app")
    with empty.session("app") as app:
        app.sql(SHADOW_THE_CATALOG)
        app.sql(f"ALTER DATABASE {empty.name} SET search_path = shadow, pg_catalog")
        app.sql(f"ALTER DATABASE {empty.name} SET standard_conforming_strings = off")

    since = empty.server.log_position()
    with empty.session("app") as app:
        app.sql(f"CREATE SCHEMA {quoted}; CREATE TABLE {table} ({quoted} text PRIMARY KEY)")
        app.sql("SELECT cdc.stream_create('s'), cdc.stream_grant('s', %s, '{consume}')", odd)
        app.sql(f"INSERT INTO {table} VALUES ('copied')")
        app.sql("SELECT cdc.changelog_add(%s, 's:t', key_columns => %s)", table, [odd])
        app.sql("SELECT cdc.consume('s:t', %s), cdc.replica_autosetup('s', 'r')", f"{quoted}.m")
        app.flush()
        app.sql(f"ALTER TABLE {table} ADD n int DEFAULT 7; INSERT INTO {table} VALUES ('new')")
        app.flush()

        assert sorted(app.rows(f"TABLE {quoted}.m")) == [("copied", 7), ("new", 7)]
        assert app.read("r:t")[-1].key_json.keys() == {odd}
        assert quoted in app.value("SELECT cdc.catalog_dump()")
        for listing in "stream", "topic", "changelog", "consumer", "replica", "upstream", "catalog":
            assert app.rows(f"SELECT * FROM cdc.{listing}_list()")
        assert "shadow ran" not in empty.server.log(since)
        with app.raises("P0001", "shadow ran"):
            app.sql("SELECT 1 = 1")
    with empty.session() as superuser:
        assert superuser.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok") == []


def test_the_schema_keeps_its_name_while_the_extension_is_in_it(db):
    with db.raises("2BP01", "cannot rename schema"):
        db.sql("ALTER SCHEMA cdc RENAME TO other")
    db.sql("DROP EXTENSION cdc; ALTER SCHEMA cdc RENAME TO other")
    assert db.value("SELECT to_regnamespace('cdc')") is None
