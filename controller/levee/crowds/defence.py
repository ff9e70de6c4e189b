"""Its part in `levee run`: one control loop for each switch, stepped four times a second."""

import asyncio
import logging
import time
from typing import Any

from levee.control_server import Tell
from levee.crowds.findings import finding
from levee.crowds.hot_spots import HotSpots
from levee.crowds.loop import ControlLoop
from levee.crowds.memory import Memory
from levee.crowds.policing import TABLE, Policing
from levee.crowds.regulator import bucket_of
from levee.crowds.samples import TICK_SECONDS, Observation, Seat, Seating
from levee.crowds.server import Server
from levee.defence import Defence, Link, Post, Report
from levee.errors import LeveeError
from levee.outposts import Outposts
from levee.tasks import race

_SAVE_SECONDS = 15

log = logging.getLogger(__name__)


class _Watch:
    def __init__(self, policing: Policing, loop: ControlLoop, memory: Memory) -> None:
        self.link, self.policing, self.loop, self._memory = policing.link, policing, loop, memory

    def note(self) -> None:
        self._memory.note(self.link.steward.site.name, self.loop)

    def stop(self) -> None:
        self.policing.stop()
        self.note()


class CrowdDefence:
    def __init__(self, post: Post) -> None:
        self._post = post
        services = post.config().service
        self._fixed_rates = {s.name: s.admission.fixed_rate for s in services if s.admission}
        self._observed = {service.name for service in services if service.mode == "observe"}
        self._gated = {service.name for service in services if service.gate}
        self._memory = Memory(post.state)
        self._watches = Outposts(post, self._begin, table=TABLE, stage="admission stage")
        self._hot_spots: dict[str, set[str]] = {name: set() for name in self._fixed_rates}
        self._since = dict.fromkeys(self._fixed_rates, time.time())

    async def run(self) -> None:
        self._post.handover.crowded = self._hot_spots
        try:
            await race(self._keep_stepping(), self._keep_saving())
        finally:
            self._post.handover.crowded = {}
            self._watches.stop()
            self._memory.save()

    def report(self) -> Report:
        services = {
            name: finding(
                self._servers(name), self._since[name], rate, is_observed=name in self._observed
            )
            for name, rate in self._fixed_rates.items()
        }
        warnings = [
            f"service {name}: replies bypass the switch, so crowds can be neither seen nor limited"
            for link in self._post.links()
            for name, number in link.numbers.items()
            if name in services and link.steward.activity[number].bypassed
        ]
        return Report(services, self._watches.problems, warnings)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        raise LeveeError("admission takes no commands; see `levee status`")

    async def _keep_stepping(self) -> None:
        began = time.monotonic()
        while True:
            await self._watches.follow(self._start)
            self._log_changes()
            await asyncio.sleep(max(began + TICK_SECONDS - time.monotonic(), TICK_SECONDS / 2))
            began = time.monotonic()
            await self._watches.each(lambda watch: self._enforce(watch, self._decide(watch)))

    async def _start(self, watch: _Watch) -> None:
        await watch.policing.start()
        await self._enforce(watch, {})

    async def _enforce(self, watch: _Watch, seatings: dict[str, Seating]) -> None:
        # A limit splices all that it admits, and a drain would never end.
        is_draining = not watch.link.steward.audits
        seatings = {} if is_draining else seatings | self._fixed_seatings()
        await watch.policing.enforce(seatings, self._post.clock.now())

    def _decide(self, watch: _Watch) -> dict[str, Seating]:
        seen = watch.policing.take()
        for name in self._post.handover.suspected:
            seen.setdefault(name, Observation()).is_partial = True
        seatings = watch.loop.step(seen, time.monotonic())
        # A limit waits for one step, in which the gate can take the crowd and refuse nobody.
        return {n: s for n, s in seatings.items() if self._hot_spots[n] or n not in self._gated}

    def _begin(self, link: Link) -> _Watch:
        numbers = {name: n for name, n in link.numbers.items() if name in self._fixed_rates}
        services = {
            name: HotSpots(
                self._memory.history(link.steward.site.name, name),
                is_enforced=name not in self._observed and not self._fixed_rates[name],
            )
            for name in numbers
        }
        return _Watch(
            Policing(link, numbers), ControlLoop(services, time.monotonic()), self._memory
        )

    def _fixed_seatings(self) -> dict[str, Seating]:
        return {
            name: {None: Seat(0, bucket_of(rate))}
            for name, rate in self._fixed_rates.items()
            if rate and name not in self._observed
        }

    def _servers(self, name: str) -> list[Server]:
        services = (watch.loop.services.get(name) for watch in self._watches)
        return [server for service in services if service for server in service.servers]

    def _log_changes(self) -> None:
        for name, before in self._hot_spots.items():
            now = {server.address for server in self._servers(name) if server.regulator}
            for address in sorted(before ^ now):
                change = "has passed" if address in before else "has come"
                log.warning("service %s: a flash crowd on %s %s", name, address, change)
            if bool(before) != bool(now):
                self._since[name] = time.time()
            self._hot_spots[name] = now

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            for watch in self._watches:
                watch.note()
            self._memory.save()


def make(post: Post) -> Defence:
    return CrowdDefence(post)
