"""Takes each contender, on a new network, through the same floods and the same honest clients."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from levee_lab import plan, website
from levee_lab.answers import counting_answers
from levee_lab.contest.contenders import CONTENDERS, UnavailableError
from levee_lab.contest.results import Contest, Point
from levee_lab.errors import LabError
from levee_lab.flood import MAX_RATE, MAX_SECONDS, SynSource
from levee_lab.network import Network
from levee_lab.protection import Target
from levee_lab.runner import Progress, empty_stage
from levee_lab.scenario import Options
from levee_lab.visitors import Request, Schedule, visiting
from levee_lab.waiting import wait_until

RATES = {
    Target.XDP: (0, 1_000, 10_000, 100_000, 200_000, 1_000_000),
    Target.BMV2: (0, 1_000, 4_000, 8_000, 16_000),
}
SECONDS = 2
# So many return at every rate, and as many are new at each.
ADDRESSES = 20
MOST_RATES = len(plan.VISITORS) // ADDRESSES - 1
# A slower flood would take too long to fill the backlog.
LEAST_RATE = 100

_REQUESTS_PER_SECOND = 100
# Long enough for a lost SYN to be sent once more.
_TIMEOUT = 2.0
# Before any flood, and not counted, each of the regulars asks once.
_INTRODUCTION = Schedule(
    ADDRESSES / _REQUESTS_PER_SECOND, _REQUESTS_PER_SECOND, ADDRESSES, _TIMEOUT
)


@dataclass(frozen=True)
class Rules:
    target: Target
    contenders: Sequence[str]
    rates: Sequence[int]  # rising, so that no flood inherits a backlog that it could not fill
    seconds: float = SECONDS

    @classmethod
    def parse(cls, target: Target, contenders: str | None, rates: str | None, seconds: int) -> Self:
        """From lists as the user typed them."""
        names = list(CONTENDERS) if contenders is None else _words(contenders)
        if unknown := [name for name in names if name not in CONTENDERS]:
            raise LabError(f"no contender {unknown[0]!r}; choose from {', '.join(CONTENDERS)}")
        numbers = RATES[target] if rates is None else sorted(set(map(_rate, _words(rates))))
        if len(numbers) > MOST_RATES:
            raise LabError(f"too many rates; give at most {MOST_RATES}")
        return cls(target, list(dict.fromkeys(names)), numbers, seconds)

    def schedule(self, number: int) -> Schedule:
        """Newcomers ask once each, spread over the time and between the regulars' requests."""
        return replace(
            _INTRODUCTION,
            seconds=self.seconds,
            crowd=ADDRESSES / self.seconds,
            crowd_from=0.5 / _REQUESTS_PER_SECOND,
            crowd_skips=number * ADDRESSES,
        )


def _words(listed: str) -> list[str]:
    return re.split(r"[\s,]+", listed.lower().strip(", "))


def _rate(word: str) -> int:
    # No leading zeros, so that 10,000 is not taken for the two rates 10 and 0.
    parts = re.fullmatch(r"((?:0|[1-9][0-9]{0,8})(?:\.[0-9]+(?=[km]))?)([km]?)", word)
    rate = round(float(parts[1]) * {"": 1, "k": 1e3, "m": 1e6}[parts[2]]) if parts else -1
    if rate != 0 and not LEAST_RATE <= rate <= MAX_RATE:
        raise LabError(
            f"{word!r} is not a rate; give 0, or {LEAST_RATE} to {MAX_RATE}, like 0,5000,200k"
        )
    return rate


def hold(rules: Rules, scratch: Path, progress: Progress) -> Contest:
    source = SynSource(scratch)
    curves: dict[str, list[Point]] = {}
    absent = {}
    for name in rules.contenders:
        label, points = CONTENDERS[name].label, list[Point]()
        progress(label, 0.0)
        try:
            for point in _curve(name, rules, source, scratch / name):
                points.append(point)
                progress(label, len(points) / len(rules.rates))
            curves[name] = points
        except UnavailableError as error:
            absent[name] = str(error)
    if not curves:
        raise LabError("; ".join(absent.values()))
    return Contest(rules.target, rules.schedule(0), curves, absent)


def _curve(name: str, rules: Rules, source: SynSource, work_dir: Path) -> Iterator[Point]:
    with empty_stage(Options(rules.target), work_dir) as stage:
        CONTENDERS[name].set_up(stage)
        answers = stage.cleanup.enter_context(counting_answers(stage.network))
        with visiting(stage.network.client, _INTRODUCTION) as regulars:
            regulars.requests()
        for number, rate in enumerate(rules.rates):
            _let_queues_drain(answers)
            yield _point(stage.network, source, answers, rate, rules.schedule(number))


def _point(
    network: Network, source: SynSource, answers: Callable[[], int], rate: int, schedule: Schedule
) -> Point:
    before = answers()
    with ExitStack() as running:
        if rate:
            flood = running.enter_context(
                source.flooding(network.attacker, port=website.PORT, rate=rate, seconds=MAX_SECONDS)
            )
            # Clients that came before a bare server's backlog was full would flatter it.
            time.sleep(1.1 * website.BACKLOG / rate)
        requests = running.enter_context(visiting(network.client, schedule)).requests()
        sent = flood.stop() if rate else None
    reached, answered = (sent.rate, (answers() - before) / sent.seconds) if sent else (0, 0)
    regulars, first, returning = _INTRODUCTION.sources(), list[Request](), list[Request]()
    for (_, address), request in zip(schedule.visits(), requests, strict=True):
        (returning if address in regulars else first).append(request)
    return Point(rate, reached, answered, first, returning)


def _let_queues_drain(answers: Callable[[], int]) -> None:
    """An overloaded BMv2 goes on answering after a flood has ended."""
    with suppress(LabError):
        wait_until(lambda: answers() == answers(), "the last answer")
