"""Captures pgbench's tables in a throwaway server, and shows that each topic gives its table."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from rig import Database, Kafka, Record, Server, replay
from rig.console import PASSWORD, Console

KEYED = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers"]
HISTORY = "pgbench_history"
HISTORY_COLUMNS = ["tid", "bid", "aid", "delta"]
PAUSED = "pgbench_tellers"
LIST = "SELECT changelog, state, records_sent, records_pending FROM cdc.changelog_list() ORDER BY 1"

Reader = Callable[[str], list[Record]]


def say(text: str) -> None:
    print(f"\n-- {text}", flush=True)


def show(db: Database, *statements: str) -> None:
    for statement in statements:
        print(f"demo=# {statement};")
        quiet = ["--tuples-only", "--no-align"] if statement.startswith("SELECT cdc.") else []
        done = db.run("psql", "-Xq", *quiet, "-c", statement)
        if output := (done.stderr + done.stdout).strip("\n"):
            print(output, flush=True)


def read_with_kcat(kafka: Kafka, topic: str) -> list[Record]:
    command = ["kcat", "-C", "-b", kafka.brokers, "-t", topic, "-e", "-q"]
    print("$", *command)
    kafka.settle(topic)
    fields = ["-f", r"%p\t%o\t%k\t%s\n"]
    lines = subprocess.run([*command, *fields], check=True, stdout=subprocess.PIPE).stdout
    return [
        Record(int(partition), int(offset), key or None, value, {})
        for partition, offset, key, value in (line.split(b"\t") for line in lines.splitlines())
    ]


def wait_for_more(db: Database, counter: str, table: str) -> None:
    query = f"SELECT {counter} FROM cdc.changelog_list(%s)"
    db.wait_for(f"SELECT ({query}) > %s", table, db.value(query, table) + 500)


def capture_under_load(db: Database) -> None:
    say("pgbench is running.  Capture its tables: existing rows first, then every change.")
    load = db.spawn("pgbench", "-n", "-c2", "-R500", "-T3600", stdout=subprocess.DEVNULL)
    show(db, *(f"SELECT cdc.changelog_add('{table}', 'bank')" for table in [*KEYED, HISTORY]))
    wait_for_more(db, "records_sent", PAUSED)

    say("Pause one.  Its changes wait in its bucket while the others go on.")
    show(db, f"SELECT cdc.changelog_pause('{PAUSED}')")
    wait_for_more(db, "records_pending", PAUSED)
    show(db, LIST)

    say("Resume it, stop pgbench, and wait until everything is delivered.")
    show(db, f"SELECT cdc.changelog_resume('{PAUSED}')")
    wait_for_more(db, "records_sent", HISTORY)
    load.terminate()
    load.wait()
    db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'")
    show(db, "SELECT cdc.flush()", LIST)


def gives_its_table(db: Database, table: str, records: list[Record]) -> bool:
    if table in KEYED:
        return replay(records) == db.table(table)
    inserted = [tuple(r.json["after"][column] for column in HISTORY_COLUMNS) for r in records]
    return sorted(inserted) == sorted(db.rows(f"SELECT {', '.join(HISTORY_COLUMNS)} FROM {table}"))


def compare(db: Database, read: Reader) -> bool:
    say("Read each topic from its start.")
    topics = {table: read(table) for table in [*KEYED, HISTORY]}
    print(f"The first and the last two records of {PAUSED}:")
    for record in [topics[PAUSED][0], *topics[PAUSED][-2:]]:
        print(json.dumps(record.key_json), json.dumps(record.json))

    say("Replay each topic, and compare the result with its table.")
    results = {table: gives_its_table(db, table, records) for table, records in topics.items()}
    for table, equal in results.items():
        rows = db.value(f"SELECT count(*) FROM {table}")
        verdict = "replay equals the table" if equal else "REPLAY DIFFERS FROM THE TABLE"
        print(f"{table:<17}{len(topics[table]):>8,} records{rows:>9,} rows   {verdict}")
    return all(results.values())


def keep_running(db: Database) -> None:
    with Console(db) as console, suppress(KeyboardInterrupt):
        console.create_login("demo", "SUPERUSER")
        console.start()
        say(f"The console is at {console.url}/ (user demo, password {PASSWORD}).  Ctrl-C ends it.")
        db.spawn("pgbench", "-n", "-c2", "-R200", "-T86400", stdout=subprocess.DEVNULL).wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="keep the topics on Apache Kafka")
    parser.add_argument("--console", action="store_true", help="keep running, with cdc-console")
    arguments = parser.parse_args()
    use_kafka = arguments.kafka

    with ExitStack() as stack:
        say("Build cdc, and start a throwaway server with it.")
        server = stack.enter_context(Server()).start()
        db = server.create_database("demo", extension=False)
        db.run("pgbench", "-i", "-q")
        show(db, "CREATE EXTENSION cdc")

        gateway = ""
        if use_kafka:
            say("Start a throwaway Kafka broker.")
            kafka = stack.enter_context(Kafka()).start()
            show(db, f"SELECT cdc.gateway_create('kafka', brokers => '{kafka.brokers}')")
            gateway = ", gateway => 'kafka'"
        show(db, f"SELECT cdc.stream_create('bank', default_partitions => 3{gateway})")

        def read(table: str) -> list[Record]:
            if use_kafka:
                return read_with_kcat(kafka, f"bank.public.{table}")
            return db.read(f"bank:public.{table}")

        capture_under_load(db)
        equal = compare(db, read)
        server.check_log()
        if arguments.console:
            keep_running(db)
    return 0 if equal else 1


if __name__ == "__main__":
    sys.exit(main())
