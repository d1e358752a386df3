"""Cases with an application at work: how late records are, and what capture costs it."""

import json
import re
import statistics
import subprocess
import time
from contextlib import closing

from confluent_kafka import TopicPartition

from rig import Database

from .backlogs import drain_orders
from .contenders import (
    AT_LEAST_ONCE,
    DEBEZIUM_LATENCY,
    EXACTLY_ONCE,
    Cdc,
    Contender,
    debezium,
)
from .lab import Lab

RATE = 1000
PING = "INSERT INTO pings DEFAULT VALUES"
PGBENCH_TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers"]


def delays(contender: Contender, seconds: int, ping: str = PING, rate: int = RATE) -> list[float]:
    """Milliseconds from each commit to a read_committed consumer."""
    script = contender.lab.server.directory / "ping.sql"
    script.write_text(ping)
    clients, count = 4, rate * seconds
    load = ["-n", "-Mprepared", f"-c{clients}", f"-R{rate}", f"-t{count // clients}", "-f", script]

    contender.quiesce()
    starts = contender.tally().start
    arrivals: list[tuple[float, bytes]] = []
    with closing(contender.lab.kafka.consumer({"fetch.wait.max.ms": 100})) as consumer:
        consumer.assign([TopicPartition(*where, offset) for where, offset in starts.items()])
        consumer.poll(0.3 + len(starts) / 500)  # it connects meanwhile
        pgbench = contender.db.spawn("pgbench", *load, stdout=subprocess.DEVNULL)
        while len(arrivals) < count:
            message = consumer.poll(60)
            assert message is not None and not message.error()
            arrivals.append((time.time(), message.value()))
        assert pgbench.wait() == 0
    return [(at - json.loads(value)["after"]["sent"]) * 1000 for at, value in arrivals]


def measure_latency(contender: Contender, delivery: str) -> None:
    lab = contender.lab
    drain_orders([contender], max(lab.rows // 20000, 1) * 1000)  # warms up the JVMs
    delays(contender, lab.seconds * 5)
    for _ in range(lab.repeats):
        percentiles = statistics.quantiles(delays(contender, lab.seconds), n=100)
        for rank in (50, 99):
            lab.record(f"latency p{rank}, {delivery}", contender.name, percentiles[rank - 1], "ms")


def latency(lab: Lab) -> None:
    tables = ["orders", "pings"]
    create = """CREATE TABLE pings (
        id bigserial PRIMARY KEY, sent float8 DEFAULT extract(epoch FROM clock_timestamp()))"""
    for delivery in (EXACTLY_ONCE, AT_LEAST_ONCE):
        with lab.database() as db:
            db.sql(create)
            measure_latency(Cdc(lab, db, tables, delivery).start(), delivery)
        if lab.with_debezium:
            with lab.database() as db:
                db.sql(create)
                with debezium(lab, db, tables, delivery, DEBEZIUM_LATENCY) as contender:
                    measure_latency(contender, delivery)


def run_pgbench(db: Database, seconds: int) -> tuple[int, float]:
    """The number of transactions, and how many that is a second."""
    report = db.run("pgbench", "-n", "-Mprepared", "-c4", f"-T{seconds}").stdout
    found = re.search(r"actually processed: (\d+).*tps = ([\d.]+)", report, re.DOTALL)
    assert found, report
    return int(found[1]), float(found[2])


def measure_loss(contender: Contender) -> None:
    """Runs with the contender at work alternate with runs in which it is held."""
    lab, db = contender.lab, contender.db
    # A difference of two rates is noisier than either, so it takes more samples.
    for repeat in range(-1, lab.repeats * 2 + 1):
        contender.hold()
        transactions, alone = run_pgbench(db, lab.seconds)
        contender.drain(transactions * len(PGBENCH_TABLES))

        tally = contender.tally()
        transactions, captured = run_pgbench(db, lab.seconds)
        tally.arrival(transactions * len(PGBENCH_TABLES))
        tally.verify(transactions * len(PGBENCH_TABLES))
        if repeat >= 0:  # the first is a warm-up
            lab.record("pgbench throughput lost", contender.name, 100 * (1 - captured / alone), "%")


def pgbench(lab: Lab) -> None:
    initialise = ["-i", "-q", f"-s{max(lab.rows // 100000, 1)}"]
    with lab.database() as db:
        db.run("pgbench", *initialise)
        measure_loss(Cdc(lab, db, PGBENCH_TABLES).start())
    if lab.with_debezium:
        with lab.database() as db:
            db.run("pgbench", *initialise)
            with debezium(lab, db, PGBENCH_TABLES) as contender:
                measure_loss(contender)
