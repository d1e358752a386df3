"""Starts real servers and brokers for the tests, the demo and the benchmarks."""

from .connect import Connect
from .database import Database
from .install import Installation, installation
from .kafka import Kafka
from .process import free_port
from .records import Record, replay
from .registry import Registry
from .server import Server
from .waiting import wait_until

__all__ = [
    "Connect",
    "Database",
    "Installation",
    "Kafka",
    "Record",
    "Registry",
    "Server",
    "free_port",
    "installation",
    "replay",
    "wait_until",
]
