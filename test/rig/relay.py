"""A way to the broker that can hold back one message, or make the broker seem to refuse records."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from .kafka import Kafka
from .process import HOST, free_port
from .waiting import wait_until

# Kinds of request, by their numbers in Kafka's protocol.
PRODUCE = 0
INIT_PRODUCER_ID = 22
END_TRANSACTION = 26

Side = Literal["request", "answer"]


class Trap:
    """Holds the next message of one kind, and all that follows it on its connection."""

    def __init__(self, kind: int, side: Side) -> None:
        self._prey = (kind, side)
        self._caught = False
        self._released = threading.Event()

    def wait(self) -> None:
        wait_until(lambda: self._caught, f"the {self._prey[1]} to withhold")

    def release(self) -> None:
        """A request reaches the broker even if its client has gone."""
        self._released.set()

    def offer(self, kind: int, side: Side) -> None:
        if (kind, side) == self._prey and not self._caught:
            self._caught = True
            self._released.wait()


class Relay:
    """Clients of `brokers` stay on it, since it gives its own address for the broker's."""

    def __init__(self, kafka: Kafka) -> None:
        self._port, self._broker_port = free_port(), kafka.ports["PLAINTEXT"]
        self.brokers = f"{HOST}:{self._port}"
        self._sockets = [socket.create_server((HOST, self._port))]
        self._traps: list[Trap] = []
        self._refusal: tuple[bytes, int] | None = None
        _in_background(self._accept)

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *exception: object) -> None:
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)
        for trap in self._traps:
            trap.release()

    def withhold(self, kind: int, side: Side) -> Trap:
        self._traps.append(Trap(kind, side))
        return self._traps[-1]

    def refuse(self, topic: str, error_code: int) -> None:
        """Until relent(), a topic of one partition stores records and answers with an error."""
        self._refusal = (topic.encode(), error_code)

    def relent(self) -> None:
        self._refusal = None

    def _accept(self) -> None:
        while True:
            client, _ = self._sockets[0].accept()
            broker = socket.create_connection((HOST, self._broker_port))
            self._sockets += [client, broker]
            for each in (client, broker):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            asked: dict[int, tuple[int, int]] = {}
            _in_background(self._pass_requests, client, broker, asked)
            _in_background(self._pass_answers, broker, client, asked)

    def _pass_requests(
        self, client: socket.socket, broker: socket.socket, asked: dict[int, tuple[int, int]]
    ) -> None:
        for message in _messages(client):
            kind, version, number = struct.unpack_from(">hhi", message, 4)
            asked[number] = (kind, version)
            for trap in self._traps:
                trap.offer(kind, "request")
            broker.sendall(message)

    def _pass_answers(
        self, broker: socket.socket, client: socket.socket, asked: dict[int, tuple[int, int]]
    ) -> None:
        theirs, ours = (
            HOST.encode() + struct.pack(">i", n) for n in (self._broker_port, self._port)
        )
        for message in _messages(broker):
            kind, version = asked.pop(*struct.unpack_from(">i", message, 4))
            for trap in self._traps:
                trap.offer(kind, "answer")
            refusal = self._refusal
            if kind == PRODUCE and refusal and refusal[0] in message:
                _set_error(message, version, *refusal)
            client.sendall(message.replace(theirs, ours))


def _set_error(answer: bytearray, version: int, topic: bytes, error_code: int) -> None:
    """After the topic's name come a count, which version 9 made shorter, and a partition."""
    place = answer.index(topic) + len(topic) + (1 if version >= 9 else 4) + 4
    struct.pack_into(">h", answer, place, error_code)


def _messages(source: socket.socket) -> Iterator[bytearray]:
    """Each with the four bytes of its length."""
    with source.makefile("rb") as stream:
        while len(head := stream.read(4)) == 4:
            yield bytearray(head + stream.read(int.from_bytes(head, "big")))


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with suppress(OSError, ValueError):  # The connection has ended.
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
