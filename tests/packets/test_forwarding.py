"""The L2 switch over three ports, and the digests that it sends."""

import itertools
import time
from contextlib import contextmanager
from ipaddress import ip_address

import pytest

from packets import wire
from packets.case import new_place
from packets.frames import INSIDE, OUTSIDE
from packets.splices import challenged, syn_of
from packets.switches import MARKER, PORTS, THIRD

CLIENT, SERVER = int.from_bytes(wire.CLIENT_MAC), int.from_bytes(wire.SERVER_MAC)
ROUTER, GATEWAY, BROADCAST = 0x020000000A0A, 0x020000000B0B, 2**48 - 1
WINDOW, REPORTS_PER_WINDOW = 0.128, 64

_STRANGERS = itertools.count(0x0A0000000000)


def frame(source, destination, *vlans):
    return (
        destination.to_bytes(6) + source.to_bytes(6) + wire.tags(*vlans) + b"\x88\xb5" + bytes(46)
    )


def macs(frame):
    return int.from_bytes(frame[6:12]), int.from_bytes(frame[:6])


@pytest.fixture
def place(switch):
    place = new_place("ipv4")
    switch.begin(place.start, wired=False)
    return place


@pytest.mark.parametrize("port", PORTS)
@pytest.mark.parametrize("destination", [SERVER, BROADCAST], ids=["unknown", "broadcast"])
def test_a_frame_for_no_known_station_floods_the_other_ports(switch, place, port, destination):
    sent = frame(CLIENT, destination, 10)
    assert switch.exchange(port, sent) == {other: [sent] for other in PORTS if other != port}


def test_a_known_station_is_reached_on_its_own_vlan_and_port(switch, place):
    switch.insert("destinations", (0, SERVER), "send", INSIDE)
    switch.insert("destinations", (10, SERVER), "send", THIRD)
    ways = {(): [INSIDE], (10,): [THIRD], (10, 11): [THIRD], (11, 10): [INSIDE, THIRD]}
    for vlans, ports in ways.items():
        sent = frame(CLIENT, SERVER, *vlans)
        assert switch.exchange(OUTSIDE, sent) == {port: [sent] for port in ports}


def test_a_frame_never_returns_to_its_own_port(switch, place):
    switch.insert("destinations", (0, SERVER), "send", INSIDE)
    before = switch.tally([0])
    assert switch.exchange(INSIDE, frame(CLIENT, SERVER)) == {}
    assert (switch.tally([0]) - before)[0, "same_port"] == 1


def test_a_wire_ignores_a_wrong_station_and_its_unused_port(switch, place):
    switch.begin(place.start)
    switch.insert("destinations", (0, SERVER), "send", OUTSIDE)
    sent = frame(CLIENT, SERVER)
    assert switch.exchange(OUTSIDE, sent) == {INSIDE: [sent]}
    assert switch.exchange(THIRD, sent) == {}


@contextmanager
def reported_stations(switch):
    """Gives a list, which at the end holds the stations that were reported meanwhile."""

    def until_now():
        # A last stranger, on a port that the tests leave alone, shows that no more are coming.
        stranger = next(_STRANGERS)
        switch.exchange(THIRD, frame(stranger, BROADCAST))
        return list(iter(next_digest, (0, stranger, THIRD)))

    for port in PORTS:
        switch.insert("sources", (0, macs(MARKER)[0], port), "known")
    time.sleep(WINDOW + 0.02)  # Earlier tests may have spent this window's reports.
    with switch.digests("station_t") as next_digest:
        until_now()  # BMv2 begins with what it saw while no one listened.
        reported = []
        yield reported
        reported += until_now()


def test_a_station_is_reported_where_its_vlan_or_port_is_new(switch, place):
    switch.insert("sources", (10, CLIENT, OUTSIDE), "known")
    with reported_stations(switch) as reported:
        for port, *vlans in ((OUTSIDE, 10), (OUTSIDE,), (OUTSIDE, 20, 10), (INSIDE, 10)):
            switch.exchange(port, frame(CLIENT, SERVER, *vlans))
        switch.exchange(OUTSIDE, frame(BROADCAST, SERVER))
    assert reported == [(0, CLIENT, OUTSIDE), (20, CLIENT, OUTSIDE), (10, CLIENT, INSIDE)]


