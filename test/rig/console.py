"""cdc-console, in front of a database."""

import base64
import functools
import http.client
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from .cache import locked
from .database import Database
from .install import PostgreSQL, mirror_sources
from .process import HOST, Service, free_port, is_listening

PASSWORD = "open sesame"


@functools.cache
def console_program() -> Path:
    """It needs only libpq, so the system's serves every release."""
    with locked("console"):
        mirror = mirror_sources("console")
        PostgreSQL(Path("pg_config")).make(mirror, "console")
    return mirror / "cdc-console"


class Console(Service):
    """It makes the server ask every role but postgres for its password."""

    def __init__(self, db: Database, *arguments: str | Path) -> None:
        super().__init__("console")
        self.db = db
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._arguments = arguments
        rules = f"host all postgres {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n"
        (db.server.data / "pg_hba.conf").write_text(rules)
        db.server.reload()

    def create_login(self, role: str, attributes: str = "") -> None:
        self.db.sql(f"CREATE ROLE {role} LOGIN PASSWORD %s {attributes}", PASSWORD)

    def start(self) -> "Console":
        conninfo = f"host={HOST} port={self.db.server.port} dbname={self.db.name}"
        command = [console_program(), "--listen", f"{HOST}:{self.port}", "-d", conninfo]
        self.launch([*command, *self._arguments], lambda: is_listening(self.port))
        return self

    def request(
        self, method, target, /, login=("admin", PASSWORD), headers=None, body=None, **query
    ):
        """The status, and the body as JSON if it is that."""
        credentials = login and base64.b64encode(":".join(login).encode()).decode()
        headers = ({"Authorization": f"Basic {credentials}"} if login else {}) | (headers or {})
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=90)) as connection:
            connection.request(method, f"{target}?{urlencode(query)}", body, headers)
            response = connection.getresponse()
            text = response.read().decode()
            is_json = "json" in response.getheader("Content-Type", "")
            return response.status, json.loads(text) if is_json else text

    def call(self, method, verb, /, **parameters):
        """The rows of a REST call that must succeed."""
        status, reply = self.request(method, f"/rest/{verb}", **parameters)
        assert status == 200, reply
        return reply["data"]
