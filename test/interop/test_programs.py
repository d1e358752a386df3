"""The programs that cdc is compared with do their job, so a difference is not the rig's fault."""

import json

from rig import replay, wait_until


def test_debezium_copies_and_streams(server, connect, kafka):
    db = server.create_database(extension=False)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'copied')")
    name = kafka.unique()
    connect.add(db, name)
    db.sql("INSERT INTO t VALUES (2, 'streamed')")

    wait_until(lambda: kafka.end_offsets(f"{name}.public.t") == [2])
    records = kafka.read(f"{name}.public.t")
    assert [record.op for record in records] == ["r", "c"]
    assert replay(records) == db.table("t")


def test_the_registry_refuses_an_incompatible_schema(registry):
    def schema(kind):
        return {"type": "record", "name": "R", "fields": [{"name": "a", "type": kind}]}

    assert registry.decode(registry.encode("rig-value", schema("long"), {"a": 7})) == {"a": 7}
    body = {"schema": json.dumps(schema("string"))}
    status, _ = registry.request("POST", "/subjects/rig-value/versions", body)
    assert status == 409
    assert registry.versions("rig-value") == [1]