def test_forged_stations_are_reported_at_a_bounded_rate(switch, place):
    switch.insert("destinations", (0, SERVER), "send", OUTSIDE)
    with reported_stations(switch) as reported:
        began = time.monotonic()
        for number in range(1000):
            send = switch.send if number % 8 else switch.exchange  # Lets the queues empty.
            send(OUTSIDE, frame(0x060000000000 + number, SERVER))
    windows = (time.monotonic() - began) / WINDOW + 2
    assert 0 < len(reported) <= REPORTS_PER_WINDOW * windows


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ((ROUTER, GATEWAY), (ROUTER, GATEWAY)),
        ((0, GATEWAY), (CLIENT, GATEWAY)),
        ((ROUTER, 0), (ROUTER, SERVER)),
    ],
    ids=["both", "destination", "source"],
)
def test_a_port_rewrites_the_addresses_of_ip_frames_only(switch, place, rewrite, expected):
    switch.insert("destinations", (0, SERVER), "send", INSIDE)
    switch.insert("rewrites", (INSIDE,), "rewrite", *rewrite)
    sent, other = syn_of(place), frame(CLIENT, SERVER)
    rewritten = sent.but(macs=tuple(mac.to_bytes(6) for mac in expected))
    assert switch.exchange(OUTSIDE, sent.frame()) == {INSIDE: [rewritten.frame()]}
    assert switch.exchange(OUTSIDE, other) == {INSIDE: [other]}


def test_twins_go_back_to_the_address_that_the_frame_came_from(switch, place):
    switch.protect(place.server)
    for mac, port, rewritten in ((CLIENT, OUTSIDE, 0x020000000C0C), (SERVER, THIRD, GATEWAY)):
        switch.insert("destinations", (0, mac), "send", port)
        switch.insert("rewrites", (port,), "rewrite", ROUTER, rewritten)
    splice = challenged(switch, syn_of(place))

    def addresses(port, segment):
        result = switch.exchange(port, segment.frame())
        return {each: [*map(macs, frames)] for each, frames in result.items()}

    opened, joined = addresses(OUTSIDE, splice.ack()), addresses(THIRD, splice.syn_ack())
    assert opened == {OUTSIDE: [(SERVER, CLIENT)], THIRD: [(ROUTER, GATEWAY)]}
    assert joined == {OUTSIDE: [(ROUTER, 0x020000000C0C)], THIRD: [(CLIENT, SERVER)]}


@pytest.mark.parametrize("dress", ["ipv4-vlan", "ipv6"])
@pytest.mark.parametrize("scope", ["source", "subnet", "flow"])
def test_a_proof_is_reported_as_the_whitelist_entry_that_admits_it(switch, dress, scope):
    place = new_place(dress)
    switch.begin(place.start, wired=False)
    service = switch.protect(place.server, strategy="auth_cookie", scope=scope)
    syn = syn_of(place, host=5)
    client = int.from_bytes(syn.source)
    if scope == "subnet":
        client -= client % (2**8 if place.is_ipv4 else 2**64)
    with switch.digests("proof_t") as next_digest:
        switch.exchange(OUTSIDE, challenged(switch, syn).ack().frame())
        # BMv2 begins with what it saw while no one listened.
        while (proof := next_digest())[:3] != (service, *divmod(client, 2**64)):
            pass

    if scope != "flow":
        assert proof[3:] == (0, 0)
    elif place.is_ipv4:
        assert proof[3:] == (int(ip_address(place.server)), 40000 << 16 | 80)

    def passes(segment):
        return INSIDE in switch.exchange(OUTSIDE, segment.frame())

    switch.set_time(place.start + 60_000)
    assert not passes(syn)
    switch.insert("whitelist", proof, "admit")
    neighbour = syn.but(source=(ip_address(syn.source) + 1).packed)
    tried = (syn, syn.but(ports=(40001, 80)), neighbour, syn_of(place, 256))
    assert [*map(passes, tried)] == [True, scope != "flow", scope == "subnet", False]
