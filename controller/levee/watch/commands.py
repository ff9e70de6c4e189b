"""`levee top`, `levee events` and `levee monitoring`."""

import json
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from levee.cli_options import Json, seconds_in
from levee.control_client import ask
from levee.state_dir import StateDir

app = typer.Typer()


class Asset(StrEnum):
    alerts = "alerts"
    dashboard = "dashboard"


@app.command()
def top(
    context: typer.Context,
    interval: Annotated[str, typer.Option(metavar="TIME", help="Between screens.")] = "2s",
    once: Annotated[bool, typer.Option("--once", help="Print one screen, and end.")] = False,
    as_json: Json = False,
) -> None:
    """Watch each service's state, rates, top talkers, tables and decisions, live."""
    from levee.watch import top as view

    state, seconds = StateDir.find(context.obj), seconds_in("--interval", interval)
    if as_json:
        print(json.dumps(view.fetch_with_rates(state)))
    elif once or not (sys.stdin.isatty() and sys.stdout.isatty()):
        view.print_once(state)
    else:
        view.run(state, seconds)


@app.command()
def events(
    context: typer.Context,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those of the last 90s, 10m or 7d.")
    ] = None,
    service: Annotated[str | None, typer.Option(help="Only those on this service.")] = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N.")] = None,
    test: Annotated[
        bool, typer.Option("--test", help="Send a test notice to the receivers in [notify].")
    ] = False,
    as_json: Json = False,
) -> None:
    """List attacks, with their start, end and peak, and the action taken."""
    from levee.lists.commands import check_text
    from levee.watch import history
    from levee.watch.events import HISTORY

    state = StateDir.find(context.obj)
    if test:
        ask(state, "watch", want="test")
        return
    check_text("--service", service or "")
    earliest = time.time() - seconds_in("--since", since) if since is not None else 0
    found = history.find(state, min(last or HISTORY, HISTORY), earliest, service)
    print(json.dumps(found) if as_json else "\n".join(history.show(found)) or "no events")


@app.command()
def monitoring(asset: Annotated[Asset, typer.Argument(metavar="alerts|dashboard")]) -> None:
    """Print the alert rules for Prometheus, or the dashboard for Grafana."""
    name = {Asset.alerts: "alerts.yml", Asset.dashboard: "dashboard.json"}[asset]
    print((Path(__file__).with_name("assets") / name).read_text(), end="")
