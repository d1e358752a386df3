"""What the figures are held to.  Each target bounds a ratio of medians from one run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from . import many
from .backlogs import NOTHING, PGOUTPUT, UNCAPTURED
from .contenders import AT_LEAST_ONCE, CDC, DEBEZIUM, EXACTLY_ONCE
from .copies import COPY_TO, SUBSCRIPTION
from .ddl import OTHER_DDL, PARTITION_DDL, STOCK
from .lab import Measure
from .scaling import BASE, LARGE_VALUES, MANY_COLUMNS, MANY_TABLES, TEN_TIMES, TEN_TIMES_AS_MANY

Figure = tuple[str, str]  # a measure and a contender

# What counts as the same memory, and as time that grows with the bytes.
FLAT = 1.25
LINEAR = 1.5
MEMORY_LIMIT_MB = 256


@dataclass(frozen=True)
class Target:
    """`ours` is at most `bound` times `other`, or at most `bound` itself if there is no other."""

    ours: Figure
    other: Figure | None
    bound: float

    def ratio(self, measures: Mapping[str, Measure]) -> float | None:
        """None if a figure was not measured."""
        medians = []
        for measure, contender in filter(None, (self.ours, self.other)):
            if measure not in measures or contender not in measures[measure].samples:
                return None
            medians.append(measures[measure].median(contender))
        return medians[0] / (max(medians[1], 1e-9) if self.other else 1)


def against(measure: str, rival: str, bound: float) -> Target:
    return Target((measure, CDC), (measure, rival), bound)


def all_targets() -> Iterator[Target]:
    backlog = f"backlog, {EXACTLY_ONCE}"
    for delivery in (EXACTLY_ONCE, AT_LEAST_ONCE):
        yield against(f"backlog, {delivery}", DEBEZIUM, 1 / 12)
        yield Target((f"backlog, {delivery}", CDC), (backlog, NOTHING), 5)
        yield against(f"CPU a million records, {delivery}", DEBEZIUM, 1 / 10)
        yield against(f"peak memory, {delivery}", DEBEZIUM, 1 / 15)
        yield against(f"latency p50, {delivery}", DEBEZIUM, 1 / 2)
        yield against(f"latency p99, {delivery}", DEBEZIUM, 1 / 2)
    for measure in ("backlog, avro", "backlog, local topic", "draining a bucket"):
        yield Target((measure, CDC), (backlog, CDC), 1)
    yield against("one-row updates", DEBEZIUM, 1 / 8)
    yield against("one-row updates", PGOUTPUT, 1 / 2.5)
    yield against("copy", DEBEZIUM, 1 / 8)
    yield against("copy", COPY_TO, 2)
    yield against("pgbench throughput lost", DEBEZIUM, 1 / 2)
    yield against(OTHER_DDL, STOCK, 1.1)
    yield against(PARTITION_DDL, STOCK, 2)
    yield against("apply", SUBSCRIPTION, 1)
    yield against("apply pgbench", SUBSCRIPTION, 1)
    yield against("waiting behind an uncaptured load", PGOUTPUT, 1 / 5)
    yield Target(("spilled by an uncaptured load", CDC), None, 0)
    yield against("WAL a transaction", UNCAPTURED, 4)
    yield Target(("verify", CDC), ("copy", CDC), 3)
    for name in [*map(many.shape, many.ROUND_TRIPS_MS), many.shape(many.CLUSTER_ROUND_TRIP_MS, 3)]:
        yield against(f"backlog, {name}", DEBEZIUM, 1 / 6)
        yield against(f"latency p50, {name}", DEBEZIUM, 1)
        yield against(f"latency p99, {name}", DEBEZIUM, 1)
    for measure in ("changelog_add_schema, a table", "catalog_verify, a table"):
        yield Target((measure, TEN_TIMES_AS_MANY), (measure, BASE), LINEAR)
    yield Target(("replicating a topic", CDC), ("backlog, local topic", CDC), 1)

    for measure, bound in [("time a GB of records", LINEAR), ("peak memory by shape", FLAT)]:
        for shape in (TEN_TIMES, MANY_TABLES, MANY_COLUMNS, LARGE_VALUES):
            yield Target((measure, shape), (measure, BASE), bound)
    for measure in ("peak memory of a copy", "peak memory of verify"):
        yield Target((measure, TEN_TIMES), (measure, BASE), FLAT)
    for broker in ("up", "down"):
        measure = f"peak memory of one transaction, broker {broker}"
        yield Target((measure, TEN_TIMES), (measure, BASE), FLAT)
        yield Target((measure, TEN_TIMES), None, MEMORY_LIMIT_MB)
