"""The gate's part in `levee run`: it keeps the engine running, and in the path while needed."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from ipaddress import ip_network
from typing import Any

from levee.control_server import Tell
from levee.defence import STARTING, Defence, Post, Report
from levee.errors import LeveeError
from levee.gate import site
from levee.gate.blacklist import NAME
from levee.gate.detour import Detour
from levee.gate.engine import ClerkError, Engine, HaproxyError
from levee.gate.probe_client import SOURCES, Probing
from levee.gate.probes import Watch
from levee.gate.sentry import Sentry
from levee.gate.shifts import Shifts
from levee.gate.site import PROBE_HEADER, Site
from levee.tasks import race

# A change of mode waits at most this long for the switch to hear of it.
_GLANCE_SECONDS = 0.05
_RENEWAL_GLANCES = 10
# A process that fails is replaced at once, unless its predecessor failed within this time.
_RELAPSE_SECONDS = 10
_RESTART_SECONDS = 1
_LONGEST_RESTART_SECONDS = 30
_FILE_SECONDS = 2
_NEW_CONNECTIONS = ("syn_passed", "opened")

log = logging.getLogger(__name__)


class Gatekeeper:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._secret = site.lasting_secret(post.state)
        self._spare_proxies()  # Before anything can fail, since other defences must spare them too.
        self._sites = self._load()
        self._outdated = asyncio.Event()
        self._settled = asyncio.Event()
        self._sentries: Sequence[Sentry] = ()
        self._watch: Watch | None = None
        self._problem: str | None = STARTING
        self._last_failure: str | None = None
        self._failed_at: dict[type[LeveeError], float] = {}
        self._file_trouble: str | None = None
        self._processes: dict[str, int] = {}

    async def run(self) -> None:
        probings = {each.service.name: _probing(each) for each in self._sites}
        try:
            async with Detour.open(self._post, list(probings)) as detour:
                watch = self._watch = Watch(detour, probings, self._post.state)
                watch.excuses = self._post.handover.excuses
                self._sentries = [Sentry(each, self._post, detour, watch) for each in self._sites]
                await race(detour.run(), watch.run(), self._supervise(detour), self._watch_files())
        finally:
            self._spare_proxies()  # A reload may have left none.
            self._settled.set()

    async def adapt(self) -> bool:
        """Connections survive a reload that leaves the gate's network and probes as they are."""
        try:
            sites = await asyncio.to_thread(self._load)
        except LeveeError:
            return False
        if self._problem or list(map(_footing, sites)) != list(map(_footing, self._sites)):
            return False
        self._spare_proxies()
        self._take_up(sites)
        await self._settled.wait()
        return True

    def report(self) -> Report:
        pairs = zip(self._sites, self._sentries, strict=False)
        warnings = [
            *(self._watch.warnings if self._watch else ()),
            *(warning for sentry in self._sentries for warning in sentry.warnings()),
            *filter(None, [self._file_trouble]),
        ]
        if self._last_failure and not self._problem:
            warnings.append(f"was restarted because {self._last_failure}")
        return Report(
            {each.service.name: sentry.finding(not self._problem) for each, sentry in pairs},
            [self._problem] if self._problem else [],
            warnings,
            {"processes": self._processes},
        )

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        raise LeveeError("the gate takes no commands")

    def _spare_proxies(self) -> None:
        gates = [service.gate for service in self._post.config().service if service.gate]
        own = [each for gate in gates for each in (*gate.proxies, *gate.probe_from)]
        # To an agent, the probes of a costly page look like a costly client.
        self._post.arbiter.spare(NAME, [*own, *map(ip_network, SOURCES)] if gates else [])

    def _load(self) -> list[Site]:
        services = self._post.config().service
        return [site.load(service, self._secret) for service in services if service.gate]

    def _take_up(self, sites: list[Site]) -> None:
        self._sites = sites
        self._settled.clear()
        self._outdated.set()

    async def _supervise(self, detour: Detour) -> None:
        pause = _RESTART_SECONDS
        async with aclosing(Shifts(detour.namespace, self._post.state.path)) as shifts:
            while True:
                try:
                    await self._keep_up(shifts, detour)
                except LeveeError as error:
                    log.error("gate: %s; traffic goes straight to the servers for now", error)
                    pause = min(2 * pause, _LONGEST_RESTART_SECONDS)
                    pause = pause if self._problem else _RESTART_SECONDS
                    self._last_failure, self._processes = str(error), {}
                    self._problem = (
                        f"{error}, so traffic goes straight to the servers; restarting it"
                    )
                self._settled.set()
                await shifts.end()
                await asyncio.sleep(pause)

    async def _keep_up(self, shifts: Shifts, detour: Detour) -> None:
        """Until an engine fails. Each one serves until its successor is ready."""
        running: Engine

        async def start() -> None:
            nonlocal running
            self._outdated.clear()
            running = await shifts.begin([each.with_new_challenges() for each in self._sites])

        async def hand_over() -> None:
            await self._outdated.wait()
            try:
                await start()
            except asyncio.CancelledError:
                self._outdated.set()
                raise

        try:
            await start()
            while True:
                self._note_well(running)
                for sentry, each in zip(self._sentries, running.sites, strict=True):
                    sentry.begin_anew(each)
                if not self._outdated.is_set():
                    self._settled.set()
                try:
                    await race(
                        hand_over(),
                        running.outlive_haproxy(),
                        self._steer(running, detour),
                        self._keep_listening(running, detour),
                    )
                except HaproxyError as error:
                    self._excuse(error)
                    await detour.steer({})
                    await running.renew_haproxy()
                else:
                    await shifts.dismiss()
        finally:
            self._post.handover.suspected.clear()
            await detour.steer({})

    def _note_well(self, running: Engine) -> None:
        self._problem = None
        self._processes = {"haproxy": running.haproxy.pid, "clerk": running.clerk.pid}

    def _excuse(self, error: LeveeError) -> None:
        """Raises it, unless it is the first of its kind for a while."""
        before = self._failed_at.get(type(error), -math.inf)
        now = self._failed_at[type(error)] = time.monotonic()
        if now < before + _RELAPSE_SECONDS:
            raise error
        log.error("gate: %s; starting another", error)
        self._last_failure, self._problem = str(error), f"{error}; restarting it"

    async def _steer(self, running: Engine, detour: Detour) -> None:
        """Each renewal has HAProxy answer first, so one that hangs loses its lease."""
        modes = [False] * len(self._sentries)
        while True:
            before, modes = modes, [sentry.guards for sentry in self._sentries]
            for number, sentry in enumerate(self._sentries):
                if modes[number] or before[number]:
                    await running.guard(number, modes[number], lenient=sentry.is_lenient)
            await detour.steer({s: g for each in self._sentries for s, g in each.orders().items()})
            for _ in range(_RENEWAL_GLANCES):
                await asyncio.sleep(_GLANCE_SECONDS)
                for sentry in self._sentries:
                    sentry.confer()
                if modes != [sentry.guards for sentry in self._sentries]:
                    break

    async def _keep_listening(self, running: Engine, detour: Detour) -> None:
        while True:
            try:
                await self._listen(running, detour)
            except ClerkError as error:
                self._excuse(error)
                await running.renew_clerk()
                await running.forget_passes()
                self._note_well(running)

    async def _listen(self, running: Engine, detour: Detour) -> None:
        while True:
            tallies, traffic = await running.tallies(), await running.traffic()
            connections = await detour.count(detour.ways, _NEW_CONNECTIONS)
            for number, sentry in enumerate(self._sentries):
                counted = connections.get(running.sites[number].service.name)
                await sentry.hear(tallies[number])
                await sentry.review(running, number, traffic[number], counted)

    async def _watch_files(self) -> None:
        stamps = None
        while True:
            await asyncio.sleep(_FILE_SECONDS)
            before, stamps = stamps, []
            for gate in (each.gate for each in self._sites):
                for file in filter(None, (gate.certificate, gate.key, gate.users)):
                    with suppress(OSError):
                        stamps.append(file.stat().st_ctime_ns)
            if stamps == before:
                continue
            held = self._sites
            try:
                sites, self._file_trouble = await asyncio.to_thread(_reread, held), None
            except LeveeError as error:
                self._file_trouble = f"{error}; what was read before stays in force"
                continue
            if held is self._sites and sites != held:
                self._take_up(sites)


def _reread(sites: Sequence[Site]) -> list[Site]:
    return [replace(s, users=s.gate.read_users(), pem=s.gate.read_pem()) for s in sites]


def _footing(each: Site) -> object:
    """What the gate's network and its probes are made for."""
    return each.service.name, each.service.address, each.service.ports, _probing(each)


def _probing(each: Site) -> Probing:
    gate = each.gate
    return Probing(
        path=gate.probe_path,
        host=gate.probe_host,
        headers={PROBE_HEADER: each.probe_secret} if gate.auth_request else {},
        normal_below=gate.normal_below,
        attack_above=gate.attack_above,
        grace=gate.grace,
        sources=tuple(prefix.network_address for prefix in gate.probe_from),
    )


def make(post: Post) -> Defence:
    return Gatekeeper(post)
