"""Sets a job's cost at a usual size beside its cost at ten times that size."""

import time
from collections.abc import Callable

from levee_lab.bench.results import Result, number


def growth(work: str, things: str, usual: int, cost: Callable[[int], float], unit: str) -> Result:
    small, large = cost(usual), cost(10 * usual)
    detail = f"{number(small)} with {usual:,}, so {number(large / small)} times as much"
    return Result(f"{work}, {10 * usual:,} {things}", [large], unit, detail=detail)


def cpu_ms(job: Callable[[], object], times: int) -> float:
    """The mean of this thread's."""
    began = time.thread_time()
    for _ in range(times):
        job()
    return 1e3 * (time.thread_time() - began) / times
