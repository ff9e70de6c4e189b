"""Follows the automatic bans that drop packets. Of very many, it reads only the heaviest often."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from heapq import nlargest

from levee.intents import Ban
from levee.sanctions.arbiter import Arbiter
from levee.sanctions.book import key_of
from levee.sanctions.record import BAN, Key

_FEW = 5000
"""Up to this many, all are read in every round."""
_SURVEY_SECONDS = 1
_SURVEY_SHARE = 0.1


class Bans:
    def __init__(self, arbiter: Arbiter, most: int) -> None:
        self.unfollowed_rate = 0.0
        """The packets a second that the others drop together."""
        self._arbiter, self._most = arbiter, most
        self._leaders: list[Key] = []

    async def run(self) -> None:
        """Surveys them all while they are many, for a bounded share of the time."""
        before: Counter[Key] = Counter()
        counted_at = None
        while True:
            began = time.monotonic()
            if self._are_few:
                self._leaders, self.unfollowed_rate, before, counted_at = [], 0, Counter(), None
            else:
                counts = await self._arbiter.hits_by_key(self._all())
                lately, before = counts - before, counts
                self._leaders = nlargest(self._most, lately, lately.__getitem__)
                if counted_at is not None:
                    rest = lately.total() - sum(map(lately.__getitem__, self._leaders))
                    self.unfollowed_rate = rest / (began - counted_at)
                counted_at = began
            await asyncio.sleep(max(_SURVEY_SECONDS, (time.monotonic() - began) / _SURVEY_SHARE))

    async def hits(self, kept: Iterable[Ban]) -> dict[Ban, int]:
        """Of those that it follows, and of those that are `kept` in the tier."""
        keys = self._all() if self._are_few else list({*self._leaders, *map(key_of, kept)})
        counts, held = await self._arbiter.hits_by_key(keys), self._arbiter.book.held
        return {
            subject: counts[key]
            for key in keys
            for sanction in held.get(key, {}).values()
            if isinstance(subject := sanction.intent.subject, Ban)
        }

    def seconds_left(self, ban: Ban) -> float:
        book = self._arbiter.book
        until, _ = book.terms(key_of(ban)) or (0, 0)
        return max(0, until - book.clock.now()) / 1000

    @property
    def _are_few(self) -> bool:
        return self._arbiter.book.filled["bans"] <= max(_FEW, self._most)

    def _all(self) -> list[Key]:
        return [key for key in self._arbiter.book.held if key.kind == BAN]
