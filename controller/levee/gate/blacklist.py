"""One service's bans: imposing them, measuring what they shed, and lifting them."""

import random
import statistics
import time
from collections.abc import Mapping

from levee.addresses import prefixes
from levee.gate.judge import BANS_AT_ONCE
from levee.gate.knocks import Knocks
from levee.gate.site import Site
from levee.intents import Ban, Impose, Lift, Subject
from levee.sanctions.arbiter import Arbiter

NAME = "gate"
_REASON = "kept ignoring challenges or refusals"
_RATE = "ignored_challenges_per_second"
_SAMPLE = 128
"""The bans whose hits are read, which stand for all."""
_LISTED_A_SECOND = 2000
"""Listing the bans holds up the controller, so a long list is refreshed less often."""


class Blacklist:
    def __init__(self, site: Site, arbiter: Arbiter) -> None:
        self._arbiter = arbiter
        self._sample: dict[Subject, Knocks] = {}
        self._sampled_among = 0
        self._list_at = 0.0
        self._may_hold = True
        self.standing: dict[Subject, Impose] = {}
        self.rehabilitated = 0
        self.follow(site)

    def follow(self, site: Site) -> None:
        self._service = site.service.name
        self._seconds = site.gate.ban_lasts
        self._exempt = prefixes.Nesting([*site.gate.exempt_addresses, *site.gate.proxies])

    async def ban(self, bots: Mapping[str, float]) -> None:
        intents = []
        for packed, rate in bots.items():
            ban = Ban(self._service, _prefix(bytes.fromhex(packed)))
            if ban not in self.standing and not self._exempt.holding(ban.source):
                evidence = {_RATE: round(rate, 1)}
                intents.append(Impose(ban, self._seconds, _REASON, evidence))
        if intents:
            self._may_hold = True
            refused = await self._arbiter.submit(NAME, intents)
            self.standing |= {i.subject: i for i in intents if i.subject not in refused}

    async def shed(self, seconds: float) -> float:
        """The requests a second that the banned would have sent since the last call."""
        if self._may_hold and time.monotonic() >= self._list_at:
            everything = self._arbiter.standing(NAME)
            self._list_at = time.monotonic() + len(everything) / _LISTED_A_SECOND
            self.standing = {s: i for s, i in everything.items() if s.service == self._service}
            self._may_hold = bool(self.standing)
        now = time.monotonic()
        self._renew_sample(now)
        if not self._sample:
            return 0
        hits = await self._arbiter.hits(list(self._sample))
        rates = (
            knocks.rate(hits[s], seconds, self.standing[s].evidence.get(_RATE, 0), now)
            for s, knocks in self._sample.items()
        )
        return statistics.fmean(rates) * len(self.standing)

    def _renew_sample(self, now: float) -> None:
        """It stays while it stands for the list, since a bot may be silent for a minute."""
        kept = {s: knocks for s, knocks in self._sample.items() if s in self.standing}
        count = len(self.standing)
        if count > 1.1 * self._sampled_among or len(kept) < min(_SAMPLE // 2, count):
            self._sampled_among = count
            kept = {
                s: kept.get(s) or Knocks(self._seconds - self.standing[s].seconds, now)
                for s in random.sample(list(self.standing), min(_SAMPLE, count))
            }
        self._sample = kept

    async def clear(self) -> None:
        lifts = [Lift(subject, "the server can bear its requests") for subject in self.standing]
        for first in range(0, len(lifts), BANS_AT_ONCE):
            await self._arbiter.submit(NAME, lifts[first : first + BANS_AT_ONCE])
        self.rehabilitated += len(lifts)
        self.standing, self._sample = {}, {}


def _prefix(source: bytes) -> prefixes.Prefix:
    return prefixes.unpack(source + b"\x20" if len(source) == 4 else source + bytes(8) + b"\x40")
