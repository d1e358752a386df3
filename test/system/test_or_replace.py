"""Configuration from git: running it again brings each object to what it says."""

import pytest

from rig.ddl import add, said, versioned

pytestmark = pytest.mark.usefixtures("stream")

ADD = "SELECT cdc.changelog_add('t', 's:t', {})"


@pytest.fixture
def table(db, stream):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, password text)")
    add(db)


@pytest.mark.parametrize(
    "hiding",
    [
        "exclude_columns => '{password}'",
        "columns => '{id}'",
        """mask => '{"password": "redact"}'""",
        "filter => 'id < 0'",
    ],
)
def test_if_not_exists_does_not_skip_what_would_hide_more(db, table, hiding):
    with db.raises("42710", "or_replace"):
        db.sql(ADD.format(f"{hiding}, if_not_exists => true"))
    db.sql(ADD.format(f"{hiding}, or_replace => true"))
    assert "skipping" in said(db, ADD.format(f"{hiding}, if_not_exists => true"))
    db.sql("INSERT INTO t VALUES (1, 'secret')")
    assert "secret" not in str(versioned(db))

    db.sql(ADD.format("or_replace => true"))
    db.sql("INSERT INTO t VALUES (2, 'plain')")
    assert versioned(db)[-1][1] == {"id": 2, "password": "plain"}


def test_nothing_is_locked_when_nothing_differs(db, table, pair):
    script = """SELECT cdc.gateway_create('g', conninfo => 'host=far.invalid password=x',
                or_replace => true);
                SELECT cdc.stream_create('s', ttl => '1 day', or_replace => true);
                SELECT cdc.changelog_add('t', 's:t', mask => '{"password": "sha256"}',
                                         options => '{"mask.salt": "pepper"}', or_replace =>
                                         true)"""
    db.sql(script)
    pair[0].sql("BEGIN; INSERT INTO t VALUES (1)")
    pair[1].sql(f"BEGIN; SET lock_timeout = 1; {script}")
    locks = "SELECT mode FROM pg_locks WHERE relation = 't'::regclass AND pid = pg_backend_pid()"
    assert pair[1].column(locks) == []


def test_the_other_objects_are_brought_to_what_is_given(db):
    for options in {"linger.ms": "5"}, {}:
        db.sql(
            "SELECT cdc.gateway_create('g', '127.0.0.1:1', options => %s, or_replace => true)",
            options,
        )
        assert db.value("SELECT options FROM cdc.gateway_list()") == options
    for arguments, ttl in (", ttl => '1 day'", "1 day"), ("", "7 days"):
        db.sql(
            f"SELECT cdc.stream_create('q', is_changelog => false{arguments}, or_replace => true)"
        )
        assert db.value("SELECT ttl::text FROM cdc.stream_list() WHERE stream = 'q'") == ttl
    for partitions in 2, 3:
        db.sql("SELECT cdc.topic_create('q:t', %s, or_replace => true)", partitions)
        assert db.value("SELECT partitions FROM cdc.topic_list('q')") == partitions


def test_what_cannot_change_is_an_error(db, table):
    with db.raises("55000", "format"):
        db.sql(ADD.format("format => 'avro', or_replace => true"))
    with db.raises("55000", "is_changelog"):
        db.sql("SELECT cdc.stream_create('s', is_changelog => false, or_replace => true)")
