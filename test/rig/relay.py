"""A way to the brokers that can hold back, change, slow down or cut what passes."""

import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from .kafka import Kafka
from .process import HOST, free_port
from .waiting import wait_until

# Kinds of request, by their numbers in Kafka's protocol.
PRODUCE = 0
FETCH = 1
METADATA = 3
API_VERSIONS = 18
INIT_PRODUCER_ID = 22
ADD_PARTITIONS = 24
END_TRANSACTION = 26

Side = Literal["request", "answer"]

# Changes an answer in place, given its kind and version.  The answer begins with its length.
Editor = Callable[[int, int, bytearray], None]


class Trap:
    """Holds the next message of one kind, and all that follows it on its connection."""

    def __init__(self, kind: int, side: Side, cuts: bool) -> None:
        self._prey = (kind, side)
        self._cuts = cuts
        self._caught = False
        self._released = threading.Event()

    def wait(self) -> None:
        wait_until(lambda: self._caught, f"the {self._prey[1]} to withhold")

    def release(self) -> None:
        """A request reaches the broker even if its client has gone."""
        self._released.set()

    def offer(self, kind: int, side: Side, client: socket.socket) -> None:
        if (kind, side) == self._prey and not self._caught:
            self._caught = True
            if self._cuts:
                client.shutdown(socket.SHUT_RDWR)
            self._released.wait()


class Relay:
    """Clients of `brokers` stay on it, since it gives its own addresses for the brokers'.

    `editor` sees each answer, and `rate` limits the requests' bytes a second on each connection.
    """

    def __init__(self, kafka: Kafka) -> None:
        self._ports = {node.ports["PLAINTEXT"]: free_port() for node in kafka.nodes}
        self.brokers = ",".join(f"{HOST}:{port}" for port in self._ports.values())
        self.editor: Editor | None = None
        self.rate: int | None = None
        self.requests: Counter[int] = Counter()
        self._listeners = [socket.create_server((HOST, port)) for port in self._ports.values()]
        self._clients: set[socket.socket] = set()
        self._traps: list[Trap] = []
        for listener, broker_port in zip(self._listeners, self._ports):
            _in_background(self._accept, listener, broker_port)

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *exception: object) -> None:
        for listener in self._listeners:
            with suppress(OSError), listener:
                listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for trap in self._traps:
            trap.release()

    def cut(self) -> None:
        """Ends the connections that there are."""
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def withhold(self, kind: int, side: Side, cut: bool = False) -> Trap:
        """With `cut`, the client sees its connection end at that moment."""
        self._traps = [*self._traps[-9:], Trap(kind, side, cut)]
        return self._traps[-1]

    def refuse(self, topic: str, error_code: int) -> None:
        """Until relent(), a topic of one partition stores records and answers with an error."""

        def edit(kind: int, version: int, answer: bytearray) -> None:
            if kind == PRODUCE and topic.encode() in answer:
                _set_error(answer, version, topic.encode(), error_code)

        self.editor = edit

    def relent(self) -> None:
        self.editor = None

    def _accept(self, listener: socket.socket, broker_port: int) -> None:
        while True:
            _in_background(self._serve, listener.accept()[0], broker_port)

    def _serve(self, client: socket.socket, broker_port: int) -> None:
        with client, socket.create_connection((HOST, broker_port)) as broker:
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asked: dict[int, tuple[int, int]] = {}
            self._clients.add(client)
            _in_background(self._pass_requests, client, broker, asked)
            try:
                self._pass_answers(broker, client, asked)
            finally:
                self._clients.discard(client)
                client.shutdown(socket.SHUT_RDWR)

    def _pass_requests(
        self, client: socket.socket, broker: socket.socket, asked: dict[int, tuple[int, int]]
    ) -> None:
        try:
            for message in _messages(client, lambda: self.rate):
                kind, version, number = struct.unpack_from(">hhi", message, 4)
                asked[number] = (kind, version)
                self.requests[kind] += 1
                for trap in self._traps:
                    trap.offer(kind, "request", client)
                broker.sendall(message)
        finally:
            broker.shutdown(socket.SHUT_WR)

    def _pass_answers(
        self, broker: socket.socket, client: socket.socket, asked: dict[int, tuple[int, int]]
    ) -> None:
        for message in _messages(broker, lambda: None):
            kind, version = asked.pop(*struct.unpack_from(">i", message, 4))
            for trap in self._traps:
                trap.offer(kind, "answer", client)
            for ports in self._ports.items():
                message = message.replace(*(HOST.encode() + struct.pack(">i", n) for n in ports))
            if editor := self.editor:
                editor(kind, version, message)
            client.sendall(message)


def _set_error(answer: bytearray, version: int, topic: bytes, error_code: int) -> None:
    """After the topic's name come a count, which version 9 made shorter, and a partition."""
    place = answer.index(topic) + len(topic) + (1 if version >= 9 else 4) + 4
    struct.pack_into(">h", answer, place, error_code)


def _messages(source: socket.socket, rate: Callable[[], int | None]) -> Iterator[bytearray]:
    """Each with the four bytes of its length."""
    with source.makefile("rb") as stream:
        while len(head := stream.read(4)) == 4:
            message, size = bytearray(head), 4 + int.from_bytes(head, "big")
            while len(message) < size:
                piece = stream.read(min(size - len(message), 1 << 16))
                if not piece:
                    return
                message += piece
                if limit := rate():
                    time.sleep(len(piece) / limit)
            yield message


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with suppress(OSError, ValueError):  # The connection has ended.
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
