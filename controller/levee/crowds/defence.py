"""Its part in `levee run`: one control loop for each switch, stepped four times a second."""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any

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
from levee.p4runtime.session import LinkError, Session
from levee.stopping import Tell
from levee.tasks import race

_SAVE_SECONDS = 15

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Watch:
    policing: Policing
    loop: ControlLoop


class CrowdDefence:
    def __init__(self, post: Post) -> None:
        self._post = post
        services = post.config().service
        self._fixed_rates = {s.name: s.admission.fixed_rate for s in services if s.admission}
        self._observed = {service.name for service in services if service.mode == "observe"}
        self._gated = {service.name for service in services if service.gate}
        self._memory = Memory(post.state)
        self._watches: dict[Session, _Watch] = {}
        self._problems = ["is starting"]
        self._hot_spots: dict[str, set[str]] = {name: set() for name in self._fixed_rates}
        self._since = dict.fromkeys(self._fixed_rates, time.time())

    async def run(self) -> None:
        self._post.handover.crowded = self._hot_spots
        try:
            await race(self._keep_stepping(), self._keep_saving())
        finally:
            self._post.handover.crowded = {}
            for session in list(self._watches):
                self._end(session)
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
        return Report(services, self._problems, warnings)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        raise LeveeError("admission takes no commands; see `levee status`")

    async def _keep_stepping(self) -> None:
        while True:
            began = time.monotonic()
            links = {link.session: link for link in self._post.links()}
            for session, watch in list(self._watches.items()):
                if links.get(session) != watch.policing.link:
                    self._end(session)
            self._problems = [*filter(None, await asyncio.gather(*map(self._step, links.values())))]
            self._log_changes()
            await asyncio.sleep(max(began + TICK_SECONDS - time.monotonic(), TICK_SECONDS / 2))

    async def _step(self, link: Link) -> str | None:
        """Returns why it could not. A switch that fails is begun anew."""
        if TABLE not in link.session.schema.tables:
            return f"switch {link.steward.site.name}: its pipeline has no admission stage"
        try:
            if watch := self._watches.get(link.session):
                seatings = self._decide(watch)
            else:
                watch = self._watches[link.session] = self._begin(link)
                await watch.policing.start()
                seatings = {}
            seatings |= self._fixed_seatings()
            # A limit splices all that it admits, and a drain would never end.
            is_draining = not link.steward.audits
            await watch.policing.enforce({} if is_draining else seatings, self._post.clock.now())
        except LinkError as error:
            self._end(link.session)
            return f"switch {link.steward.site.name}: {error}"
        return None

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
        return _Watch(Policing(link, numbers), ControlLoop(services, time.monotonic()))

    def _end(self, session: Session) -> None:
        watch = self._watches.pop(session)
        watch.policing.stop()
        self._memory.note(watch.policing.link.steward.site.name, watch.loop)

    def _fixed_seatings(self) -> dict[str, Seating]:
        return {
            name: {None: Seat(0, bucket_of(rate))}
            for name, rate in self._fixed_rates.items()
            if rate and name not in self._observed
        }

    def _servers(self, name: str) -> list[Server]:
        services = (watch.loop.services.get(name) for watch in self._watches.values())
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
            for watch in self._watches.values():
                self._memory.note(watch.policing.link.steward.site.name, watch.loop)
            self._memory.save()


def make(post: Post) -> Defence:
    return CrowdDefence(post)
