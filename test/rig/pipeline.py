"""Tables that feed one stream behind a Kafka gateway."""

from collections.abc import Mapping
from typing import Any

from .database import Database
from .kafka import Kafka
from .waiting import wait_until


class Pipeline:
    """The gateway and the stream share a name that no other test has.

    `gateway` and `stream` hold further arguments of gateway_create and stream_create.
    """

    def __init__(
        self,
        db: Database,
        kafka: Kafka,
        gateway: Mapping[str, object] | None = None,
        stream: Mapping[str, object] | None = None,
        name: str | None = None,
    ) -> None:
        self.db = db
        self.kafka = kafka
        self.name = name or kafka.unique()
        self.call("gateway_create", self.name, **{"brokers": kafka.brokers, **(gateway or {})})
        self.call("stream_create", self.name, gateway=self.name, **(stream or {}))

    def call(self, function: str, *positional: Any, **named: Any) -> None:
        arguments = ["%s"] * len(positional) + [f"{name} => %s" for name in named]
        self.db.sql(f"SELECT cdc.{function}({', '.join(arguments)})", *positional, *named.values())

    def add(self, table: str = "t", **arguments: Any) -> "Pipeline":
        """Captures a table, which is created with the columns id and v if it is missing."""
        self.db.sql(f"CREATE TABLE IF NOT EXISTS {table} (id int PRIMARY KEY, v text)")
        self.call("changelog_add", table, self.name, **arguments)
        return self

    def insert(self, *ids: int, table: str = "t") -> None:
        self.db.sql(f"INSERT INTO {table} SELECT unnest(%s::int[]), 'x'", list(ids))

    def changelog(self, table: str = "t") -> str:
        return f"{self.name}:public.{table}"

    def topic(self, table: str = "t") -> str:
        return f"{self.name}.public.{table}"

    def ids(self, table: str = "t") -> list[int]:
        """The key of each record that a read_committed consumer gets now."""
        return [record.key_json["id"] for record in self.kafka.read(self.topic(table))]

    def settle(self, table: str = "t") -> None:
        """Waits until there is nothing left to deliver."""
        self.db.wait_for_state(self.changelog(table), "replicating")
        self.db.flush()

    def delivered(self, table: str = "t") -> list[int]:
        self.settle(table)
        return self.ids(table)

    def wait_for(self, state: str, *texts: str, table: str = "t") -> str:
        """Waits for a state whose last_error holds each text, and returns that error."""
        query = "SELECT state, last_error FROM cdc.changelog_list() WHERE changelog = %s"

        def error() -> str | None:
            [(found, text)] = self.db.rows(query, self.changelog(table))
            return text if found == state and all(part in (text or "") for part in texts) else None

        found = wait_until(
            error, lambda: f"{state} {texts}; it is {self.db.rows(query, self.changelog(table))}"
        )
        assert found
        return found

    def check(self) -> dict[str, tuple[bool, str]]:
        """gateway_check(), as {item: (ok, detail)}."""
        rows = self.db.rows("SELECT * FROM cdc.gateway_check(%s)", self.name)
        return {item: (ok, detail) for item, ok, detail in rows}

    def faults(self) -> dict[str, str]:
        return {item: detail for item, (ok, detail) in self.check().items() if not ok}
