"""Served requests, latency and Levee's verdicts over time."""

import math
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from levee_lab.results import COLUMNS, Comparison, Half
from levee_lab.visitors import REFUSED, Request

BIN_SECONDS = 0.5
COLOURS = {"served": "#1b7f5c", REFUSED: "#e9a23b", "failed": "#d1495b"}
ATTACK = "#f3ede2"
PLAIN_NUMBERS = FuncFormatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")


def draw(comparison: Comparison) -> Figure:
    layout = [["served0", "served1"], ["latency0", "latency1"], ["verdicts", "verdicts"]]
    heights = [8 / 3] * 3
    if (attacks := len(comparison.protected.attacks)) > 1:
        layout.append(["attacks", "attacks"])
        heights.append(0.3 + 0.2 * attacks)
    figure = Figure(figsize=(10, sum(heights)), layout="constrained")
    panels = figure.subplot_mosaic(layout, height_ratios=heights)  # type: ignore[arg-type]
    if attacks > 1:
        _attacks(panels["attacks"], comparison.protected)
    halves = (comparison.unprotected, comparison.protected)
    for column, half in enumerate(halves):
        panels[f"served{column}"].set_title(COLUMNS[column], fontweight="bold")
        _served(panels[f"served{column}"], half)
        _latency(panels[f"latency{column}"], half)
    panels["served0"].set_ylabel("Honest requests a second")
    panels["latency0"].set_ylabel("Latency (ms)")
    _verdicts(panels["verdicts"], comparison.protected)
    return figure


def _fate(request: Request) -> str:
    return "served" if not request.failure else REFUSED if request.failure == REFUSED else "failed"


def _timeline(axes: Axes, half: Half) -> int:
    """Lays out the time axis with the attack shaded, and returns its length in seconds."""
    end = math.ceil(half.requests[-1].due)
    for number, attack in enumerate(half.attacks):
        label = None if number else "attack"
        axes.axvspan(attack.start, min(attack.end, end), color=ATTACK, zorder=0, label=label)
    axes.set_xlim(0, end)
    axes.set_xlabel("Seconds")
    axes.spines[["top", "right"]].set_visible(False)
    return end


def _attacks(axes: Axes, half: Half) -> None:
    end = _timeline(axes, half)
    for row, attack in enumerate(half.attacks):
        length = min(attack.end, end) - attack.start
        bar = axes.barh(-row, length, left=attack.start, color=COLOURS["failed"])
        axes.bar_label(bar, [attack.name], label_type="center", color="white")
    axes.set(yticks=[], ylabel="Attacks")


def _served(axes: Axes, half: Half) -> None:
    end = _timeline(axes, half)
    groups = {fate: [r.due for r in half.requests if _fate(r) == fate] for fate in COLOURS}
    if not groups[REFUSED]:
        del groups[REFUSED]
    axes.hist(
        list(groups.values()),
        bins=round(end / BIN_SECONDS),
        range=(0, end),
        weights=[[1 / BIN_SECONDS] * len(group) for group in groups.values()],
        stacked=True,
        rwidth=0.85,
        color=[COLOURS[fate] for fate in groups],
        label=list(groups),
    )
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    axes.legend(loc="upper right", ncols=4, columnspacing=1, frameon=True, borderaxespad=0.2)


def _latency(axes: Axes, half: Half) -> None:
    _timeline(axes, half)
    axes.scatter(
        [request.due for request in half.requests],
        [request.seconds * 1e3 for request in half.requests],
        c=[COLOURS[_fate(request)] for request in half.requests],
        s=6,
    )
    axes.set_yscale("log")
    axes.set_ylim(0.1, 2.5e3 * half.timeout)
    axes.yaxis.set_major_formatter(PLAIN_NUMBERS)


def _verdicts(axes: Axes, half: Half) -> None:
    _timeline(axes, half)
    totals = half.samples[-1].outcomes
    for verdict in sorted(filter(totals.get, totals), key=totals.__getitem__, reverse=True):
        rates = [
            (new.outcomes.get(verdict, 0) - old.outcomes.get(verdict, 0)) / (new.at - old.at)
            for old, new in pairwise(half.samples)
        ]
        edges = [sample.at for sample in half.samples]
        axes.stairs(rates, edges, baseline=None, linewidth=1.8, label=verdict.replace("_", " "))
    axes.set_title("Levee's verdicts", fontweight="bold")
    axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.set_ylim(0, 3 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter(PLAIN_NUMBERS)
    axes.set_ylabel("Packets a second")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=6, frameon=False)
