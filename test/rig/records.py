"""Records as a consumer sees them, and the table that they describe."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Row = dict[str, Any]
Table = dict[tuple[Any, ...], Row]

UNCHANGED = "__debezium_unavailable_value"


@dataclass(frozen=True)
class Record:
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: dict[str, str | None]

    @cached_property
    def key_json(self) -> Any:
        return _payload(self.key)

    @cached_property
    def json(self) -> Any:
        """The value as JSON, without its schema block.  None for a tombstone."""
        return _payload(self.value)

    @property
    def op(self) -> str | None:
        return self.json and self.json["op"]

    @property
    def position(self) -> str | None:
        return self.headers["cdc.position"]


def _payload(data: bytes | None) -> Any:
    parsed = None if data is None else json.loads(data)
    wrapped = isinstance(parsed, dict) and parsed.keys() == {"schema", "payload"}
    return parsed["payload"] if wrapped else parsed


def replay(records: Iterable[Record]) -> Table:
    """Applies a keyed topic in the json or debezium format: {(key values): row}."""
    partitions: dict[int, Table] = {}
    for record in records:
        rows = partitions.setdefault(record.partition, {})
        if record.op == "t":
            rows.clear()
            continue
        key = tuple(record.key_json.values())
        old = rows.pop(key, {})
        if record.op in ("r", "c", "u"):
            after = record.json["after"].items()
            rows[key] = {k: old.get(k, v) if v == UNCHANGED else v for k, v in after}

    table = {key: row for rows in partitions.values() for key, row in rows.items()}
    assert len(table) == sum(map(len, partitions.values())), "a key is on two partitions"
    return table
