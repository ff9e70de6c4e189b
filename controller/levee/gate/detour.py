"""Puts the gate in the path: its ports on the switch, the ways to the servers, and the leases."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from finsy.proto import p4r

from levee import config
from levee.defence import Link, Post
from levee.errors import LeveeError
from levee.gate import detour_network
from levee.gate.detour_network import Network
from levee.gate.detour_settings import Cable, Cables
from levee.p4runtime import externs, tables
from levee.p4runtime.session import LinkError, Session
from levee.p4runtime.tables import Tables
from levee.switch import activity, builtin

STEERING_LEASE_MS = 2000
GATE_LEASE_MS = 5000
"""After this the switch resets the connections that were in the gate."""

_TABLES = ("gate_ports", "gates", "gated_servers")
_RENEWAL_SECONDS = 1
_SETTLED_SECONDS = 1.5
_FAREWELL_SECONDS = 1
_DIGEST = "server_t"
_DIGESTS = p4r.DigestEntry.Config(max_timeout_ns=0, max_list_size=1, ack_timeout_ns=10**8)


class Server(NamedTuple):
    service: str
    address: IPv4Address | IPv6Address
    port: int


@dataclass
class Way:
    """To a server, as the switch reported it."""

    key: int
    hop: tuple[int, ...]
    worked_at: float = 0


class Detour:
    def __init__(
        self, post: Post, services: Collection[str], cables: Cables, network: Network
    ) -> None:
        self.network = network
        self.namespace = network.path
        """For `nsenter --net`."""
        self.learnt: asyncio.Queue[Server] = asyncio.Queue()
        """Each server, when it first answers a client or does so again after `forget`."""
        self.crowded: set[str] = set()
        """The services that have more servers than the switch has room for."""
        self.ways: dict[str, dict[Server, Way]] = {name: {} for name in services}
        """By service."""
        self._post = post
        self._cables = cables
        self._steward = post.stewards[0]
        self._schema = self._steward.site.pipeline.schema
        self._steered_since: dict[Server, int] = {}
        self._leases: dict[Server, tuple[int, int]] = {}
        self._alive_until = 0
        self._held: tuple[Session, Tables] | None = None
        self._writing = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, post: Post, services: Collection[str]) -> AsyncIterator["Detour"]:
        cables = _cables(post)
        ours = [service for service in post.config().service if service.name in services]
        switch = post.config().switch
        plan = detour_network.Plan(
            (cables.front.interface, cables.back.interface),
            () if isinstance(switch, list) else set(switch.ports) - {config.HOST},
            {prefix for service in ours for prefix in service.address},
            {port for service in ours for port in service.ports},
        )
        async with AsyncExitStack() as stack:
            detour = cls(post, services, cables, stack.enter_context(detour_network.laid(plan)))
            if post.built_in:
                ports = {each.interface: each.port for each in (cables.front, cables.back)}
                stack.enter_context(post.built_in.plugged(ports))
            listeners, digest = detour._steward.digest_listeners, detour._schema.digests[_DIGEST]
            listeners[digest] = detour._hear
            stack.callback(listeners.pop, digest)
            stack.push_async_callback(detour._withdraw)
            await detour._renew()
            yield detour

    async def run(self) -> None:
        """Tells the switch, again and again, that the gate's network is still there."""
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            present = {name for _, name in socket.if_nameindex()}
            names = {self._cables.front.interface, self._cables.back.interface}
            if not names <= present or _cables(self._post) != self._cables:
                raise LeveeError("its interfaces have changed")
            await self._renew()

    async def steer(self, graces: Mapping[Server, float]) -> None:
        """Leases the new connections of these servers to the gate, and ends all other leases.

        Older connections may send data for so many seconds from when the steering began.
        """
        now = self._post.clock.now()
        # A stop that waits for splices to end must not be handed new ones.
        wanted = graces if self._steward.audits else {}
        self._steered_since = {each: self._steered_since.get(each, now) for each in wanted}
        self._leases = {
            # The switch's clock runs a little behind, and no grace must mean none.
            server: (
                now + STEERING_LEASE_MS,
                self._steered_since[server] + round(grace * 1000) if grace else 0,
            )
            for server, grace in wanted.items()
        }
        await self.write()

    async def count(self, services: Iterable[str], names: Collection[str]) -> dict[str, int]:
        """The sum of some counters of each service, unless the switch is out of reach."""
        for link in self._post.links():
            # A reload may have taken a service away.
            named = {link.numbers[name]: name for name in services if name in link.numbers}
            with suppress(LinkError):
                counts = await activity.read(link.session, named, names)
                return {name: sum(counts[number].values()) for number, name in named.items()}
        return {}

    def covers(self, server: Server) -> bool:
        return any(
            server.port in service.ports and any(server.address in p for p in service.address)
            for service in self._post.config().service
            if service.name == server.service and service.name in self.ways
        )

    def learn(self, server: Server, way: Way) -> None:
        ways = self.ways[server.service]
        if known := ways.get(server):
            if time.monotonic() > known.worked_at + _SETTLED_SECONDS:
                known.key, known.hop = way.key, way.hop
        elif len(ways) < self._schema.tables["gated_servers"].size // len(self.ways):
            ways[server] = way
            self.learnt.put_nowait(server)
        else:
            self.crowded.add(server.service)

    def confirm(self, server: Server) -> None:
        """The way to the server works, so another that the switch reports is not taken."""
        if way := self.ways[server.service].get(server):
            way.worked_at = time.monotonic()

    def forget(self, server: Server) -> None:
        """Its connections go direct until it has answered one, perhaps from another place."""
        self.ways[server.service].pop(server, None)
        self.crowded.discard(server.service)

    async def write(self) -> None:
        """A switch that is out of reach gets it all when it is back."""
        async with self._writing:
            for link in self._post.links():
                with suppress(LinkError):
                    await self._converge(link, self._rows(link))

    async def _renew(self) -> None:
        self._alive_until = self._post.clock.now() + GATE_LEASE_MS
        await self.write()

    async def _withdraw(self) -> None:
        self._alive_until = 0
        with suppress(TimeoutError):  # The leases lapse.
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self.write()

    def _hear(self, digest: p4r.DigestList) -> None:
        names = {self._steward.plan.numbers.get(name): name for name in self.ways}
        for number, key, port, is_ipv6, high, low, *hop in externs.samples(digest):
            if number not in names:
                continue
            address = IPv6Address(high << 64 | low) if is_ipv6 else IPv4Address(low)
            self.learn(Server(names[number], address, port), Way(key, tuple(hop)))

    def _rows(self, link: Link) -> Tables:
        if not self._alive_until:
            return {name: {} for name in _TABLES}
        front, back = self._cables.front.port, self._cables.back.port
        numbers = {name: link.numbers[name] for name in self.ways if name in link.numbers}
        gate = "use_gate", (front, back, self.network.mac, self._alive_until)
        return {
            "gate_ports": {(front,): ("gate_port", (1,)), (back,): ("gate_port", (0,))},
            "gates": {(number,): gate for number in numbers.values()},
            "gated_servers": {
                (number, way.key, server.port): (
                    "reach_server",
                    (*way.hop, *self._leases.get(server, (0, 0))),
                )
                for name, number in numbers.items()
                for server, way in self.ways[name].items()
            },
        }

    async def _converge(self, link: Link, rows: Tables) -> None:
        # After a write that fails or is cancelled, only the switch knows what it holds.
        known, self._held = self._held, None
        if known and known[0] is link.session:
            held = known[1]
        else:
            held = await tables.read(link.session, _TABLES)
            await externs.enable_digests(link.session, [_DIGEST], _DIGESTS)
        await tables.converge(link.session, held, rows)
        self._held = link.session, rows


def _cables(post: Post) -> Cables:
    settings = post.config()
    if isinstance(settings, config.BuiltInConfig):
        front, back = (
            Cable(port=port, interface=name)
            for name, port in builtin.gate_ports(post.state).items()
        )
        return Cables(front=front, back=back)
    switch, *others = settings.switch
    if others:
        raise LeveeError("works with one switch only; run a Levee for each, or turn the gate off")
    if "gates" not in post.stewards[0].site.pipeline.schema.tables:
        raise LeveeError(f"the pipeline of switch {switch.address} cannot steer; turn the gate off")
    if switch.gate is None:
        raise LeveeError(
            f"switch {switch.address} has no cables to this machine; lay two and add "
            'gate = { front = { port = 3, interface = "eth2" }, '
            'back = { port = 4, interface = "eth3" } } to its [[switch]]'
        )
    return switch.gate
