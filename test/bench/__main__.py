"""make bench.  The environment chooses the cases and their sizes: see docs/testing.md."""

import os
import sys
import time
import traceback
from collections.abc import Callable

from rig.cache import CHECKOUT

from . import backlogs, copies, ddl, live, many, scaling
from .lab import Lab, open_lab
from .report import write_report

CASES: dict[str, Callable[[Lab], None]] = {
    case.__name__: case
    for case in (
        backlogs.backlog,
        backlogs.avro,
        backlogs.local,
        backlogs.bucket,
        backlogs.updates,
        backlogs.uncaptured,
        backlogs.toast,
        backlogs.wal,
        copies.copy,
        copies.apply,
        copies.schema,
        copies.replica,
        live.latency,
        live.pgbench,
        ddl.ddl,
        ddl.partitions,
        scaling.catalog,
        scaling.size,
        scaling.transaction,
        scaling.clients,
        many.tables,
        many.cluster,
        scaling.shapes,
    )
}
QUICK = {"BENCH": "backlog", "REPEATS": "1", "DEBEZIUM": "no", "WARM_UP": "no"}
DEFAULTS = {"BENCH": ",".join(CASES), "ROWS": "1000000", "REPEATS": "3", "DURATION": "3"}


def run_case(lab: Lab, name: str) -> bool:
    """A case that fails is reported, and does not cost the figures of the others."""
    print(f"{name}:", file=sys.stderr)
    since, start = lab.server.log_position(), time.monotonic()
    try:
        CASES[name](lab)
    except Exception:
        traceback.print_exc()
        print(lab.server.log(since)[-3000:], file=sys.stderr)
        lab.kafka.revive()
        lab.server.reset()
        return False
    print(f"  ({time.monotonic() - start:.0f} s in all)", file=sys.stderr)
    return True


def main() -> None:
    given = {name: value for name, value in os.environ.items() if value}
    if given.get("BENCH") == "quick":
        given = QUICK | given | {"BENCH": QUICK["BENCH"]}
    options = DEFAULTS | given

    names = options["BENCH"].replace(",", " ").split()
    if unknown := [name for name in names if name not in CASES]:
        sys.exit(f"BENCH has no case {unknown[0]}: choose quick, or some of {', '.join(CASES)}")
    for name in ("ROWS", "REPEATS", "DURATION"):
        if not options[name].isdigit() or int(options[name]) == 0:
            sys.exit(f"{name}={options[name]}: give a positive whole number")
    rows, repeats, seconds = (int(options[name]) for name in ("ROWS", "REPEATS", "DURATION"))
    if rows % 1000:
        sys.exit(f"ROWS={rows}: give a multiple of 1000")

    directory = CHECKOUT / "build"
    with open_lab(rows, repeats, seconds, options.get("DEBEZIUM") != "no") as lab:
        if options.get("WARM_UP") != "no":
            backlogs.warm_up_broker(lab)
        failed = []
        for name in (name for name in CASES if name in names):
            if not run_case(lab, name):
                failed.append(name)
            report = write_report(lab, directory)
    print(f"\n{report}\nThis is in {directory}/bench.md, with bench.json and bench.svg beside it.")
    if failed:
        sys.exit(f"these cases failed: {', '.join(failed)}")


main()
