"""Two servers under Patroni, with etcd, on loopback."""

import base64
import json
import os
import signal
import sys
from contextlib import ExitStack, suppress

import yaml

from .database import Database
from .debian import unpacked_program
from .docs import examples
from .install import installation
from .process import HOST, SERVER_USER, as_server_user, children, free_port, give_to_server_user
from .rest import RestService
from .server import QUIET_AND_QUICK, READY_FOR_CDC, TROUBLE
from .waiting import wait_until


class Etcd(RestService):
    def __init__(self) -> None:
        super().__init__("etcd")

    def start(self) -> "Etcd":
        peer = f"http://{HOST}:{free_port()}"
        options = {
            "data-dir": self.directory / "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        program = unpacked_program("usr/bin/etcd", "etcd-server")
        arguments = [f"--{name}={value}" for name, value in options.items()]
        self.launch([program, *arguments], lambda: self.answers("/health"))
        return self


class Member(RestService):
    def __init__(self, name: str, etcd: Etcd) -> None:
        super().__init__(name)
        give_to_server_user(self.directory)
        self.install = installation()
        self.address = {"host": HOST, "port": free_port()}
        server, api = f"{HOST}:{self.address['port']}", f"{HOST}:{self.port}"
        settings = {**QUIET_AND_QUICK, **READY_FOR_CDC, "unix_socket_directories": ""}
        if not self.install.knows_setting("output_plugin_libraries"):
            del settings["output_plugin_libraries"]
        shared = {
            "loop_wait": 1,
            "retry_timeout": 8,
            "ttl": 20,
            "maximum_lag_on_failover": 1 << 30,
            **yaml.safe_load(examples("failover.md", "Patroni", "yaml")[0]),
        }
        shared["postgresql"]["use_pg_rewind"] = True
        shared["postgresql"]["parameters"] |= settings | {"wal_keep_size": "512MB"}
        config = {
            "scope": "test",
            "name": name,
            "restapi": {"listen": api, "connect_address": api},
            "etcd3": {"host": f"{HOST}:{etcd.port}"},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": shared, "initdb": [{"encoding": "UTF8"}, {"locale": "C"}]},
            "postgresql": {
                "listen": server,
                "connect_address": server,
                "data_dir": str(self.directory / "data"),
                "bin_dir": str(self.install.bindir),
                "pgpass": str(self.directory / "pgpass"),
                "basebackup": {"checkpoint": "fast"},
                "pg_hba": [f"host {kind} all {HOST}/32 trust" for kind in ("all", "replication")],
                "authentication": {
                    role: {"username": "postgres"} for role in ("superuser", "replication")
                },
            },
        }
        (self.directory / "patroni.yml").write_text(json.dumps(config))

    def start(self) -> "Member":
        command = [sys.executable, "-m", "patroni", self.directory / "patroni.yml"]
        if SERVER_USER:  # Root's Python may be in root's home.
            reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
            command = as_server_user([*reading, *command])
        self.launch(command, lambda: self.answers("/liveness"), self.install.server_environment)
        return self

    def kill(self) -> None:
        """Patroni and its server, as if their machine had gone."""
        super().kill()
        with suppress(OSError, ValueError):
            postmaster = int((self.directory / "data/postmaster.pid").read_text().split()[0])
            os.kill(postmaster, signal.SIGSTOP)
            for pid in [*children(postmaster), postmaster]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            (self.directory / "data/postmaster.pid").unlink()


class Patroni(ExitStack):
    """Sessions of database() go to whichever member is the primary."""

    def __init__(self) -> None:
        super().__init__()
        self.etcd = self.enter_context(Etcd()).start()
        self.members = [self.enter_context(Member(name, self.etcd)) for name in ("one", "two")]
        self.address = {
            "host": f"{HOST},{HOST}",
            "port": ",".join(str(member.address["port"]) for member in self.members),
            "target_session_attrs": "read-write",
        }
        for member in self.members:
            member.start()
            wait_until(self.primary, "a primary")

    def thaw(self) -> None:
        """Nothing is frozen."""

    def database(self, name: str) -> Database:
        return Database(self, name)

    def primary(self) -> Member | None:
        return next((member for member in self.members if member.answers("/primary")), None)

    def configure(self, changes: dict[str, object]) -> None:
        self.primary().call("PATCH", "/config", changes)

    def await_standby(self, database: str) -> Member:
        """The other member, once it is synchronous and its doctor() agrees to a failover."""

        def ready() -> Member | None:
            for member in self.members:
                with suppress(Exception), Database(member, database) as db:
                    verdict = "SELECT ok FROM cdc.doctor() WHERE item = 'failover'"
                    if member.answers("/sync") and db.value(verdict) and self._is_awaited(member):
                        return member
            return None

        return wait_until(ready, "a standby that could take over", timeout=120)

    def _is_awaited(self, standby: Member) -> bool:
        """The primary's word, since the standby's may be from before the last promotion."""
        primary = self.primary()
        roles = {each["name"]: each["role"] for each in primary.call("GET", "/cluster")["members"]}
        with Database(primary, "postgres") as db:
            states = db.column("SELECT sync_state FROM pg_stat_replication")
        return roles[standby.name] == "sync_standby" and states == ["sync"]

    def switch_over(self, standby: Member) -> None:
        primary = self.primary()
        primary.call("POST", "/switchover", {"leader": primary.name, "candidate": standby.name})
        wait_until(lambda: self.primary() is standby, "the switchover")

    def kill_primary(self, standby: Member) -> None:
        """Its lease is ended at once, which spares the wait for that."""
        primary = self.primary()
        primary.kill()
        key = base64.b64encode(b"/service/test/leader").decode()
        self.etcd.call("POST", "/v3/kv/deleterange", {"key": key})
        wait_until(lambda: self.primary() is standby, "the failover")
        primary.start()

    def trouble(self) -> list[str]:
        return [line for member in self.members for line in TROUBLE.findall(member.log())]
