"""DDL and calls within one transaction, and the ways in which that can end."""

import pytest

from rig.ddl import RENAME, add, assert_sound, faults, history, hued, said, versioned

pytestmark = pytest.mark.usefixtures("stream")


@pytest.mark.parametrize("choice", [{"mask": {"card": "redact"}}, {"exclude_columns": ["card"]}])
@pytest.mark.parametrize("reuse", ["", "ALTER TABLE t ADD card text;"])
def test_a_hidden_column_stays_hidden_through_a_rename_a_drop_and_a_move(db, choice, reuse):
    hued(db, **choice)
    db.sql(f"""BEGIN; ALTER TABLE t RENAME card TO pan; {reuse}
               CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n TABLE t;
               DROP TABLE t; ALTER TABLE n RENAME TO t;
               SELECT cdc.changelog_move('s:t', 't'); COMMIT""")
    db.flush()
    records = db.read("s:t")
    assert records[-1].json["after"]["note"] == "plain"
    assert "secret" not in str([record.json for record in records])


def test_adding_a_changelog_again_without_rows_ends_the_copy_that_ddl_asked_for(db):
    hued(db)
    db.flush()
    db.sql("""BEGIN; ALTER TABLE t ADD n int DEFAULT 1; SELECT cdc.changelog_remove('t');
              SELECT cdc.changelog_add('t', 's:t', use_existing_topic => true,
                                       propagate_existing_data => false);
              INSERT INTO t VALUES (2); COMMIT""")
    db.flush()
    assert [record.op for record in db.read("s:t")] == ["r", "c"]


@pytest.mark.parametrize(
    "ending",
    [
        "SET TRANSACTION READ ONLY; COMMIT",
        "SAVEPOINT s; ALTER TABLE t DROP n; ROLLBACK TO s; SAVEPOINT left_open; COMMIT",
        "SELECT cdc.changelog_pause('t'); SELECT cdc.changelog_resume('t'); COMMIT",
        "PREPARE TRANSACTION 'ddl'",
    ],
)
def test_every_way_to_commit_stores_the_changelog(db, ending):
    hued(db)
    db.sql("BEGIN; ALTER TABLE t ADD n int DEFAULT 1")
    assert db.value("SELECT table_version FROM cdc.changelog_info('s:t')") == 2
    assert not faults(db)
    db.sql(ending)
    if ending.startswith("PREPARE"):
        db.sql("COMMIT PREPARED 'ddl'")
    assert versioned(db)[-1][0] == 2
    assert_sound(db)


def test_a_procedure_commits_its_ddl(db):
    hued(db)
    db.sql("""DO $$ BEGIN ALTER TABLE t ADD n int DEFAULT 1; COMMIT;
                          ALTER TABLE t DROP n; ROLLBACK; INSERT INTO t VALUES (2); END $$""")
    assert history(db)[1:] == [(2, "add column n integer")]
    assert_sound(db)


@pytest.mark.parametrize(
    "then", ["DROP EXTENSION cdc", "SELECT cdc.changelog_remove('t'), cdc.stream_delete('s', true)"]
)
def test_a_changelog_may_go_after_ddl_in_one_transaction(db, then):
    hued(db)
    db.sql(f"BEGIN; ALTER TABLE t ADD n int DEFAULT 1; {then}; INSERT INTO t VALUES (2); COMMIT")
    assert db.column("SELECT n FROM t") == [1, 1]


@pytest.mark.parametrize(
    ("ddl", "copies"),
    [
        (RENAME, 1),
        ("ALTER TYPE hue ADD VALUE 'blue' BEFORE 'red'", 0),
        ("ALTER TYPE hue RENAME TO colour", 0),
        ("ALTER TYPE spot RENAME ATTRIBUTE h TO g", 0),
        ("DROP TYPE hue CASCADE; CREATE TYPE hue AS ENUM ('x'); ALTER TABLE t ADD h hue", 1),
    ],
)
def test_a_transaction_does_not_take_its_own_changes_for_anothers(db, ddl, copies):
    hued(db)
    db.sql("CREATE TYPE spot AS (h hue); ALTER TABLE t ADD p spot")
    notices = said(
        db,
        f"""BEGIN; ALTER TABLE t ADD x int; {ddl};
            SAVEPOINT s; ALTER TABLE t ADD y int; ROLLBACK TO s;
            INSERT INTO t VALUES (2); COMMIT""",
    )
    assert notices.count("will copy") == copies
    assert not faults(db)


def test_a_rolled_back_or_earlier_rename_asks_for_no_copy(db):
    hued(db)
    db.sql("CREATE TYPE size AS ENUM ('s')")
    notices = said(
        db,
        """BEGIN; ALTER TYPE size RENAME VALUE 's' TO 'small'; ALTER TABLE t ADD z size;
            INSERT INTO t VALUES (2); COMMIT""",
    )
    assert "will copy" not in notices
    notices = said(db, f"BEGIN; ALTER TABLE t ADD x int; SAVEPOINT s; {RENAME}; ROLLBACK TO s")
    assert notices.count("will copy") == 1
    assert "will copy" not in said(db, "INSERT INTO t VALUES (3); COMMIT")


@pytest.mark.parametrize(("timeout", "sqlstate"), [("lock", "55P03"), ("statement", "57014")])
def test_an_error_that_is_raised_again_arrives_whole(db, timeout, sqlstate):
    db.sql("CREATE TYPE hue AS ENUM ('red'); CREATE TABLE t (id int PRIMARY KEY, h hue)")
    add(db)
    alter = "ALTER TYPE hue ADD VALUE 'blue'"
    with db.session() as locker:
        locker.sql("BEGIN; LOCK cdc.table_version IN EXCLUSIVE MODE")
        db.sql(f"SET {timeout}_timeout = '200ms'")
        for statement in (
            alter,
            f"""DO $$ BEGIN {alter};
                EXCEPTION WHEN lock_not_available OR query_canceled THEN RAISE; END $$""",
        ):
            with db.raises(sqlstate, f"{timeout} timeout") as caught:
                db.sql(statement)
            where = caught.value.diag
            assert (where.source_file, where.source_function) == ("postgres.c", "ProcessInterrupts")
        db.sql(f"RESET {timeout}_timeout")
    db.sql(f"{alter}; INSERT INTO t VALUES (1)")
    assert versioned(db) == [(2, {"id": 1, "h": None})]
