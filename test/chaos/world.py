"""Two servers and Kafka, joined in every way that cdc offers, and the verdict on them."""

from collections.abc import Callable, Iterator

import psycopg

from rig import Database, Kafka, Record, Server, wait_until
from rig.relay import Relay

from .bank import TABLES, Bank
from .checker import check
from .faults import strike

# Kafka stream: delivery
KAFKA_STREAMS = {"once": "exactly_once", "again": "at_least_once"}


class World:
    """East feeds a local stream, two on Kafka and a live table.

    Its local stream is backed up on west; both servers' local streams feed `merged` on west;
    and `shared` is multi-master between them.
    """

    def __init__(self, east: Server, west: Server, kafka: Kafka, seed: int) -> None:
        self.kafka = kafka
        self.relay = Relay(kafka)
        self.seed = seed
        self.prefix = kafka.unique("chaos")
        self.east = Bank(east.create_database(), "east", seed)
        self.west = Bank(west.create_database(), "west", seed)
        self.banks = [self.east, self.west]
        self.records = 0

        for bank in self.banks:
            bank.db.server.set({"cdc.crash_window": 0})  # or so many kills would halt a worker
            for stream in ("local", "shared"):
                bank.db.sql("SELECT cdc.stream_create(%s, 3)", stream)
                self._capture(bank, stream)
        self._connect_kafka(self.east.db)
        self._replicate(self.east.db, self.west.db)

    @staticmethod
    def _capture(bank: Bank, stream: str) -> None:
        for table in TABLES:
            bank.db.sql(
                "SELECT cdc.changelog_add(%s, %s, options => %s)",
                *(f"{bank.schema}.{table}", stream, {"copy.max.rows.per.second": 1000}),
            )

    def _connect_kafka(self, db: Database) -> None:
        for stream, delivery in KAFKA_STREAMS.items():
            db.sql(
                """SELECT cdc.gateway_create(%s, brokers => %s, delivery => %s);
                   SELECT cdc.stream_create(%s, 3, gateway => %s, topic_prefix => %s)""",
                *(stream, self.relay.brokers, delivery),
                *(stream, stream, f"{self.prefix}.{stream}."),
            )
            self._capture(self.east, stream)
        db.sql("CREATE TABLE live (LIKE east.accounts INCLUDING INDEXES)")
        db.sql("SELECT cdc.consume('once:east.accounts', 'live')")

    @staticmethod
    def _replicate(east: Database, west: Database) -> None:
        east.sql("SELECT cdc.gateway_create('west', conninfo => %s)", west.conninfo)
        west.sql("SELECT cdc.replica_autosetup('local', 'merged')")
        east.sql("SELECT cdc.replica_autosetup('local', 'merged', 'west')")
        east.sql("SELECT cdc.replica_autosetup('local', 'backup', 'west')")
        east.sql("SELECT cdc.replica_autosetup('shared', 'shared', 'west', multimaster => true)")

    def run(self, faults: int, say: Callable[[str], object] = print) -> list[str]:
        """Returns all that went wrong."""
        with self.east, self.west:
            strike(faults, self.seed, self.banks, self.kafka, self.relay, say)
        # East pulls what west captures, so west goes first.
        for bank in (self.west, self.east):
            self._recover(bank.db)
        return [*self.east.errors, *self.west.errors, *self._judge_topics(), *self._judge_copies()]

    @staticmethod
    def _recover(db: Database) -> None:
        """With no help, though back-offs may have to run out first."""
        complaint = ""

        def flushed() -> bool:
            nonlocal complaint
            try:
                db.flush("10 s")
            except psycopg.Error as error:
                complaint = str(error)
                return False
            return True

        wait_until(flushed, lambda: f"recovery: {complaint}", timeout=120)

    def _judge_topics(self) -> Iterator[str]:
        streams = [(bank, stream) for bank in self.banks for stream in ("local", "shared")]
        for bank, stream in [*streams, *((self.east, stream) for stream in KAFKA_STREAMS)]:
            for table in TABLES:
                records = self._read(bank, stream, f"{bank.schema}.{table}")
                self.records += len(records)
                repeats_allowed = KAFKA_STREAMS.get(stream) == "at_least_once"
                for problem in check(records, bank.truth(stream, table), repeats_allowed)[:5]:
                    yield f"{stream}:{bank.schema}.{table}: {problem}"

    def _read(self, bank: Bank, stream: str, topic: str) -> list[Record]:
        if stream in KAFKA_STREAMS:
            return self.kafka.read(f"{self.prefix}.{stream}.{topic}")
        return bank.db.read(f"{stream}:{topic}")

    def _judge_copies(self) -> Iterator[str]:
        east, west = self.east, self.west
        if east.db.table("live") != east.db.table("east.accounts"):
            yield "the live table differs from its source"

        everything = "SELECT * FROM cdc.topic_read(%s) ORDER BY partition, record_offset"
        for origin, stream, holder, replica in [
            (east, "local", west, "backup"),
            (east, "local", west, "merged"),
            (west, "local", west, "merged"),
            (east, "shared", west, "shared"),
            (west, "shared", east, "shared"),
        ]:
            for topic in (f"{origin.schema}.{table}" for table in TABLES):
                original = origin.db.rows(everything, f"{stream}:{topic}")
                if holder.db.rows(everything, f"{replica}:{topic}") != original:
                    yield f"{replica}:{topic} on {holder.schema} differs from its origin"
