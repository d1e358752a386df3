"""What the tests of replication and of remote streams share."""

from psycopg.conninfo import make_conninfo

from .database import Database
from .waiting import wait_until

EVERYTHING = "SELECT * FROM cdc.topic_read(%s) ORDER BY partition, record_offset"


def connect(db: Database, gateway: str, to: Database, **overrides: object) -> None:
    """A gateway to an ordinary role in the other database."""
    if not to.value("SELECT true FROM pg_roles WHERE rolname = 'courier'"):
        to.sql("CREATE ROLE courier LOGIN")
    conninfo = make_conninfo(to.conninfo, **{"user": "courier", **overrides})
    db.sql("SELECT cdc.gateway_create(%s, conninfo => %s)", gateway, conninfo)


def create(db: Database, stream: str = "metrics", partitions: int = 3) -> None:
    """A stream to produce to, on which a gateway's role has the rights that it needs."""
    db.sql("SELECT cdc.stream_create(%s, %s, is_changelog => false)", stream, partitions)
    db.sql("SELECT cdc.stream_grant(%s, 'public', '{produce, consume}')", stream)


def produce(db: Database, topic: str, count: int = 20) -> None:
    db.sql(
        """SELECT cdc.produce(%s, md5(random()::text), 'key ' || i, jsonb_build_object('n', i))
           FROM generate_series(1, %s) i""",
        *(topic, count),
    )


def assert_copied(origin: Database, topic: str, holder: Database, copy: str | None = None) -> None:
    original = origin.rows(EVERYTHING, topic)
    assert original
    assert holder.rows(EVERYTHING, copy or topic) == original


def wait_for_replica(db: Database, state: str, *texts: str) -> None:
    """Waits until some replica has this state, and each text in its last_error."""
    query = "SELECT state, coalesce(last_error, '') FROM cdc.replica_list()"
    wait_until(
        lambda: any(s == state and all(t in e for t in texts) for s, e in db.rows(query)),
        lambda: f"a replica to be {state} with {texts}: {db.rows(query)}",
    )
