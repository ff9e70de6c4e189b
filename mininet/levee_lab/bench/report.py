"""The results as a table, as Markdown and as JSON."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.table import Table
from rich.text import Text

from levee_lab.bench.results import Gap, Result, number

Findings = Mapping[str, Sequence[Result | Gap]]

_COLUMNS = ("Row", "Work", "Median", "Quartiles", "Target", "Result", "Detail")


def machine() -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = models[0] if models else platform.machine()
    return f"{processor}, {len(os.sched_getaffinity(0))} cores, Linux {platform.release()}"


def table(findings: Findings) -> Table:
    result = Table(*_COLUMNS, caption=Text(machine()), box=None)
    for line in _lines(findings):
        result.add_row(*map(Text, line))
    return result


def markdown(findings: Findings) -> str:
    lines = [_COLUMNS, ["---"] * len(_COLUMNS), *_lines(findings)]
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join([f"Measured on {machine()}.", "", *(f"| {' | '.join(c)} |" for c in cells)])


def as_json(findings: Findings) -> dict[str, object]:
    results = [{"row": row, **_fields(each)} for row, found in findings.items() for each in found]
    return {"machine": machine(), "results": results}


def _lines(findings: Findings) -> list[list[str]]:
    return [[row, each.work, *_cells(each)] for row, found in findings.items() for each in found]


def _cells(found: Result | Gap) -> list[str]:
    if isinstance(found, Gap):
        return ["", "", "", found.status, str(found.error)]
    return [
        f"{number(found.value)} {found.unit}",
        " to ".join(map(number, found.quartiles or ())),
        str(found.goal or ""),
        found.status,
        found.detail,
    ]


def _fields(found: Result | Gap) -> dict[str, object]:
    if isinstance(found, Gap):
        return {"work": found.work, "status": found.status, "detail": str(found.error)}
    goal = found.goal
    return {
        "work": found.work,
        "status": found.status,
        "detail": found.detail,
        "median": found.value,
        "quartiles": found.quartiles,
        "samples": list(found.samples),
        "unit": found.unit,
        "target": goal and {"at_most" if goal.is_ceiling else "at_least": goal.bound},
    }
