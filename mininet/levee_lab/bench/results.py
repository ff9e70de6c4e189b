"""What a row of the benchmark yields."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from levee_lab.errors import LabError


class WrongOutcomeError(LabError):
    """What was timed did not do its job, so its time means nothing."""


class NotMeasurableError(LabError):
    """This machine lacks or refuses something that the row needs."""


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongOutcomeError(f"expected {wanted}, and found {found}")


@dataclass(frozen=True)
class Goal:
    bound: float
    is_ceiling: bool

    def met_by(self, value: float) -> bool:
        return value <= self.bound if self.is_ceiling else value >= self.bound

    def __str__(self) -> str:
        return f"{'at most' if self.is_ceiling else 'at least'} {self.bound:g}"


def at_most(bound: float) -> Goal:
    return Goal(bound, is_ceiling=True)


def at_least(bound: float) -> Goal:
    return Goal(bound, is_ceiling=False)


@dataclass(frozen=True)
class Result:
    """One figure, with a sample from each round. `detail` gives what a ratio was made of."""

    work: str
    samples: Sequence[float]
    unit: str
    goal: Goal | None = None
    detail: str = ""

    @property
    def value(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float] | None:
        if len(self.samples) < 2:
            return None
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return low, high

    @property
    def status(self) -> str:
        if self.goal is None:
            return "reported"
        return "met" if self.goal.met_by(self.value) else "missed"


@dataclass(frozen=True)
class Gap:
    """Stands where figures could not be had."""

    work: str
    error: Exception

    @property
    def status(self) -> str:
        return "not measurable" if isinstance(self.error, NotMeasurableError) else "failed"


def ratios(above: Iterable[float], below: Iterable[float]) -> list[float]:
    """Round by round, so that a slow spell of the machine falls on both sides."""
    return [one / other for one, other in zip(above, below, strict=True)]


def typical(samples: Iterable[float]) -> str:
    return number(statistics.median(samples))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"
