"""Keeps the tier filled with the top talkers, and empties it when the controller ends."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from levee.control_server import Tell
from levee.defence import Defence, Post, Report
from levee.errors import LeveeError
from levee.intents import Ban
from levee.offload import selection
from levee.offload.bans import Bans
from levee.offload.flower import Flower
from levee.offload.remote import Remote
from levee.offload.talkers import Talkers
from levee.offload.tier import Rule, Tier
from levee.sanctions.book import key_of
from levee.sanctions.record import Key

_ROUND_SECONDS = 0.5
_PATIENCE_SECONDS = 2
_FULL_SECONDS = 60

log = logging.getLogger(__name__)


class Offload:
    def __init__(self, post: Post, tier: Tier, size: int, capacity: int) -> None:
        self._post, self._tier, self._size, self._capacity = post, tier, size, capacity
        self._talkers = Talkers(post, 2 * size)
        self._bans = Bans(post.arbiter, 2 * size)
        self._rates: selection.Rates[Rule] = selection.Rates()
        self._turn = asyncio.Lock()
        self._held: set[Rule] = set()
        self._full: tuple[int, float] = (size, -math.inf)
        """How many rules the tier took when it last refused one, and when."""
        self._trouble: str | None = None
        self._dropped: Counter[Rule] = Counter()
        """By the tier, for as long as each rule has stood."""
        self._last_hits: Mapping[Rule, int] = {}
        self._totals = Counter(dropped=0, changes=0, changes_without_hysteresis=0)
        self._restless: set[Rule] = set()
        """What the tier would hold without hysteresis."""

    async def run(self) -> None:
        self._post.arbiter.hit_sources.append(self._ban_hits)
        jobs = self._tier.run(), self._talkers.run(), self._bans.run()
        helpers = [asyncio.create_task(job) for job in jobs]
        try:
            while True:
                await self._round()
                for ended in (await asyncio.wait(helpers, timeout=_ROUND_SECONDS))[0]:
                    ended.result()
        finally:
            self._post.arbiter.hit_sources.remove(self._ban_hits)
            # With nobody to take them back, copies must not outlast their originals.
            await self._hold({})
            for task in helpers:
                task.cancel()
            await asyncio.wait(helpers)

    def report(self) -> Report:
        details = {"tier": self._tier.name, "held": len(self._held), "size": self._size}
        warnings = []
        if self._trouble:
            warnings.append(f"{self._tier.name}: {self._trouble}; the switch drops all by itself")
        elif self._room() < self._size:
            warnings.append(f"{self._tier.name} has room for only {self._room():,} sources")
        return Report(warnings=warnings, details={**details, **self._totals})

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        """Returns once the tier holds nothing that an edit of the lists has let go."""
        async with self._turn:
            standing = await self._standing(self._held)
            if stale := self._held - standing.keys():
                await self._hold({rule: standing[rule] for rule in self._held - stale})
                if self._trouble:
                    raise LeveeError(
                        f"the change is saved, but the tier {self._tier.name} may still drop "
                        f"{len(stale)} of these sources: {self._trouble}"
                    )

    async def _round(self) -> None:
        # The arbiter's counts include the tier's, which it asks for just now.
        at_bans = await self._bans.hits(rule for rule in self._held if isinstance(rule, Ban))
        counts: dict[Rule, int] = dict(at_bans.items())
        for prefix, packets in (await self._talkers.hits()).items():
            counts[prefix] = packets + self._dropped[prefix]
        self._rates.observe(counts, time.monotonic())

        async with self._turn:
            # A rule that drops nothing never gets a place.
            busy = (rule for rule, rate in self._rates.now.items() if rate)
            standing = await self._standing({*busy, *self._held, *self._restless, *self._dropped})
            self._dropped = Counter({r: n for r, n in self._dropped.items() if r in standing})
            rates = {rule: rate for rule, rate in self._rates.now.items() if rule in standing}
            load = sum(rates.values()) + self._bans.unfollowed_rate
            gain = selection.threshold(load, self._capacity)
            chosen = selection.choose(self._held, rates, self._room(), gain)
            restless = selection.choose(self._restless, rates, self._room(), 1)
            self._totals["changes_without_hysteresis"] += len(restless ^ self._restless)
            self._restless = restless
            await self._hold({rule: standing[rule] for rule in chosen})

    async def _standing(self, some: Collection[Rule]) -> dict[Rule, float]:
        """Those that the tier may hold, with the time that each has left."""
        listed = await self._talkers.standing(self._talkers.followed.intersection(some))
        rules: dict[Rule, float] = dict.fromkeys(listed, math.inf)
        for ban in (rule for rule in some if isinstance(rule, Ban)):
            if (seconds := self._bans.seconds_left(ban)) and self._tier.takes(ban):
                rules[ban] = seconds
        return rules

    async def _hold(self, rules: Mapping[Rule, float]) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS + len(rules) / 250):
                held = await self._tier.hold(rules)
        except (LeveeError, TimeoutError) as error:
            trouble = str(error) or "it does not answer"
            if trouble != self._trouble:
                log.warning("tier %s: %s", self._tier.name, trouble)
            self._trouble = trouble
            return
        if len(held) < len(rules):
            self._full = len(held), time.monotonic()
        self._totals["changes"] += len(held ^ self._held)
        self._held, self._trouble = held, None
        self._last_hits = {rule: n for rule, n in self._last_hits.items() if rule in held}
        self._talkers.kept = {rule for rule in held if not isinstance(rule, Ban)}

    def _room(self) -> int:
        room, since = self._full
        return room if time.monotonic() < since + _FULL_SECONDS else self._size

    async def _ban_hits(self) -> Mapping[Key, int]:
        """A slow tier must not hold the defences up: its counts are then a little old."""
        if not self._trouble and not self._turn.locked():
            with suppress(LeveeError, TimeoutError):
                async with self._turn, asyncio.timeout(_ROUND_SECONDS):
                    self._count(await self._tier.hits())
        return {key_of(rule): n for rule, n in self._dropped.items() if isinstance(rule, Ban)}

    def _count(self, hits: Mapping[Rule, int]) -> None:
        for rule, packets in hits.items():
            before = self._last_hits.get(rule, 0)
            more = packets - before if packets >= before else packets  # The tier began anew.
            self._dropped[rule] += more
            self._totals["dropped"] += more
        self._last_hits = hits


def make(post: Post) -> Defence:
    settings, site = post.config().offload, post.tier()
    assert settings is not None
    tier: Tier
    if site is not None:
        tier = Remote(site, post.stewards[0].shared, settings.all_destinations)
    else:
        tier = Flower(str(settings.interface), settings.hardware, post.config().service)
    return Offload(post, tier, settings.size, settings.capacity)
