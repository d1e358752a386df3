"""The faults.  Each strikes on entering its `with`, and is mended on leaving it."""

import os
import random
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass

from rig import Kafka, Server, wait_until
from rig.relay import END_TRANSACTION, FETCH, PRODUCE, Relay, Side
from rig.server import await_failover_readiness

from .bank import Bank


@dataclass(frozen=True)
class Victim:
    """`pick` chooses among workers or changelogs, whichever there are when the fault strikes."""

    bank: Bank
    kafka: Kafka
    relay: Relay
    pick: int

    def one_of(self, query: str) -> object:
        found = wait_until(lambda: self.bank.db.column(query), query, timeout=120)
        return found[self.pick % len(found)]

    def worker(self) -> int:
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^cdc' ORDER BY backend_type"
        return int(str(self.one_of(query)))

    def topic(self) -> str:
        topics = sorted(name for name in self.kafka.topics() if name.startswith("chaos"))
        return topics[self.pick % len(topics)]

    def broker(self) -> Kafka:
        """Each of three is a leader and a coordinator."""
        return self.kafka.nodes[self.pick % len(self.kafka.nodes)]

    def changelog(self) -> str:
        return str(self.one_of("SELECT changelog FROM cdc.changelog_list() ORDER BY 1"))


Fault = Callable[[Victim], AbstractContextManager[None]]


@contextmanager
def pause(victim: Victim) -> Iterator[None]:
    changelog = victim.changelog()
    victim.bank.db.sql("SELECT cdc.changelog_pause(changelog => %s)", changelog)
    yield
    victim.bank.db.sql("SELECT cdc.changelog_resume(changelog => %s)", changelog)


@contextmanager
def resync(victim: Victim) -> Iterator[None]:
    changelog = victim.changelog()
    victim.bank.db.sql("SELECT cdc.changelog_resync(changelog => %s)", changelog)
    victim.bank.resyncs[changelog] += 1
    yield


@contextmanager
def cut_connections(victim: Victim) -> Iterator[None]:
    """Those between the servers, in whichever direction."""
    db = victim.bank.db
    query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'cdc'"
    for conninfo in [db.conninfo, *filter(None, db.column("SELECT conninfo FROM cdc.gateway"))]:
        db.psql(query, "-d", conninfo)
    yield


@contextmanager
def freeze_broker(victim: Victim) -> Iterator[None]:
    victim.broker().freeze()
    yield
    victim.broker().thaw()


@contextmanager
def kill_broker(victim: Victim) -> Iterator[None]:
    victim.broker().kill()
    yield
    victim.kafka.start()


@contextmanager
def rolling_restart(victim: Victim) -> Iterator[None]:
    yield
    for node in victim.kafka.nodes:
        victim.kafka.await_replicas()
        node.shut_down()
        victim.kafka.start()


@contextmanager
def reassign(victim: Victim) -> Iterator[None]:
    """A partition loses a replica, and gets it back with another leader."""
    ids = [str(n + 1) for n in range(len(victim.kafka.nodes))]
    ids = ids[victim.pick % len(ids) :] + ids[: victim.pick % len(ids)]
    victim.kafka.java_client("reassign", victim.topic(), *ids[:2])
    yield
    victim.kafka.java_client("reassign", victim.topic(), *reversed(ids))


@contextmanager
def quota(victim: Victim) -> Iterator[None]:
    victim.kafka.java_client("quota", "2000")
    yield
    victim.kafka.java_client("quota")


def withheld(name: str, side: Side, cut: bool) -> Fault:
    """A request that is held back reaches the broker in the end, even after a cut."""

    @contextmanager
    def fault(victim: Victim) -> Iterator[None]:
        kind = [PRODUCE, PRODUCE, END_TRANSACTION, END_TRANSACTION, FETCH][victim.pick % 5]
        trap = victim.relay.withhold(kind, side, cut)
        yield
        trap.release()

    fault.__name__ = name
    return fault


@contextmanager
def cut_brokers(victim: Victim) -> Iterator[None]:
    victim.relay.cut()
    yield


