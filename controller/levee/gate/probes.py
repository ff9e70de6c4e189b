"""Probes each server through the gate's back, and says which are suspected to be under attack."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

from levee.gate import probe_client
from levee.gate.detour import Detour, Server
from levee.gate.probe_client import Ending, Probing, Reply
from levee.gate.probe_memory import SAVE_SECONDS, Known, Memory
from levee.gate.probe_modes import Gauge, Load
from levee.gate.site import Protocol
from levee.state_dir import StateDir

_INTERVAL_SECONDS = 0.5
_HURRIED_SECONDS = 0.15
_COUNT_SECONDS = 0.1
_PROBES_A_SECOND = 50
_THREADS = 64
_LOST_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 600
_RETRY_SECONDS = 30
_MOST_LOST = 1024
_MOST_LOSSES = 5
# How a proxy says that the application behind it cannot keep up.
_OVERLOADED = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
# Fewer in a row may be a limit on the probes' own rate.
_TELLING_ERRORS = 4
_RESPONSES = (Ending.ANSWERED, Ending.BROKEN)

_T = TypeVar("_T")

log = logging.getLogger(__name__)


@dataclass
class Probed:
    """What is known of one server."""

    gauge: Gauge
    protocol: Protocol | None = None
    is_presumed: bool = False
    """Its protocol is from an earlier time."""
    last: Reply | None = None
    reached_at: float = 0
    has_served: bool = False
    errors: int = 0
    """In a row, like `losses`."""
    losses: int = 0

    def weigh(self, reply: Reply) -> float | None:
        """The response time that a reply stands for, if it tells any."""
        if reply.ending in (Ending.UNREACHED, Ending.SILENT):
            return math.inf
        if reply.ending is Ending.REFUSED:  # It is down, which no gate can help.
            return self.gauge.load.baseline
        if reply.ending is Ending.ANSWERED and reply.status not in _OVERLOADED:
            self.has_served, self.errors = True, 0
            return reply.seconds
        self.errors += 1
        if self.has_served and self.errors >= _TELLING_ERRORS:
            return math.inf
        return None if self.has_served and reply.seconds < self.gauge.load.normal else reply.seconds


class Watch:
    def __init__(self, detour: Detour, services: Mapping[str, Probing], state: StateDir) -> None:
        self.excuses: Callable[[str, float], bool] = lambda service, sent_at: False
        """Whether a slow probe has a cause that the gate cannot help."""
        self._detour = detour
        self._services = services
        self._memory = Memory(state)
        self._has_news = asyncio.Event()
        self._probed: dict[str, dict[Server, Probed]] = {name: {} for name in services}
        self._lost: dict[Server, Probed] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "probe", detour.network.enter)

    async def run(self) -> None:
        self._recall()
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._keep_saved())
                self._tasks.create_task(self._count_older_requests())
                while True:
                    learnt = self._detour.learnt
                    servers = [await learnt.get()]
                    servers += [learnt.get_nowait() for _ in range(learnt.qsize())]
                    await self._detour.write()
                    for server in servers:
                        self._tasks.create_task(self._follow(server))
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._save()

    def speaks(self, server: Server) -> Protocol | None:
        probed = self._probed[server.service].get(server)
        return probed.protocol if probed else None

    def knocking(self, service: str) -> None:
        """Bots are still at it: the service's suspected servers stay so for some seconds more."""
        for probed in self._probed[service].values():
            probed.gauge.knock(time.monotonic())

    def doubt(self, service: str, address: str) -> None:
        log.warning("service %s: the gate looks for bots in the crowd on %s", service, address)
        for server, probed in self._probed[service].items():
            if probed.protocol and str(server.address) == address:
                probed.gauge.doubt(time.monotonic())
                self._has_news.set()

    def is_suspected(self, service: str) -> bool:
        return any(probed.gauge.is_suspected for probed in self._probed[service].values())

    def orders(self, service: str) -> dict[Server, float]:
        """Every port of each suspected address, with the grace of its older connections."""
        graces: dict[object, float] = {}
        for server, probed in self._probed[service].items():
            if probed.gauge.is_suspected:
                grace = 0 if probed.gauge.is_pressed else self._services[service].grace
                graces[server.address] = min(grace, graces.get(server.address, grace))
        return {s: graces[s.address] for s in self._detour.ways[service] if s.address in graces}

    def load(self, service: str) -> Load | None:
        """Of the server that is nearest to its upper threshold, or farthest past it."""
        loads = (probed.gauge.load for probed in self._probed[service].values() if probed.protocol)
        return max(loads, key=lambda load: load.seconds / load.attack, default=None)

    def details(self, service: str) -> list[dict[str, Any]]:
        return [
            {
                "address": str(server.address),
                "port": server.port,
                "speaks": probed.protocol,
                "status": probed.last and probed.last.status,
                "suspected": probed.gauge.is_suspected,
                **{
                    f"{name.replace('seconds', 'load')}_ms": round(value * 1000, 1)
                    for name, value in probed.gauge.load._asdict().items()
                    if probed.protocol
                },
            }
            for server, probed in self._probed[service].items()
        ]

    @property
    def warnings(self) -> list[str]:
        return [
            f"service {name}: {trouble}"
            for name in self._services
            if (trouble := self._trouble(name))
        ]

    def _trouble(self, service: str) -> str | None:
        if service in self._detour.crowded:
            return "it has too many servers, and some are not watched; gate a narrower prefix"
        statuses = []
        for server, probed in self._probed[service].items():
            if probed.last and not (probed.reached_at or probed.protocol):
                return (
                    f"{server.address} does not answer probes to port {server.port} from "
                    f"{self._services[service].source(server)}, so it is not watched; let it "
                    "accept source ports below 1024 and route that address through the switch, "
                    "or set probe_from to an unused address that it does route so"
                )
            is_spurned = probed.last and probed.last.ending is Ending.BROKEN and not probed.protocol
            if is_spurned and server.port in probe_client.USUAL_PORTS:
                return (
                    f"{server.address} hangs up on probes to port {server.port}, so it is not "
                    "watched; set probe_host to the site's name"
                )
            statuses += [probed.last.status] if probed.last and probed.last.status else []
        if statuses and all(300 <= status < 500 for status in statuses):
            return (
                f"its probes get status {statuses[0]}, which may stay quick under attack; "
                "set probe_path and probe_host to a real page"
            )
        return None

    def _recall(self) -> None:
        for server, way, protocol, is_suspected in self._memory.servers():
            if self._detour.covers(server):
                self._detour.learn(server, way)
            if server in self._detour.ways.get(server.service, ()):
                probed = Probed(self._gauge(server), protocol, is_presumed=True)
                self._probed[server.service][server] = probed
                if is_suspected:
                    probed.gauge.doubt(time.monotonic())

    def _gauge(self, server: Server) -> Gauge:
        probing = self._services[server.service]
        thresholds = probing.normal_below, probing.attack_above
        if saved := self._memory.baseline(self._page(server)):
            return Gauge(*thresholds, saved, is_trusted=True)
        alike = (
            probed.gauge.load.baseline
            for other, probed in self._probed[server.service].items()
            if other.port == server.port and probed.gauge.is_trusted
        )
        return Gauge(*thresholds, max(alike, default=None))

    async def _follow(self, server: Server) -> None:
        """Until the server is lost. It may then turn up elsewhere, in the mode that it had."""
        watched = self._probed[server.service]
        if server not in watched:
            watched[server] = self._lost.pop(server, Probed(self._gauge(server)))
        probed = watched[server]
        found_at = time.monotonic()
        while time.monotonic() < max(found_at, probed.reached_at) + self._lost_after(probed):
            if probed.protocol is None:
                await self._identify(server, probed)
                found_at = time.monotonic()
            started, load = time.monotonic(), probed.gauge.load
            probe = self._tasks.create_task(self._probe(server, probed))
            await asyncio.wait([probe], timeout=load.normal)
            is_calm = probe.done() and probed.gauge.load.seconds <= load.normal
            pause = self._interval if is_calm or probed.gauge.is_suspected else self._hurried
            await asyncio.sleep(started + pause - time.monotonic())
        self._detour.forget(server)
        probed.losses += 1
        if probed.losses >= _MOST_LOSSES:  # It answers clients, so it must be shutting probes out.
            del watched[server]
            return
        await asyncio.sleep(_LOST_SECONDS)
        if server not in self._detour.ways[server.service] and server in watched:
            del watched[server]
            probed.gauge, probed.is_presumed = self._gauge(server), True
            self._lost[server] = probed
            if len(self._lost) > _MOST_LOST:
                del self._lost[next(iter(self._lost))]

    @property
    def _interval(self) -> float:
        return max(_INTERVAL_SECONDS, sum(map(len, self._probed.values())) / _PROBES_A_SECOND)

    @property
    def _hurried(self) -> float:
        return self._interval * _HURRIED_SECONDS / _INTERVAL_SECONDS

    def _lost_after(self, probed: Probed) -> float:
        return _LOST_SECONDS + 2 * self._interval + probed.gauge.patience

    async def _identify(self, server: Server, probed: Probed) -> None:
        """What does not speak HTTP, such as SSH, is asked ever more rarely, to spare its log."""
        pause = _INTERVAL_SECONDS
        while probed.protocol is None:
            probed.protocol, reply = await self._ask_protocol(server, probed)
            if probed.protocol is None:
                if reply.ending is Ending.BROKEN:
                    pause = min(8 * pause, _LONGEST_PAUSE_SECONDS)
                else:
                    pause = min(1.2 * pause, _RETRY_SECONDS)
                await asyncio.sleep(max(pause, self._interval))
        self._has_news.set()

    async def _verify(self, server: Server, probed: Probed) -> None:
        """Only a server that responds can show that it now speaks something else."""
        probed.is_presumed = False
        protocol, reply = await self._ask_protocol(server, probed)
        if reply.ending not in _RESPONSES:
            probed.is_presumed = True
        elif protocol != probed.protocol and (protocol or not probed.has_served):
            probed.protocol, probed.gauge = protocol, self._gauge(server)

    async def _ask_protocol(self, server: Server, probed: Probed) -> tuple[Protocol | None, Reply]:
        probing, patience = self._services[server.service], probed.gauge.patience
        protocol, reply = await self._call(probe_client.identify, server, probing, patience)
        self._note(server, probed, reply)
        return protocol, reply

    async def _probe(self, server: Server, probed: Probed) -> None:
        gauge, sent_at = probed.gauge, time.monotonic()
        reply = await self._call(
            probe_client.request,
            server,
            self._services[server.service],
            probed.protocol,
            gauge.patience,
        )
        self._note(server, probed, reply)
        if probed.is_presumed and reply.ending in _RESPONSES:
            self._tasks.create_task(self._verify(server, probed))
        if (seconds := probed.weigh(reply)) is None:
            return
        was_suspected = gauge.is_suspected
        is_excused = self.excuses(server.service, sent_at)
        gauge.sample(seconds, time.monotonic(), is_excused=is_excused)
        if gauge.is_suspected != was_suspected:
            self._has_news.set()
            log.warning(
                "service %s: %s port %d is %s, at %.0f ms against a baseline of %.0f ms",
                *server,
                "suspected to be under attack" if gauge.is_suspected else "back to normal",
                gauge.load.seconds * 1000,
                gauge.load.baseline * 1000,
            )

    async def _call(self, work: Callable[..., _T], *arguments: object) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def _note(self, server: Server, probed: Probed, reply: Reply) -> None:
        probed.last = reply
        if reply.ending is not Ending.UNREACHED:
            probed.reached_at, probed.losses = time.monotonic(), 0
            self._detour.confirm(server)

    async def _count_older_requests(self) -> None:
        """The switch counts them for a whole service, and is asked only while it matters."""
        counts: dict[str, int] = {}
        while True:
            await asyncio.sleep(_COUNT_SECONDS)
            stuck = {server.service for server, probed in self._all() if probed.gauge.is_stuck}
            before = counts
            counts = await self._detour.count(stuck, ["older_request"]) if stuck else {}
            for name in counts.keys() & before.keys():
                for probed in self._probed[name].values():
                    probed.gauge.bear(max(0, counts[name] - before[name]), time.monotonic())

    async def _keep_saved(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), SAVE_SECONDS)
            self._has_news.clear()
            self._save()
            await asyncio.sleep(self._interval / 2)

    def _save(self) -> None:
        baselines, servers = {}, []
        for server, probed in self._all():
            if probed.gauge.is_trusted:
                baselines[self._page(server)] = probed.gauge.load.baseline
            if probed.protocol and (way := self._detour.ways[server.service].get(server)):
                servers.append(Known(server, way, probed.protocol, probed.gauge.is_suspected))
        self._memory.save(baselines, servers)

    def _all(self) -> Iterator[tuple[Server, Probed]]:
        return (each for watched in self._probed.values() for each in watched.items())

    def _page(self, server: Server) -> str:
        """A baseline holds only for the page that it was measured on."""
        probing = self._services[server.service]
        return f"{server.address} {server.port} {probing.host or ''}{probing.path}"
