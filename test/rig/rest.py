"""A service that speaks JSON over HTTP on loopback."""

import http.client
import json
from contextlib import closing
from typing import Any

from .process import HOST, Service, free_port


class RestService(Service):
    def __init__(self, name: str, base: str = "") -> None:
        super().__init__(name)
        self.port = free_port()
        self.base = base
        self.url = f"http://{HOST}:{self.port}{base}"

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The status and the parsed reply."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=120)) as connection:
            content = None if body is None else json.dumps(body)
            headers = {"Content-Type": "application/json"}
            connection.request(method, self.base + path, content, headers)
            response = connection.getresponse()
            text = response.read().decode()
            is_json = text and "json" in response.getheader("Content-Type", "")
            return response.status, json.loads(text) if is_json else text

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The parsed reply to a request that must succeed."""
        status, reply = self.request(method, path, body)
        assert status < 300, f"{method} {path}: {status} {reply}"
        return reply

    def answers(self, path: str) -> bool:
        try:
            return self.request("GET", path)[0] == 200
        except ConnectionError:
            return False
