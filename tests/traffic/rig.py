"""The lab's network with `levee run` on its switch, for tests to share.

Tests keep out of each other's way by taking a service, and so a port and a client address, of
their own.
"""

import select
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from levee.control_client import ask
from levee.state_dir import StateDir
from levee_lab import plan
from levee_lab.flood import Flood, SynSource
from levee_lab.host import Host
from levee_lab.network import SERVER_INTERFACE, Network
from levee_lab.protection import Levee, Target
from levee_lab.waiting import wait_until
from traffic.tcp import PATIENCE, Connection, abort

FIRST_PORT = 1000
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
# Plainly a flood, yet light enough to leave the machine time for the test.
FLOOD_RATES = {Target.XDP: 20_000, Target.BMV2: 1_000}
FLOOD_SECONDS = 60
SPARE_SERVICES = 24


class Rig:
    def __init__(self, network: Network, target: Target, work_dir: Path) -> None:
        self.network = network
        self.target = target
        self.tables: list[dict[str, Any]] = []
        self.levee = Levee(network.switch, target, self.tables, work_dir)
        self.syn_source = SynSource(work_dir)
        # What is entered here is undone after each test.
        self.cleanup = ExitStack()
        self._ports = count(FIRST_PORT)
        self._spare: dict[str, list[int]] = defaultdict(list)
        network.server.sysctl({"ipv4.tcp_syncookies": 0})

    def move_to_host(self) -> None:
        """Before Levee starts: it is to run on the server, whose offloads are all on."""
        server = self.network.server
        self.network.bridge()
        server.run("ethtool", "-K", SERVER_INTERFACE, "tx", "on", "tso", "on", "gso", "on")
        self.levee = Levee(server, self.target, self.tables, self.levee.config.parent)
        self.levee.interfaces = {"outside": SERVER_INTERFACE, "inside": "host"}

    def declare(self, **settings: object) -> int:
        """Adds a service to the next config that is written, and returns its port."""
        port = next(self._ports)
        addresses = [plan.SERVER.ipv4, plan.SERVER.ipv6]
        self.tables.append(
            {"name": f"port{port}", "address": addresses, "ports": [port]} | settings
        )
        return port

    def reload(self) -> None:
        """As `levee reload` does, without the cost of starting a process."""
        self.levee.configure(self.tables)
        ask(StateDir(self.levee.state_dir), "reload")

    def service(self, version: int = 4, mode: str = "always", **settings: object) -> "Service":
        """A listening service that no packet has touched."""
        spare = self._spare[repr((mode, settings))]
        if not spare:
            # A reload takes longer than most tests, so the commonest kind comes in batches.
            batch = SPARE_SERVICES if (mode, settings) == ("always", {}) else 1
            spare += [self.declare(mode=mode, **settings) for _ in range(batch)]
            self.reload()
        return Service(self, spare.pop(), version)

    def tune(self, host: Host, settings: Mapping[str, str | int]) -> None:
        """Sets sysctls for this test."""
        self.cleanup.callback(host.sysctl, host.sysctl(settings))

    def route(self, host: Host, route: str) -> None:
        """Adds a route for this test."""
        host.ip(f"route add {route}")
        self.cleanup.callback(host.ip, f"route delete {route}")

    def filter(self, host: Host, interface: str, rule: str) -> None:
        """Applies an nftables rule to what arrives on an interface, for this test."""
        table = f"netdev t{next(self._ports)}"
        hook = f"type filter hook ingress device {interface} priority 0"
        host.nft(f"table {table} {{\n chain arrivals {{\n {hook}\n {rule}\n }}\n}}")
        self.cleanup.callback(host.nft, f"delete table {table}")


class Service:
    """A listening socket on the server, and the way to it from the client."""

    def __init__(self, rig: Rig, port: int, version: int = 4) -> None:
        self.rig = rig
        self.port = port
        self.version = version
        self.address = (plan.SERVER.address(version), port)
        visitor = plan.VISITORS[port % len(plan.VISITORS)]
        self.client_address = visitor if version == 4 else plan.CLIENT.ipv6
        self.listener = self.open_socket(rig.network.server)
        self.listener.bind(self.address)
        self.listener.listen(511)

    def open_socket(self, host: Host) -> socket.socket:
        end = host.socket(FAMILIES[self.version])
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        end.settimeout(PATIENCE)
        return self._owned(end)

    def client(self, port: int = 0, address: str | None = None) -> socket.socket:
        """A client's socket, not yet connected."""
        end = self.open_socket(self.rig.network.client)
        end.bind((address or self.client_address, port))
        return end

    def accept(self) -> socket.socket:
        end, _ = self.listener.accept()
        end.settimeout(self.listener.gettimeout())
        return self._owned(end)

    def connect(self, client: socket.socket | None = None) -> Connection:
        """Raises ConnectionError if the client is reset before the server has accepted."""
        client = client or self.client()
        client.connect(self.address)
        ready, _, _ = select.select([self.listener, client], [], [], client.gettimeout())
        if client in ready:
            client.recv(1)
        assert self.listener in ready, "the client is connected, but the server heard nothing"
        connection = Connection(client, self.accept())
        assert connection.server.getpeername() == client.getsockname()
        return connection

    def status(self) -> dict[str, Any]:
        return self.rig.levee.service(f"port{self.port}")

    def count(self, outcome: str) -> int:
        return int(self.status()["outcomes"].get(outcome, 0))

    def half_open(self) -> int:
        """How many handshakes wait in the server's backlog."""
        waiting = ("state", "syn-recv", "sport", f"= :{self.port}")
        return len(self.rig.network.server.run("ss", "-Hnt", *waiting).splitlines())

    @contextmanager
    def flooded(self, rate: int | None = None) -> Iterator[Flood]:
        with self.rig.syn_source.flooding(
            self.rig.network.attacker,
            port=self.port,
            rate=rate or FLOOD_RATES[self.rig.target],
            seconds=FLOOD_SECONDS,
            version=self.version,
        ) as flood:
            yield flood

    def wait_until_engaged(self) -> None:
        wait_until(lambda: self.status()["engaged"], "Levee to engage")

    def _owned(self, end: socket.socket) -> socket.socket:
        # A RST leaves no retransmissions to disturb the next test.
        self.rig.cleanup.callback(lambda: abort(end) if end.fileno() >= 0 else None)
        return end
