"""The benchmark's command line."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from levee_lab import needs
from levee_lab.bench import report
from levee_lab.bench.rows import ROWS, measure
from levee_lab.bench.sites import Settings, Sites
from levee_lab.errors import LabError
from levee_lab.protection import Target
from levee_lab.seal import SCRATCH, run_sealed

_PIPED_WIDTH = 200


def bench(
    rows: Annotated[
        list[str] | None, typer.Argument(help=f"Some of {', '.join(ROWS)}; else all.")
    ] = None,
    pipeline: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Another compiled pipeline for XDP."),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A quarter of the rounds.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> None:
    """Measure Levee beside its peers. Exits 1 if a row failed, but not for a missed target."""
    if unknown := [name for name in rows or () if name not in ROWS]:
        raise typer.BadParameter(f"no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if as_json and markdown:
        raise typer.BadParameter("choose one of --json and --markdown")
    settings = Settings(pipeline and pipeline.resolve(), quick)

    def measure_and_print() -> int:
        findings = _measure([name for name in ROWS if name in (rows or ROWS)], settings)
        if as_json:
            print(json.dumps(report.as_json(findings)))
        elif markdown:
            print(report.markdown(findings))
        else:
            console = Console()
            console.width = console.width if console.is_terminal else _PIPED_WIDTH
            console.print(report.table(findings))
        return int(any(each.status == "failed" for found in findings.values() for each in found))

    try:
        needs.check(Target.XDP)
        raise typer.Exit(run_sealed(measure_and_print))
    except LabError as error:
        raise SystemExit(f"bench: {error}") from None


def _measure(names: list[str], settings: Settings) -> report.Findings:
    findings = {}
    with Sites(settings, SCRATCH) as sites:
        for name in names:
            began = time.monotonic()
            findings[name] = list(measure(name, sites))
            typer.echo(f"{name} took {time.monotonic() - began:.0f} s", err=True)
    return findings


if __name__ == "__main__":
    typer.run(bench)
