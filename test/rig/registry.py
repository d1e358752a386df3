"""Apicurio Registry, through its Confluent-compatible API."""

import io
import json
from typing import Any

import fastavro

from .java import QUICK_START, unpacked
from .process import HOST
from .rest import RestService

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


class Registry(RestService):
    """`url` is for clients.  Schemas are kept in memory, so kill() loses them; freeze() not."""

    def __init__(self) -> None:
        [self._jar] = unpacked(APICURIO).glob("*-runner.jar")
        super().__init__("registry", "/apis/ccompat/v6")

    def start(self) -> "Registry":
        self._schemas: dict[int, Any] = {}
        address = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={self.port}"]
        command = ["java", *QUICK_START, *address, "-jar", self._jar]
        self.launch(command, lambda: self.answers("/subjects"))
        # Confluent's default, where Apicurio's is to check nothing.
        self.call("PUT", "/config", {"compatibility": "BACKWARD"})
        return self

    def subjects(self) -> list[str]:
        return self.call("GET", "/subjects")

    def versions(self, subject: str) -> list[int]:
        return self.call("GET", f"/subjects/{subject}/versions")

    def schema(self, subject: str, version: int | str = "latest") -> Any:
        return json.loads(self.call("GET", f"/subjects/{subject}/versions/{version}")["schema"])

    def register(self, subject: str, schema: object) -> int:
        body = {"schema": json.dumps(schema)}
        return self.call("POST", f"/subjects/{subject}/versions", body)["id"]

    def decode(self, data: bytes | None) -> Any:
        """A key or value in Confluent's framing: a zero, the schema's id, and Avro."""
        if data is None:
            return None
        assert data[0] == 0
        schema_id = int.from_bytes(data[1:5], "big")
        if schema_id not in self._schemas:
            text = self.call("GET", f"/schemas/ids/{schema_id}")["schema"]
            self._schemas[schema_id] = fastavro.parse_schema(json.loads(text))
        return fastavro.schemaless_reader(io.BytesIO(data[5:]), self._schemas[schema_id])

    def encode(self, subject: str, schema: Any, value: object) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, value)
        return b"\0" + self.register(subject, schema).to_bytes(4, "big") + body.getvalue()
