"""The SYN source sends well-formed SYNs, within bounds, and only in the lab."""

import socket
from collections.abc import Iterator
from ipaddress import IPv4Address, ip_address

import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6

from levee_lab import plan
from levee_lab.errors import LabError
from levee_lab.flood import MAX_RATE, MAX_SECONDS, SynSource, serial_number
from levee_lab.network import SERVER_INTERFACE, Network
from levee_lab.waiting import wait_until
from levee_lab.witness import witnessing
from traffic.tcp import statistic


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> SynSource:
    return SynSource(tmp_path_factory.mktemp("source"))


@pytest.fixture
def network() -> Iterator[Network]:
    with Network() as network:
        network.bridge()
        yield network


@pytest.mark.parametrize("version", [4, 6])
def test_forged_syns_fill_a_backlog_and_get_no_reset(
    network: Network, source: SynSource, version: int
) -> None:
    family, ethertype, layer, forged = (
        (socket.AF_INET, 0x0800, IP, plan.FORGED_IPV4)
        if version == 4
        else (socket.AF_INET6, 0x86DD, IPv6, plan.FORGED_IPV6)
    )
    server = network.server
    with (
        server.socket(family) as listener,
        server.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap,
    ):
        listener.bind((plan.SERVER.address(version), 80))
        listener.listen(500)
        tap.bind((SERVER_INTERFACE, ethertype))
        tap.settimeout(5)
        _, totals = network.attacker.run(source.program, version, 80, 500, 0.1).splitlines()
        sent = int(totals.split()[0])
        assert 0 < sent <= 50
        syns: list[IP | IPv6] = []
        while len(syns) < sent:
            if TCP in (packet := layer(tap.recv(200))):
                syns.append(packet)
        wait_until(
            lambda: len(server.run("ss", "-Hnt", "state", "syn-recv").splitlines()) == sent,
            "the backlog",
        )
    assert all(ip_address(syn.src) in forged and syn[TCP].flags == "S" for syn in syns)
    assert statistic(network.attacker, "TcpInSegs") == 0
    if version == 4:
        serials = [serial_number(IPv4Address(syn.src), syn.sport) for syn in syns]
        assert sorted(serials) == list(range(sent))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((4, 80, MAX_RATE + 1, 1), "RATE"),
        ((4, 80, 0, 1), "RATE"),
        ((4, 80, 10, MAX_SECONDS + 1), "SECONDS"),
        ((4, 80, 10, "inf"), "SECONDS"),
        ((4, 80, 10, "nan"), "SECONDS"),
        ((4, 65536, 10, 1), "PORT"),
        ((4, 80, 10, 1, plan.CLIENT.ipv4), "usage"),
    ],
)
def test_it_takes_no_target_and_nothing_unbounded(
    network: Network, source: SynSource, arguments: tuple[int | str, ...], complaint: str
) -> None:
    with pytest.raises(LabError, match=f"syn_source: {complaint}"):
        network.attacker.run(source.program, *arguments)


def test_it_runs_on_no_other_host(network: Network, source: SynSource) -> None:
    with pytest.raises(LabError, match="not the lab's attacker"):
        network.client.run(source.program, 4, 80, 10, 0.1)


def test_the_witness_catches_a_proxy_that_leaks(network: Network, source: SynSource) -> None:
    # Without its telltale TTL the server passes for a proxy that engages at once, and leaks all.
    network.server.sysctl({"ipv4.ip_default_ttl": 64})
    with network.server.socket() as listener:
        listener.bind((plan.SERVER.ipv4, 80))
        listener.listen(500)
        with witnessing(network, 80) as testimony:
            sent = int(network.attacker.run(source.program, 4, 80, 500, 0.2).split()[1])
    assert (testimony.before_engaged, testimony.while_engaged) == (0, sent)
