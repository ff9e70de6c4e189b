"""Stations and the whitelist, from real digests and idle notices."""

import select
import socket
from ipaddress import ip_address

import pytest

from controller.bench import SMALL_WHITELIST, Bench, service
from levee_lab import plan
from levee_lab.host import Host
from levee_lab.network import CLIENT_INTERFACE, ROUTER_TO_SERVER, SERVER_INTERFACE
from levee_lab.protection import Target
from levee_lab.waiting import wait_until

EXPERIMENTAL = 0x88B5
ROAMER, PINNED, MARKER = (f"02:00:00:00:77:0{n}" for n in (1, 2, 3))


def number(mac: str) -> int:
    return int(mac.replace(":", ""), 16)


class Tap:
    """Sends and hears frames of a type that no stack uses."""

    def __init__(self, bench: Bench, host: Host, interface: str) -> None:
        self._host, self._interface = host, interface
        self._socket = bench.cleanup.enter_context(host.socket(socket.AF_PACKET, socket.SOCK_RAW))
        self._socket.bind((interface, EXPERIMENTAL))
        self._socket.settimeout(5)

    def own(self, *macs: str) -> None:
        additions = "".join(f"fdb add {mac} dev {self._interface} self\n" for mac in macs)
        self._host.run("bridge", "-batch", "-", stdin=additions)

    def send(self, source: str, destination: str = "ff:ff:ff:ff:ff:ff") -> None:
        addresses = number(destination).to_bytes(6) + number(source).to_bytes(6)
        self._socket.send(addresses + EXPERIMENTAL.to_bytes(2) + bytes(46))

    def heard_until(self, last: str) -> list[str]:
        """The destinations of all frames before one from `last`."""
        destinations = []
        while (frame := self._socket.recv(100))[6:12].hex(":") != last:
            destinations.append(frame[:6].hex(":"))
        return destinations


def port_of(bench: Bench, mac: str) -> int | None:
    return bench.table("destinations").get((0, number(mac)), [None])[0]


def test_stations_are_learnt_move_and_cannot_be_stolen(bench: Bench) -> None:
    third = Tap(bench, bench.plug_in("third"), "third-eth0")
    outside = Tap(bench, bench.network.router, ROUTER_TO_SERVER)
    inside = Tap(bench, bench.network.server, SERVER_INTERFACE)
    for tap in (outside, inside, third):
        tap.own(ROAMER, PINNED, MARKER)
    bench.configure(service(), f'[[switch.station]]\nmac = "{PINNED}"\nport = {bench.port(3)}')
    bench.start()
    assert bench.connect().spliced

    for tap, port in ((outside, 1), (third, 3), (inside, 2)):
        tap.send(ROAMER)
        wait_until(lambda port=port: port_of(bench, ROAMER) == port, "the move")  # type: ignore[misc]

    for mac in (ROAMER, PINNED):
        outside.send(mac)
    outside.send(plan.SERVER_GATEWAY.mac, ROAMER)
    outside.send(plan.SERVER_GATEWAY.mac, PINNED)
    outside.send(MARKER)
    wait_until(lambda: port_of(bench, MARKER) == 1, "the digests before the marker")
    assert (port_of(bench, ROAMER), port_of(bench, PINNED)) == (2, 3)
    assert {ROAMER, PINNED}.intersection(inside.heard_until(MARKER)) == {ROAMER}
    assert {ROAMER, PINNED}.intersection(third.heard_until(MARKER)) == {PINNED}


@pytest.mark.parametrize("target", [pytest.param(Target.BMV2, marks=pytest.mark.bmv2)])
def test_a_broadcast_arrives_once_after_an_upgrade(bench: Bench) -> None:
    third = Tap(bench, bench.plug_in("third"), "third-eth0")
    outside = Tap(bench, bench.network.router, ROUTER_TO_SERVER)
    outside.own(MARKER)
    bench.configure(service())
    bench.start()
    bench.kill()
    bench.configure(service(), bench.small_whitelist())
    bench.start()
    outside.send(plan.SERVER_GATEWAY.mac)
    outside.send(MARKER)
    assert len(third.heard_until(MARKER)) == 1


