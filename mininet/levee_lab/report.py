"""The table that a run prints, and the files that it leaves."""

import base64
import json
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Protocol

from matplotlib.figure import Figure
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Levee lab: {title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 1rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem 1rem; border-bottom: 1px solid #ddd; text-align: right }}
th:first-child {{ padding-left: 0; text-align: left; font-weight: normal }}
img {{ width: 100% }}
</style>
<h1>{title}</h1>
<p>{summary}</p>
<img alt="Plots of served requests and their latency" src="data:image/png;base64,{plot}">
<table>
{rows}
</table>
{notes}
</html>
"""


class Findings(Protocol):
    @property
    def title(self) -> str: ...
    @property
    def summary(self) -> str: ...
    @property
    def columns(self) -> Sequence[str]: ...
    def rows(self) -> Sequence[Sequence[str]]: ...
    def notes(self) -> Sequence[str]: ...
    def as_json(self) -> Mapping[str, object]: ...


def printable(findings: Findings) -> Group:
    labels, *columns = findings.columns
    table = Table(title=Text(findings.title), box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column(labels, no_wrap=True)
    for column in columns:
        table.add_column(column, justify="right", overflow="fold")
    for row in findings.rows():
        table.add_row(*map(Text, row))
    return Group(table, *map(Text, findings.notes()))


def write(findings: Findings, figure: Figure, folder: Path) -> Path:
    """Writes results.json, plot.png and the self-contained page, whose path it returns."""
    (folder / "results.json").write_text(json.dumps(findings.as_json(), indent=2) + "\n")
    plot = folder / "plot.png"
    figure.savefig(plot, dpi=150)
    rows = [_row(findings.columns, "<th>"), *(_row(row, "<td>") for row in findings.rows())]
    page = folder / "report.html"
    page.write_text(
        PAGE.format(
            title=escape(findings.title),
            summary=escape(findings.summary),
            rows="\n".join(rows),
            notes="\n".join(f"<p>{escape(note)}</p>" for note in findings.notes()),
            plot=base64.b64encode(plot.read_bytes()).decode(),
        ),
        encoding="utf-8",
    )
    return page


def _row(cells: Sequence[str], tag: str) -> str:
    return "<tr><th>" + tag.join(map(escape, cells))
