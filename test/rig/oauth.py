"""Stand-ins for an identity provider and for AWS's endpoints, on loopback."""

import base64
import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from .java import QUICK_START, classes
from .kafka import Kafka
from .process import HOST, free_port, run


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode()))


@contextmanager
def http_mock(answer: Callable[[Request], tuple[int, str]]) -> Iterator[str]:
    """Gives its URL."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer(Request(self.command, self.path, dict(self.headers), body))
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

        do_GET = do_POST = do_PUT = serve

        def log_message(self, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer((HOST, free_port()), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Issuer:
    """Signs JWTs.  `keys` is the file in which a broker finds its public key."""

    def __init__(self, directory: Path) -> None:
        self._key = directory / "issuer.pem"
        self.keys = directory / "jwks.json"
        run(["openssl", "genrsa", "-out", self._key, "2048"])
        modulus = run(["openssl", "rsa", "-in", self._key, "-noout", "-modulus"]).stdout
        n = base64url(bytes.fromhex(modulus.strip().removeprefix("Modulus=")))
        key = {"kty": "RSA", "kid": "k", "alg": "RS256", "use": "sig", "n": n, "e": "AQAB"}
        self.keys.write_text(json.dumps({"keys": [key]}))

    def token(self, life: int) -> str:
        now = int(time.time())
        claims = {"sub": "cdc", "aud": "kafka", "iat": now, "exp": now + life}
        parts = ({"alg": "RS256", "kid": "k"}, claims)
        text = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        command = ["openssl", "dgst", "-sha256", "-sign", self._key]
        signed = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
        return f"{text}.{base64url(signed.stdout)}"


class HostedKafka(Kafka):
    """Has a strict topic policy, and two listeners for OAUTHBEARER, whose sessions are short.

    JWT has Kafka's own validator.  ANY takes every token, and writes it to `seen`.
    """

    def __init__(self, issuer: Issuer) -> None:
        self.issuer = issuer
        self.seen = issuer.keys.with_name("seen")
        self.seen.touch()
        package = "org.apache.kafka.common.security.oauthbearer"
        validators = {"jwt": f"{package}.OAuthBearerValidatorCallbackHandler", "any": "AnyToken"}
        properties: dict[str, object] = {
            "create.topic.policy.class.name": "StrictPolicy",
            "sasl.oauthbearer.jwks.endpoint.url": issuer.keys.as_uri(),
            "sasl.oauthbearer.jwt.validator.class": f"{package}.BrokerJwtValidator",
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.clock.skew.seconds": 0,
        }
        for name, validator in validators.items():
            prefix = f"listener.name.{name}"
            properties |= {
                f"{prefix}.sasl.enabled.mechanisms": "OAUTHBEARER",
                f"{prefix}.oauthbearer.connections.max.reauth.ms": 2000,
                f"{prefix}.oauthbearer.sasl.server.callback.handler.class": validator,
                f"{prefix}.oauthbearer.sasl.jaas.config": f"{package}.OAuthBearerLoginModule"
                ' required unsecuredLoginStringClaim_sub="broker";',
            }
        flags = [
            f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.keys.as_uri()}",
            f"-Dseen={self.seen}",
        ]
        super().__init__(
            properties,
            listeners={"JWT": "SASL_PLAINTEXT", "ANY": "SASL_PLAINTEXT"},
            jvm=[*QUICK_START, *flags],
            plugins=[classes("kafka", name) for name in ("StrictPolicy", "AnyToken")],
        )
