"""The SQL examples run, each page's in order and in its own database, and nothing is left out."""

import re

import pytest

from rig.cache import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])
ORDERS = "CREATE TABLE orders (id bigint PRIMARY KEY, status text)"
BROKER = "localhost:9092"
REGISTRY = "http://localhost:8081"


def sql_blocks(page):
    """Those fenced as sql.  Signatures, and what needs other hosts, are fenced as pgsql."""
    return re.findall(r"^ *```sql\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def prepare(db, script):
    """A page may assume the extension and a table of orders, unless it creates them."""
    if not re.search(r"CREATE EXTENSION (IF NOT EXISTS )?cdc\b", script):
        db.sql("CREATE EXTENSION cdc")
    if not re.search(r"CREATE TABLE orders\b", script):
        db.sql(ORDERS)


@pytest.fixture
def broker(kafka):
    """Pages share names, so each one's topics go after it."""
    before = set(kafka.topics())
    yield kafka
    for topic in set(kafka.topics()) - before:
        if not topic.startswith("__"):
            kafka.delete_topic(topic)


@pytest.mark.parametrize("page", list(filter(sql_blocks, PAGES)), ids=lambda page: page.name)
def test_examples(page, request, server):
    script = "\n".join(sql_blocks(page))
    if BROKER in script:
        script = script.replace(BROKER, request.getfixturevalue("broker").brokers)
    if REGISTRY in script:
        registry = request.getfixturevalue("registry")
        request.addfinalizer(registry.kill)
        script = script.replace(REGISTRY, registry.url)
    elsewhere = re.findall(
        r"(?:brokers|registry|conninfo) *=> *'(?!(?:http://)?127\.0\.0\.1:).*", script
    )
    assert not elsewhere, "an example that names another host cannot run: fence it as pgsql"

    try:
        with server.create_database(extension=False) as db:
            prepare(db, script)
            db.psql(script)
            if "broker" in request.fixturenames:
                db.flush()  # the next page would have to wait for a write that is cut off
    finally:
        server.reset()  # before the topics go


def test_every_setting_and_call_is_described(db):
    operations = (CHECKOUT / "docs/operations.md").read_text()
    settings = db.column("SELECT name FROM pg_settings WHERE name LIKE 'cdc.%'")
    assert [name for name in settings if f"`{name}`" not in operations] == []

    words = set(re.findall(r"\w+", "\n".join(page.read_text() for page in PAGES)))
    functions = db.column("SELECT proname FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace")
    triggers = {"check_writer", "config_changed"}
    behind_views = {"skipped_record_list", "worker_list"}
    internal = {"check_dump", "serve"}
    assert set(functions) - words <= internal | triggers | behind_views
