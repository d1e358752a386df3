"""Certificates, a broker that checks who calls, and a registry behind HTTPS and a password."""

import base64
import http.client
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from confluent_kafka import admin

from .kafka import Kafka
from .process import HOST, free_port, run
from .waiting import wait_until

PLAIN_USER = "plain"
PLAIN_PASSWORD = "plain-s3cret"


@dataclass(frozen=True)
class Identity:
    key: str
    certificate: str


class Authority:
    """Issues certificates for the loopback address.  All are PEM."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.certificate = self._make("ca").certificate
        self.path = directory / "ca.crt"

    def _make(self, name: str, *arguments: str) -> Identity:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        command = ["openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *files, *arguments]
        run(command, cwd=self._directory)
        return Identity(*((self._directory / f"{name}.{x}").read_text() for x in ("key", "crt")))

    def issue(self, name: str) -> Identity:
        extensions = [f"subjectAltName=IP:{HOST}", "basicConstraints=CA:FALSE"]
        options = [word for extension in extensions for word in ("-addext", extension)]
        return self._make(name, "-CA", "ca.crt", "-CAkey", "ca.key", *options)

    def issue_file(self, name: str) -> Path:
        """The key and the certificate in one file."""
        identity = self.issue(name)
        path = self._directory / f"{name}.pem"
        path.write_text(identity.key + identity.certificate)
        return path


class SecuredKafka(Kafka):
    """Enforces ACLs on the listeners MTLS, SASL and EXPIRING, but not on PLAINTEXT and TLS.

    SASL is over TLS.  EXPIRING is not, and its sessions last half a second.
    """

    def __init__(self, authority: Authority) -> None:
        self.authority = authority
        module = "org.apache.kafka.common.security"
        scram = f"{module}.scram.ScramLoginModule required;"
        plain = f'{module}.plain.PlainLoginModule required user_{PLAIN_USER}="{PLAIN_PASSWORD}";'
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": authority.issue_file("broker"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": authority.path,
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": plain,
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.expiring.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "listener.name.expiring.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.expiring.scram-sha-256.connections.max.reauth.ms": 500,
            "num.network.threads": 1,
        }
        listeners = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "EXPIRING": "SASL_PLAINTEXT"}
        super().__init__(properties, listeners=listeners)

    def set_password(self, user: str, password: str, mechanism: str = "SCRAM-SHA-256") -> None:
        info = admin.ScramCredentialInfo(admin.ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = admin.UserScramCredentialUpsertion(user, info, password.encode())
        self.admin.alter_user_scram_credentials([change])[user].result()
        self._await_metadata()

    def allow(self, user: str, kind: str, prefix: str, *operations: str) -> None:
        """`kind` is TOPIC or TRANSACTIONAL_ID."""
        acls = [
            admin.AclBinding(kind, prefix, "PREFIXED", f"User:{user}", "*", operation, "ALLOW")
            for operation in operations
        ]
        for result in self.admin.create_acls(acls).values():
            result.result()
        self._await_metadata()

    def revoke(self, user: str, kind: str, prefix: str, operation: str) -> None:
        acl = admin.AclBindingFilter(kind, prefix, "ANY", f"User:{user}", None, operation, "ANY")
        assert self.admin.delete_acls([acl])[acl].result()
        self._await_metadata()

    def _await_metadata(self) -> None:
        """The broker applies changes in order, so once it has this one it has all."""
        topic = self.unique("barrier")
        self.admin.create_topics([admin.NewTopic(topic, 1, 1)])[topic].result()
        wait_until(lambda: topic in self.topics(), "the broker to catch up")


@dataclass
class Gate:
    """`requests` lists those that were let through, as (method, path)."""

    url: str
    requests: list[tuple[str, str]] = field(default_factory=list)


@contextmanager
def https_gate(url: str, authority: Authority, credentials: str) -> Iterator[Gate]:
    """Serves `url` over HTTPS, to callers with `credentials` (user:password)."""
    behind = urlsplit(url)
    port = free_port()
    gate = Gate(f"https://{HOST}:{port}{behind.path}")
    expected = "Basic " + base64.b64encode(credentials.encode()).decode()

    def forward(
        method: str, path: str, body: bytes, headers: Mapping[str, str]
    ) -> tuple[int, bytes]:
        if headers.get("Authorization") != expected:
            return 401, b'{"error_code": 401, "message": "Unauthorized"}'
        gate.requests.append((method, path.removeprefix(behind.path)))
        connection = http.client.HTTPConnection(behind.netloc)
        connection.request(method, path, body, {"Content-Type": headers["Content-Type"]})
        with connection.getresponse() as response:
            answer = response.status, response.read()
        connection.close()
        return answer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = forward(self.command, self.path, body, dict(self.headers))
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, *arguments: object) -> None:
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.issue_file("gate"))
    with ThreadingHTTPServer((HOST, port), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gate
        finally:
            server.shutdown()
