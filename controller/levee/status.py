"""Builds the answer to `levee status`, read fresh from the switches."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from levee import config
from levee.addresses import prefixes
from levee.defence import STARTING, Report
from levee.errors import LeveeError
from levee.p4runtime import tables
from levee.pace import Pace
from levee.store.handle import Lists
from levee.switch import activity, services
from levee.switch.activity import Counts
from levee.switch.standby import STANDING_BY
from levee.switch.steward import Steward
from levee.systemd import Progress

_ANSWER_SECONDS = 3
_CPU_SHARE = 0.25
_LONGEST_PAUSE = 1


@dataclass
class _Reading:
    steward: Steward
    faults: list[str] = field(default_factory=list)
    """Each of these means that the switch does not protect as configured."""
    counts: dict[int, Counts] = field(default_factory=dict)

    def outcomes(self, number: int) -> Counts:
        names = self.steward.site.pipeline.schema.enums["Outcome"]
        return {name: count for name, count in self.counts.get(number, {}).items() if name in names}


class Reporter:
    """Keeps those who ask, however many and however often, from starving the defences."""

    def __init__(self, make: Callable[[], Awaitable[dict[str, Any]]]) -> None:
        self._make = make
        self._pace = Pace(_CPU_SHARE, 0, _LONGEST_PAUSE)
        self._turn = asyncio.Lock()
        self._last: dict[str, Any] = {}
        self._begun = -math.inf

    async def fresh(self) -> dict[str, Any]:
        """A report that was begun after this call. All who wait meanwhile share it."""
        asked = time.monotonic()
        async with self._turn:
            if self._begun <= asked:
                await asyncio.sleep(self._begun + self._pace.seconds - time.monotonic())
                begun = time.monotonic()
                with self._pace.working():
                    self._last, self._begun = await self._make(), begun
            return self._last


async def report(
    settings: config.Config,
    stewards: Sequence[Steward],
    lists: Lists,
    defences: Mapping[str, Report],
    notes: Sequence[str],
) -> dict[str, Any]:
    readings = await asyncio.gather(*map(_read, stewards))
    described = [_describe_service(service, readings) for service in settings.service]
    problems = [f"switch {r.steward.site.name}: {fault}" for r in readings for fault in r.faults]
    problems += _problems(defences)
    warnings = [*notes, *settings.warnings, *filter(None, [lists.problem])]
    for name, defence in defences.items():
        warnings += (f"{name}: {warning}" for warning in defence.warnings)
    for service in described:
        service["defences"] = {
            name: {"active": found.active, "summary": found.summary, **found.details}
            for name, defence in defences.items()
            if (found := defence.services.get(service["name"]))
        }
        if service["bypassed"]:
            warnings.append(
                f"service {service['name']}: replies bypass the switch, so floods are met with "
                "SYN authentication instead of splicing"
            )
        if service["flow_table_full"]:
            warnings.append(f"service {service['name']}: the flow table was full within a minute")
    for reading in readings:
        warnings += (f"switch {reading.steward.site.name}: {w}" for w in _warnings(reading))
    return {
        "running": True,
        "protected": not problems,
        "standing_by": all(each.session and each.trouble == STANDING_BY for each in stewards),
        "problems": problems,
        "warnings": warnings,
        "services": described,
        "other_traffic": _sum([reading.outcomes(0) for reading in readings]),
        "lists": {
            verdict: lists.totals[f"{verdict}4"] + lists.totals[f"{verdict}6"]
            for verdict in ("blocked", "allowed")
        },
        **{name: defence.details for name, defence in defences.items() if defence.details},
        "switches": [_describe_switch(reading) for reading in readings],
    }


def progress(
    stewards: Sequence[Steward], defences: Mapping[str, Report], is_standby: bool
) -> Progress:
    """How far a start has come, without asking the switches.

    It does not wait for what has failed. systemd would give up and start Levee again, which
    mends nothing, and interrupts what works.
    """
    unready = [each for each in stewards if not each.ready]
    is_up = (
        len(unready) < len(stewards)
        and all(each.settled.is_set() and not each.session for each in unready)
        and not any(STARTING in each.problems for each in defences.values())
    )
    problems = [f"switch {each.site.name}: {_hindrance(each)}" for each in unready]
    return Progress(is_up or is_standby, [*problems, *_problems(defences)])


def _hindrance(steward: Steward) -> str:
    return steward.trouble or "loading the lists"


def _problems(defences: Mapping[str, Report]) -> list[str]:
    return [f"{name}: {problem}" for name, each in defences.items() for problem in each.problems]


async def _read(steward: Steward) -> _Reading:
    reading = _Reading(steward)
    session = steward.session
    if session is None or not steward.ready:
        reading.faults.append(_hindrance(steward))
        return reading
    try:
        async with asyncio.timeout(_ANSWER_SECONDS), steward.configuring:
            desired = steward.plan.rows | steward.site.wiring.rows()
            held = await tables.read(session, desired)
            reading.counts = await steward.observe(session)
        if not steward.audits:
            reading.faults.append("`levee stop` is waiting for spliced connections to end")
        elif differing := [name for name in desired if held[name] != desired[name]]:
            reading.faults.append(f"tables differ from the config: {', '.join(differing)}")
        if steward.planned_for is not steward.site:
            reading.faults.append("the reloaded config is not in force yet")
        if steward.built_in and (detached := steward.built_in.detached):
            reading.faults.append(f"not attached to {', '.join(detached)}")
    except TimeoutError:
        reading.faults.append(f"no answer in {_ANSWER_SECONDS} s")
    except LeveeError as error:
        reading.faults.append(str(error))
    return reading


def _describe_service(service: config.Service, readings: Sequence[_Reading]) -> dict[str, Any]:
    now = time.monotonic()
    numbered = [
        (reading, number)
        for reading in readings
        if (number := reading.steward.plan.numbers.get(service.name, -1)) in reading.counts
    ]
    activities = [reading.steward.activity[number] for reading, number in numbered]
    return {
        "name": service.name,
        "addresses": [prefixes.show(prefix) for prefix in service.address],
        "ports": list(service.ports),
        "mode": service.mode,
        "strategy": service.strategy,
        "engaged": any(each.engaged(service.mode, now) for each in activities),
        "flooded": any(each.flooded(now) for each in activities),
        "bypassed": any(each.bypassed for each in activities),
        "flow_table_full": any(each.table_full(now) for each in activities),
        "spliced": sum(activity.spliced(reading.counts[number]) for reading, number in numbered),
        "outcomes": _sum([reading.outcomes(number) for reading, number in numbered]),
    }


def _describe_switch(reading: _Reading) -> dict[str, Any]:
    steward = reading.steward
    whitelist = steward.learner.whitelist
    return {
        "name": steward.site.name,
        "address": steward.endpoint.address,
        "connected": steward.session is not None,
        "counted": bool(reading.counts),
        "primary": steward.session is not None and steward.session.is_primary,
        "interfaces": steward.built_in.modes() if steward.built_in else {},
        "lists": steward.list_state,
        "stations": len(steward.learner.stations),
        "whitelist": {
            "entries": len(whitelist),
            "capacity": whitelist.capacity,
            "full": whitelist.is_full,
            "refused": whitelist.refused,
        },
    }


def _warnings(reading: _Reading) -> list[str]:
    steward = reading.steward
    found = []
    if steward.ready and steward.trouble:
        found.append(steward.trouble)
    if steward.list_state.startswith("incomplete"):
        found.append(f"its lists are {steward.list_state}")
    if steward.learner.whitelist.is_full:
        found.append("the whitelist is full, so new clients must prove themselves again and again")
    if full := steward.learner.stations.full_ports:
        found.append(f"no room for more MAC addresses on port {', '.join(map(str, full))}")
    if steward.plan.rows and (
        retiring := services.numbers_of(steward.plan.rows) - set(steward.plan.numbers.values())
    ):
        found.append(f"removed services kept until their spliced connections end: {len(retiring)}")
    return found


def _sum(counts: Sequence[Counts]) -> Counts:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return dict(total)
