"""make chaos.  FAULTS and SEED in the environment choose the schedule."""

import functools
import os
import sys

from rig import Server
from rig.cache import CHECKOUT
from rig.kafka import ThreeBrokers

from .world import World


def whole_number(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdigit():
        sys.exit(f"{name}={text}: give a whole number")
    return int(text)


def main() -> None:
    faults, seed = whole_number("FAULTS", 50), whole_number("SEED", 1)
    with Server() as east, Server() as west, ThreeBrokers() as kafka:
        try:
            world = World(east.start(), west.start(), kafka.start(), seed)
            problems = world.run(faults, functools.partial(print, flush=True))
        finally:
            for name, service in {"east": east, "west": west, "kafka": kafka}.items():
                (CHECKOUT / "build" / f"chaos-{name}.log").write_text(service.log())
        transfers = sum(bank.transfers() for bank in world.banks)
        print(*problems, sep="\n")
        print(
            f"seed {seed}: {faults} faults, {transfers:,} transfers, {world.records:,} records, "
            f"{len(problems)} problems; the logs are build/chaos-*.log"
        )
        east.check_log()
        west.check_log()
    sys.exit(1 if problems else 0)


main()
