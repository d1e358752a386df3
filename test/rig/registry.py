"""Apicurio Registry, through its Confluent-compatible API."""

import http.client
import io
import json
from contextlib import closing
from typing import Any

import fastavro

from .java import QUICK_START, unpacked
from .process import HOST
from .rest import RestService

APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
OWN_API = "/apis/registry/v2"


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

    def avro_converters(self) -> dict[str, object]:
        """The settings of a connector that writes Avro in Confluent's framing."""
        settings = {
            "": "io.apicurio.registry.utils.converter.AvroConverter",
            ".apicurio.registry.url": f"http://{HOST}:{self.port}{OWN_API}",
            ".apicurio.registry.auto-register": True,
            ".apicurio.registry.as-confluent": True,
            ".apicurio.registry.use-id": "contentId",
            ".apicurio.registry.headers.enabled": False,
        }
        return {
            f"{side}.converter{name}": value
            for side in ("key", "value")
            for name, value in settings.items()
        }

    def stored_schema(self, schema_id: int) -> Any:
        """The compatible API cannot serve one that has a default of "{}", which Debezium writes."""
        with closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET", f"{OWN_API}/ids/contentIds/{schema_id}/")
            return json.load(connection.getresponse())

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
