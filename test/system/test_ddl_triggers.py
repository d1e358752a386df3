"""Triggers that write to a captured table in the middle of a statement."""

import pytest

from rig import replay
from rig.ddl import add, faults, hiding_changelog, ops_after, partitioned, said, state, versioned

pytestmark = pytest.mark.usefixtures("stream")


def on_event(db, events, body, clauses=""):
    db.sql(f"""CREATE FUNCTION public.fire() RETURNS event_trigger LANGUAGE plpgsql {clauses}
               AS $$ BEGIN {body}; END $$""")
    db.sql(";".join(f"CREATE EVENT TRIGGER {e} ON {e} EXECUTE FUNCTION fire()" for e in events))


def on_truncate(db, when, table, body):
    db.sql(f"""CREATE FUNCTION {when}_truncate() RETURNS trigger LANGUAGE plpgsql
               AS $$ BEGIN {body}; RETURN NULL; END $$;
               CREATE TRIGGER {when}_truncate {when} TRUNCATE ON {table}
               EXECUTE FUNCTION {when}_truncate()""")


def changes(db):
    return [(r.json["version"], r.json["rows"]) for r in db.read("s:schema-changes")]


@pytest.mark.parametrize("event", ["ddl_command_end", "sql_drop"])
def test_a_row_from_an_event_trigger_names_the_new_version(db, event):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int)")
    add(db, options={"include.schema.changes": True})
    on_event(db, [event], "INSERT INTO t VALUES (1, 'x')")
    db.sql("ALTER TABLE t DROP a, ADD b text")
    assert versioned(db) == [(2, {"id": 1, "b": "x"})]
    assert changes(db) == [(1, "unchanged"), (2, "unchanged")]
    assert not faults(db)


@pytest.mark.parametrize("column", ["card", "pin", "n"])
def test_a_row_from_an_event_trigger_is_masked_and_filtered_after_a_rename(db, column):
    hiding_changelog(db)
    rows = "(1, 'secret', 'secret', 'plain', 1), (2, '', '', '', 0)"
    on_event(db, ["ddl_command_end"], f"INSERT INTO t VALUES {rows}")
    assert not said(db, f"ALTER TABLE t RENAME {column} TO other")
    [(version, row)] = versioned(db)
    assert version == 2 and len(row) == 4 and "secret" not in str(row)
    assert state(db) == ("replicating", None)


def test_one_function_for_every_event_sees_one_version_and_one_copy(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int); CREATE SEQUENCE ids")
    add(db, options={"include.schema.changes": True})
    on_event(
        db,
        ["ddl_command_start", "table_rewrite", "sql_drop", "ddl_command_end"],
        "IF tg_event <> 'table_rewrite' THEN INSERT INTO t VALUES (nextval('ids')); END IF",
    )
    assert said(db, "ALTER TABLE t DROP a, ADD n serial").count("will copy") == 1
    assert versioned(db)[:3] == [
        (1, {"id": 1, "a": None}),
        (2, {"id": 2, "n": 2}),
        (2, {"id": 3, "n": 3}),
    ]
    assert changes(db) == [(1, "unchanged"), (2, "unchanged"), (2, "copy")]
    assert replay(db.read("s:t")) == db.table("t")
    assert not faults(db)


@pytest.mark.parametrize(
    "write", ["INSERT INTO t (id) VALUES (1)", "COPY t (id) FROM PROGRAM 'echo 1'"]
)
def test_a_row_from_a_rewrite_trigger_names_the_new_version(db, write):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, card text)")
    add(db, mask={"card": "redact"}, options={"include.schema.changes": True})
    on_event(db, ["table_rewrite"], write)
    alter = "ALTER TABLE t DROP card, ADD r int DEFAULT 7 + 0 * random()"
    assert said(db, alter).count("will copy") == 1
    assert versioned(db) == [(2, {"id": 1, "r": 7})] * 2
    assert changes(db) == [(1, "unchanged"), (2, "unchanged"), (2, "copy")]
    assert not faults(db)


