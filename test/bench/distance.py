"""A relay that puts a round trip between writers and brokers.  Readers stay near."""

import multiprocessing
import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized

from rig import Kafka
from rig.process import HOST


@dataclass
class Distance:
    brokers: str
    round_trip_ms: "Synchronized[float]"


def forward(source: socket.socket, sink: socket.socket, distance: Distance) -> None:
    """Delays the bytes of one direction, without limiting their rate."""
    under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            for due, chunk in iter(under_way.get, (0, b"")):
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver).start()
    with suppress(OSError):
        while chunk := source.recv(1 << 18):
            under_way.put((time.monotonic() + distance.round_trip_ms.value / 2000, chunk))
    under_way.put((0, b""))


def serve(listener: socket.socket, port: int, distance: Distance) -> None:
    while True:
        ends = listener.accept()[0], socket.create_connection((HOST, port))
        for source, sink in (ends, ends[::-1]):
            threading.Thread(target=forward, args=(source, sink, distance)).start()


@contextmanager
def at_a_distance(kafka: Kafka) -> Iterator[Distance]:
    """Each broker's relay is a process, so that it does not wait for the benchmark's Python."""
    brokers = ",".join(f"{HOST}:{node.far_port}" for node in kafka.nodes)
    distance = Distance(brokers, multiprocessing.Value("d", 0))
    relays = []
    try:
        for node in kafka.nodes:
            with socket.create_server((HOST, node.far_port)) as listener:
                arguments = (listener, node.ports["FAR"], distance)
                relays.append(multiprocessing.Process(target=serve, args=arguments))
                relays[-1].start()
        yield distance
    finally:
        for relay in relays:
            relay.kill()
            relay.join()
