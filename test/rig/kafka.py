"""Apache Kafka on loopback: one node, or three.  Each is both broker and controller."""

import base64
import itertools
import struct
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from .java import QUICK_START, classes, jars, java_command, write_properties
from .process import HOST, Service, free_port, is_listening, run
from .records import Record
from .waiting import wait_until

SINGLE_NODE: Mapping[str, object] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": False,
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "background.threads": 2,
    # A node that was killed may register again once its old session has expired.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
}

# The head of a record batch in a segment file: its first offset, the bytes after the first
# twelve, its attributes, its last offset less the first, and its producer's id.
BATCH_HEAD = struct.Struct(">qi9xhi16xq")
IS_MARKER = 0x20

_numbers = itertools.count(1)


class Kafka(Service):
    """`brokers` is its plaintext address.  It is not started yet.

    `listeners` adds others, as {name: security protocol}; `addresses` has theirs by name.
    `format_arguments` go to the storage tool, for instance --add-scram.
    `release` names a file in maven/, and `plugins` are directories of further classes.
    With `far`, the listener FAR advertises `far_port`, where a relay is to listen.
    """

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        format_arguments: Sequence[str] = (),
        jvm: Sequence[str] = QUICK_START,
        release: str = "kafka",
        plugins: Sequence[Path] = (),
        controller_port: int | None = None,
        cluster_id: str | None = None,
        far: bool = False,
    ) -> None:
        self._java = java_command(jvm, jars(release), *plugins)
        self.nodes = [self]
        super().__init__("kafka")
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        protocols |= {"FAR": "PLAINTEXT"} if far else {}
        self.ports = {name: free_port() for name in protocols}
        self.ports["CONTROLLER"] = controller_port or self.ports["CONTROLLER"]
        self.addresses = {name: f"{HOST}:{port}" for name, port in self.ports.items()}
        self.brokers = self.addresses["PLAINTEXT"]
        self._admin: AdminClient | None = None
        if far:
            self.far_port = free_port()
            advertised = f"PLAINTEXT://{self.brokers},FAR://{HOST}:{self.far_port}"
            properties = {"advertised.listeners": advertised, **(properties or {})}

        self._properties = write_properties(
            self.directory / "server.properties",
            {
                **SINGLE_NODE,
                "log.dirs": self.directory / "data",
                "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
                "listeners": ",".join(f"{n}://{a}" for n, a in self.addresses.items()),
                "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
                **(properties or {}),
            },
        )
        cluster = cluster_id or _new_cluster_id()
        arguments = ["-c", self._properties, f"--cluster-id={cluster}", *format_arguments]
        run([*self._java, "kafka.tools.StorageTool", "format", *arguments])

    def start(self) -> "Kafka":
        self.launch([*self._java, "kafka.Kafka", self._properties], self._answers)
        return self

    def _answers(self) -> bool:
        self._admin = None  # an old client would be backing off
        with suppress(KafkaException):
            return is_listening(self.ports["PLAINTEXT"]) and bool(self._metadata(2).brokers)
        return False

    def shut_down(self) -> None:
        """Gracefully, so that it hands over what it leads."""
        self.process.terminate()
        self.process.wait(120)

    def await_replicas(self) -> None:
        """Until all are in sync."""

        def in_sync() -> bool:
            topics = self._metadata().topics.values()
            return all(
                len(p.isrs) == len(p.replicas) for t in topics for p in t.partitions.values()
            )

        wait_until(in_sync, "the replicas to catch up", timeout=300)

    def restart(self) -> None:
        self.kill()
        self.start()

    def close(self) -> None:
        self._admin = None
        super().close()

    def client_options(self, options: Mapping[str, object] | None = None) -> dict[str, Any]:
        return {"bootstrap.servers": self.brokers, "log_level": 0, **(options or {})}

    @property
    def admin(self) -> AdminClient:
        if self._admin is None:
            self._admin = AdminClient(self.client_options())
        return self._admin

    def producer(self, options: Mapping[str, object] | None = None) -> Producer:
        return Producer(self.client_options({"partitioner": "murmur2_random", **(options or {})}))

    def consumer(self, options: Mapping[str, object] | None = None) -> Consumer:
        """read_committed, unless `options` say otherwise."""
        defaults = {"group.id": "rig", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return Consumer(self.client_options({**defaults, **(options or {})}))

    @staticmethod
    def unique(prefix: str = "s") -> str:
        """A name for a stream or topic that no other test of this run has."""
        return f"{prefix}{next(_numbers)}"

    def _metadata(self, timeout: float = 30) -> Any:
        return self.admin.list_topics(timeout=timeout)

    def topics(self) -> dict[str, int]:
        """Each topic's number of partitions."""
        return {name: len(topic.partitions) for name, topic in self._metadata().topics.items()}

    def create_topic(
        self,
        topic: str,
        partitions: int = 1,
        config: Mapping[str, str] | None = None,
        replicas: int | None = None,
    ) -> None:
        request = NewTopic(
            topic, partitions, replicas or len(self.nodes), config=dict(config or {})
        )
        self.admin.create_topics([request])[topic].result()
        self.end_offsets(topic)

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.topics(), f"topic {topic} to go")

    def end_offsets(self, topic: str, committed: bool = False) -> list[int]:
        """High watermarks, or last stable offsets.  Waits for the topic to have its leaders."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED

        def ask() -> list[int]:
            with suppress(KafkaException, KeyError):
                partitions = [TopicPartition(topic, n) for n in range(self.topics()[topic])]
                request = {partition: OffsetSpec.latest() for partition in partitions}
                answers = self.admin.list_offsets(request, isolation_level=level)
                return [answers[partition].result().offset for partition in partitions]
            return []

        return wait_until(ask, f"topic {topic}")

    def settle(self, topic: str, timeout: float = 10) -> None:
        """Allows open transactions time to end: readers see a commit after its producer does."""
        ends = self.end_offsets(topic)
        with suppress(TimeoutError):
            wait_until(
                lambda: all(a >= b for a, b in zip(self.end_offsets(topic, True), ends)),
                timeout=timeout,
            )

    def messages(self, topic: str, committed: bool = True, settle: float = 10) -> Iterator[Message]:
        """What a reader gets from the start of a topic to its present end."""
        if committed:
            self.settle(topic, settle)
        partitions = range(len(self.end_offsets(topic)))
        return self.messages_from({(topic, n): OFFSET_BEGINNING for n in partitions}, committed)

    def messages_from(
        self, offsets: Mapping[tuple[str, int], int], committed: bool = True
    ) -> Iterator[Message]:
        """The same from an offset for each (topic, partition)."""
        options = {
            "isolation.level": "read_committed" if committed else "read_uncommitted",
            "enable.partition.eof": True,
            "fetch.queue.backoff.ms": 10,
        }
        unfinished = set(offsets)
        with closing(self.consumer(options)) as consumer:
            consumer.assign([TopicPartition(*where, offset) for where, offset in offsets.items()])
            heard = time.monotonic()
            while unfinished:
                assert time.monotonic() - heard < 60, f"reading {unfinished} has stalled"
                for message in consumer.consume(10000, 0.02):
                    heard = time.monotonic()
                    if not message.error():
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard((message.topic(), message.partition()))
                    else:
                        raise KafkaException(message.error())

    def read(self, topic: str, committed: bool = True, settle: float = 10) -> list[Record]:
        """messages() as records, by partition and offset."""
        records = map(_record, self.messages(topic, committed, settle))
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def codecs(self, topic: str) -> set[str]:
        """Those of the batches in partition 0, from the broker's files."""
        names = ["none", "gzip", "snappy", "lz4", "zstd"]
        return {names[head[2] & 7] for head in self._batches(topic) if not head[2] & IS_MARKER}

    def _batches(self, topic: str) -> Iterator[tuple[int, ...]]:
        segments = sorted((self.directory / "data" / f"{topic}-0").glob("*.log"))
        log, at = b"".join(segment.read_bytes() for segment in segments), 0
        while at < len(log):
            head = BATCH_HEAD.unpack_from(log, at)
            at += 12 + head[1]
            yield head

    def java_client(self, *arguments: str) -> str:
        """Runs programs/Client.java, and returns its output."""
        command = java_command(QUICK_START, jars("kafka"), classes("kafka", "Client"))
        return run([*command, "Client", self.brokers, *arguments]).stdout

    def transactions(self, topic: str) -> list[list[int]]:
        """The offsets of each ended transaction in partition 0, from the broker's files.

        No client tells them.  Nor do the gaps that markers leave: the broker writes those
        after it has answered the commit, so another producer's records may come first.
        """
        self.settle(topic)
        unended: dict[int, list[int]] = {}
        ended = []
        for first, _, attributes, more, producer in self._batches(topic):
            if not attributes & IS_MARKER:
                unended.setdefault(producer, []).extend(range(first, first + more + 1))
            elif producer in unended:
                ended.append(unended.pop(producer))
        return sorted(ended)


