"""Carries out the decisions for one service, and reports on it."""

import time
from collections.abc import Collection

from levee.defence import Finding, Post
from levee.gate.blacklist import Blacklist
from levee.gate.detour import Detour, Server
from levee.gate.engine import Engine, Traffic
from levee.gate.events import Tally
from levee.gate.pacer import Pacer
from levee.gate.probe_modes import Load
from levee.gate.probes import Watch
from levee.gate.relief import PERIOD_SECONDS, Outlook, Period, Relief
from levee.gate.site import Site

# With no server to probe, only the blacklist's own hits can hold it.
_UNKNOWN_LOAD = Load(0, 0, 1, 1)


class Sentry:
    def __init__(self, site: Site, post: Post, detour: Detour, watch: Watch) -> None:
        self._name = site.service.name
        self._detour = detour
        self._watch = watch
        self._handover = post.handover
        self._blacklist = Blacklist(site, post.arbiter)
        self._relief = Relief()
        self._outlook = Outlook(keep_guarding=False, rehabilitate=False, critical_rate=0)
        self._connections: int | None = None
        self._reviewed_at = time.monotonic()
        self._guarded = False
        self._tally = Tally()
        self.begin_anew(site)

    def begin_anew(self, site: Site) -> None:
        """A new engine counts from zero, and may have other settings."""
        self._site = site
        self._blacklist.follow(site)
        self._traffic = self._reviewed = Traffic()
        self._pacer = Pacer()

    @property
    def wants_guard(self) -> bool:
        return self._site.gate.always or self._watch.is_suspected(self._name)

    @property
    def guards(self) -> bool:
        return self.wants_guard and self._site.service.mode != "observe"

    @property
    def is_lenient(self) -> bool:
        """Until it finds bots, the gate refuses no more of a crowd than admission would."""
        return not (self._site.gate.always or self._tally.botnet or self._blacklist.standing)

    def orders(self) -> dict[Server, float]:
        """The servers to steer: only those that are known to speak what HAProxy expects."""
        gate = self._site.gate
        wanted = dict.fromkeys(self._servers if gate.always else (), gate.grace)
        wanted |= self._watch.orders(self._name)
        return {server: grace for server, grace in wanted.items() if self._is_served(server)}

    def confer(self) -> None:
        """With admission."""
        if self._site.gate.always:
            return
        handover = self._handover
        if self._blacklist.standing:
            handover.found_bots(self._name)
        for address in handover.to_try(self._name, time.monotonic()):
            self._watch.doubt(self._name, address)
        (handover.suspected.add if self.guards else handover.suspected.discard)(self._name)

    async def hear(self, tally: Tally) -> None:
        self._tally = tally
        await self._blacklist.ban(tally.bots)

    async def review(
        self, engine: Engine, number: int, traffic: Traffic, connections: int | None
    ) -> None:
        """`connections` is the switch's count of them, if it is in reach."""
        self._traffic = traffic
        load, pace = self._watch.load(self._name) or _UNKNOWN_LOAD, self._pacer.pace
        if self._pacer.step(traffic, load) != pace:
            await engine.pace(number, self._pacer.pace)
        now = time.monotonic()
        if now - self._reviewed_at >= 0.9 * PERIOD_SECONDS:  # The clerk's slots set the beat.
            self._outlook = self._relief.step(await self._period(load, connections, now), now)
            if self._outlook.keep_guarding:
                self._watch.knocking(self._name)
            if self._outlook.rehabilitate:
                await self._blacklist.clear()

    def finding(self, is_up: bool) -> Finding:
        banned, challenging = len(self._blacklist.standing), is_up and self.guards
        if challenging and not (self._site.gate.auth_request or self.orders()):
            challenging, summary = False, "would challenge visitors, but has no server to steer yet"
        elif challenging:
            summary = f"challenging visitors; {self._tally.passes:,} passes given"
        elif self.wants_guard:
            summary = "would challenge visitors" if is_up else "down, so visitors go unchecked"
        else:
            summary = "normal" if self._servers else "normal; no server has answered a client yet"
        details = {
            "challenging": challenging,
            "suspected": self._watch.is_suspected(self._name),
            "botnet": self._tally.botnet,
            "requests": self._traffic.requests,
            "queued": self._traffic.queued,
            "challenges": self._tally.challenges,
            "passes": self._tally.passes,
            "banned": banned,
            "rehabilitated": self._blacklist.rehabilitated,
            "critical_rate": round(self._outlook.critical_rate),
            "servers": self._watch.details(self._name),
        }
        summary += f"; {banned:,} banned" if banned else ""
        return Finding(self.wants_guard or banned > 0, summary, details)

    def warnings(self) -> list[str]:
        gate, found = self._site.gate, set()
        for server in self._servers:
            speaks = self._watch.speaks(server)
            if speaks and server.port in self._site.ports and not self._is_served(server):
                if gate.certificate:
                    found.add(f"port {server.port} is not gated; correct tls_ports")
                elif not gate.auth_request:
                    found.add(
                        f"port {server.port} speaks TLS, so it is not gated; "
                        "give the gate a certificate, or set auth_request"
                    )
        return [f"service {self._name}: {warning}" for warning in sorted(found)]

    @property
    def _servers(self) -> Collection[Server]:
        return self._detour.ways[self._name]

    def _is_served(self, server: Server) -> bool:
        return self._site.ports.get(server.port, "nothing") == self._watch.speaks(server)

    async def _period(self, load: Load, connections: int | None, now: float) -> Period:
        seconds, self._reviewed_at = now - self._reviewed_at, now
        before, traffic = self._reviewed, self._traffic
        self._reviewed = traffic
        requests = traffic.requests - before.requests
        forwarded = traffic.forwarded - before.forwarded
        # Out of the path the gate sees no requests, so the switch's connections stand in.
        earlier, self._connections = self._connections, connections
        direct = 0 if earlier is None or connections is None else max(0, connections - earlier)
        if self._guarded and self.guards:  # They end at the gate, and show nothing of the server.
            direct = 0
        self._guarded = self.guards
        return Period(
            load.seconds,
            load.normal,
            served=max(forwarded, direct - requests) / seconds,
            turned_away=max(requests - forwarded, traffic.queued) / seconds,
            shed=await self._blacklist.shed(seconds),
            guarded=self.guards,
            has_bans=bool(self._blacklist.standing),
            botnet=self._tally.botnet,
            queued=traffic.queued > 0,
        )
