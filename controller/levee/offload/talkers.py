"""Follows the entries of the block list that drop packets, without reading the whole list often."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from heapq import nlargest

from levee.addresses import prefixes
from levee.addresses.prefixes import Prefix
from levee.defence import Link, Post
from levee.p4runtime.session import BATCH, LinkError
from levee.switch import activity, list_sync

_TABLES = ("blocked4", "blocked6")
_SEARCH_SECONDS = 2
# A search reads every entry, so searches take at most this share of the time.
_SEARCH_SHARE = 0.05
_WORTH_A_SEARCH = 100  # packets a second


class Talkers:
    def __init__(self, post: Post, most: int) -> None:
        self.followed: set[Prefix] = set()
        self.kept: set[Prefix] = set()
        """In the tier, so their packets no longer reach the switch."""
        self._post = post
        self._most = most
        self._explained = 0
        self._counts: Counter[Prefix] = Counter()
        self._at_last_search: Counter[Prefix] = Counter()

    async def run(self) -> None:
        """Searches while the list drops packets that the followed entries do not account for."""
        unexplained = 0
        while True:
            pause = float(_SEARCH_SECONDS)
            with suppress(LinkError):
                before, unexplained = unexplained, await self._dropped() - self._explained
                if unexplained - before >= _WORTH_A_SEARCH * _SEARCH_SECONDS:
                    began = time.monotonic()
                    await self._search()
                    pause = max(pause, (time.monotonic() - began) / _SEARCH_SHARE)
            await asyncio.sleep(pause)

    async def standing(self, some: Collection[Prefix]) -> set[Prefix]:
        """Those that are still blocked whole."""
        allowed, found = await self._post.lists.allowed(), set()
        for table in _TABLES:
            packed = _of_table(some, table)
            for start in range(0, len(packed), BATCH):
                live = await self._post.lists.live(table, packed[start : start + BATCH])
                found |= {prefixes.unpack(each) for each in live if not allowed.touches(each)}
        return found

    async def hits(self) -> Counter[Prefix]:
        self.followed = await self.standing(self.followed)
        counts: Counter[Prefix] = Counter(dict.fromkeys(self.followed, 0))
        try:
            for link in self._post.links():
                counts.update(await _read(link, self.followed))
        except LinkError:  # An entry went in the meantime.
            return self._counts
        self._explained += sum(n - self._counts.get(each, n) for each, n in counts.items())
        self._counts = counts
        return counts

    async def _dropped(self) -> int:
        readings = [
            await activity.read(each.session, [0], ["blocked"]) for each in self._post.links()
        ]
        return sum(reading[0]["blocked"] for reading in readings)

    async def _search(self) -> None:
        totals: Counter[Prefix] = Counter()
        for link in self._post.links():
            totals.update(await _read(link, None))
        lately = totals - self._at_last_search
        self._at_last_search = totals
        self.followed = self.kept | set(nlargest(self._most, lately, lately.__getitem__))


def _of_table(some: Collection[Prefix], table: str) -> list[bytes]:
    return [prefixes.pack(each) for each in some if table == f"blocked{each.version}"]


async def _read(link: Link, some: Collection[Prefix] | None) -> dict[Prefix, int]:
    found: dict[Prefix, int] = {}
    for table in _TABLES:
        packed = None if some is None else _of_table(some, table)
        async for counts in list_sync.read_hits(link.session, table, packed):
            found |= {prefixes.unpack(prefix): packets for prefix, packets in counts.items()}
    return found