class ThreeBrokers(Kafka):
    """The first of `nodes`, which starts and closes all.  Topics have three replicas."""

    def __init__(
        self,
        properties: Mapping[str, object] | None = None,
        jvm: Sequence[str] = QUICK_START,
        far: bool = False,
    ) -> None:
        ports, cluster = [free_port() for _ in range(3)], _new_cluster_id()
        voters = ",".join(f"{n}@{HOST}:{port}" for n, port in enumerate(ports, 1))
        shared = {
            "controller.quorum.voters": voters,
            "default.replication.factor": 3,
            "min.insync.replicas": 2,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.num.partitions": 6,
            "transaction.state.log.min.isr": 2,
            "replica.lag.time.max.ms": 5000,
            "leader.imbalance.check.interval.seconds": 10,
            **(properties or {}),
        }

        def node(n: int) -> dict[str, Any]:
            return {
                "properties": {**shared, "node.id": n},
                "far": far,
                "controller_port": ports[n - 1],
                "cluster_id": cluster,
            }

        super().__init__(jvm=jvm, **node(1))
        self.nodes += [Kafka(jvm=jvm, **node(n)) for n in (2, 3)]
        self.brokers = ",".join(each.addresses["PLAINTEXT"] for each in self.nodes)

    def start(self) -> "Kafka":
        """None is ready before a second one runs."""
        for node in self.nodes:
            if not node.running:
                node.launch([*node._java, "kafka.Kafka", node._properties], lambda: True)
        wait_until(lambda: self._answers() and len(self._metadata().brokers) == 3, timeout=300)
        return self

    def leader(self, topic: str, partition: int = 0) -> Kafka:
        def ask() -> int:
            return max(self._metadata().topics[topic].partitions[partition].leader, 0)

        return self.nodes[wait_until(ask, f"a leader of {topic}") - 1]

    def close(self) -> None:
        for node in self.nodes[1:]:
            node.close()
        super().close()


def _new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def _record(message: Message) -> Record:
    headers = {
        name: None if value is None else value.decode(errors="backslashreplace")
        for name, value in message.headers() or []
    }
    return Record(message.partition(), message.offset(), message.key(), message.value(), headers)
