"""What a database has set up before CREATE EXTENSION gives nobody a way into its tables."""

import pytest


@pytest.fixture
def empty(server):
    with server.create_database(extension=False) as db:
        db.sql("CREATE ROLE app")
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
    for kind in "TABLES", "SEQUENCES":
        empty.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO app, PUBLIC")
    empty.sql("CREATE EXTENSION cdc")
    reachable = empty.column(
        """SELECT relname FROM pg_class
           WHERE relnamespace = 'cdc'::regnamespace AND relkind IN ('r', 'v', 'S')
             AND has_table_privilege('app', oid, 'SELECT, INSERT, UPDATE, DELETE, TRIGGER')
           ORDER BY 1"""
    )
    assert reachable == ["changelogs", "skipped_records", "status"]
