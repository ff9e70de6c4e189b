"""What a comparison of SYN defences measured, and what a reader must know to judge it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from levee_lab.contest.contenders import CONTENDERS
from levee_lab.protection import Target
from levee_lab.results import percentile, share_served
from levee_lab.visitors import Request, Schedule

_NEAR_ENOUGH = 0.95
_RESETTING = ("auth-cookie", "auth-full")


@dataclass(frozen=True)
class Point:
    """One contender under one flood. Rates are SYNs a second."""

    asked: int
    reached: float
    answered: float
    first: Sequence[Request]  # each from a new address
    returning: Sequence[Request]

    @property
    def fell_short(self) -> bool:
        return self.reached < _NEAR_ENOUGH * self.asked


def latency_ms(requests: Sequence[Request], percent: int) -> float | None:
    """None if too few were served. Left out, failures would make a dead site look fast."""
    wait = percentile(sorted(math.inf if r.failure else 1e3 * r.seconds for r in requests), percent)
    return wait if wait < math.inf else None


@dataclass(frozen=True)
class Contest:
    target: Target
    schedule: Schedule
    curves: Mapping[str, Sequence[Point]]
    absent: Mapping[str, str]  # why a contender could not run

    columns = (
        "Defence",
        "Flood\nreached",
        "SYNs\nanswered",
        "First:\nserved",
        "First:\nmedian",
        "Again:\nserved",
        "Again:\nmedian",
        "Again:\n99th",
    )

    @property
    def title(self) -> str:
        return f"SYN defences compared, with Levee on {self.target}"

    @property
    def summary(self) -> str:
        schedule = self.schedule
        return (
            f"For {schedule.seconds:g} s at each flood rate, {schedule.addresses} clients that "
            f"have been here before ask nginx for {schedule.per_second} pages a second, and as "
            f"many new ones ask once. All wait {schedule.timeout:g} s and never retry. Every "
            "defence challenges all the time."
        )

    def rows(self) -> list[tuple[str, ...]]:
        return [
            (name if point is points[0] else "", *_cells(point))
            for name, points in self.curves.items()
            for point in points
        ]

    def notes(self) -> list[str]:
        return [
            "Rates are a second. First visits come from new addresses, and known ones come "
            "again. Their times are in ms, with a dash where that share was not served.",
            *self._shortfalls(),
            *self._resets(),
            *(f"{CONTENDERS[name].label} did not run: {why}" for name, why in self.absent.items()),
        ]

    def as_json(self) -> dict[str, object]:
        curves = {name: list(map(_values, points)) for name, points in self.curves.items()}
        return {"target": self.target, "contenders": curves, "not_run": self.absent}

    def _shortfalls(self) -> Iterator[str]:
        short = {p.asked for points in self.curves.values() for p in points if p.fell_short}
        if short:
            yield (
                f"* The source fell short of a rate of {min(short):,} SYNs a second or more. "
                "Its core also does the kernel's work on each SYN, so a costlier defence "
                "slows it down, as does a busy machine."
            )

    def _resets(self) -> Iterator[str]:
        for name in filter(self.curves.__contains__, _RESETTING):
            first = [request for point in self.curves[name] for request in point.first]
            reset = sum(request.failure == "reset" for request in first)
            yield (
                f"{name} resets each new address's first connection by design, here {reset} of "
                f"{len(first)}. A client that does not try again loses that request."
            )


def _cells(point: Point) -> Iterator[str]:
    yield f"{'*' if point.fell_short else ''}{point.reached:,.0f}"
    yield f"{point.answered:,.0f}"
    for requests, percents in ((point.first, [50]), (point.returning, [50, 99])):
        yield f"{share_served(requests):.1%}"
        for wait in (latency_ms(requests, percent) for percent in percents):
            yield "-" if wait is None else f"{wait:,.1f}"


def _values(point: Point) -> dict[str, object]:
    return {
        "rate_asked": point.asked,
        "rate_reached": round(point.reached),
        "fell_short": point.fell_short,
        "rate_answered": round(point.answered),
        **_outcome([*point.first, *point.returning]),
        "first": _outcome(point.first),
        "returning": _outcome(point.returning),
    }


def _outcome(requests: Sequence[Request]) -> dict[str, object]:
    waits = {f"p{percent}_ms": latency_ms(requests, percent) for percent in (50, 99)}
    return {
        "requests": len(requests),
        "success": round(share_served(requests), 4),
        **{key: wait and round(wait, 3) for key, wait in waits.items()},
        "failures": Counter(request.failure for request in requests if request.failure),
    }
