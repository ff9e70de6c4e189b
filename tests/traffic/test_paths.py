"""Spliced connections on paths that are narrow, wide, lossy or one-way."""

import socket

import pytest

from levee_lab import plan
from levee_lab.host import Host
from levee_lab.network import (
    CLIENT_INTERFACE,
    ROUTER_TO_CLIENT,
    ROUTER_TO_SERVER,
    SERVER_INTERFACE,
)
from levee_lab.waiting import wait_until
from traffic.rig import Rig, Service
from traffic.tcp import PROMPTLY, info, statistic

IP_MTU_DISCOVER, NEVER_SET_DF = 10, 0


@pytest.mark.parametrize("version", [4, 6])
def test_path_mtu_discovery(rig: Rig, version: int) -> None:
    network = rig.network
    service = rig.service(version)
    for host in (network.client, network.server):
        rig.cleanup.callback(host.run, "ip", f"-{version}", "route", "flush", "cache")
    rig.route(network.router, f"{service.client_address} dev {ROUTER_TO_CLIENT} mtu lock 1300")
    rig.route(network.router, f"{service.address[0]} dev {ROUTER_TO_SERVER} mtu lock 1340")
    connection = service.connect()
    connection.exchange(200_000)
    assert connection.spliced
    assert info(connection.server).path_mtu == 1300
    assert info(connection.client).path_mtu == 1340


@pytest.mark.parametrize("mtu", [1500, 900], ids=["whole", "fragmented"])
def test_packets_without_df(rig: Rig, mtu: int) -> None:
    service = rig.service()
    rig.route(rig.network.router, f"{plan.SERVER.ipv4} dev {ROUTER_TO_SERVER} mtu lock {mtu}")
    client = service.client()
    for end in (client, service.listener):
        end.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, NEVER_SET_DF)
    reassembled = statistic(rig.network.server, "IpReasmOKs")
    connection = service.connect(client)
    connection.exchange(200_000)
    assert connection.spliced
    assert (statistic(rig.network.server, "IpReasmOKs") > reassembled) == (mtu < 1500)


def test_a_client_that_sends_ip_options(rig: Rig) -> None:
    service = rig.service()
    client = service.client()
    client.setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([1, 1, 1, 0]))
    connection = service.connect(client)
    connection.exchange()
    assert connection.spliced


@pytest.mark.parametrize("idle_rig", [9000], indirect=True)
def test_jumbo_frames(idle_rig: Rig) -> None:
    port = idle_rig.declare(mode="auto")
    with idle_rig.levee:
        for version, mss in ((4, 8960), (6, 8940)):
            service = Service(idle_rig, port, version)
            service.connect().exchange(500_000)
            with service.flooded():
                service.wait_until_engaged()
            connection = service.connect()
            connection.exchange(2_000_000)
            assert connection.spliced
            assert info(connection.server).mss == info(connection.client).mss == mss
            # The next version starts from peace on a service of its own.
            port = idle_rig.declare(mode="auto")
            idle_rig.reload()


@pytest.mark.parametrize("timestamps", [1, 0])
def test_loss_is_repaired_by_selective_acknowledgement(
    rig: Rig, bulk: int, timestamps: int
) -> None:
    client, server = rig.network.client, rig.network.server
    rig.tune(client, {"ipv4.tcp_timestamps": timestamps})
    service = rig.service()
    connection = service.connect()
    for host, interface in ((client, CLIENT_INTERFACE), (server, SERVER_INTERFACE)):
        rig.filter(host, interface, "meta length > 1000 numgen inc mod 50 == 25 drop")

    def blocks_used(host: Host) -> int:
        # A sender counts these only for blocks that name bytes which it has sent.
        uses = ("Shifted", "Merged", "ShiftFallback")
        return sum(statistic(host, f"TcpExtTCPSack{use}") for use in uses)

    before = {host: blocks_used(host) for host in (client, server)}
    connection.exchange(min(bulk, 3_000_000))
    assert connection.spliced
    for host, earlier in before.items():
        assert blocks_used(host) > earlier, host.name


def test_replies_that_bypass_the_switch_get_syn_authentication(rig: Rig) -> None:
    server = rig.network.server
    shortcut, _ = rig.network.connect(server, rig.network.router)
    rig.cleanup.callback(server.ip, f"link delete {shortcut}")
    for clients in (f"{plan.CLIENT.ipv4}/32", f"{plan.VISITORS[0]}/32", plan.FORGED_IPV4):
        rig.route(server, f"{clients} via {plan.SERVER_GATEWAY.ipv4} dev {shortcut} onlink")
    service = rig.service(mode="auto")
    service.client_address = plan.VISITORS[0]
    established = service.connect()
    established.exchange()
    wait_until(lambda: service.status()["bypassed"], "status to report the bypass")
    with service.flooded():
        service.wait_until_engaged()
        service.client_address = plan.CLIENT.ipv4
        with pytest.raises(ConnectionError):
            service.connect()
        connection = service.connect()
        connection.exchange(200_000)
        assert not connection.spliced
        established.exchange(200_000)
        assert service.status()["bypassed"]
    assert "bypass the switch" in " ".join(rig.levee.command("status").stdout.split())


def test_a_dead_server_is_no_evidence_of_a_bypass(rig: Rig) -> None:
    service = rig.service()
    rig.filter(rig.network.server, SERVER_INTERFACE, f"tcp dport {service.port} drop")
    clients = [service.client() for _ in range(20)]
    for client in clients:
        client.connect(service.address)
        client.sendall(b"request")
    clients[-1].settimeout(PROMPTLY)
    with pytest.raises(TimeoutError):
        clients[-1].recv(1)
    assert service.count("challenged") == len(clients)
    assert not service.status()["bypassed"]
