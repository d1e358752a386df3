"""Judges a topic by its bytes alone.  It shares no code with the product, or with the rig.

Every row has an `id`, which is never used again, and a `version`, which starts at 0 and which
each update raises by one.  So each record of a key says which must have come before it.
A delete has to carry the whole old row.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

Row = dict[str, Any]


class Message(Protocol):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, str | None]


@dataclass(frozen=True)
class Truth:
    """What the source database says."""

    rows: Mapping[int, Row]  # the table at the end
    first_ids: range  # the rows that it had before capture began
    inserts: int  # committed since
    copies: int  # the first, and each resync


@dataclass
class Key:
    partition: int
    version: int | None  # None while the row does not exist
    row: Row | None = None
    inserts: int = 0
    copies: int = 0


@dataclass
class Replay:
    truth: Truth
    repeats_allowed: bool
    keys: dict[int, Key] = field(default_factory=dict)

    def apply(self, message: Message) -> Iterator[str]:
        if message.key is None:
            yield "a record has no key, like the truncate that follows a loss"
            return
        number = json.loads(message.key)["id"]
        change = json.loads(message.value or "")
        op, row = change["op"], change["after"]
        existed = number in self.truth.first_ids
        key = self.keys.setdefault(number, Key(message.partition, 0 if existed else None))

        if key.partition != message.partition:
            yield f"key {number} was on partition {key.partition} before"
        if op == "c":
            key.inserts += 1
            if existed or key.inserts > 1:
                yield f"repeat: key {number} is inserted again"
        elif key.version is None:
            yield f"gap: key {number} has op {op}, but does not exist"
        else:
            found, expected = (row or change["before"])["version"], key.version + (op == "u")
            if found != expected:
                fault = "gap" if found > expected else "repeat"
                yield f"{fault}: key {number} has op {op} of version {found}, not {expected}"
        key.copies += op == "r"
        if op == "r" and key.copies > self.truth.copies and not self.repeats_allowed:
            yield f"repeat: key {number} is copied {key.copies} times"
        key.row, key.version = row, row and row["version"]

    def compare(self) -> Iterator[str]:
        replayed = {number: key.row for number, key in self.keys.items() if key.row}
        for number in sorted(replayed.keys() | self.truth.rows.keys()):
            found, expected = replayed.get(number), self.truth.rows.get(number)
            if found != expected:
                yield f"replay gives {found}, and the table has {expected}"
        inserts = sum(key.inserts for key in self.keys.values())
        if inserts != self.truth.inserts:
            yield f"replay has {inserts} inserts of {self.truth.inserts}"


def check(messages: Iterable[Message], truth: Truth, repeats_allowed: bool = False) -> list[str]:
    """All that is wrong with a topic, whose messages come by partition and offset.

    With `repeats_allowed`, one may come again if it has the same position and key, and a copy
    that was interrupted may read a row again, as it is by then.
    """
    problems = []
    replay = Replay(truth, repeats_allowed)
    newest: dict[int, str] = {}
    seen: Counter[tuple[str, bytes | None]] = Counter()
    for message in messages:
        position = message.headers["cdc.position"] or ""
        seen[position, message.key] += 1
        found = []
        if seen[position, message.key] > 1:
            if not repeats_allowed:
                found.append(f"repeat: position {position} again")
        else:
            if position <= newest.get(message.partition, ""):
                found.append(f"order: position {position} after {newest[message.partition]}")
            newest[message.partition] = position
            found += replay.apply(message)
        problems += [f"{text} (at {message.partition}/{message.offset})" for text in found]
    return [*problems, *replay.compare()]
