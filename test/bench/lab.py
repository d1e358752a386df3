"""The server and broker that all cases share, and the figures that they record."""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rig import Database, Kafka, Server, installation

HERE = Path(__file__).parent

# Commits are durable, and no checkpoint or vacuum starts in the middle of a measurement.
SERVER_SETTINGS = {
    "fsync": "on",
    "shared_buffers": "2GB",
    "max_wal_size": "32GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
    "wal_sender_timeout": 0,
    "wal_retrieve_retry_interval": "100ms",
    "output_plugin_libraries": "pgoutput, cdc, nothing",
}
BROKER_JVM = ["-Xmx2g", "-XX:+UseParallelGC"]
BROKER_PROPERTIES = {"broker.session.timeout.ms": 600000, "log.index.size.max.bytes": 1 << 20}


@dataclass
class Measure:
    """One quantity, with each contender's samples of it.  Less is better."""

    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])


@dataclass
class Lab:
    server: Server
    kafka: Kafka
    rows: int
    repeats: int
    seconds: int
    with_debezium: bool
    brokers: str  # as the contenders reach them
    measures: dict[str, Measure] = field(default_factory=dict)

    def record(self, measure: str, contender: str, value: float, unit: str = "s") -> None:
        samples = self.measures.setdefault(measure, Measure(unit)).samples
        samples.setdefault(contender, []).append(value)
        print(f"  {measure}, {contender}: {value:.3f} {unit}", file=sys.stderr)

    @contextmanager
    def database(self) -> Iterator[Database]:
        """A database with an empty orders table.  Nothing that it starts outlasts it."""
        with self.server.create_database() as db:
            write_orders(db, 0)
            yield db
        self.server.reset()
        self.server.check_log()


def write_orders(db: Database, rows: int) -> None:
    script = "SET synchronous_commit = off;\n" + (HERE / "orders.sql").read_text()
    db.psql(script, "-v", f"batches={rows // 1000}")
    flush_wal(db)


def flush_wal(db: Database) -> None:
    db.sql("SELECT pg_logical_emit_message(true, 'bench', '')")


@contextmanager
def open_lab(rows: int, repeats: int, seconds: int, with_debezium: bool) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as build:
        shutil.copytree(HERE / "nothing", build, dirs_exist_ok=True)
        installation().install(Path(build))
    with (
        Server(SERVER_SETTINGS) as server,
        Kafka(BROKER_PROPERTIES, jvm=BROKER_JVM, far=True) as kafka,
    ):
        yield Lab(
            server.start(), kafka.start(), rows, repeats, seconds, with_debezium, kafka.brokers
        )
