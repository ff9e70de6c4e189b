"""TCP options survive a splice, whatever either end's settings."""

import socket
from contextlib import suppress
from dataclasses import dataclass, fields

import pytest

from levee_lab.host import Host
from traffic.conftest import TEN_MEGABYTES
from traffic.rig import Rig, Service
from traffic.tcp import Connection, info, statistic

HEADERS = {4: 40, 6: 60}


@dataclass(frozen=True)
class Stack:
    mss: int | None = None
    scale: int | None = 7
    sack: bool = True
    timestamps: bool = True

    def __str__(self) -> str:
        changed = [f for f in fields(self) if getattr(self, f.name) != f.default]
        return ",".join(f"{f.name}={getattr(self, f.name)}" for f in changed) or "usual"

    def apply(self, rig: Rig, host: Host, end: socket.socket) -> None:
        settings: dict[str, str | int] = {
            "ipv4.tcp_window_scaling": int(self.scale is not None),
            "ipv4.tcp_sack": int(self.sack),
            "ipv4.tcp_timestamps": int(self.timestamps),
            "ipv4.tcp_rmem": f"4096 131072 {1 << 30}",
        }
        rig.tune(host, settings)
        if self.scale is not None:
            # Linux picks the least scale that can express this window.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, 0xC000 << self.scale)
        if self.mss is not None:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, self.mss)


USUAL = Stack()
WINDOWS = Stack(scale=8, timestamps=False)
BARE = Stack(mss=536, scale=None, sack=False, timestamps=False)
UNUSUAL = [
    *(Stack(scale=scale) for scale in (None, *range(15)) if scale != USUAL.scale),
    Stack(sack=False),
    Stack(mss=1337),
    WINDOWS,
    BARE,
]


def connect(rig: Rig, service: Service, client: Stack) -> Connection:
    end = service.client()
    client.apply(rig, rig.network.client, end)
    return service.connect(end)


def teach(rig: Rig, service: Service, server: Stack) -> None:
    """Changes the server. The handshake that first meets the change works or is reset."""
    server.apply(rig, rig.network.server, service.listener)
    with suppress(ConnectionError):
        connect(rig, service, USUAL).exchange()


def check(rig: Rig, service: Service, client: Stack, server: Stack, size: int) -> None:
    hosts = (rig.network.client, rig.network.server)
    before = [statistic(host, "TcpInCsumErrors") for host in hosts]
    connection = connect(rig, service, client)
    connection.exchange(size)
    assert connection.spliced
    assert [statistic(host, "TcpInCsumErrors") for host in hosts] == before

    at_client, at_server = info(connection.client), info(connection.server)
    assert at_client.timestamps == at_server.timestamps == (client.timestamps and server.timestamps)
    assert at_server.sack == (client.sack and server.sack)
    assert at_client.sack >= at_server.sack
    assert at_client.own_scale == client.scale or server.scale is None
    scaling = client.scale is not None and server.scale is not None
    assert at_server.own_scale == (server.scale if scaling else None)
    assert at_server.peer_scale == (client.scale if scaling else None)

    link = 1500 - HEADERS[service.version]
    mss = min(client.mss or link, server.mss or link)
    for end in (at_client, at_server):
        assert 0.95 * mss <= end.mss <= mss
    if at_server.timestamps:
        assert at_server.mss == mss
    connection.finish()


@pytest.mark.parametrize("version", [4, 6])
def test_ten_megabytes_arrive_whole_each_way(rig: Rig, version: int) -> None:
    service = rig.service(version)
    USUAL.apply(rig, rig.network.server, service.listener)
    check(rig, service, USUAL, USUAL, TEN_MEGABYTES)


@pytest.mark.parametrize("client", UNUSUAL, ids=str)
def test_client_settings(rig: Rig, bulk: int, client: Stack) -> None:
    service = rig.service()
    USUAL.apply(rig, rig.network.server, service.listener)
    check(rig, service, client, USUAL, bulk)


@pytest.mark.parametrize("server", UNUSUAL, ids=str)
def test_server_settings(rig: Rig, bulk: int, server: Stack) -> None:
    service = rig.service()
    teach(rig, service, server)
    check(rig, service, USUAL, server, bulk)


@pytest.mark.parametrize(
    ("version", "client", "server"),
    [
        (4, Stack(scale=14), Stack(scale=None)),
        (4, Stack(scale=None), Stack(scale=14)),
        (4, Stack(scale=0, timestamps=False), Stack(scale=14)),
        (4, Stack(scale=14, timestamps=False), Stack(scale=0)),
        (4, WINDOWS, BARE),
        (6, WINDOWS, USUAL),
        (6, Stack(mss=1220), WINDOWS),
    ],
    ids=str,
)
def test_settings_at_both_ends(
    rig: Rig, bulk: int, version: int, client: Stack, server: Stack
) -> None:
    service = rig.service(version)
    teach(rig, service, server)
    check(rig, service, client, server, bulk)


def test_common_mss_values_lose_little_without_timestamps(rig: Rig) -> None:
    service = rig.service()
    USUAL.apply(rig, rig.network.server, service.listener)
    for mss in (1200, 1220, 1240, 1260, 1280, 1300, 1340, 1360, 1380, 1400, 1412, 1440, 1452):
        check(rig, service, Stack(mss=mss, timestamps=False), USUAL, 20_000)


def test_a_server_that_changes_is_followed(rig: Rig) -> None:
    service = rig.service()
    for server in (USUAL, WINDOWS, Stack(mss=1300), BARE, Stack(mss=1460)):
        teach(rig, service, server)
        check(rig, service, USUAL, server, 50_000)


def test_a_change_of_scale_or_sack_costs_no_handshake(rig: Rig) -> None:
    service = rig.service()
    for server in (USUAL, Stack(scale=14), Stack(scale=None), Stack(sack=False), Stack(scale=0)):
        server.apply(rig, rig.network.server, service.listener)
        connect(rig, service, USUAL).exchange(100_000)


def test_settings_seen_in_peace_cost_no_handshake_in_a_flood(rig: Rig) -> None:
    service = rig.service(mode="auto")
    server = Stack(mss=1300, timestamps=False)
    server.apply(rig, rig.network.server, service.listener)
    connect(rig, service, USUAL).exchange()
    with service.flooded():
        service.wait_until_engaged()
    check(rig, service, USUAL, server, 50_000)
