"""Setting cdc beside Debezium."""

import io
import json

import fastavro

from .decoding import without_logical_types
from .records import Record


def paste(db, config, gateway=None, take_over=False):
    """Runs what cdc.from_debezium() gives, as \\gexec would."""
    for statement in db.column("SELECT cdc.from_debezium(%s, %s, %s)", config, gateway, take_over):
        db.sql(statement)


def differences(theirs, ours, path):
    if isinstance(theirs, dict) and isinstance(ours, dict) and list(theirs) == list(ours):
        path += f"<{theirs['field']}>" if "field" in theirs else ""
        return [d for k in theirs for d in differences(theirs[k], ours[k], f"{path}.{k}")]
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        return [d for pair in zip(theirs, ours) for d in differences(*pair, path)]
    return [] if theirs == ours else [f"{path}: Debezium {theirs!r:.250}, cdc {ours!r:.250}"]


def as_json(data, schema):
    """A framed key or value in the shape of Connect's JSON, so that it compares the same way."""
    if data is None:
        return None
    payload = fastavro.schemaless_reader(io.BytesIO(data[5:]), without_logical_types(schema))
    return json.dumps({"schema": schema, "payload": payload}, default=bytes.hex).encode()


def respelled(schema, namespace, keep_defaults):
    """The same schema with full names, and perhaps without the defaults that only cdc has."""
    if isinstance(schema, list):
        return [respelled(item, namespace, keep_defaults) for item in schema]
    if not isinstance(schema, dict):
        return f"{namespace}.Value" if schema == "Value" else schema

    members = dict(schema)
    kind = members.get("type")
    if kind == "record":
        namespace = members.pop("namespace", namespace)
        members["name"] = f"{namespace}.{members['name']}"
    if not (keep_defaults or isinstance(kind, list) or "connect.default" in kind):
        members.pop("default", None)

    # Here Apicurio's converter differs from Confluent's, which cdc follows.
    members.pop("doc", None)
    if kind == "bytes" and "connect.default" in members:
        members["connect.default"] = "Base64 or Latin-1"

    for name in members.keys() & {"type", "fields", "items"}:
        members[name] = respelled(members[name], namespace, keep_defaults)
    return members


def from_avro(records, schema_of):
    """Ids differ between a registry and a local stream, and so do partitions."""
    return [
        Record(
            0,
            r.offset,
            r.key and as_json(r.key, respelled(schema_of(r.key), None, True)),
            r.value and as_json(r.value, respelled(schema_of(r.value), None, False)),
            {name: value for name, value in r.headers.items() if ".context." not in name},
        )
        for r in records
    ]
