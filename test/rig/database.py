"""One session in one database, with short ways to ask things."""

import json
import os
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.types.json import Jsonb

from .process import run, spawn
from .records import Record, Table
from .waiting import wait_until

if TYPE_CHECKING:
    from .server import Server


class Database:
    """An autocommit session, which connects again after a restart.

    Parameters are written %s and become literals, as if typed in psql; a dict becomes jsonb.
    """

    def __init__(self, server: "Server", name: str, user: str = "postgres") -> None:
        self.server = server
        self.name = name
        self.conninfo = make_conninfo(**server.address, dbname=name, user=user)
        self.notices: list[str] = []
        self._connection: psycopg.Connection[Any] | None = None

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def session(self, user: str = "postgres") -> "Database":
        """Another session in the same database."""
        return Database(self.server, self.name, user)

    @property
    def connection(self) -> psycopg.Connection[Any]:
        current = self._connection
        if current and not current.closed:
            # All that a server says unasked to an idle session is that the session is over.
            idle = current.info.transaction_status == TransactionStatus.IDLE
            if not (idle and _is_readable(current.fileno())):
                return current
            current.close()
        self._connection = psycopg.connect(
            self.conninfo,
            autocommit=True,
            cursor_factory=psycopg.ClientCursor,
            client_encoding="UTF8",
        )
        notices = self.notices
        self._connection.add_notice_handler(lambda notice: notices.append(_describe(notice)))
        return self._connection

    def is_reachable(self) -> bool:
        try:
            return self.value("SELECT true")
        except psycopg.OperationalError:
            return False

    def sql(self, query: str, *parameters: Any) -> psycopg.Cursor[Any]:
        """Several statements in one call are one transaction."""
        if os.environ.get("DISCARD_CACHES") == "ddl":
            self._discard_caches(not query.lstrip().startswith("SELECT"))
        adapted = [Jsonb(item) if isinstance(item, dict) else item for item in parameters]
        return self.connection.execute(query, adapted or None)

    def _discard_caches(self, on: bool) -> None:
        """A transaction keeps the setting that it began with."""
        info = self.connection.info
        may_set = self.name != "postgres" and info.parameter_status("is_superuser") == "on"
        if may_set and info.transaction_status == TransactionStatus.IDLE:
            self.connection.execute(f"SET debug_discard_caches = {int(on)}")

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.sql(query, *parameters).fetchall()

    def dicts(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        cursor = self.sql(query, *parameters)
        names = [column.name for column in cursor.description or []]
        return [dict(zip(names, row)) for row in cursor]

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query: str, *parameters: Any) -> Any:
        """The first column of the only row, or None if there is no row."""
        values = self.column(query, *parameters)
        assert len(values) <= 1, f"{query} returned {len(values)} rows"
        return values[0] if values else None

    def wait_for(
        self, query: str, *parameters: Any, equals: Any = True, timeout: float = 60
    ) -> None:
        wait_until(
            lambda: self.value(query, *parameters) == equals,
            lambda: f"{query} to give {equals!r}; it gives {self.value(query, *parameters)!r}",
            timeout,
        )

    @contextmanager
    def raises(self, sqlstate: str, *texts: str) -> Iterator[pytest.ExceptionInfo[psycopg.Error]]:
        """Expects an error with this code, and each text in its message, detail or hint."""
        with pytest.raises(psycopg.Error) as caught:
            yield caught
        message = _describe(caught.value.diag)
        assert caught.value.sqlstate == sqlstate, f"{caught.value.sqlstate} {message}"
        for text in texts:
            assert text in message

    def run(
        self, program: str, *arguments: str | Path, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a client program, such as pg_dump or pgbench, on this database."""
        return run([program, *arguments], env=self.server.environment(self.name), **options)

    def spawn(self, program: str, *arguments: str | Path, **options: Any) -> subprocess.Popen[Any]:
        """The same in the background."""
        return spawn([program, *arguments], env=self.server.environment(self.name), **options)

    def psql(self, script: str, *arguments: str) -> str:
        """Runs a script up to its first error, and returns its output."""
        return self.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", *arguments, input=script).stdout

    @contextmanager
    def subscription(self, publisher: "Database", *options: str) -> Iterator[None]:
        """To the later changes of all tables of another database on this server."""
        # That is the least time between the starts of apply workers.
        self.server.set({"wal_retrieve_retry_interval": "100ms"})
        publisher.sql("CREATE PUBLICATION p FOR ALL TABLES")
        publisher.sql("SELECT pg_create_logical_replication_slot('sub', 'pgoutput')")
        listed = ", ".join(("create_slot = false", "copy_data = false", *options))
        self.sql(
            f"CREATE SUBSCRIPTION sub CONNECTION %s PUBLICATION p WITH ({listed})",
            publisher.conninfo,
        )
        try:
            yield
        finally:
            self.sql("DROP SUBSCRIPTION sub")

    def flush(self, timeout: str = "60 s") -> None:
        self.sql("SELECT cdc.flush(%s)", timeout)

    def wait_for_state(self, changelog: str, state: str, timeout: float = 60) -> None:
        query = "SELECT state, last_error FROM cdc.changelog_list() WHERE changelog = %s"
        wait_until(
            lambda: self.value(query, changelog) == state,
            lambda: f"{changelog} to be {state}; it is {self.rows(query, changelog)}",
            timeout,
        )

    def read(self, topic: str) -> list[Record]:
        """All records of `stream:topic`, by partition and offset."""
        rows = self.rows(
            """SELECT partition, record_offset, key, value, headers
               FROM cdc.topic_read(%s) ORDER BY 1, 2""",
            topic,
        )
        return [Record(*row[:4], headers=row[4] or {}) for row in rows]

    def table(self, name: str, *key: str) -> Table:
        """A table as replay() would give it, if its columns are integers, text and booleans.

        The key is the primary key unless given.
        """
        columns = key or self.column(
            """SELECT attname
               FROM pg_index, unnest(indkey) WITH ORDINALITY AS k (number, place), pg_attribute
               WHERE indrelid = %s::regclass AND indisprimary
                 AND attrelid = indrelid AND attnum = number
               ORDER BY place""",
            name,
        )
        assert columns, f"{name} has no primary key"
        rows = map(json.loads, self.column(f"SELECT row_to_json(_row)::text FROM {name} _row"))
        return {tuple(row[column] for column in columns): row for row in rows}


def _is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def _describe(report: psycopg.errors.Diagnostic) -> str:
    parts = [report.message_primary, report.message_detail, report.message_hint]
    return f"{report.severity}: " + "\n".join(filter(None, parts))
