"""Asking cdc.changelog_verify(), and spoiling a topic so that it has something to find."""

from .database import Database


def verify(db: Database, changelog: str = "s:t") -> tuple[int, int, int]:
    """How many rows are missing, extra and different."""
    query = "SELECT missing, extra, different FROM cdc.changelog_verify(changelog => %s)"
    return db.rows(query, changelog)[0]


def unseen(db: Database, statement: str, changelog: str = "s:t") -> None:
    """Runs a statement whose records never reach the topic."""
    db.flush()
    db.sql("SELECT cdc.changelog_pause(changelog => %s)", changelog)
    db.sql(statement)
    skip = "SELECT cdc.changelog_resume(changelog => %s, after_lsn => pg_current_wal_insert_lsn())"
    db.sql(skip, changelog)
    db.flush()
