"""Giving a consumer the records of a Kafka topic again, with its partitions far apart."""

from collections.abc import Sequence

from confluent_kafka import Message

from .database import Database
from .kafka import Kafka


def change_keys_around_a_truncate(db: Database) -> None:
    """In table `source (id, body)`, with values that are stored out of line."""
    fill = """INSERT INTO source SELECT g, g || string_agg(md5(h::text), '')
              FROM generate_series(%s::int, %s) g, generate_series(1, 300) h GROUP BY g"""
    db.sql(fill, 1, 12)
    db.sql("UPDATE source SET id = -id")
    db.sql("TRUNCATE source")
    db.sql(fill, 7, 24)
    db.sql("DELETE FROM source WHERE id > 18")
    db.sql("UPDATE source SET body = body || 'later' WHERE id % 2 = 0")
    db.sql("UPDATE source SET id = id + 12")
    db.sql("UPDATE source SET id = id - 12 WHERE id % 3 = 0")


def await_rest(db: Database, target: str = "live") -> None:
    """Until the consumer has applied all that it can."""
    db.wait_for(
        """SELECT lag = 0 OR state <> 'running' FROM cdc.consumer_list()
           WHERE target::regclass = %s::regclass""",
        target,
    )


def deliver_by_partition(
    db: Database, kafka: Kafka, messages: Sequence[Message], topic: str, partitions: Sequence[int]
) -> None:
    """Each partition gets its records only once `live` has what it can take of those before."""
    producer = kafka.producer()
    for partition in partitions:
        for message in messages:
            if message.partition() == partition:
                producer.produce(
                    topic,
                    message.value(),
                    message.key(),
                    partition,
                    headers=message.headers(),
                    timestamp=message.timestamp()[1],
                )
        assert producer.flush(30) == 0
        if partition != partitions[-1]:
            db.sql("SELECT cdc.consumer_resume('live')")  # Forgets an earlier wait.
            await_rest(db)
    db.flush()
