"""Success and latency against the flood rate that was reached, with a pair of panels a defence."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from levee_lab.contest.contenders import CONTENDERS
from levee_lab.contest.results import Contest, Point, latency_ms
from levee_lab.protection import STRATEGIES
from levee_lab.results import share_served

_COLUMNS = 4
_FAILED_MS = 10_000  # Above any timeout.
_GREEN, _ORANGE, _GREY = "#1b7f5c", "#d9822b", "#8a8f98"
_RETURNING: dict[str, Any] = {"color": _GREEN, "marker": "o", "markersize": 4}
_TAIL: dict[str, Any] = {"color": _GREEN, "marker": ".", "linestyle": ":"}
_FIRST: dict[str, Any] = {"color": _ORANGE, "marker": "s", "fillstyle": "none", "linestyle": "--"}
_SHORT: dict[str, Any] = {"color": _GREY, "linewidth": 4, "alpha": 0.35, "zorder": 0}
_LEGEND = {
    "Returning clients (median)": _RETURNING,
    "Their 99th percentile": _TAIL,
    "First visits (median)": _FIRST,
    "The source fell short of its rate": _SHORT,
}
_RATE_LABEL = "Forged SYNs a second, as reached"


def draw(contest: Contest) -> Figure:
    names = list(contest.curves)
    rows, columns = math.ceil(len(names) / _COLUMNS), min(len(names), _COLUMNS)
    heights = [*[3.6] * rows, 0.8 + 0.22 * len(names)]
    figure = Figure(figsize=(11, sum(heights) + 0.4), layout="constrained")
    *bands, foot = figure.subfigures(rows + 1, squeeze=False, height_ratios=heights).flat
    everywhere = [point for points in contest.curves.values() for point in points]
    for row, band in enumerate(bands):
        panels = band.subplots(2, columns, sharex=True, sharey="row", squeeze=False)
        shown = names[row * columns :][:columns]
        for name, (served, latency) in zip(shown, panels.T, strict=False):
            served.set_title(CONTENDERS[name].label, fontweight="bold", fontsize="medium")
            _curves(served, latency, contest.curves[name])
        for unused in panels[:, len(shown) :].flat:
            unused.set_visible(False)
        _scales(band, panels[0, 0], panels[1, 0], everywhere)
    _most_answered(foot.subplots(), contest)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles = [Line2D([], [], label=label, **style) for label, style in _LEGEND.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    return figure


def _curves(served: Axes, latency: Axes, points: Sequence[Point]) -> None:
    points = sorted(points, key=lambda point: point.reached)
    rates = [point.reached for point in points]
    first, returning = [p.first for p in points], [p.returning for p in points]
    for groups, style in ((first, _FIRST), (returning, _RETURNING)):
        served.plot(rates, list(map(share_served, groups)), **style)
        latency.plot(rates, [latency_ms(group, 50) or _FAILED_MS for group in groups], **style)
    latency.plot(rates, [latency_ms(group, 99) or _FAILED_MS for group in returning], **_TAIL)
    for axes in (served, latency):
        axes.grid(axis="y", color="#eeeeee")
        for point in points:
            if point.fell_short:
                axes.axvline(point.reached, **_SHORT)


def _scales(band: SubFigure, served: Axes, latency: Axes, points: Sequence[Point]) -> None:
    """The same in every band. The rate is logarithmic, with a place for 0."""
    floods = [point.reached for point in points if point.reached] or [1]
    decade = 10 ** math.floor(math.log10(1.1 * min(floods)))
    served.set_xscale("symlog", linthresh=decade, linscale=0.7)
    served.set_xticks([0, *(decade * 10**power for power in range(5))])
    served.set_xlim(-0.3 * decade, 1.8 * max(floods))
    served.xaxis.set_major_formatter(EngFormatter(sep=""))
    served.set(ylim=(-0.08, 1.08), yticks=[0, 0.5, 1], ylabel="Served")
    served.yaxis.set_major_formatter(PercentFormatter(1))
    latency.set(yscale="log", ylim=(0.1, 2 * _FAILED_MS), ylabel="Latency (ms)")
    latency.set_yticks([1, 10, 100, 1000, _FAILED_MS], ["1", "10", "100", "1,000", "failed"])
    latency.minorticks_off()
    band.supxlabel(_RATE_LABEL, fontsize="medium")


def _most_answered(axes: Axes, contest: Contest) -> None:
    most = {name: max(p.answered for p in points) for name, points in contest.curves.items()}
    bars = axes.barh(
        [CONTENDERS[name].label for name in most],
        list(most.values()),
        color=[_GREEN if name in STRATEGIES else _GREY for name in most],
    )
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Most forged SYNs answered a second")
