"""Times commands at two sizes, and sets the figures side by side."""

import subprocess
import time
from collections.abc import Iterator, Mapping

from levee_lab.bench.results import Result, WrongOutcomeError, number
from levee_lab.bench.sites import Site

Times = Iterator[tuple[str, float]]
"""Seconds, each with the name of its work."""


def timed(site: Site, must_say: str, *arguments: str) -> float:
    """Errors show on stderr. The exit status will not do, as `status` gives 1 during a load."""
    began = time.monotonic()
    done = subprocess.run([*site.invocation, *arguments], capture_output=True, text=True)
    seconds = time.monotonic() - began
    if done.stderr or must_say not in done.stdout:
        raise WrongOutcomeError(f"levee {arguments[0]} said: {done.stdout[:500]}{done.stderr}")
    return seconds


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongOutcomeError(f"expected {wanted}, and found {found}")


def compare(
    small: Mapping[str, float], large: Mapping[str, float], sizes: tuple[int, int], things: str
) -> Iterator[Result]:
    for work, seconds in large.items():
        detail = f"{number(small[work])} s with {sizes[0]:,}"
        yield Result(f"{work}, {sizes[1]:,} {things}", [seconds], "s", detail=detail)
