"""Rules capture the tables whose names match, now and later."""

import pytest

from rig.ddl import assert_sound, said
from rig.records import replay
from rig.verify import verify

pytestmark = pytest.mark.usefixtures("stream")

COLUMNS = "(id int PRIMARY KEY, v text)"


def captured(db):
    return db.column("SELECT source FROM cdc.changelog_list() WHERE state <> 'dropped' ORDER BY 1")


def uncaptured(db):
    return db.value("SELECT uncaptured FROM cdc.rule_list()")


def test_patterns_match_the_whole_name(db):
    for name in ("a", "ab", "b", "b_tmp"):
        db.sql(f"CREATE TABLE {name} {COLUMNS}")
    assert db.value(r"SELECT cdc.rule_add('r', 's', 'public\.a, public\.b.*', '.*_tmp')") == 2
    assert captured(db) == ["public.a", "public.b"]

    assert db.value(r"SELECT cdc.rule_edit('r', include => 'public\.a.*')") == 1
    db.flush()
    assert captured(db) == ["public.a", "public.ab"]

    db.sql(f"SELECT cdc.rule_remove('r'); CREATE TABLE abc {COLUMNS}")
    assert captured(db) == ["public.a", "public.ab"]


@pytest.mark.parametrize(
    "script",
    [
        f"CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES (1, 'a')",
        "CREATE TABLE t AS SELECT 1 AS id, 'a' AS v; ALTER TABLE t ADD PRIMARY KEY (id)",
        f"CREATE TABLE x {COLUMNS}; INSERT INTO x VALUES (1, 'a'); ALTER TABLE x RENAME TO t",
        f"""CREATE SCHEMA o CREATE TABLE t {COLUMNS}; INSERT INTO o.t VALUES (1, 'a');
            ALTER TABLE o.t SET SCHEMA public""",
        f"""CREATE TABLE t {COLUMNS} PARTITION BY HASH (id);
            CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
            INSERT INTO t VALUES (1, 'a')""",
        (
            f"CREATE UNLOGGED TABLE t {COLUMNS}; INSERT INTO t VALUES (1, 'a'); ALTER TABLE t SET "
            f"LOGGED"
        ),
    ],
    ids=["create", "as", "rename", "schema", "partitioned", "logged"],
)
def test_a_later_table_is_captured_from_its_first_row(db, script):
    db.sql(r"SELECT cdc.rule_add('r', 's', 'public\.t.*')")
    db.sql(script)
    db.sql("INSERT INTO t VALUES (2, 'b')")
    assert captured(db) == ["public.t"]
    db.flush()
    assert verify(db, "s:public.t") == (0, 0, 0)
    assert_sound(db, topic="s:public.t")


@pytest.mark.parametrize("format", ["json", "debezium"])
@pytest.mark.parametrize(
    "script",
    [
        "ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t",
        "DROP TABLE t; ALTER TABLE new RENAME TO t",
        f"DROP TABLE t; CREATE TABLE t {COLUMNS}; INSERT INTO t TABLE new",
    ],
    ids=["swap", "replace", "create"],
)
def test_a_table_takes_the_topic_with_the_name(db, script, format):
    db.sql(f"""CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES (1, 'a'), (2, 'b');
               CREATE TABLE new {COLUMNS}; INSERT INTO new VALUES (2, 'c'), (3, 'd')""")
    db.sql(r"SELECT cdc.rule_add('r', 's', 'public\.t', format => %s)", format)
    db.flush()
    db.sql(script)
    db.sql("INSERT INTO t VALUES (4, 'e')")
    assert_sound(db, topic="s:public.t")


def test_hidden_columns_are_patterns(db):
    db.sql(r"""SELECT cdc.rule_add('r', 's', '.*', exclude_columns => '{pass.*}',
                                   mask => '{"public\\.t\\.v": "redact:2"}')""")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, v text, password text);
              INSERT INTO t VALUES (1, 'secret', 'secret');
              ALTER TABLE t ADD passphrase text; INSERT INTO t VALUES (2, 'secret', 'a',
              'secret')""")
    db.flush()
    assert replay(db.read("s:public.t")) == {(n,): {"id": n, "v": "**"} for n in (1, 2)}


def test_a_rule_has_its_creators_rights(db):
    db.sql("""CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT CREATE ON SCHEMA public TO PUBLIC;
              SELECT cdc.stream_grant('s', 'ann', '{produce}')""")
    with db.session("ann") as ann, db.session("bob") as bob:
        ann.sql("SELECT cdc.rule_add('r', 's', '.*')")
        ann.sql(f"CREATE TABLE anns {COLUMNS}")
        bob.sql(f"CREATE TABLE bobs {COLUMNS}")
        with bob.raises("42501", "owner"):
            bob.sql("SELECT cdc.rule_remove('r')")
    assert captured(db) == ["public.anns"]
    assert list(uncaptured(db)) == ["public.bobs"]


def test_a_table_that_cannot_be_captured_fails_no_ddl(db):
    db.sql("SELECT cdc.rule_add('r', 's', '.*', key_columns => '{code}')")
    assert "cannot capture table public.t" in said(db, f"CREATE TABLE t {COLUMNS}")
    assert "code" in uncaptured(db)["public.t"]
    assert "public.t" in db.value("SELECT string_agg(detail, '') FROM cdc.doctor() WHERE NOT ok")
    assert 'rule="r"} 1' in "".join(db.column("SELECT cdc.metrics()"))

    db.sql("ALTER TABLE t ADD code text NOT NULL")
    assert (captured(db), uncaptured(db)) == (["public.t"], {})


def test_tables_have_a_cap(db, server):
    server.set({"cdc.max_rule_tables": 1})
    db.wait_for("SHOW cdc.max_rule_tables", equals="1")
    db.sql("SELECT cdc.rule_add('r', 's', '.*')")
    db.sql(f"CREATE TABLE a {COLUMNS}; CREATE TABLE b {COLUMNS}")
    assert "cdc.max_rule_tables" in uncaptured(db)["public.b"]


def test_two_names_of_one_topic_have_a_way_on(db):
    db.sql(f'CREATE TABLE "a b" {COLUMNS}; CREATE TABLE a_b {COLUMNS}')
    with db.raises("55006", "Name another topic"):
        db.sql("SELECT cdc.changelog_add_schema('public', 's')")
    db.sql("""SELECT cdc.changelog_add('"a b"', 's:spaced')""")
    assert db.value("SELECT cdc.changelog_add_schema('public', 's', if_not_exists => true)") == 1


@pytest.mark.parametrize("pattern", [r"\p{Lower}", "a)|(b", "[a&&b]", "(", r"\Qa\E"])
def test_what_java_reads_otherwise_is_refused(db, pattern):
    with db.raises("2201B"):
        db.sql("SELECT cdc.rule_add('r', 's', %s)", pattern)


def test_a_rule_is_dumped(db, server):
    db.sql("SELECT cdc.rule_add('r', 's', '.*', mask => '{\"v\": \"sha256\"}')")
    db.sql(f"CREATE TABLE t {COLUMNS}")
    with server.create_database(extension=False) as restored:
        restored.psql(db.run("pg_dump").stdout)
        assert restored.rows("SELECT rule, tables FROM cdc.rule_list()") == [("r", 1)]
