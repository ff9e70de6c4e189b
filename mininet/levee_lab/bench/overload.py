"""ROKI's experiment on honest overload: latency against dropped requests, as clients are added."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

from levee_lab import needs, runner
from levee_lab.agents import readers, staging
from levee_lab.host import python
from levee_lab.protection import Table, Target
from levee_lab.scenario import Options
from levee_lab.scenarios.costly_requests import SCENARIO
from levee_lab.seal import SCRATCH, run_sealed

CLIENTS = (1, 3, 6, 9, 12, 15)
# As in the paper, a fixed threshold that ordinary clients cross, and blocks that do not grow.
SHEDDING: Table = {"cpu": {"limit": 0.15}, "window": "3s", "block": "1s", "longest_block": "1s"}
RULES: Mapping[str, Table | bool | None] = {
    "No agent": None,
    "Defaults": True,
    "Fixed threshold": SHEDDING,
}


@dataclass(frozen=True)
class Point:
    clients: int
    requests: int
    latency_ms: float
    """The mean, of served requests."""
    dropped_percent: float
    blocked_so_far: int


def measure(name: str, seconds: float) -> Iterator[Point]:
    rules = RULES[name]
    with runner.staged(SCENARIO, Options(), SCRATCH / name.replace(" ", "-")) as stage:
        if rules:
            runner.protect(replace(SCENARIO, setup=partial(staging.with_agent, rules=rules)), stage)
        else:
            stage.network.bridge()
        for clients in CLIENTS:
            command = python(readers.__name__, clients, seconds)
            waits = json.loads(stage.network.client.run(*command))
            served = [wait for wait in waits if wait is not None]
            latency, dropped = statistics.fmean(served), 1 - len(served) / len(waits)
            blocked = len(staging.punished(stage.levee.state_dir)) if stage.levee else 0
            yield Point(clients, len(waits), round(1e3 * latency), round(100 * dropped, 1), blocked)


def draw(curves: Mapping[str, Sequence[Point]]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    latency, dropped = figure.subplots(1, 2)
    for (name, points), style in zip(curves.items(), ("s-", "x--", "o-"), strict=True):
        latency.plot(CLIENTS, [point.latency_ms for point in points], style, label=name)
        dropped.plot(CLIENTS, [point.dropped_percent for point in points], style)
    for axes, label in ((latency, "Mean latency when served (ms)"), (dropped, "Dropped (%)")):
        axes.set(xlabel="Honest clients", ylabel=label, xticks=CLIENTS)
        axes.spines[["top", "right"]].set_visible(False)
    latency.legend(frameon=False)
    return figure


def main(
    plot: Annotated[Path, typer.Argument(resolve_path=True, help="The picture to write.")],
    seconds: Annotated[float, typer.Option(min=1, max=60, help="For each point.")] = 10,
) -> None:
    """Overload the lab's shop with honest clients, print the points as JSON, and plot them."""

    def lab() -> int:
        curves = {name: list(measure(name, seconds)) for name in RULES}
        print(json.dumps({name: list(map(asdict, points)) for name, points in curves.items()}))
        draw(curves).savefig(plot, dpi=110)
        return 0

    needs.check(Target.XDP)
    raise typer.Exit(run_sealed(lab))


if __name__ == "__main__":
    typer.run(main)
