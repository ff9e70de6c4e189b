"""What a run measured, and the figures drawn from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from levee_lab.visitors import Request

COLUMNS = ("Without Levee", "With Levee")


@dataclass(frozen=True)
class Figure:
    key: str  # in the JSON
    label: str  # in the table
    value: float | None
    form: str = "{:,.0f}"

    def __str__(self) -> str:
        return "-" if self.value is None else self.form.format(self.value)


@dataclass(frozen=True)
class Sample:
    """Levee's packet counts for the service, by verdict, since it started."""

    at: float  # seconds into the schedule
    outcomes: Mapping[str, int]


@dataclass(frozen=True)
class Span:
    """When an attack ran, in seconds into the schedule."""

    name: str
    start: float
    end: float = math.inf


@dataclass(frozen=True)
class Half:
    requests: Sequence[Request]
    timeout: float
    attacks: Sequence[Span]
    attack_figures: Sequence[Figure]
    samples: Sequence[Sample] = ()
    counted_from: float = 0
    latency_of_served: bool = False

    def figures(self) -> list[Figure]:
        counted = [request for request in self.requests if request.due >= self.counted_from]
        attacked = [r for r in counted if any(s.start <= r.due < s.end for s in self.attacks)]
        in_attack = share_served(attacked) if attacked else None
        # Left out, failures would make a dead site look fast.
        waits = sorted(
            1e3 * (self.timeout if request.failure else request.seconds)
            for request in counted
            if not (request.failure and self.latency_of_served)
        ) or [1e3 * self.timeout]
        return [
            Figure("requests", "Honest requests", len(counted)),
            Figure("success", "Served", share_served(counted), "{:.1%}"),
            Figure("success_in_attack", "Served in the attack", in_attack, "{:.1%}"),
            Figure("p50_ms", "Latency, median", percentile(waits, 50), "{:,.1f} ms"),
            Figure("p99_ms", "Latency, 99th percentile", percentile(waits, 99), "{:,.1f} ms"),
            *self.attack_figures,
        ]


@dataclass(frozen=True)
class Comparison:
    title: str
    summary: str
    unprotected: Half
    protected: Half

    columns = ("", *COLUMNS)

    def rows(self) -> list[tuple[str, str, str]]:
        pairs = zip(self.unprotected.figures(), self.protected.figures(), strict=True)
        return [(before.label, str(before), str(after)) for before, after in pairs]

    def notes(self) -> list[str]:
        half = self.protected
        start = f"Requests count from {half.counted_from:g} s on. " if half.counted_from else ""
        if half.latency_of_served:
            return [f"{start}Latency is that of served requests."]
        return [f"{start}A failed request counts as the timeout, {half.timeout:g} s."]

    def as_json(self) -> dict[str, dict[str, object]]:
        protected = _values(self.protected) | {"verdicts": self.protected.samples[-1].outcomes}
        return {"unprotected": _values(self.unprotected), "protected": protected}


def percentile(ordered: Sequence[float], percent: int) -> float:
    """The smallest value that `percent` of the values do not exceed."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def share_served(requests: Sequence[Request]) -> float:
    return sum(request.failure is None for request in requests) / len(requests)


def _values(half: Half) -> dict[str, object]:
    return {f.key: None if f.value is None else round(f.value, 4) for f in half.figures()}
