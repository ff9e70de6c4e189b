"""Sets a job's cost at a usual size beside its cost at ten times that size."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from levee_lab.bench.results import Result, at_most, number

Costs = Iterator[tuple[str, float]]
"""Figures, each with the name of its work. Of several with one name the median counts."""

LINEAR = 10
FLAT = 2
"""The most that one unit of work may cost among ten times as many."""


def compared(
    work: str, things: str, usual: int, costs: Iterable[float], unit: str, most: float = LINEAR
) -> Result:
    small, large = costs
    title = f"{work}: {10 * usual:,} {things} against {usual:,}"
    detail = f"{number(small)} and {number(large)} {unit}"
    return Result(title, [large / small], "times", at_most(most), detail)


def growth(
    work: str,
    things: str,
    usual: int,
    cost: Callable[[int], float],
    unit: str,
    most: float = LINEAR,
) -> Result:
    return compared(work, things, usual, map(cost, (usual, 10 * usual)), unit, most)


def growth_of_each(
    things: str, usual: int, costs: Callable[[int], Costs], unit: str = "s", most: float = LINEAR
) -> Iterator[Result]:
    small, large = (_medians(costs(size)) for size in (usual, 10 * usual))
    for work in small:
        yield compared(work, things, usual, (small[work], large[work]), unit, most)


def _medians(costs: Costs) -> dict[str, float]:
    by_work = defaultdict(list)
    for work, cost in costs:
        by_work[work].append(cost)
    return {work: statistics.median(each) for work, each in by_work.items()}
