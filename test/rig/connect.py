"""Kafka Connect with Debezium's PostgreSQL connector."""

import re
from collections.abc import Mapping, Sequence

from .database import Database
from .java import QUICK_START, jars, java_command, write_properties
from .kafka import Kafka
from .process import HOST
from .rest import RestService
from .waiting import wait_until

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


class Connect(RestService):
    """A standalone worker, or for `exactly_once` a distributed one, since only those offer it."""

    def __init__(
        self,
        kafka: Kafka,
        properties: Mapping[str, object] | None = None,
        *,
        exactly_once: bool = False,
        jvm: Sequence[str] = QUICK_START,
        release: str = "debezium",
    ) -> None:
        java = java_command(jvm, jars(release))
        super().__init__("connect")
        self.sources: dict[str, Database] = {}

        worker = {
            "bootstrap.servers": kafka.brokers,
            "listeners": self.url,
            "plugin.discovery": "service_load",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.flush.interval.ms": 1000,
        }
        if exactly_once:
            group = worker["group.id"] = kafka.unique("connect")
            worker["exactly.once.source.support"] = "enabled"
            for store in ("config", "offset", "status"):
                worker[f"{store}.storage.topic"] = f"{group}-{store}"
                worker[f"{store}.storage.replication.factor"] = 1
            worker["offset.storage.partitions"] = worker["status.storage.partitions"] = 1
        else:
            worker["offset.storage.file.filename"] = self.directory / "offsets"
        file = write_properties(self.directory / "worker.properties", worker | (properties or {}))
        main = "ConnectDistributed" if exactly_once else "ConnectStandalone"
        self._command = [*java, f"org.apache.kafka.connect.cli.{main}", file]

    def start(self) -> "Connect":
        self.launch(self._command, lambda: self.answers("/health"))
        return self

    @staticmethod
    def slot(name: str) -> str:
        """The name of a connector's slot, and of its publication."""
        return "debezium_" + re.sub(r"\W", "_", name.lower())

    def add(
        self, db: Database, name: str, config: Mapping[str, object] | None = None, wait: bool = True
    ) -> None:
        """Captures schema public into the topics `name`.public.<table>, which it creates.

        Unless told not to `wait`, it returns once the snapshot is read and streaming has begun.
        """
        defaults = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": HOST,
            "database.port": db.server.port,
            "database.user": "postgres",
            "database.dbname": db.name,
            "plugin.name": "pgoutput",
            "slot.name": self.slot(name),
            "publication.name": self.slot(name),
            "publication.autocreate.mode": "filtered",
            "topic.prefix": name,
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
            "poll.interval.ms": 20,
        }
        if not {"table.include.list", "schema.exclude.list"} & set(config or {}):
            defaults["schema.include.list"] = "public"
        self.call("PUT", f"/connectors/{name}/config", defaults | (config or {}))
        self.sources[name] = db
        if wait:
            wait_until(lambda: self.is_streaming(name), f"connector {name} to stream", timeout=120)

    def shown(self, name: str) -> object:
        """A connector as the REST API shows it."""
        return self.call("GET", f"/connectors/{name}")

    def check(self, name: str) -> None:
        """Fails with Java's stack trace if the connector has failed."""
        status, reply = self.request("GET", f"/connectors/{name}/status")
        for part in [reply["connector"], *reply["tasks"]] if status == 200 else []:
            assert part["state"] != "FAILED", part["trace"]

    def is_streaming(self, name: str) -> bool:
        self.check(name)
        return self.sources[name].value(
            """SELECT state <> 'startup'
               FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
               WHERE slot_name = %s""",
            self.slot(name),
        )

    def remove(self, name: str) -> None:
        """Stops a connector, and waits for it to let go of its slot, which stays."""
        self.call("DELETE", f"/connectors/{name}")
        self.sources.pop(name).wait_for(
            "SELECT count(*) = 0 FROM pg_replication_slots WHERE slot_name = %s AND active",
            self.slot(name),
        )
