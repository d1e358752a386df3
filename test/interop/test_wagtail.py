"""A real application runs all its migrations under one rule."""

import os
import sys

from rig.process import HOST, run

SETTINGS = """
SECRET_KEY = "test"
STATIC_URL = "/static/"
WAGTAILADMIN_BASE_URL = "http://localhost"
INSTALLED_APPS = [
    *("wagtail.contrib." + name for name in ["forms", "redirects", "search_promotions"]),
    *("wagtail." + name for name in ["embeds", "sites", "users", "snippets", "documents"]),
    *("wagtail." + name for name in ["images", "search", "admin"]),
    "wagtail",
    "taggit",
    *("django.contrib." + name for name in ["auth", "contenttypes", "sessions", "postgres"]),
]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "USER": "postgres", **%r}}
"""


def test_every_table_is_captured_and_verifies(db, tmp_path):
    db.sql("SELECT cdc.stream_create('s')")
    db.sql(r"SELECT cdc.rule_add('all', 's', 'public\..*', format => 'debezium')")
    address = {"HOST": HOST, "PORT": db.server.port, "NAME": db.name}
    (tmp_path / "site_settings.py").write_text(SETTINGS % address)
    variables = {"DJANGO_SETTINGS_MODULE": "site_settings", "PYTHONPATH": str(tmp_path)}
    run([sys.executable, "-m", "django", "migrate", "--skip-checks"], env=os.environ | variables)
    db.flush()

    tables = db.column("SELECT 'public.' || tablename FROM pg_tables WHERE schemaname = 'public'")
    live = "SELECT source, changelog, state FROM cdc.changelog_list() WHERE state <> 'dropped'"
    assert len(tables) > 40
    assert {source: state for source, _, state in db.rows(live)} == dict.fromkeys(
        tables, "replicating"
    )
    verdicts = db.rows(
        f"SELECT v.* FROM ({live}) l, cdc.changelog_verify(changelog => l.changelog) v"
    )
    assert sum(rows for _, rows, *_ in verdicts) > 100
    assert {tuple(verdict[2:]) for verdict in verdicts} == {(0, 0, 0, True)}
