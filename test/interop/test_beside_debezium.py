"""cdc is installed in a database that a Debezium with its defaults is reading."""

from rig import wait_until
from rig.load import Load


def test_its_publication_is_replaced_while_it_runs(server, kafka, connect):
    db, name = server.create_database(extension=False), kafka.unique("dbz")
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)")
    defaults = {"publication.autocreate.mode": "all_tables", "schema.include.list": ".*"}
    connect.add(db, name, defaults)

    with Load(db, lambda session, n: session.sql("INSERT INTO t VALUES (%s)", n)) as load:
        with db.raises("55000", connect.slot(name)) as refusal:
            db.sql("CREATE EXTENSION cdc")
        db.psql(refusal.value.diag.message_hint)
        db.sql("CREATE EXTENSION cdc")
        db.sql("SELECT cdc.stream_create('s'), cdc.changelog_add('t', 's')")
        load.advance()
        connect.remove(name)
        connect.add(db, name, defaults)
        load.advance()

    def ids():
        connect.check(name)
        return {record.key_json["id"] for record in kafka.read(f"{name}.public.t")}

    wait_until(lambda: ids() == set(range(load.last + 1)), "Debezium to send every row")
    assert [topic for topic in kafka.topics() if topic.startswith(f"{name}.")] == [
        f"{name}.public.t"
    ]
