"""One reading of the whole site, which every scrape and every `levee top` share."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from levee.defence import Post
from levee.pace import Pace
from levee.sanctions.rows import ACTIONS
from levee.watch.signs import rise

OTHER = ""
"""Stands for the traffic that is for no service."""

_CPU_SHARE = 0.005
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 15
_FLOWS_A_BUCKET = 4
_VERDICTS = {
    "challenged": "challenged",
    **dict.fromkeys(("admitted", "reset", "table_full", "refused", "cut_off"), "reset"),
}


@dataclass(frozen=True)
class Reading:
    at: float
    status: dict[str, Any]
    tables: dict[str, tuple[int, int]]
    """Entries and capacity."""
    packets: dict[str, Counter[str]]
    """By service and outcome. They never fall, as the switches' sum does when one is away."""
    rates: dict[str, dict[str, float]] = field(default_factory=dict)
    """The same, for each second since the last reading. Empty if that was too long ago."""


class Gauges:
    def __init__(self, post: Post) -> None:
        self.pace = Pace(_CPU_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE)
        self._post = post
        self._last: Reading | None = None
        self._turn = asyncio.Lock()

    def verdict(self, outcome: str) -> str:
        for steward in self._post.stewards:
            numbers = steward.site.pipeline.schema.enums["Outcome"]
            if numbers.get(outcome, 0) >= numbers["blocked"]:
                return "dropped"
        return _VERDICTS.get(outcome, "passed")

    async def read(self) -> Reading:
        """Gives the last reading again while it is too soon for another."""
        async with self._turn:
            if self._last is None or time.monotonic() >= self._last.at + self.pace.seconds:
                with self.pace.working():
                    self._last = self._follow(await self._post.status())
            return self._last

    def _follow(self, status: dict[str, Any]) -> Reading:
        now, last, tables = time.monotonic(), self._last, self._tables(status)
        counts = _counts(status)
        if last is None:
            return Reading(now, status, tables, {name: Counter(c) for name, c in counts.items()})
        is_comparable = _counted(status) == _counted(last.status)
        is_recent = now - last.at < 2 * _LONGEST_PAUSE
        before = _counts(last.status) if is_comparable else {}
        reading = Reading(now, status, tables, {})
        for name, counted in counts.items():
            risen = rise(before.get(name, {}), counted)
            reading.packets[name] = last.packets.get(name, Counter()).copy()
            reading.packets[name].update(risen)
            if is_comparable and is_recent:
                reading.rates[name] = {key: n / (now - last.at) for key, n in risen.items() if n}
        return reading

    def _tables(self, status: dict[str, Any]) -> dict[str, tuple[int, int]]:
        """From what the controller knows already."""
        lists, book = self._post.lists, self._post.arbiter.book
        schemas = [steward.site.pipeline.schema for steward in self._post.stewards]
        buckets = sum(schema.registers.get("flow_tags", 0) for schema in schemas)
        whitelists = [switch["whitelist"] for switch in status["switches"]]
        fullest = max(whitelists, key=lambda each: each["entries"] / max(1, each["capacity"]))
        found = {
            "flows": (sum(s["spliced"] for s in status["services"]), buckets * _FLOWS_A_BUCKET),
            "whitelist": (fullest["entries"], fullest["capacity"]),
            **{name: (lists.totals[name], size) for name, size in lists.capacity.items()},
        }
        for name in ACTIONS:
            sizes = (schema.tables[name].size for schema in schemas if name in schema.tables)
            found[name] = book.filled[name], min(sizes, default=0)
        return {name: (min(held, size), size) for name, (held, size) in found.items() if size}


def _counts(status: dict[str, Any]) -> dict[str, dict[str, int]]:
    services = {service["name"]: service["outcomes"] for service in status["services"]}
    return services | {OTHER: status["other_traffic"]}


def _counted(status: dict[str, Any]) -> list[bool]:
    return [switch["counted"] for switch in status["switches"]]
