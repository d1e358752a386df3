"""Tools that a DBA already runs lose nothing of ours, see no secret, and are not stopped by us."""

import json
import re

import pytest

from rig import replay
from rig.cache import CHECKOUT
from rig.load import Load

SECRETS = ["open sesame", "swordfish", "hunter2", "pepper"]
PEEK = "SELECT data FROM pg_logical_slot_peek_changes('other', NULL, NULL)"


def capture(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.sql("SELECT cdc.stream_create('s')")
    db.sql("SELECT cdc.changelog_add('t', 's:t')")


def other_slot(db):
    db.sql("SELECT pg_create_logical_replication_slot('other', 'test_decoding')")


def faults(db):
    return dict(db.rows("SELECT item, detail FROM cdc.doctor() WHERE NOT ok"))


def test_pg_repack_repacks_the_users_tables_and_not_ours(db):
    if not db.value("SELECT count(*) FROM pg_available_extensions WHERE name = 'pg_repack'"):
        pytest.skip("pg_repack is packaged only for the distribution's own release")
    db.sql("CREATE EXTENSION pg_repack")
    other_slot(db)
    capture(db)
    db.sql("SELECT cdc.changelog_add('t', 's:paused', pause => true)")
    files = (
        "SELECT array_agg(relfilenode ORDER BY oid) FROM pg_class WHERE oid::regclass::text ~ %s"
    )
    ours, theirs = db.value(files, r"^cdc\.(changelog|outbox)$"), {db.value(files, "^t$")[0]}

    with Load(db, lambda session, n: session.sql("INSERT INTO t VALUES (%s)", n)) as load:
        for _ in range(2):
            load.advance()
            db.run("pg_repack", "-d", db.name)
            theirs.add(db.value(files, "^t$")[0])
    db.sql("SELECT cdc.changelog_resume('t')")
    db.flush()

    assert len(theirs) == 3 and db.value(files, r"^cdc\.(changelog|outbox)$") == ours
    for topic in "s:t", "s:paused":
        assert [r.key_json["id"] for r in db.read(topic)] == list(range(1, load.last + 1))
    assert sum("public.t: INSERT" in line for line in db.column(PEEK)) == load.last
    assert faults(db) == {}


def test_no_tool_may_follow_our_tables_by_a_trigger(db):
    with db.raises("42809", "cdc.outbox", "--exclude-extension"):
        db.sql("CREATE TRIGGER x AFTER INSERT ON cdc.outbox EXECUTE FUNCTION cdc.check_writer()")


def store_secrets(db):
    sasl = {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN", "sasl.username": "u"}
    db.sql(
        "SELECT cdc.gateway_create('k', 'k.invalid:1', schema_registry => %s, options => %s)",
        "https://u:hunter2@r.invalid",
        sasl | {"sasl.password": "open sesame"},
    )
    db.sql("SELECT cdc.gateway_create('p', conninfo => 'host=p.invalid password=swordfish')")
    db.sql("SELECT cdc.gateway_edit('k', 'other.invalid:1'), cdc.gateway_edit('p')")
    capture(db)
    add = """SELECT cdc.changelog_add('t', %s, mask => '{"v": "sha256"}', options => %s)"""
    db.sql(add, "s:own", {"mask.salt": "pepper"})
    db.sql(add, "s:random", {})
    db.sql("ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (1, 'x')")
    db.flush()


def stored_secrets(db):
    return sorted(db.column("SELECT unnest(umoptions) FROM pg_user_mappings"))


def test_no_reader_of_wal_gets_a_secret_and_a_dump_keeps_them(db, server):
    other_slot(db)
    store_secrets(db)
    secrets = stored_secrets(db)
    [salt] = re.findall(r"=([0-9a-f]{32})\b", " ".join(secrets))
    decoded = "\n".join(db.column(PEEK))
    assert "cdc.gateway: UPDATE" in decoded
    for secret in [*SECRETS, salt]:
        assert secret in " ".join(secrets) and secret not in decoded

    with server.create_database(extension=False) as restored:
        restored.psql(db.run("pg_dump").stdout)
        assert stored_secrets(restored) == secrets
        restored.sql("SELECT cdc.changelog_resync('t')")
        restored.flush()
        for topic in "s:own", "s:random":
            assert replay(restored.read(topic)) == replay(db.read(topic))


def test_secrets_are_private_and_go_with_their_owners(db):
    store_secrets(db)
    db.sql("CREATE ROLE app LOGIN")
    with db.session("app") as app:
        assert stored_secrets(app) == []
    db.sql("SELECT cdc.changelog_remove('t'), cdc.gateway_delete('k'), cdc.stream_delete('s')")
    [left] = stored_secrets(db)
    assert json.loads(left.removeprefix("secret="))["conninfo"].endswith("swordfish")
    db.sql("DROP EXTENSION cdc")
    assert db.value("SELECT count(*) FROM pg_foreign_server") == 0


def test_a_publication_for_all_tables_is_replaced_under_its_subscriber(server):
    publisher = server.create_database(extension=False)
    subscriber = server.create_database(extension=False)
    for each in publisher, subscriber:
        each.sql('CREATE SCHEMA "Odd one"; CREATE TABLE "Odd one".u (id int PRIMARY KEY)')

    def insert(session, n):
        session.sql('INSERT INTO "Odd one".u VALUES (%s)', n)

    with subscriber.subscription(publisher):
        with Load(publisher, insert) as load:
            with publisher.raises("55000", "publication p") as refusal:
                publisher.sql("CREATE EXTENSION cdc")
            load.advance()
            publisher.psql(refusal.value.diag.message_hint)
            publisher.sql("CREATE EXTENSION cdc")
            capture_of_u = (
                """SELECT cdc.stream_create('s'), cdc.changelog_add('"Odd one".u', 's')"""
            )
            publisher.sql(capture_of_u)
            load.advance()
        subscriber.wait_for('SELECT count(*) FROM "Odd one".u', equals=load.last)
        assert faults(publisher) == {}


@pytest.mark.parametrize("tables", ["ALL TABLES", "TABLES IN SCHEMA public, cdc"])
def test_doctor_finds_a_publication_that_is_made_later(db, tables):
    db.sql(f"CREATE TABLE t (); CREATE PUBLICATION late FOR {tables} WITH (publish = 'insert')")
    db.psql(faults(db)["publication late"].split("run: ")[1])
    assert faults(db) == {}
    assert db.column("SELECT tablename FROM pg_publication_tables") == ["t"]
    assert db.rows("SELECT pubinsert, pubupdate FROM pg_publication") == [(True, False)]


@pytest.mark.parametrize("drop", ["DROP EXTENSION cdc", "DROP SCHEMA cdc CASCADE"])
def test_the_extension_is_not_dropped_before_other_slots_have_passed_its_writes(db, drop):
    other_slot(db)
    capture(db)
    db.flush()
    with db.raises("55006", '"other"'):
        db.sql(drop)
    db.sql(PEEK.replace("peek", "get"))
    db.sql("INSERT INTO t VALUES (1)")
    db.sql(drop)
    assert any("public.t: INSERT" in line for line in db.column(PEEK))


def test_a_table_owner_dumps_as_the_readme_says(db):
    [option] = re.findall(r"`pg_dump (-N \w+)`", (CHECKOUT / "README.md").read_text())
    store_secrets(db)
    db.sql("CREATE ROLE app LOGIN; ALTER TABLE t OWNER TO app")
    dump = db.run("pg_dump", "-U", "app", *option.split()).stdout
    assert "COPY public.t" in dump
    assert not any(secret in dump for secret in SECRETS)
