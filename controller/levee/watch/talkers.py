"""Finds the sources that send the most, among those that the switches count one by one.

No table is read whole. Each look reads the leaders of the last, and a few entries in turn.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from heapq import nlargest
from itertools import islice
from typing import Any

from levee.addresses import prefixes
from levee.defence import Post
from levee.p4runtime.session import LinkError
from levee.sanctions.record import BAN, Key
from levee.store.ledger import LedgerError
from levee.switch import list_sync
from levee.watch.decisions import Decisions, claimed_rate

_LEADERS = 20
_IN_TURN = 32
_LISTED = "listed"
_FATES = {BAN: "banned", _LISTED: "blocked"}


class Talkers:
    def __init__(self, post: Post, decisions: Decisions) -> None:
        self._post = post
        self._decisions = decisions
        self._counts: dict[Key, int] = {}
        self._counted_at = 0.0
        self._leaders: list[Key] = []
        self._promising: list[Key] = []
        self._turns: Iterator[Key] = iter(())
        self._listed_after = {"blocked4": b"", "blocked6": b""}

    async def look(self, flooded: Collection[str], is_list_hit: bool) -> list[dict[str, Any]]:
        """The heaviest first. A rate takes two looks."""
        claims = self._decisions.heaviest()
        followed = {*self._leaders, *self._promising, *(each.key for each in claims)}
        counts = await self._count_sanctioned(followed)
        if is_list_hit:
            with suppress(LinkError, LedgerError):  # As when an entry went in the meantime.
                counts |= await self._count_listed(followed)
        now = time.monotonic()
        rates = {
            key: (count - self._counts[key]) / (now - self._counted_at)
            for key, count in counts.items()
            if count > self._counts.get(key, count)
        }
        unknown = (key for key in counts.keys() - self._counts.keys() if counts[key])
        self._promising = nlargest(_LEADERS, unknown, counts.__getitem__)
        self._leaders = nlargest(_LEADERS, rates, rates.__getitem__)
        self._counts, self._counted_at = counts, now

        rows = [_row(key, rates[key], _FATES.get(key.kind, "limited")) for key in self._leaders]
        rows += (
            _row(each.key, claimed_rate(each), "observed")
            for each in claims
            if each.state == "observed" and each.key.service in flooded
        )
        return nlargest(_LEADERS, rows, lambda row: row["rate"])

    async def _count_sanctioned(self, followed: Collection[Key]) -> dict[Key, int]:
        held = self._post.arbiter.book.held
        if not (turn := list(islice(self._turns, _IN_TURN))):
            self._turns = iter(list(held))
            turn = list(islice(self._turns, _IN_TURN))
        keys = [key for key in {*followed, *turn} if key.prefix and key in held]
        if not keys:
            return {}
        counts = await self._post.arbiter.hits_by_key(keys)
        return {key: counts[key] for key in keys}

    async def _count_listed(self, followed: Collection[Key]) -> dict[Key, int]:
        counts: Counter[Key] = Counter()
        for table, after in self._listed_after.items():
            turn = (await self._post.lists.page(table, after))[:_IN_TURN]
            self._listed_after[table] = turn[-1] if len(turn) == _IN_TURN else b""
            leading = [key.prefix for key in followed if key.kind == _LISTED]
            packed = [*{*turn, *await self._post.lists.live(table, leading)}]
            for link in self._post.links() if packed else ():
                async for some in list_sync.read_hits(link.session, table, packed):
                    counts.update({Key(prefix, "", _LISTED, 0): n for prefix, n in some.items()})
        return dict(counts)


def _row(key: Key, rate: float, fate: str) -> dict[str, Any]:
    source = prefixes.show(prefixes.unpack(key.prefix))
    return {"source": source, "service": key.service, "rate": round(rate), "fate": fate}
