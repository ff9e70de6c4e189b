"""What a service's counters say about it: engaged, bypassed, out of room."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from finsy.proto import p4r

from levee.config import MAX_SERVICES
from levee.p4runtime.pipeline import MODIFY, Schema
from levee.p4runtime.session import Session

Counts = dict[str, int]
"""Packets by the name of an Outcome or Event. A pipeline need not count them all."""

_Cells = dict[tuple[int, int], tuple[int, str, p4r.Entity]]
"""By counter id and index: the service, the name, and what to read."""

WATCHED = ("flood_seen", "challenged", "bypass_seen", "server_answered", "table_full", "untracked")

_ENUMS = {"outcomes": "Outcome", "events": "Event"}
_STAND_DOWN_SECONDS = 10
_CHALLENGING_SECONDS = 2
_FULL_SECONDS = 60
_LONG_AGO = -1e9  # Before the first reading, but later than never.


@lru_cache(4 * MAX_SERVICES)
def _cells(schema: Schema, service: int, names: tuple[str, ...] | None) -> _Cells:
    cells = {}
    for alias, enum in _ENUMS.items():
        if (counter := schema.counters.get(alias)) is None:
            continue
        first = service * (counter.size // (MAX_SERVICES + 1))
        for name, offset in schema.enums[enum].items():
            if names is None or name in names:
                entity = p4r.Entity()
                entity.counter_entry.counter_id = counter.preamble.id
                entity.counter_entry.index.index = first + offset
                cells[counter.preamble.id, first + offset] = service, name, entity
    return cells


async def read(
    session: Session, services: Collection[int], names: Collection[str] | None = None
) -> dict[int, Counts]:
    cells: _Cells = {}
    for service in services:
        cells |= _cells(session.schema, service, None if names is None else tuple(names))
    counts: dict[int, Counts] = {service: {} for service in services}
    if cells:
        for entity in await session.read_all(*(wanted for _, _, wanted in cells.values())):
            entry = entity.counter_entry
            service, name, _ = cells[entry.counter_id, entry.index.index]
            counts[service][name] = entry.data.packet_count
    return counts


async def reset(session: Session, services: Collection[int]) -> None:
    updates = [
        p4r.Update(type=MODIFY, entity=entity)
        for service in services
        for _, _, entity in _cells(session.schema, service, None).values()
    ]
    for update in updates:
        update.entity.counter_entry.data.SetInParent()
    await session.write(updates)


async def read_spliced(session: Session, services: Collection[int]) -> dict[int, int]:
    counts = await read(session, services, ("splice_opened", "splice_closed"))
    return {service: spliced(each) for service, each in counts.items()}


def spliced(counts: Counts) -> int:
    """An upper bound: a flow that vanished without FIN or RST counts until its slot is reused."""
    return max(0, counts.get("splice_opened", 0) - counts.get("splice_closed", 0))


@dataclass
class Activity:
    """When each counter of one service last rose. Pure."""

    _counts: Counts = field(default_factory=dict)
    _rose: dict[str, float] = field(default_factory=dict)

    def observe(self, counts: Mapping[str, int], now: float) -> None:
        for name in counts.keys() & WATCHED:
            if counts[name] == 0:
                self._rose.pop(name, None)
            elif name not in self._counts:
                self._rose[name] = _LONG_AGO
            elif counts[name] != self._counts[name]:
                self._rose[name] = now
            self._counts[name] = counts[name]

    def flooded(self, now: float) -> bool:
        return self._since("flood_seen", now) < _STAND_DOWN_SECONDS

    def engaged(self, mode: str, now: float) -> bool:
        if mode == "auto":
            return self.flooded(now) or self._since("challenged", now) < _CHALLENGING_SECONDS
        return mode == "always"

    @property
    def bypassed(self) -> bool:
        rose = self._rose.get
        return rose("bypass_seen", -math.inf) > rose("server_answered", -math.inf)

    def table_full(self, now: float) -> bool:
        return min(self._since("table_full", now), self._since("untracked", now)) < _FULL_SECONDS

    def _since(self, name: str, now: float) -> float:
        return now - self._rose.get(name, -math.inf)