def test_a_row_from_a_function_of_the_statement_names_a_version_that_fits_it(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
              CREATE FUNCTION writes(int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
                  IF $1 = 1 THEN INSERT INTO t VALUES (2, 'x'); END IF; RETURN true; END $$""")
    add(db)
    db.sql("ALTER TABLE t ADD v text, ADD CHECK (writes(id))")
    assert versioned(db) == [(1, {"id": 1}), (2, {"id": 2, "v": "x"})]
    assert not faults(db)


def test_ddl_in_an_event_trigger_has_a_version_of_its_own(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int)")
    add(db)
    on_event(
        db,
        ["ddl_command_end"],
        """IF NOT EXISTS (SELECT FROM t) THEN
               INSERT INTO t VALUES (1); ALTER TABLE t RENAME b TO c; INSERT INTO t VALUES (2);
           END IF""",
    )
    db.sql("ALTER TABLE t RENAME a TO b")
    assert versioned(db) == [(2, {"id": 1, "b": None}), (3, {"id": 2, "c": None})]
    history = db.column("SELECT change FROM cdc.catalog_history('t')")
    assert history == ["baseline", "rename column a to b", "rename column b to c"]


def test_the_settings_and_owner_of_an_event_trigger_make_no_difference(db):
    db.sql("""CREATE TABLE t (id int PRIMARY KEY);
              CREATE ROLE plain; CREATE SCHEMA closed; CREATE TABLE closed.other ()""")
    add(db)
    on_event(
        db,
        ["ddl_command_end"],
        "INSERT INTO public.t SELECT count(*) FROM public.t",
        "SECURITY DEFINER SET search_path = ''",
    )
    db.sql("""SET LOCAL session_replication_role = replica;
              ALTER FUNCTION fire OWNER TO plain; GRANT ALL ON t TO plain""")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    db.sql("ALTER TABLE closed.other ADD a int")
    assert versioned(db) == [(1, {"id": 0}), (2, {"id": 1})]
    assert "will copy" in said(db, "ALTER TABLE t ADD a int DEFAULT 1")


@pytest.mark.parametrize(
    "body", ["DELETE FROM a", "CREATE TABLE c PARTITION OF t DEFAULT; INSERT INTO t TABLE a_rows"]
)
def test_a_detached_partition_is_read_before_event_triggers_run(db, body):
    partitioned(db)
    db.sql("CREATE VIEW a_rows AS SELECT id, v FROM a")
    on_event(db, ["ddl_command_end"], f"IF tg_tag = 'ALTER TABLE' THEN {body}; END IF")
    assert ops_after(db, "ALTER TABLE t DETACH PARTITION a")[1].rstrip("c") == "dd"
    assert replay(db.read("s:t")) == db.table("t")


@pytest.mark.parametrize(
    "table, body, statement",
    [
        ("a", "INSERT INTO t VALUES (3)", "TRUNCATE a"),
        ("a", "UPDATE a SET v = 'z'", "TRUNCATE a"),
        ("a", "DELETE FROM a WHERE id = 1", "TRUNCATE a"),
        ("other", "INSERT INTO a VALUES ('z', 3)", "TRUNCATE a, other"),
        ("child", "INSERT INTO a VALUES ('z', 3)", "TRUNCATE a, other CASCADE"),
        ("side.b1", "INSERT INTO t VALUES (12)", "DELETE FROM b; TRUNCATE b"),
        ("a", "BEGIN INSERT INTO t VALUES (3); EXCEPTION WHEN OTHERS THEN END", "TRUNCATE a"),
    ],
)
def test_rows_written_before_a_truncate_do_not_stay(db, table, body, statement):
    partitioned(db)
    db.sql("CREATE TABLE other (id int PRIMARY KEY)")
    if table == "child":
        db.sql("CREATE TABLE child (id int REFERENCES other)")
    on_truncate(db, "before", table, body)
    notices, ops = ops_after(db, statement)
    assert replay(db.read("s:t")) == db.table("t")
    assert "truncate record" in notices and "t" in ops


@pytest.mark.parametrize(
    "condition, firing, copies",
    [
        ("writes()", "ENABLE", True),
        ("NOT NOT called_stable()", "ENABLE ALWAYS", True),
        ("writes()", "DISABLE", False),
        ("writes()", "ENABLE REPLICA", False),
        ("pg_trigger_depth() > 0", "ENABLE", False),
    ],
)
def test_a_row_from_a_truncate_triggers_condition_does_not_stay(db, condition, firing, copies):
    partitioned(db)
    db.sql(f"""CREATE FUNCTION writes() RETURNS bool LANGUAGE sql
               AS 'INSERT INTO t VALUES (3) RETURNING false';
               CREATE FUNCTION called_stable() RETURNS bool STABLE LANGUAGE plpgsql
               AS 'BEGIN RETURN writes(); END';
               CREATE TRIGGER never BEFORE TRUNCATE ON a WHEN ({condition})
               EXECUTE FUNCTION suppress_redundant_updates_trigger();
               ALTER TABLE a {firing} TRIGGER never""")
    assert ("t" in ops_after(db, "TRUNCATE a")[1]) == copies
    assert replay(db.read("s:t")) == db.table("t")


def test_a_row_written_before_a_truncate_is_announced(db):
    partitioned(db, options={"on.rewrite": "announce"})
    on_truncate(db, "before", "a", "INSERT INTO t VALUES (3)")
    assert "only announce" in said(db, "DELETE FROM a; TRUNCATE a")


def test_other_writes_around_a_truncate_need_no_copy(db):
    partitioned(db)
    on_truncate(db, "before", "a", "UPDATE b SET v = (SELECT max(v) FROM a)")
    assert ops_after(db, "INSERT INTO t VALUES (3); TRUNCATE a")[1] == "c" + "dddu"
    assert replay(db.read("s:t")) == db.table("t")
