"""The before/after table, and the files that a run leaves."""

import base64
import json
from html import escape
from pathlib import Path

from rich.table import Table
from rich.text import Text

from levee_lab.results import COLUMNS, Comparison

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
<table>
<tr><th><th>{columns[0]}<th>{columns[1]}
{rows}
</table>
<p>{note}</p>
<img alt="Served requests, latency and verdicts over time" src="data:image/png;base64,{plot}">
</html>
"""


def table(comparison: Comparison) -> Table:
    result = Table("", title=Text(comparison.title), caption=Text(comparison.note()))
    for column in COLUMNS:
        result.add_column(column, justify="right")
    for row in comparison.rows():
        result.add_row(*map(Text, row))
    return result


def write(comparison: Comparison, folder: Path) -> Path:
    """Writes results.json, plot.png and the self-contained page, whose path it returns."""
    # matplotlib takes most of a second to load, which other commands should not pay.
    from levee_lab.plots import draw

    (folder / "results.json").write_text(json.dumps(comparison.as_json(), indent=2) + "\n")
    plot = folder / "plot.png"
    draw(comparison).savefig(plot, dpi=150)
    rows = ["<tr><th>{}<td>{}<td>{}".format(*map(escape, row)) for row in comparison.rows()]
    page = folder / "report.html"
    page.write_text(
        PAGE.format(
            title=escape(comparison.title),
            summary=escape(comparison.summary),
            columns=COLUMNS,
            rows="\n".join(rows),
            note=escape(comparison.note()),
            plot=base64.b64encode(plot.read_bytes()).decode(),
        ),
        encoding="utf-8",
    )
    return page
