"""DDL that is rolled back to a savepoint, whose catalog rows make room for later ones."""

import pytest
from test_ddl import state, versioned
from test_ddl_concurrent import assert_labels_are_named, db, hued

__all__ = ["db"]

ALTER = "ALTER TABLE t RENAME card TO {0}; ALTER TABLE t ADD {0}_too int"


@pytest.mark.parametrize(
    "undone",
    [
        "SAVEPOINT s; {}; ROLLBACK TO s",
        "SAVEPOINT s; {}; SAVEPOINT i; INSERT INTO t VALUES (9); RELEASE i; ROLLBACK TO s",
        "SAVEPOINT s; SAVEPOINT i; {}; RELEASE i; ROLLBACK TO s",
    ],
)
def test_later_ddl_does_not_show_in_earlier_rows(db, undone):
    hued(db, mask={"card": "redact"})
    db.flush()
    vacuum = "VACUUM (INDEX_CLEANUP ON) pg_attribute, pg_class, cdc.changelog_draft"
    db.sql(vacuum)
    with db.session() as writer, db.session() as other:
        writer.sql("BEGIN; SAVEPOINT kept; ALTER TABLE t ADD n int; RELEASE kept")
        other.sql("BEGIN; CREATE TABLE u (); SAVEPOINT s; ALTER TABLE u ADD n int; ROLLBACK TO s")
        writer.sql(undone.format(ALTER.format("undone")))
        other.sql("COMMIT")
        db.sql(vacuum)
        writer.sql(f"""ALTER TABLE t DROP note; INSERT INTO t VALUES (2, 'red', 'secret');
                       {ALTER.format("pan")}; INSERT INTO t VALUES (3, 'red', 'secret'); COMMIT""")
    assert_labels_are_named(db)
    rows = [row for _, row in versioned(db)]
    assert [list(row)[2:] for row in rows[1:]] == [["card", "n"], ["pan", "n", "pan_too"]]
    assert "secret" not in str(rows)
    assert state(db) == ("replicating", None)
