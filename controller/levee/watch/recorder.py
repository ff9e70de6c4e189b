"""Looks for signs of attack, and keeps the events in the ledger."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress

from levee.defence import Link, Post
from levee.p4runtime.session import LinkError
from levee.pace import Pace
from levee.store.ledger import LedgerError
from levee.switch import activity
from levee.tasks import race
from levee.watch import events, signs
from levee.watch.chronicle import Chronicle, Sighting
from levee.watch.events import Event

_SAVE_SECONDS = 10
_ALARM_SECONDS = 10
_ANSWER_SECONDS = 3
_FAREWELL_SECONDS = 1
_CPU_SHARE = 0.005
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 3  # No alarm is shorter.

Totals = dict[tuple[object, str], activity.Counts]
"""By whoever counted, and service."""

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, post: Post, announce: Callable[[Event], None]) -> None:
        self.chronicle = Chronicle()
        self.begun: Counter[tuple[str, str]] = Counter()
        """Events by service and kind."""
        self._post = post
        self._announce = announce
        self._totals: Totals = {}
        self._alarms: defaultdict[str, float] = defaultdict(float)
        """When each service's alarm last sounded."""
        self._unsaved: dict[str, Event] = {}
        self._has_news = asyncio.Event()

    def fresh(self) -> list[Event]:
        """Those of which the ledger may not have the latest."""
        return list((self._unsaved | {e.id: e for e in self.chronicle.open.values()}).values())

    async def run(self) -> None:
        with suppress(LedgerError):
            self.chronicle = Chronicle(await self._post.lists.query(events.unfinished))
        try:
            await race(self._keep_looking(), self._keep_saving())
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._save(), _FAREWELL_SECONDS)

    async def _keep_looking(self) -> None:
        self._totals = await self._count()
        pace, looked = Pace(_CPU_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE), time.monotonic()
        while True:
            await asyncio.sleep(pace.seconds)
            with pace.working():
                totals = await self._count()
                before, looked = looked, time.monotonic()
                self._judge(totals, looked - before)

    async def _count(self) -> Totals:
        async def count(link: Link) -> None:
            with suppress(LinkError, TimeoutError):  # Its steward reports the trouble.
                async with asyncio.timeout(_ANSWER_SECONDS):
                    read = await activity.read(link.session, link.numbers.values(), signs.COUNTERS)
                totals.update({(link.session, name): read[n] for name, n in link.numbers.items()})

        totals: Totals = {}
        await asyncio.gather(*map(count, self._post.links()))
        return totals

    def _judge(self, totals: Totals, seconds: float) -> None:
        reports = self._post.reports()
        for name, found in reports["gate"].services.items() if "gate" in reports else ():
            totals["gate", name] = {key: found.details[key] for key in ("requests", "challenges")}
        risen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (counter, name), counts in totals.items():
            risen[name] += signs.rise(self._totals.get((counter, name), {}), counts)
        self._totals = totals

        now = time.time()
        sightings: list[Sighting] = []
        for service in self._post.config().service:
            name = service.name
            alarm = self._alarms[name]
            seen = [signs.of_syns(risen[name], seconds, service, alarm > now - _ALARM_SECONDS)]
            if risen[name]["flood_seen"]:
                self._alarms[name] = now
            seen += (
                signs.of_finding(kind, report.services[name], risen[name], seconds)
                for kind, report in reports.items()
                if name in report.services
            )
            observed = service.mode == "observe"
            # A busy server is no attack until the agent acts, which it never does when observing.
            sightings += (
                (name, observed, sign)
                for sign in seen
                if sign and (sign.kind != "agent" or sign.level or observed)
            )
        for event in self.chronicle.step(sightings, seconds, now):
            self._publish(event)

    def _publish(self, event: Event) -> None:
        log.warning("%s", events.headline(event))
        self.begun[event.service, event.kind] += not event.is_over
        self._unsaved[event.id] = event
        if len(self._unsaved) > events.HISTORY:  # The disk has long been full.
            del self._unsaved[next(iter(self._unsaved))]
        self._has_news.set()
        self._announce(event)

    async def _keep_saving(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SAVE_SECONDS):
                    await self._has_news.wait()
            self._has_news.clear()
            await self._save()

    async def _save(self) -> None:
        news = dict(self._unsaved)
        if fresh := self.fresh():
            with suppress(LedgerError):  # Logged, and shown in status.
                await self._post.lists.transact(lambda db: events.save(db, fresh))
                self._unsaved = {k: e for k, e in self._unsaved.items() if news.get(k) is not e}
