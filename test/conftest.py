"""Fixtures for every suite.  docs/testing.md describes them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
from hypothesis import HealthCheck, settings

from rig import Connect, Database, Kafka, Registry, Server
from rig.process import Service
from rig.relay import Relay
from rig.server import Settings

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("repeatable")

# The services that a test uses, each with the length of its log when the test began.
WATCHED = pytest.StashKey[list[tuple[Service, int]]]()

Watch = Callable[[Service], int]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    if report.failed:
        for service, since in item.stash.get(WATCHED, []):
            if service.log_path.exists():
                lines = service.log(since).splitlines()[-60:]
                report.sections.append((f"log of {service.name}", "\n".join(lines)))
    return report


@pytest.fixture
def watch(request: pytest.FixtureRequest) -> Watch:
    """watch(service) shows its log, from here on, if the test fails."""

    def add(service: Service) -> int:
        since = service.log_position()
        request.node.stash.setdefault(WATCHED, []).append((service, since))
        return since

    return add


@pytest.fixture(scope="session")
def shared_server() -> Iterator[Server]:
    with Server() as server:
        yield server.start()


@pytest.fixture
def server(shared_server: Server, watch: Watch) -> Iterator[Server]:
    """The shared server.  Databases, roles, slots and ALTER SYSTEM are undone afterwards."""
    since = watch(shared_server)
    shared_server.expect_crash = False
    yield shared_server
    shared_server.reset()
    shared_server.check_log(since)


@pytest.fixture
def db(server: Server) -> Iterator[Database]:
    """A new database with the extension."""
    with server.create_database() as database:
        yield database


@pytest.fixture
def stream(db: Database) -> None:
    """The local stream `s`."""
    db.sql("SELECT cdc.stream_create('s')")


@pytest.fixture
def pair(db: Database) -> Iterator[tuple[Database, Database]]:
    """Two more sessions in `db`."""
    with db.session() as first, db.session() as second:
        for session in (first, second):
            session.sql("SET statement_timeout = '20s'")
        yield first, second


@pytest.fixture
def new_server(watch: Watch) -> Iterator[Callable[..., Server]]:
    """Starts private servers.  Takes the arguments of Server, and `standby_of` and `start`."""
    with ExitStack() as stack:

        def create(
            settings: Settings | None = None,
            *,
            standby_of: Server | None = None,
            start: bool = True,
            **options: Any,
        ) -> Server:
            server = stack.enter_context(Server(settings, **{"like": standby_of, **options}))
            stack.callback(server.check_log)
            watch(server)
            if standby_of:
                server.follow(standby_of)
            return server.start() if start else server

        yield create


@pytest.fixture(scope="session")
def shared_kafka() -> Iterator[Kafka]:
    with Kafka() as kafka:
        yield kafka


@pytest.fixture
def kafka(shared_kafka: Kafka, watch: Watch) -> Kafka:
    """The shared broker, running whatever the last test did to it.  Its topics stay."""
    watch(shared_kafka)
    shared_kafka.revive()
    return shared_kafka


@pytest.fixture
def relay(kafka: Kafka) -> Iterator[Relay]:
    with Relay(kafka) as relay:
        yield relay


@pytest.fixture(scope="session")
def shared_registry() -> Iterator[Registry]:
    with Registry() as registry:
        yield registry


@pytest.fixture
def registry(shared_registry: Registry, watch: Watch) -> Registry:
    """The shared schema registry."""
    watch(shared_registry)
    shared_registry.revive()
    return shared_registry


@pytest.fixture(scope="session")
def shared_connect(shared_kafka: Kafka) -> Iterator[Connect]:
    with Connect(shared_kafka) as connect:
        yield connect


@pytest.fixture
def connect(
    shared_connect: Connect, kafka: Kafka, server: Server, watch: Watch
) -> Iterator[Connect]:
    """Kafka Connect with Debezium.  Connectors go before the test's databases do."""
    watch(shared_connect)
    shared_connect.revive()
    yield shared_connect
    for name in list(shared_connect.sources):
        shared_connect.remove(name)
