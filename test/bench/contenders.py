"""cdc and Debezium behind one interface, so that a case treats them alike."""

import os
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka.admin import NewTopic

from rig import Connect, Database, wait_until

from .lab import Lab
from .meter import Meter
from .tally import Tally

CDC = "cdc"
DEBEZIUM = "Debezium"
EXACTLY_ONCE = "exactly_once"
AT_LEAST_ONCE = "at_least_once"
PARTITIONS = 3

DEBEZIUM_JVM = ["-Xmx2g", "-XX:+UseParallelGC"]
DEBEZIUM_WORKER = {
    "key.converter.schemas.enable": False,
    "value.converter.schemas.enable": False,
    "offset.flush.interval.ms": 10000,
}
DEBEZIUM_THROUGHPUT = {
    "max.batch.size": 16384,
    "max.queue.size": 65536,
    "poll.interval.ms": 50,
    "extended.headers.enabled": False,
    "producer.override.compression.type": "lz4",
    "producer.override.batch.size": 524288,
    "producer.override.linger.ms": 20,
    "producer.override.buffer.memory": 128 << 20,
}
DEBEZIUM_LATENCY = {**DEBEZIUM_THROUGHPUT, "poll.interval.ms": 1, "producer.override.linger.ms": 0}


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    megabytes: float
    value_bytes: int = 0


class Contender(ABC):
    """Captures `tables` of `db` into the Kafka `topics`."""

    name: str

    def __init__(self, lab: Lab, db: Database, tables: Sequence[str]) -> None:
        self.lab = lab
        self.db = db
        self.tables = tables
        self.prefix = lab.kafka.unique()
        self.topics = [f"{self.prefix}.public.{table}" for table in tables]
        self._monitor = db.session()

    @abstractmethod
    def decoder(self) -> int | None:
        """The process that reads the WAL."""

    @abstractmethod
    def pids(self) -> list[int]:
        """Every process that works for this contender."""

    @abstractmethod
    def quiesce(self) -> None:
        """Returns once no record is on its way."""

    def tally(self) -> Tally:
        return Tally(self.lab.kafka, self.topics)

    def hold(self) -> None:
        """Stops the decoder where it is, so that a backlog builds up while all else stays warm."""
        self.quiesce()
        self._held = wait_until(self.decoder, f"the decoder of {self.name}")
        self.db.wait_for(
            """SELECT wait_event_type IN ('Client', 'Extension', 'Activity')
               FROM pg_stat_activity WHERE pid = %s""",
            self._held,
        )
        os.kill(self._held, signal.SIGSTOP)

    def release(self) -> float:
        os.kill(self._held, signal.SIGCONT)
        return time.monotonic()

    def drain(self, records: int) -> Sample:
        """Lets the decoder go, and times it until readers can see the whole backlog."""
        tally = self.tally()
        with Meter(self.pids) as meter:
            start = self.release()
            end = self.arrival(tally, records)
        return Sample(end - start, meter.cpu_seconds, meter.peak_megabytes, tally.verify(records))

    def arrival(self, tally: Tally, records: int) -> float:
        return tally.arrival(records)


class Cdc(Contender):
    name = CDC

    def __init__(
        self,
        lab: Lab,
        db: Database,
        tables: Sequence[str] = ("orders",),
        delivery: str = EXACTLY_ONCE,
        registry: str | None = None,
    ) -> None:
        """With a schema `registry`, the format is avro."""
        super().__init__(lab, db, tables)
        self.format = "avro" if registry else "json"
        self.create_stream(delivery, registry)

    def create_stream(self, delivery: str, registry: str | None) -> None:
        self.db.sql(
            """SELECT cdc.gateway_create(%s, brokers => %s, delivery => %s, schema_registry => %s);
               SELECT cdc.stream_create(%s, %s, gateway => %s)""",
            *(self.prefix, self.lab.brokers, delivery, registry),
            *(self.prefix, PARTITIONS if len(self.tables) < 1000 else 1, self.prefix),
        )

    def add(self, existing: bool = False) -> None:
        for table in self.tables:
            self.db.sql(
                "SELECT cdc.changelog_add(%s, %s, format => %s, propagate_existing_data => %s)",
                *(table, self.prefix, self.format, existing),
            )

    def start(self) -> "Cdc":
        """Captures the changes to come, and none of the existing rows."""
        self.quiesce()  # the slot has to exist first
        self.add()
        self.quiesce()
        return self

    def decoder(self) -> int | None:
        return self.db.value("SELECT active_pid FROM pg_replication_slots WHERE plugin = 'cdc'")

    def pids(self) -> list[int]:
        return self._monitor.column("SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^cdc'")

    def quiesce(self) -> None:
        self.db.flush("1 h")
        time.sleep(0.2)  # readers see a commit a moment after its producer

    def arrival(self, tally: Tally, records: int) -> float:
        if len(self.tables) < 10:
            return tally.arrival(records)
        # To poll so many topics would take the broker's time.
        self.db.flush("1 h")
        end = time.monotonic()
        tally.arrival(records)
        return end


