"""Replaces all that one source lists: first in the ledger, then on the switches."""

import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from levee.addresses import packing
from levee.feeds.difference import Difference, Page
from levee.store import sources
from levee.store.handle import Lists
from levee.store.ledger import LedgerError, check_room
from levee.store.schema import LISTS
from levee.store.sources import Source
from levee.switch.everywhere import on_every_switch
from levee.switch.steward import Steward

Progress = Callable[[float], Awaitable[None]]
"""Takes the share that is done."""

Step = tuple[str, bytes]
"""A list, and prefixes of it joined."""

_LEDGER_SHARE = 0.2


@dataclass(frozen=True)
class Outcome:
    added: int
    removed: int
    written: int
    """Prefixes that changed on each switch."""


async def _silent(done: float) -> None:
    pass


class Replacer:
    def __init__(self, lists: Lists, stewards: Sequence[Steward]) -> None:
        self._lists = lists
        self._stewards = stewards

    async def replace(
        self, source: Source, draft: Path | None, progress: Progress = _silent
    ) -> Outcome:
        """Hold `lists.replacing`. Without a draft, the source is removed."""
        lists, now = self._lists, time.time()
        difference = Difference(lists, source.name, draft, now)
        gains = [page async for page in difference.gains()]
        losses = [page async for page in difference.losses()]
        before, totals = lists.totals, Counter(lists.totals)
        for sign, pages in ((1, gains), (-1, losses)):
            for page in pages:
                totals[page.name] += sign * page.places
        check_room({page.name: totals[page.name] for page in gains}, lists.capacity)
        try:
            fresh = await self._gain(source, now, difference, gains, progress)
            stale = [(page.name, await difference.lose(page)) for page in losses]
            if draft:
                await lists.transact(lambda db: sources.save(db, replace(source, loaded=now)))
            else:
                await lists.transact(lambda db: sources.forget(db, source.name))
            room = {name: lists.capacity[name] - before[name] for name in LISTS}
            await self._push(list(without_gap(fresh, stale, room)), progress)
        except BaseException:
            self._check_switches()
            raise
        added, removed = (sum(page.entries for page in pages) for pages in (gains, losses))
        return Outcome(added, removed, sum(map(_size, fresh + stale)))

    async def take_back(self) -> None:
        """Undoes what a failed or killed replacement had added."""
        for name, since in (await self._lists.query(sources.unfinished)).items():
            difference = Difference(self._lists, name, None, time.time(), since)
            async for page in difference.losses():
                await difference.lose(page)
            await self._lists.transact(partial(sources.abandon, name=name))
            self._check_switches()

    async def _gain(
        self,
        source: Source,
        now: float,
        difference: Difference,
        pages: Sequence[Page],
        progress: Progress,
    ) -> list[Step]:
        fresh = []
        try:
            await self._lists.transact(lambda db: sources.begin(db, source, now))
            for count, page in enumerate(pages, 1):
                fresh.append((page.name, await difference.gain(page)))
                await progress(_LEDGER_SHARE * count / len(pages))
            await self._lists.transact(lambda db: sources.commit(db, source.name))
        except LedgerError:
            with suppress(LedgerError):  # The next start tries again.
                await self.take_back()
            raise
        return fresh

    async def _push(self, steps: Sequence[Step], progress: Progress) -> None:
        done = dict.fromkeys(self._stewards, 0)

        async def push(steward: Steward) -> None:
            for name, joined in steps:
                await steward.push({name: packing.split(name, joined)})
                done[steward] += 1
                share = sum(done.values()) / (len(steps) * len(done))
                await progress(_LEDGER_SHARE + (1 - _LEDGER_SHARE) * share)

        await on_every_switch(self._stewards, "the list is saved", push)

    def _check_switches(self) -> None:
        for steward in self._stewards:
            steward.check_lists()


def without_gap(
    fresh: Sequence[Step], stale: Sequence[Step], room: Mapping[str, int]
) -> Iterator[Step]:
    """All that is new goes in before anything comes out, as far as the table has room.

    Both are in the order of addresses, so even then the new entries stay ahead of the removals.
    """
    waiting = {name: deque(step for step in stale if step[0] == name) for name in LISTS}
    free = dict(room)
    for step in fresh:
        name = step[0]
        while free[name] < _size(step) and waiting[name]:
            free[name] += _size(waiting[name][0])
            yield waiting[name].popleft()
        free[name] -= _size(step)
        yield step
    for name in reversed(LISTS):
        yield from waiting[name]


def _size(step: Step) -> int:
    return len(step[1]) // (packing.address_bytes(step[0]) + 1)
