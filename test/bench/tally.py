"""Watches records arrive at the broker, and counts them there."""

import time
from collections.abc import Iterable
from contextlib import suppress

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from rig import Kafka, wait_until

POLL_SECONDS = 0.02
QUIET_SECONDS = 0.7
STALL_SECONDS = 300


class Tally:
    """What read_committed readers of some topics can see, from now on."""

    def __init__(self, kafka: Kafka, topics: Iterable[str]) -> None:
        wanted = set(topics)
        wait_until(lambda: wanted <= kafka.topics().keys(), "the topics", STALL_SECONDS)
        self._kafka = kafka
        self._partitions = [
            TopicPartition(topic, number)
            for topic, count in kafka.topics().items()
            if topic in wanted
            for number in range(count)
        ]
        self.start = wait_until(self._offsets_once_led, "the topics' leaders", STALL_SECONDS)

    def _offsets_once_led(self) -> dict[tuple[str, int], int]:
        """A new topic is listed before its broker serves it."""
        with suppress(KafkaException):
            return self._offsets()
        return {}

    def _offsets(self) -> dict[tuple[str, int], int]:
        answers = self._kafka.admin.list_offsets(
            {partition: OffsetSpec.latest() for partition in self._partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
        )
        return {(p.topic, p.partition): answer.result().offset for p, answer in answers.items()}

    def arrival(self, records: int, quiet: float = QUIET_SECONDS) -> float:
        """When the last of `records` arrived, on the monotonic clock.

        Commit markers take offsets too, so the end is where the offsets then stay.
        """
        goal = sum(self.start.values()) + records
        last, changed = None, time.monotonic()
        while True:
            total, now = sum(self._offsets().values()), time.monotonic()
            if total != last:
                last, changed = total, now
            if total >= goal and now - changed >= quiet:
                return changed
            assert now - changed < STALL_SECONDS, f"{goal - total} records never arrived"
            time.sleep(POLL_SECONDS)

    def verify(self, records: int) -> int:
        """Reads the records back, and returns the size of their values."""
        count = size = 0
        for message in self._kafka.messages_from(self.start):
            count += 1
            size += len(message)
        assert count == records, f"the broker has {count} records and not {records}"
        return size