class LocalCdc(Cdc):
    """Into a local stream."""

    def create_stream(self, delivery: str, registry: str | None) -> None:
        self.db.sql("SELECT cdc.stream_create(%s, %s)", self.prefix, PARTITIONS)
        self.topic = f"{self.prefix}:public.orders"

    def drain(self, records: int) -> Sample:
        before = stored(self.db, self.topic)
        with Meter(self.pids) as meter:
            start = self.release()
            self.db.flush("1 h")
            end = time.monotonic()
        assert stored(self.db, self.topic) - before == records
        return Sample(end - start, meter.cpu_seconds, meter.peak_megabytes)


def stored(db: Database, topic: str) -> int:
    return db.value("SELECT sum(next_offset) FROM cdc.topic_info(%s)", topic)


class Debezium(Contender):
    name = DEBEZIUM

    def __init__(self, lab: Lab, db: Database, tables: Sequence[str], connect: Connect) -> None:
        super().__init__(lab, db, tables)
        self.connect = connect
        topics = [NewTopic(topic, PARTITIONS) for topic in self.topics]
        for answer in lab.kafka.admin.create_topics(topics).values():
            answer.result()

    def start(self, config: Mapping[str, object], existing: bool = False) -> "Debezium":
        which = {
            "table.include.list": ",".join(f"public.{table}" for table in self.tables),
            "snapshot.mode": "initial" if existing else "no_data",
        }
        self.connect.add(self.db, self.prefix, {**config, **which}, wait=not existing)
        return self

    def restart(self, config: Mapping[str, object]) -> None:
        before = self.decoder()
        self.start(config)
        wait_until(lambda: self.decoder() not in (None, before), "the connector to restart")

    def stop(self) -> None:
        self.connect.remove(self.prefix)
        self.db.sql("SELECT pg_drop_replication_slot(%s)", self.connect.slot(self.prefix))

    def decoder(self) -> int | None:
        query = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
        return self._monitor.value(query, self.connect.slot(self.prefix))

    def pids(self) -> list[int]:
        return [pid for pid in (self.connect.pid, self.decoder()) if pid]

    def quiesce(self) -> None:
        self.connect.check(self.prefix)
        self.tally().arrival(0, quiet=0.3)


@contextmanager
def worker(lab: Lab, delivery: str) -> Iterator[Connect]:
    exactly_once = delivery == EXACTLY_ONCE
    properties = {**DEBEZIUM_WORKER, "bootstrap.servers": lab.brokers}
    if exactly_once:
        properties["offset.storage.replication.factor"] = len(lab.kafka.nodes)
        properties["config.storage.replication.factor"] = len(lab.kafka.nodes)
        properties["status.storage.replication.factor"] = len(lab.kafka.nodes)
    with Connect(lab.kafka, properties, exactly_once=exactly_once, jvm=DEBEZIUM_JVM) as connect:
        yield connect.start()


@contextmanager
def debezium(
    lab: Lab,
    db: Database,
    tables: Sequence[str] = ("orders",),
    delivery: str = EXACTLY_ONCE,
    config: Mapping[str, object] = DEBEZIUM_THROUGHPUT,
) -> Iterator[Debezium]:
    with worker(lab, delivery) as connect:
        yield Debezium(lab, db, tables, connect).start(config)
