"""Runs inside Deephaven's environment, and keeps a file up to date with its tables."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from deephaven_server import Server


def consume(config: dict[str, str], name: list[str]) -> dict[str, Any]:
    # Deephaven's modules can only be imported once its server runs.
    from deephaven.execution_context import get_exec_ctx
    from deephaven.stream import blink_to_append_only
    from deephaven.stream.kafka import cdc
    from deephaven.stream.kafka.consumer import TableType
    from deephaven.update_graph import exclusive_lock

    topic = ".".join(name)
    short = cdc.cdc_short_spec(*name)
    long = cdc.cdc_long_spec(topic, f"{topic}-key", "1", f"{topic}-value", "latest")

    # The lock keeps a cycle from passing before the stream table has its listener.
    with exclusive_lock(get_exec_ctx().update_graph):
        return {
            "short": cdc.consume(config, short),
            "long": cdc.consume(config, long),
            "stream": blink_to_append_only(cdc.consume(config, short, stream_table=True)),
            "raw": cdc.consume_raw(config, short, table_type=TableType.append().j_object),
        }


def rows_of(table: Any) -> list[dict[str, Any]]:
    null_double = -sys.float_info.max
    return [
        {k: None if v == null_double else v for k, v in row.items()} for row in table.iter_dict()
    ]


def main(task: dict[str, Any]) -> None:
    Server(host=task["host"], port=task["port"], jvm_args=task["jvm"]).start()
    tables = consume(task["config"], task["name"])
    draft = Path(task["output"] + ".new")
    while True:
        rows = {name: rows_of(table) for name, table in tables.items()}
        draft.write_text(json.dumps(rows, default=str))
        draft.replace(task["output"])
        time.sleep(0.3)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
