"""The results as Markdown tables, as JSON and as a chart."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from . import contenders
from .contenders import CDC, DEBEZIUM
from .lab import SERVER_SETTINGS, Lab, Measure
from .targets import Target, all_targets


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def figure_rows(measures: Mapping[str, Measure]) -> Iterator[list[str]]:
    for name, measure in measures.items():
        for contender, samples in measure.samples.items():
            median = f"{number(measure.median(contender))} {measure.unit}"
            yield [name, contender, median, ", ".join(map(number, samples))]


def target_row(target: Target, ratio: float) -> list[str]:
    ours = ", ".join(part for part in target.ours if part != CDC)
    verdict = "met" if ratio <= target.bound else "MISSED"
    if not target.other:
        return [ours, "", f"at most {target.bound:g} MB", f"{number(ratio)} MB", verdict]
    other = target.other[0] if target.other[1] == CDC else target.other[1]
    if target.bound < 1 and ratio > 0:
        goal, found = f"{1 / target.bound:g}× better", f"{number(1 / ratio)}× better"
    else:
        goal, found = f"at most {target.bound:g}×", f"{number(ratio)}×"
    return [ours, other, goal, found, verdict]


def chart(measures: Mapping[str, Measure]) -> str:
    """A group of bars for each measure in which cdc has a rival; Debezium, if it ran."""
    groups = {n: m for n, m in measures.items() if DEBEZIUM in m.samples} or {
        n: m for n, m in measures.items() if len(m.samples) > 1
    }
    shapes, y = [], 8
    for name, measure in groups.items():
        y += 22
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(name)}</text>')
        medians = {contender: measure.median(contender) for contender in measure.samples}
        longest = max(*medians.values(), 1e-9)
        for contender, median in medians.items():
            y += 18
            width = max(420 * median / longest, 1)
            colour = "#336791" if contender == CDC else "#b5b5b5"
            shapes += [
                f'<text x="200" y="{y}" text-anchor="end">{escape(contender)}</text>',
                f'<rect x="208" y="{y - 11}" width="{width:.0f}" height="14" fill="{colour}"/>',
                f'<text x="{214 + width:.0f}" y="{y}">{number(median)} {measure.unit}</text>',
            ]
    size = f'width="720" height="{y + 16}"'
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        f'<rect {size} fill="white"/>',
        '<text x="710" y="18" text-anchor="end" fill="#666">shorter is better</text>',
    ]
    return "\n".join([*opening, *shapes, "</svg>\n"])


def setting(lab: Lab) -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": processor[1] if processor else os.uname().machine,
        "cores": len(os.sched_getaffinity(0)),
        "postgresql": lab.server.install.postgresql.config("version"),
        "rows": lab.rows,
        "repeats": lab.repeats,
        "seconds": lab.seconds,
        "server": SERVER_SETTINGS,
        "debezium": {
            "jvm": contenders.DEBEZIUM_JVM,
            "worker": contenders.DEBEZIUM_WORKER,
            "throughput": contenders.DEBEZIUM_THROUGHPUT,
            "latency": contenders.DEBEZIUM_LATENCY,
        },
    }


def write_report(lab: Lab, directory: Path) -> str:
    """Writes bench.md, bench.json and bench.svg, and returns the first."""
    ratios = [(t, r) for t in all_targets() if (r := t.ratio(lab.measures)) is not None]
    figures = table(["Measure", "Of", "Median", "Samples"], list(figure_rows(lab.measures)))
    verdicts = table(
        ["Measure", "Against", "Target", "Found", ""], [target_row(*r) for r in ratios]
    )
    results = {
        "setting": setting(lab),
        "measures": {name: vars(measure) for name, measure in lab.measures.items()},
        "targets": [{**vars(t), "ratio": ratio, "met": ratio <= t.bound} for t, ratio in ratios],
    }
    text = f"{figures}\n{verdicts}"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "bench.md").write_text(text)
    (directory / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    (directory / "bench.svg").write_text(chart(lab.measures))
    return text
