"""The recipes of "Beside other tools", with the real tools."""

import psycopg
import pytest

from rig import replay
from rig.debian import unpacked_program
from rig.docs import examples
from rig.pipeline import Pipeline
from rig.process import HOST, Service, as_server_user, free_port, is_listening


def recipe(heading, language="sql"):
    return examples("other-tools.md", heading, language)[0]


def require(db, extension):
    if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = %s", extension):
        pytest.skip(f"{extension} is packaged only for the distribution's own release")
    db.sql(f"CREATE EXTENSION {extension}")


def shell(db, script, **variables):
    assignments = [f"{name}={value}" for name, value in variables.items()]
    path = f"PATH={db.server.install.bindir}:/usr/bin:/bin"
    db.server.run("/usr/bin/env", path, *assignments, "bash", "-eo", "pipefail", "-c", script)


def test_a_second_deploy_locks_no_table_and_new_tables_are_captured(db):
    deploy = recipe("Deploying with migrations")
    db.sql("CREATE TABLE schema_migrations (n int); CREATE TABLE a (id int PRIMARY KEY)")
    db.psql(deploy)
    db.sql("CREATE TABLE b (id int PRIMARY KEY, password text); INSERT INTO b VALUES (1, 'x')")
    with db.session() as writer:
        writer.sql("BEGIN; INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
        db.psql("SET lock_timeout = '2s';" + deploy)
    assert db.column("SELECT source FROM cdc.changelog_list()") == ["public.a", "public.b"]
    assert replay(db.read("shop:public.b")) == {(1,): {"id": 1}}


def test_refreshing_a_staging_copy(db, server, kafka):
    heading = "Refreshing a staging copy"
    production = Pipeline(db, kafka).add()
    db.sql("SELECT cdc.stream_create('local'), cdc.changelog_add('t', 'local:t')")
    db.flush()
    with server.create_database(extension=False) as staging:
        shell(db, recipe(heading, "sh"), PRODUCTION=db.conninfo, STAGING=staging.conninfo)
        staging.wait_for_state("local:t", "lost")
        staging.sql("INSERT INTO t VALUES (7)")
        staging.sql(recipe(heading))
        staging.wait_for("SELECT count(*) > 0 FROM cdc.consume_raw('local:t') WHERE op = 'r'")
        production.insert(1)
        assert production.delivered() == [1]


def test_pg_repack(db):
    require(db, "pg_repack")
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's:t')")
    db.flush()
    file = db.value("SELECT pg_relation_filenode('t')")
    shell(
        db,
        recipe("pg_repack", "sh"),
        DATABASE=db.name,
        PGHOST=HOST,
        PGPORT=db.server.port,
        PGUSER="postgres",
    )
    db.sql("INSERT INTO t VALUES (2)")
    db.flush()
    assert db.value("SELECT pg_relation_filenode('t')") != file
    assert [record.op for record in db.read("s:t")] == ["r", "c"]


def test_pg_partman(db):
    require(db, "pg_partman")
    db.psql(recipe("pg_partman") + "SELECT cdc.changelog_add('events', 'warehouse:mirror')")
    db.sql("""SELECT create_parent('public.events', 'at', 'native', 'daily');
              UPDATE part_config SET retention = '2 days', retention_keep_table = false""")
    db.flush()
    db.sql("INSERT INTO events VALUES (1, now() - interval '4 days'), (2, now())")
    db.sql("SELECT run_maintenance()")
    db.flush()
    assert db.column("SELECT id FROM events") == [2]
    assert [key[0] for key in replay(db.read("warehouse:public.events"))] == [1, 2]
    assert [key[0] for key in replay(db.read("warehouse:mirror"))] == [2]
    assert db.rows("SELECT * FROM cdc.doctor() WHERE NOT ok") == []


class PgBouncer(Service):
    """Each transaction gets a new connection to the server."""

    def __init__(self, db):
        super().__init__("pgbouncer")
        self.port = free_port()
        self.settings = db.server.write_file(
            "pgbouncer.ini",
            f"[databases]\napp = host={HOST} port={db.server.port} dbname={db.name} user=postgres\n"
            f"{recipe('PgBouncer', 'ini')}listen_addr = {HOST}\nlisten_port = {self.port}\n"
            "auth_type = any\nunix_socket_dir =\nserver_lifetime = 0\n",
        )

    def start(self):
        program = unpacked_program("usr/sbin/pgbouncer", "pgbouncer")
        self.launch(as_server_user([program, self.settings]), lambda: is_listening(self.port))
        return self


def test_pgbouncer(db):
    with PgBouncer(db) as pooler:
        port = pooler.start().port
        with psycopg.connect(host=HOST, port=port, dbname="app", autocommit=True) as app:
            app.execute("SELECT cdc.stream_create('q', is_changelog => false)")
            app.execute("SELECT cdc.produce('q:jobs', 'one')")
            take = "SELECT value FROM cdc.consume_raw('q:jobs', NULL, 'g', 1, wait => %s)"
            assert app.execute(take, ["60 s"]).fetchall() == [("one",)]
            assert app.execute(take, ["0"]).fetchall() == []
