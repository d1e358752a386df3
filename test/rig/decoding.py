"""Readers for the debezium and avro formats that share no code with the extension.

Both give the same Python values: Decimal for decimals, bytes for bytes, floats for floats.
"""

import base64
import decimal
import io
import json
import struct
from typing import Any

import fastavro

from .database import Database

EXACT = decimal.Context(prec=decimal.MAX_PREC)


def _decimal(unscaled: bytes, scale: int) -> decimal.Decimal:
    number = int.from_bytes(unscaled, "big", signed=True)
    shortest = (number if number >= 0 else ~number).bit_length() // 8 + 1
    assert len(unscaled) == shortest, f"{unscaled!r} is not what Java would write"
    return decimal.Decimal(number).scaleb(-scale, EXACT)


def _logical(name: str | None, parameters: dict[str, str], value: Any) -> Any:
    if name == "org.apache.kafka.connect.data.Decimal":
        return _decimal(value, int(parameters["scale"]))
    if name == "io.debezium.data.VariableScaleDecimal":
        return _decimal(value["value"], value["scale"])
    return value


def _from_connect(schema: dict[str, Any], value: Any) -> Any:
    kind = schema["type"]
    if value is None:
        assert schema["optional"], f"null in the required {schema}"
        return None
    if kind == "struct":
        assert list(value) == [field["field"] for field in schema["fields"]]
        value = {f["field"]: _from_connect(f, value[f["field"]]) for f in schema["fields"]}
    elif kind == "array":
        value = [_from_connect(schema["items"], item) for item in value]
    elif kind == "bytes":
        value = base64.b64decode(value, validate=True)
    elif kind == "float":
        [value] = struct.unpack("f", struct.pack("f", float(value)))
    elif kind == "double":
        value = float(value)
    elif kind.startswith("int"):
        assert type(value) is int and (value if value >= 0 else ~value).bit_length() < int(kind[3:])
    else:
        assert type(value) is {"string": str, "boolean": bool}[kind]
    return _logical(schema.get("name"), schema.get("parameters", {}), value)


def read_connect_json(data: bytes | None) -> Any:
    """Checks the payload against its schema block."""
    if data is None:
        return None
    parsed = json.loads(data.decode())
    assert list(parsed) == ["schema", "payload"]
    return _from_connect(parsed["schema"], parsed["payload"])


def without_logical_types(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {k: without_logical_types(v) for k, v in schema.items() if k != "logicalType"}
    return list(map(without_logical_types, schema)) if isinstance(schema, list) else schema


class AvroReader:
    """Reads the keys and values of local topics.  Python's own dates would be too narrow."""

    def __init__(self, db: Database) -> None:
        rows = db.rows("SELECT schema_id, schema FROM cdc.topic_schema")
        self._schemas = {number: json.loads(text) for number, text in rows}
        self._parsed = {
            number: fastavro.parse_schema(without_logical_types(schema))
            for number, schema in self._schemas.items()
        }

    def schema(self, data: bytes) -> Any:
        return self._schemas[int.from_bytes(data[1:5], "big")]

    def __call__(self, data: bytes | None) -> Any:
        if data is None:
            return None
        assert data[0] == 0
        body = io.BytesIO(data[5:])
        value = fastavro.schemaless_reader(body, self._parsed[int.from_bytes(data[1:5], "big")])
        assert body.read() == b""
        records: dict[str, Any] = {}
        self._collect(self.schema(data), records)
        return self._convert(self.schema(data), value, records)

    def _collect(self, schema: Any, records: dict[str, Any]) -> None:
        if isinstance(schema, list):
            for branch in schema:
                self._collect(branch, records)
        elif isinstance(schema, dict):
            if schema["type"] == "record":
                records[f"{schema['namespace']}.{schema['name']}"] = schema
            parts = [field["type"] for field in schema.get("fields", [])]
            self._collect([*parts, schema.get("items")], records)

    def _convert(self, schema: Any, value: Any, records: dict[str, Any]) -> Any:
        if isinstance(schema, list):
            [schema] = [branch for branch in schema if branch != "null"]
        if isinstance(schema, str):
            schema = records.get(schema, {"type": schema})
        if value is None:
            return None
        if schema["type"] == "record":
            fields = {field["name"]: field["type"] for field in schema["fields"]}
            value = {k: self._convert(fields[k], v, records) for k, v in value.items()}
        elif schema["type"] == "array":
            value = [self._convert(schema["items"], item, records) for item in value]
        return _logical(schema.get("connect.name"), schema.get("connect.parameters", {}), value)
