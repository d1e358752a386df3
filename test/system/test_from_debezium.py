"""cdc.from_debezium().  test/interop runs what it gives beside Debezium."""

import pytest

from rig.debezium import paste

BASE = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "topic.prefix": "s",
    "database.password": "hunter2",
    "tasks.max": 1,
}


def statements(db, config):
    return db.column("SELECT cdc.from_debezium(%s, NULL)", config)


def test_each_form_of_the_json_gives_the_same_and_changes_nothing(db):
    shown = {"name": "c", "config": BASE | {"name": "c"}, "tasks": [{"task": 0}], "type": "source"}
    padded = BASE | {"topic.prefix": " s\n", "table.exclude.list": "", "transforms": None}
    assert statements(db, BASE) == statements(db, shown) == statements(db, padded)
    assert not db.rows("SELECT * FROM cdc.stream_list()")


def test_schemas_and_tables_must_both_match(db):
    for schema in ("shop", "shop2"):
        db.sql(f"CREATE SCHEMA {schema}")
        for table in ("orders", '"Orders_old"', "items"):
            db.sql(f"CREATE TABLE {schema}.{table} (id int PRIMARY KEY, code text NOT NULL)")
    config = BASE | {
        "schema.include.list": "^shop$, other",
        "table.include.list": r".*\.orders.*",
        "message.key.columns": "(.*).orders:code",
    }
    paste(db, config)
    paste(db, config)
    assert db.rows(
        """SELECT i.source, key_columns FROM cdc.changelog_list() l,
           cdc.changelog_info(l.changelog) i
           ORDER BY l.source COLLATE "C" """
    ) == [('shop."Orders_old"', None), ("shop.orders", ["code"])]


def test_text_stays_data(db):
    odd = "x'); DROP TABLE t; -- $$ \"\n"
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pattern = odd.replace(")", r"\)").replace("$", r"\$")
    paste(db, BASE | {"unavailable.value.placeholder": odd, "column.exclude.list": pattern})
    assert db.rows(
        "SELECT tables, options ->> 'unavailable.value.placeholder', exclude_columns FROM "
        "cdc.rule_list()"
    ) == [(1, odd.strip(), ["(?i)" + pattern.strip()])]


@pytest.mark.parametrize(
    "more",
    [
        {"column.exclude.lists": "a"},
        {"snapshot.select.statement.overrides": "public.t"},
        {"snapshot.mode": "initial_only"},
        {"connector.class": "io.debezium.connector.mysql.MySqlConnector"},
        {"value.converter": "io.confluent.connect.protobuf.ProtobufConverter"},
        {"column.exclude.list": "${file:/etc/hidden:columns}"},
        {"column.exclude.list": ["a", "b"]},
        {"producer.override.partitioner.class": "Mine"},
        {
            "transforms": "a",
            "transforms.a.type": "org.apache.kafka.connect.transforms.MaskField$Value",
        },
        {
            "transforms": "a",
            "transforms.a.type": "io.debezium.transforms.ExtractNewRecordState",
            "transforms.a.predicate": "p",
        },
    ],
    ids=lambda more: list(more)[-1],
)
def test_no_key_is_dropped_in_silence(db, more):
    with db.raises("0A000", f'"{list(more)[-1]}"'):
        statements(db, BASE | more)


def test_a_refusal_shows_no_secret(db, server):
    since = server.log_position()
    with db.raises("0A000", "column.mask.hash.MD5") as caught:
        statements(db, BASE | {"column.mask.hash.MD5.with.salt.hunter2": "a"})
    assert "hunter2" not in str(caught.value) + server.log(since)


def test_a_publication_that_hides_is_refused(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, pin text)")
    db.sql("CREATE PUBLICATION dbz_publication FOR TABLE t (id)")
    with db.raises("0A000", "column list"):
        statements(db, BASE)


def test_taking_over_leaves_the_connector_alone_if_a_table_is_left_out(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (code int PRIMARY KEY)")
    db.sql("CREATE PUBLICATION dbz_publication FOR TABLE t, u")
    config = BASE | {"message.key.columns": ".*:id"}
    *adding, last = db.column("SELECT cdc.from_debezium(%s, NULL, take_over => true)", config)
    for statement in adding:
        db.sql(statement)
    with db.raises("55000", "public.u"):
        db.sql(last)
    assert db.value("SELECT pubinsert FROM pg_publication")
