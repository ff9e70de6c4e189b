"""The gate's engine in front of a server, on the loopback of a sealed host and without a switch.

Where the switch would tell HAProxy's packets from the clients', nftables tells them by their user,
and moves them to the ports on which the server really listens.
"""

import asyncio
import threading
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from mininet.node import Node

from levee import config
from levee.errors import LeveeError
from levee.gate import engine, site
from levee.gate.events import NOBODY, Tally
from levee_lab import plan
from levee_lab.host import Host

ADDRESS, ADDRESS6 = plan.SERVER.ipv4, plan.SERVER.ipv6
SERVER_PORTS = {80: 8080, 443: 8443}
"""The service's ports, and those that the server must listen on."""
_LOCAL = ("192.0.2.0/24", "198.51.100.0/24")
_LOCAL6 = (ADDRESS6, "2001:db8:c::10", "2001:db8:c::11", "2001:db8:d::10")

T = TypeVar("T")


@contextmanager
def sealed_host() -> Iterator[Host]:
    node = Node("yard", inNamespace=True)
    try:
        host = Host(node)
        host.ip(
            "link set lo up",
            *(f"route add local {network} dev lo" for network in _LOCAL),
            *(f"address add {address} dev lo nodad" for address in _LOCAL6),
        )
        moves = "".join(
            f"meta skuid {NOBODY} tcp dport {port} tcp dport set {real}\n"
            f"tcp sport {real} tcp sport set {port}\n"
            for port, real in SERVER_PORTS.items()
        )
        host.nft(
            f"table inet yard {{\nchain out {{\ntype filter hook output priority 0\n{moves}}}\n}}"
        )
        yield host
    finally:
        node.terminate()


def web_service(gate: Mapping[str, Any], folder: Path, **changes: Any) -> config.Service:
    table = {"name": "web", "address": [ADDRESS, ADDRESS6], "ports": list(SERVER_PORTS)}
    context = {"file": folder / "levee.toml"}
    return config.Service.model_validate(table | {"gate": gate} | changes, context=context)


class Yard(ExitStack):
    """A running engine. It challenges the visitors of the sites whose numbers are in `guarded`."""

    def __init__(self, host: Host, folder: Path, *services: config.Service) -> None:
        super().__init__()
        self.sites = [site.load(service, b"the yard's secret") for service in services]
        self.guarded = set(range(len(services)))
        self.tallies = [Tally()] * len(services)
        self.bots: set[str] = set()
        self._host = host
        self._folder = folder
        self._loop = asyncio.new_event_loop()

    def __enter__(self) -> Self:
        thread = threading.Thread(target=self._spin)
        thread.start()
        self.callback(self._loop.close)
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        namespace = Path(f"/proc/{self._host.node.pid}/ns/net")
        running = engine.started(self.sites, namespace, self._folder)
        try:
            self.engine = self.call(running.__aenter__())
        except BaseException:
            self.close()
            raise
        self.callback(lambda: self.call(running.__aexit__(None, None, None)))
        self.callback(asyncio.run_coroutine_threadsafe(self._watch(), self._loop).cancel)
        self.call(self.guard())
        return self

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def guard(self) -> None:
        for number in range(len(self.sites)):
            await self.engine.guard(number, number in self.guarded)

    def _spin(self) -> None:
        with self._host.entered():
            self._loop.run_forever()

    async def _watch(self) -> None:
        with suppress(LeveeError):
            while True:
                self.tallies = await self.engine.tallies()
                self.bots.update(bot for tally in self.tallies for bot in tally.bots)
                await self.guard()
