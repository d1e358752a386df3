"""200 tables of three partitions, with the brokers at a distance."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from rig import Database
from rig.kafka import ThreeBrokers

from .contenders import DEBEZIUM_LATENCY, Cdc, Contender, Debezium, debezium
from .distance import Distance, at_a_distance
from .lab import BROKER_JVM, BROKER_PROPERTIES, Lab, flush_wal
from .live import delays
from .tally import Tally

TABLES = [f"t{n}" for n in range(200)]
ROWS_PER_TRANSACTION = 10
RATE = 500
PING = f"\\set n random(0, {len(TABLES) - 1})\nSELECT ping(:n)"
ROUND_TRIPS_MS = (0, 2, 20)
CLUSTER_ROUND_TRIP_MS = 2

# Three new JVMs take this long to compile their code.  Until then, that is what latency shows.
CLUSTER_WARM_UP_SECONDS = 120


def shape(round_trip_ms: int, brokers: int = 1) -> str:
    return f"200 tables, {round_trip_ms} ms" + (", three brokers" if brokers > 1 else "")


def create_tables(db: Database) -> None:
    for table in [*TABLES, "last"]:
        db.sql(f"""CREATE TABLE {table} (
            id bigserial PRIMARY KEY, amount numeric(12, 2), note text,
            sent float8 DEFAULT extract(epoch FROM clock_timestamp()))""")
    db.sql("""CREATE FUNCTION ping(n int, count int DEFAULT 1) RETURNS void LANGUAGE plpgsql AS $$
              BEGIN
                  EXECUTE format('INSERT INTO t%s (amount, note) SELECT g, md5(random()::text)
                                  FROM generate_series(1, %s) g', n, count);
              END $$""")


def drain_tables(contender: Contender, rows: int) -> float:
    """The tables get transactions in turn.

    To poll 600 partitions would take the broker's time, so a last row goes to a table of its own.
    Both contenders commit in the order of the WAL.
    """
    db, transactions = contender.db, rows // ROWS_PER_TRANSACTION
    contender.hold()
    db.psql(f"""SET synchronous_commit = off;
        DO $$ BEGIN
            FOR n IN 1..{transactions} LOOP
                PERFORM ping(n % {len(TABLES)}, {ROWS_PER_TRANSACTION});
                COMMIT;
            END LOOP;
        END $$;
        INSERT INTO last DEFAULT VALUES""")
    flush_wal(db)
    everything = contender.tally()
    last = Tally(contender.lab.kafka, [f"{contender.prefix}.public.last"])
    start = contender.release()
    end = last.arrival(1, quiet=0)
    everything.arrival(rows + 1, quiet=0.3)
    everything.verify(rows + 1)
    return end - start


def measure(contender: Contender, distance: Distance, round_trips: Sequence[int]) -> None:
    lab, rows = contender.lab, contender.lab.rows * 3 // 10
    names = {ms: shape(ms, len(lab.kafka.nodes)) for ms in round_trips}

    distance.round_trip_ms.value = 0
    drain_tables(contender, rows)  # warms up the JVMs
    for distance.round_trip_ms.value, name in names.items():
        for _ in range(lab.repeats):
            lab.record(f"backlog, {name}", contender.name, drain_tables(contender, rows))

    if isinstance(contender, Debezium):
        contender.restart(DEBEZIUM_LATENCY)
    distance.round_trip_ms.value = 0
    warm_up = CLUSTER_WARM_UP_SECONDS if len(lab.kafka.nodes) > 1 else lab.seconds * 4
    delays(contender, warm_up, PING, RATE)
    for distance.round_trip_ms.value, name in names.items():
        for _ in range(lab.repeats):
            percentiles = statistics.quantiles(delays(contender, lab.seconds, PING, RATE), n=100)
            for rank in (50, 99):
                lab.record(f"latency p{rank}, {name}", contender.name, percentiles[rank - 1], "ms")


def compare(lab: Lab, round_trips: Sequence[int]) -> None:
    tables = [*TABLES, "last"]
    with at_a_distance(lab.kafka) as distance:
        far = replace(lab, brokers=distance.brokers)
        with lab.database() as db:
            create_tables(db)
            cdc = Cdc(far, db, tables).start()
            measure(cdc, distance, round_trips)

        # Idle partitions cost a broker time too, which Debezium would pay for.
        for answer in lab.kafka.admin.delete_topics(cdc.topics).values():
            answer.result()
        if lab.with_debezium:
            with lab.database() as db:
                create_tables(db)
                with debezium(far, db, tables) as contender:
                    measure(contender, distance, round_trips)


def tables(lab: Lab) -> None:
    compare(lab, ROUND_TRIPS_MS)


def cluster(lab: Lab) -> None:
    """Three brokers, with three replicas of which two must be in sync."""
    with ThreeBrokers(BROKER_PROPERTIES, BROKER_JVM, far=True) as kafka:
        compare(replace(lab, kafka=kafka.start()), [CLUSTER_ROUND_TRIP_MS])
