"""The application: clients that move money between accounts, and keep a ledger."""

import random
import threading
from collections import Counter

import psycopg

from rig import Database

from .checker import Truth

ACCOUNTS = 3000
BUSY_ACCOUNTS = 20
CLIENTS = 2
TABLES = ("accounts", "ledger")


class Bank:
    """Its tables are in `schema`.  The clients run for the length of a `with`."""

    def __init__(self, db: Database, schema: str, seed: int) -> None:
        self.db = db
        self.schema = schema
        self.resyncs: Counter[str] = Counter()
        self.errors: list[str] = []
        self._stop = threading.Event()
        self._clients = [
            threading.Thread(target=self._work, args=[random.Random(f"{seed} {schema} {n}")])
            for n in range(CLIENTS)
        ]
        db.sql(f"""
            CREATE SCHEMA {schema};
            CREATE TABLE {schema}.accounts (
                id int PRIMARY KEY, version int NOT NULL DEFAULT 0, balance int NOT NULL DEFAULT 0);
            CREATE TABLE {schema}.ledger (
                id bigserial PRIMARY KEY, version int NOT NULL DEFAULT 0, amount int NOT NULL);
            ALTER TABLE {schema}.ledger REPLICA IDENTITY FULL;
            INSERT INTO {schema}.accounts SELECT generate_series(1, {ACCOUNTS})""")

    def __enter__(self) -> "Bank":
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self.db.server.thaw()
        for client in self._clients:
            client.join()

    def _work(self, chance: random.Random) -> None:
        with self.db.session() as session:
            while not self._stop.wait(0.02):
                try:
                    session.sql(self._transaction(chance))
                except psycopg.Error as error:
                    # Only the end of its session may keep a client from writing.
                    if error.sqlstate and not error.sqlstate.startswith("57P"):
                        self.errors.append(f"a write failed: {error.sqlstate} {error}")
                    session.close()
                    self._stop.wait(0.05)

    def _transaction(self, chance: random.Random) -> str:
        """Transfers lock their accounts in order, so they cannot deadlock."""
        among = ACCOUNTS if chance.random() < 0.5 else BUSY_ACCOUNTS
        transfers = 100 if among == ACCOUNTS and chance.random() < 0.01 else 1
        accounts = sorted(chance.sample(range(1, among + 1), 2 * transfers))
        change = f"UPDATE {self.schema}.accounts SET version = version + 1, balance = balance"
        ledger = f"{self.schema}.ledger"

        statements = ["BEGIN"]
        for payer, payee in zip(accounts[::2], accounts[1::2]):
            amount = chance.randrange(1, 1000)
            statements += [
                f"{change} - {amount} WHERE id = {payer}",
                f"{change} + {amount} WHERE id = {payee}",
                f"INSERT INTO {ledger} (amount) VALUES ({amount})",
            ]
        if chance.random() < 0.1:
            statements += ["SAVEPOINT s", f"{change} + 1 WHERE id = {payee}", "ROLLBACK TO s"]
        if chance.random() < 0.2:
            oldest = f"SELECT id FROM {ledger} ORDER BY id LIMIT 10 FOR UPDATE SKIP LOCKED"
            statements.append(f"DELETE FROM {ledger} WHERE id IN ({oldest})")
        statements.append("ROLLBACK" if chance.random() < 0.05 else "COMMIT")
        return "; ".join(statements)

    def transfers(self) -> int:
        return self.db.value(f"SELECT sum(version) / 2 FROM {self.schema}.accounts")

    def truth(self, stream: str, table: str) -> Truth:
        rows = {row["id"]: row for row in self.db.dicts(f"TABLE {self.schema}.{table}")}
        copies = 1 + self.resyncs[f"{stream}:{self.schema}.{table}"]
        if table == "accounts":
            return Truth(rows, range(1, ACCOUNTS + 1), 0, copies)
        return Truth(rows, range(0), self.transfers(), copies)
