"""A throwaway PostgreSQL cluster on loopback."""

import itertools
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .database import Database
from .install import Installation, installation
from .process import HOST, Service, as_server_user, free_port, give_to_server_user, run
from .waiting import wait_until

Settings = Mapping[str, object]

QUIET_AND_QUICK: Settings = {
    "fsync": "off",
    "jit": "off",
    "shared_buffers": "64MB",
    "log_line_prefix": "%m [%p] %b %d: ",
    "log_checkpoints": "off",
    "timezone": "UTC",
}
READY_FOR_CDC: Settings = {
    "wal_level": "logical",
    "shared_preload_libraries": "cdc",
    "output_plugin_libraries": "pgoutput, test_decoding, cdc",
    "max_worker_processes": 24,
    "max_replication_slots": 16,
    "max_prepared_transactions": 4,
}
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}

# Signal 9 is how tests kill a process on purpose.
TROUBLE = re.compile(
    r"^.*(?:terminated by signal (?!9\b)|\bTRAP:|PANIC:|AddressSanitizer|runtime error:"
    r"|WARNING: .*(?:leak|was not closed|still active|non-empty SPI stack)).*$",
    re.MULTILINE,
)

_numbers = itertools.count(1)


class Server(Service):
    """Set up for cdc unless `stock`.  In `settings`, None leaves a setting at its default.

    `like` makes it a base backup of that server and not a new cluster.  It is not started yet.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        stock: bool = False,
        install: Installation | None = None,
        like: "Server | None" = None,
    ) -> None:
        self.install = install or (like.install if like else installation())
        super().__init__("postgresql")
        give_to_server_user(self.directory)
        self.major = self.install.major
        self.data = self.directory / "data"
        self.port = free_port()
        self.address = {"host": HOST, "port": self.port}
        self.admin = Database(self, "postgres")
        self.expect_crash = False
        self.variables = dict(self.install.server_environment)

        if like:
            source = ["-d", like.admin.conninfo, "--checkpoint=fast"]
            self.run("pg_basebackup", *source, "-D", self.data, "--no-sync", "--no-manifest")
        else:
            locale = ["--encoding=UTF8", "--locale=C"]
            self.run("initdb", "-D", self.data, "-U", "postgres", "-A", "trust", "-N", *locale)
            self.configure({**QUIET_AND_QUICK, **({} if stock else READY_FOR_CDC)}, settings)
        address = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        self.configure({**address, **(settings or {})})

    def configure(self, settings: Settings, overridden: Settings | None = None) -> None:
        """Appends to postgresql.conf, for the next start or reload."""
        with (self.data / "postgresql.conf").open("a") as file:
            for name, value in settings.items():
                if value is None or name in (overridden or {}):
                    continue
                # Older minor releases refuse to start if this one is so much as named.
                if name == "output_plugin_libraries" and not self.install.knows_setting(name):
                    continue
                quoted = str(value).replace("\\", "\\\\").replace("'", "''")
                file.write(f"{name} = '{quoted}'\n")

    def set(self, settings: Settings) -> None:
        """ALTER SYSTEM and a reload.  None resets a setting."""
        for name, value in settings.items():
            if value is None:
                self.admin.sql(f"ALTER SYSTEM RESET {name}")
            else:
                self.admin.sql(f"ALTER SYSTEM SET {name} = %s", str(value))
        self.reload()

    def require_absent_standby(self) -> None:
        """Holds up each commit that asks for synchronous_commit = on."""
        self.set({"synchronous_commit": "local", "synchronous_standby_names": "absent"})
        self.admin.sql("CHECKPOINT")  # Sessions learn of the standby from the checkpointer.

    def reload(self) -> None:
        before = self.admin.value("SELECT pg_conf_load_time()")
        self.admin.sql("SELECT pg_reload_conf()")
        self.admin.wait_for("SELECT pg_conf_load_time() > %s", before)

    def environment(self, dbname: str = "postgres") -> dict[str, str]:
        """For client programs: they find this server and no other."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        env["PATH"] = f"{self.install.bindir}:{env['PATH']}"
        address = {"PGHOST": HOST, "PGPORT": str(self.port), "PGUSER": "postgres"}
        return env | address | {"PGDATABASE": dbname, "LC_ALL": "C.UTF-8"}

    def run(
        self, program: str, *arguments: str | Path, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program that works on data directories, as the user who owns them."""
        command = as_server_user([self.install.bindir / program, *arguments])
        return run(command, cwd=self.directory, env=self.install.server_environment, **options)

    def write_file(self, name: str, content: str) -> Path:
        """A file that only the server's user can read, such as a key."""
        path = self.directory / name
        path.write_text(content)
        path.chmod(0o600)
        return give_to_server_user(path)

    def start(self) -> "Server":
        command = as_server_user([self.install.bindir / "postgres", "-D", self.data])
        self.launch(command, self.admin.is_reachable, self.variables)
        return self

    def stop(self, mode: str = "fast", timeout: float = 60) -> None:
        if self.process and self.running:
            self.process.send_signal(STOP_SIGNALS[mode])
            self.process.wait(timeout)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def crash(self) -> None:
        """Stops without a checkpoint, and starts again through crash recovery."""
        self.restart("immediate")

    def kill_backend(self, pid: int) -> None:
        """SIGKILL for one of the server's processes.  Returns once the server has recovered."""
        since = self.log_position()
        os.kill(pid, signal.SIGKILL)
        self.wait_for_log("ready to accept", since)

    def wait_for_log(self, pattern: str, since: int = 0) -> re.Match[str]:
        found = wait_until(lambda: re.search(pattern, self.log(since)), f"{pattern!r} in the log")
        assert found
        return found

    def follow(self, primary: "Server", name: str = "standby") -> None:
        """Makes this base backup a standby, with a physical slot and application_name `name`."""
        primary.admin.sql("SELECT pg_create_physical_replication_slot(%s, true)", name)
        conninfo = f"{primary.admin.conninfo} application_name={name}"
        self.configure({"primary_conninfo": conninfo, "primary_slot_name": name})
        self.write_file("data/standby.signal", "")

    def carry_slots_to(self, standby: "Server") -> None:
        """Copies the files of the logical slots, as Patroni does on release 15."""

        def pass_backup() -> bool:
            self.admin.sql("CHECKPOINT; SELECT pg_current_xact_id()")
            return self.admin.value(
                "SELECT bool_and(pg_walfile_name(restart_lsn) >= %s) FROM pg_replication_slots"
                " WHERE plugin = 'cdc'",
                min(file.name for file in standby.data.glob("pg_wal/" + "?" * 24)),
            )

        standby.set({"wal_keep_size": "1GB"})
        wait_until(pass_backup, "the slots to need no WAL that the standby lacks")
        standby.stop()
        for name in self.admin.column(
            "SELECT slot_name FROM pg_replication_slots WHERE plugin = 'cdc'"
        ):
            self.run(
                "/bin/cp",
                "-aT",
                self.data / "pg_replslot" / name,
                standby.data / "pg_replslot" / name,
            )
        standby.start()

    def promote(self) -> None:
        assert self.admin.value("SELECT pg_promote()")

    def create_database(
        self, name: str | None = None, *, extension: bool = True, options: str = ""
    ) -> Database:
        """`options` are those of CREATE DATABASE, such as ENCODING 'LATIN1'."""
        name = name or f"test_{next(_numbers)}"
        quoted = name.replace('"', '""')
        self.admin.sql(
            f'CREATE DATABASE "{quoted}" TEMPLATE template0 STRATEGY file_copy {options}'
        )
        database = Database(self, name)
        if extension:
            database.connection.execute("CREATE EXTENSION cdc")
        if os.environ.get("DISCARD_CACHES") == "all":
            self.admin.sql(f'ALTER DATABASE "{quoted}" SET debug_discard_caches = 1')
            database.close()
        return database

    def database(self, name: str) -> Database:
        """A session in a database that exists."""
        return Database(self, name)

    def reset(self) -> None:
        """Removes what a test leaves in a shared server: databases, roles, slots and settings."""
        self.revive()
        wait_until(self.admin.is_reachable, "the server to accept connections")
        for statement in self.admin.column(
            """SELECT format('DROP DATABASE %I (FORCE)', datname)
               FROM pg_database WHERE oid >= 16384
               UNION ALL
               SELECT format('DROP ROLE %I', rolname) FROM pg_roles WHERE oid >= 16384"""
        ):
            self.admin.sql(statement)
        self.admin.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
        if "=" in (self.data / "postgresql.auto.conf").read_text():
            self.set({"ALL": None})

    def check_log(self, since: int = 0) -> None:
        """Fails if a process crashed or leaked a resource, unless `expect_crash` is set."""
        trouble = TROUBLE.findall(self.log(since))
        assert self.expect_crash or not trouble, "the server logged:\n" + "\n".join(trouble[:10])

    def close(self) -> None:
        self.thaw()
        try:
            self.stop("immediate")  # unlike SIGKILL, this frees the shared memory
        finally:
            super().close()


def await_failover_readiness(primary: Server, standby: Server, database: str) -> None:
    if primary.major < 16:
        primary.carry_slots_to(standby)
    with standby.database(database) as db:
        db.wait_for("SELECT ok FROM cdc.doctor() WHERE item = 'failover'", timeout=90)