def test_a_port_rewrites_addresses(bench: Bench) -> None:
    Tap(bench, bench.network.router, ROUTER_TO_SERVER).own(ROAMER)
    bench.configure(service(), f'[[switch.rewrite]]\nport = {bench.port(2)}\nsource = "{ROAMER}"')
    bench.start()
    with bench.network.server.socket(socket.AF_PACKET, socket.SOCK_RAW) as listener:
        listener.bind((SERVER_INTERFACE, 0x0800))
        listener.settimeout(5)
        bench.connect()
        assert listener.recv(100)[:12].hex(":") == f"{plan.SERVER.mac}:{ROAMER}"


def prove(bench: Bench, source: str) -> None:
    with pytest.raises(ConnectionResetError):
        bench.dial(source).recv(1)


def test_idle_stations_and_proofs_age_out_while_a_used_proof_stays(bench: Bench) -> None:
    outside = Tap(bench, bench.network.router, ROUTER_TO_SERVER)
    outside.own(ROAMER)
    bench.configure(service(strategy="auth-cookie"))
    bench.start(stations__IDLE_SECONDS=3, whitelist__IDLE_SECONDS=4)
    busy, idle = plan.VISITORS[:2]
    prove(bench, busy)
    prove(bench, idle)
    outside.send(ROAMER)
    wait_until(lambda: port_of(bench, ROAMER) and len(bench.table("whitelist")) == 2, "entries")

    def only_the_busy_one_is_left() -> bool:
        bench.connect(busy)
        return [key[2] for key in bench.table("whitelist")] == [int(ip_address(busy))]

    wait_until(only_the_busy_one_is_left, "the idle proof to age out", 20)
    wait_until(lambda: port_of(bench, ROAMER) is None, "the station to age out")


def test_one_source_cannot_fill_the_whitelist_and_a_full_one_shows(bench: Bench) -> None:
    sources = [f"2001:db8:c::1:{host:x}" for host in range(SMALL_WHITELIST + 1)]
    bench.network.client.ip(*(f"address add {a}/64 dev {CLIENT_INTERFACE} nodad" for a in sources))
    bench.configure(service(strategy="auth-cookie"), bench.small_whitelist())
    bench.start()
    for source in (*sources, plan.CLIENT.ipv4):
        prove(bench, source)
    wait_until(lambda: any(key[1] == 0 for key in bench.table("whitelist")), "the last proof")
    held = bench.table("whitelist")
    assert len(held) == 3
    assert bench.status()["warnings"] == []

    visitors = plan.VISITORS[: SMALL_WHITELIST - len(held) + 1]
    for source in visitors:
        prove(bench, source)
    wait_until(lambda: bench.status()["switches"][0]["whitelist"]["refused"] == 1, "a refusal")
    assert "the whitelist is full" in bench.levee("status")
    assert held.keys() < bench.table("whitelist").keys()
    bench.connect(visitors[-1])


def test_a_full_flow_table_shows_in_status(bench: Bench) -> None:
    schema = f"levee.p4runtime.pipeline.load('{bench.target}', None).schema"
    bench.configure(service())
    one_bucket = f"import levee.p4runtime.pipeline; {schema}.registers['flow_tags'] = 1"
    bench.launch(one_bucket)
    bench.wait_until_protected()
    first = bench.connect()
    assert not bench.status()["services"][0]["flow_table_full"]

    def overfill() -> None:
        for source in plan.VISITORS[:40]:
            client = bench.dial(source)
            if select.select([client], [], [], 0.1)[0]:
                client.recv(1)

    with pytest.raises(ConnectionResetError):
        overfill()
    assert "service web: the flow table was full" in bench.levee("status")
    first.exchange()