@contextmanager
def promote(victim: Victim) -> Iterator[None]:
    """A switchover, after which the standby's data directory takes the primary's place."""
    db = victim.bank.db
    primary = db.server
    with Server({"hot_standby_feedback": "on"}, like=primary) as standby:
        standby.follow(primary)
        await_failover_readiness(primary, standby.start(), db.name)
        # Only a standby that is connected gets the rest of the WAL at a shutdown.
        primary.admin.wait_for("SELECT bool_or(state = 'streaming') FROM pg_stat_replication")
        primary.stop()
        standby.promote()
        standby.stop()
        standby.check_log()
        shutil.rmtree(primary.data)
        standby.data.rename(primary.data)
    primary.configure({"port": primary.port})
    primary.start()
    yield


@contextmanager
def terminate_worker(victim: Victim) -> Iterator[None]:
    victim.bank.db.sql("SELECT pg_terminate_backend(%s)", victim.worker())
    yield


@contextmanager
def kill_worker(victim: Victim) -> Iterator[None]:
    with suppress(ProcessLookupError):  # the task worker comes and goes
        victim.bank.db.server.kill_backend(victim.worker())
    yield


@contextmanager
def freeze_worker(victim: Victim) -> Iterator[None]:
    with suppress(ProcessLookupError):
        os.kill(victim.worker(), signal.SIGSTOP)
    yield
    victim.bank.db.server.thaw()


@contextmanager
def freeze_server(victim: Victim) -> Iterator[None]:
    victim.bank.db.server.freeze()
    yield
    victim.bank.db.server.thaw()


@contextmanager
def crash_server(victim: Victim) -> Iterator[None]:
    victim.bank.db.server.crash()
    yield


@contextmanager
def restart_server(victim: Victim) -> Iterator[None]:
    victim.bank.db.server.restart()
    yield


@contextmanager
def switch_off(victim: Victim) -> Iterator[None]:
    victim.bank.db.server.set({"cdc.enabled": "off"})
    yield
    victim.bank.db.server.set({"cdc.enabled": None})


# A round takes at most one fault from each group, with the chance given, and they overlap.
# The first group needs a server that answers, so it strikes first and is mended last.
GROUPS: list[tuple[float, list[Fault]]] = [
    (0.6, [pause, pause, resync, cut_connections]),
    (
        0.8,
        [cut_brokers]
        + [
            withheld("delay_request", "request", cut=False),
            withheld("delay_answer", "answer", cut=False),
            withheld("deliver_request_late", "request", cut=True),
            withheld("cut_answer", "answer", cut=True),
        ]
        * 2,
    ),
    (0.2, [freeze_broker] * 8 + [kill_broker, reassign, quota] * 3 + [rolling_restart]),
    (
        0.7,
        [kill_worker, terminate_worker, freeze_worker] * 6
        + [crash_server, restart_server, freeze_server, switch_off] * 3
        + [promote],
    ),
]


def strike(
    count: int,
    seed: int,
    banks: Sequence[Bank],
    kafka: Kafka,
    relay: Relay,
    say: Callable[[str], object],
) -> None:
    """Runs `count` faults.  The seed fixes which, on what and for how long; not the races."""
    chance = random.Random(seed)
    done = 0
    while done < count:
        faults = [chance.choice(group) for odds, group in GROUPS if chance.random() < odds]
        # The first bank has most of the changelogs.
        bank = banks[0] if chance.random() < 0.75 else chance.choice(banks)
        with ExitStack() as stack:
            for fault in faults[: count - done]:
                done += 1
                say(f"{time.strftime('%T')} fault {done}: {fault.__name__}, {bank.schema}")
                stack.enter_context(fault(Victim(bank, kafka, relay, chance.randrange(1000))))
                time.sleep(chance.uniform(0, 0.2))
            # Now and then for long enough that a destination is given up for dead.
            time.sleep(8 if chance.random() < 0.03 else chance.uniform(0, 0.6))
        time.sleep(chance.uniform(0, 1))
        assert " is lost: " not in bank.db.server.log(), f"{bank.schema} has lost a changelog"
