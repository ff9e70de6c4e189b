"""The way through the gate, frame by frame, on both switches and in every dress."""

import time
from collections import Counter
from dataclasses import replace
from ipaddress import ip_address

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.inet6 import ICMPv6PacketTooBig
from scapy.layers.l2 import Ether

from levee.p4runtime.pipeline import MODIFY
from packets import talks
from packets.case import DRESSES, new_place
from packets.frames import (
    CLIENT_MAC,
    INSIDE,
    OUTSIDE,
    SERVER_MAC,
    E,
    Late,
    M,
    N,
    S,
    T,
    TooBig,
    W,
    client,
    server,
)
from packets.switches import THIRD
from packets.talks import ACK, COOKIE, SERVER_SYN_ACK, SYN, X, Y, download, from_port, upload

FRONT, BACK = "front", "back"
GATE_MAC = "02:00:00:00:09:09"
NOWHERE = 9
LEASE, GRACE, ALIVE = 2000, 1000, 5000

GATE_SYN = talks.SERVER_SYN.but(
    options=Late(lambda place: M(place.ethernet_mss)) + S + T(112, 0) + N + W(7)
)
REQUEST = client("PA", X + 1, Y + 1, payload=b"GET /")


def number(mac):
    return int(mac.replace(":", ""), 16)


class Scene:
    """The switch has one spare wire, which is the gate's front or back as a step needs."""

    def __init__(self, switch, dress, mode="auto"):
        self.switch, self.place = switch, new_place(dress)
        switch.begin(self.place.start, wired=False)
        switch.delete("ports", (THIRD,))
        for mac, port in ((CLIENT_MAC, OUTSIDE), (SERVER_MAC, INSIDE)):
            station = 10 * bool(self.place.tags), number(mac)
            switch.insert("destinations", station, "send", port)
            switch.insert("sources", (*station, port), "known")
        self.service = switch.protect(self.place.server, mode=mode)
        switch.insert("defences", (self.service,), "defend", 0, 0, 1)
        switch.insert("gate_ports", (THIRD,), "gate_port", 1)
        switch.insert("gates", (self.service,), "use_gate", 0, 0, 0, 0)
        self.use(FRONT)
        with switch.digests("server_t", self.service) as next_digest:
            self.passes(SERVER_SYN_ACK.but(move=from_port(50000)))
            self.report = next_digest()
        self.key, self.hop = self.report[:3], self.report[6:]
        switch.insert("gated_servers", self.key, "reach_server", *self.hop, 0, 0)

    def modify(self, table, key, action, *arguments):
        self.switch.write(self.switch.schema.update(MODIFY, table, key, (action, arguments)))

    def use(self, leg):
        ports = (THIRD, NOWHERE) if leg == FRONT else (NOWHERE, THIRD)
        until = self.place.start + ALIVE
        self.modify("gates", (self.service,), "use_gate", *ports, number(GATE_MAC), until)
        self.modify("gate_ports", (THIRD,), "gate_port", leg == FRONT)

    def steer(self):
        times = (self.place.start + each for each in (LEASE, GRACE))
        self.modify("gated_servers", self.key, "reach_server", *self.hop, *times)

    def at(self, milliseconds):
        self.switch.set_time(self.place.start + milliseconds)

    def wired(self, item, client_mac=CLIENT_MAC):
        """The port and frame of what is on its way between the client and the server."""
        frame = item.frame(self.place)
        frame = (
            frame[:12].replace(*(number(m).to_bytes(6) for m in (CLIENT_MAC, client_mac)))
            + (frame[12:])
        )
        return (OUTSIDE if item.from_client else INSIDE), frame

    def bare(self, item, source, destination):
        macs = (number(mac).to_bytes(6) for mac in (destination, source))
        return b"".join(macs) + item.frame(replace(self.place, tags=0))[12:]

    def to_gate(self, item, source=None):
        source = source or (CLIENT_MAC if item.from_client else SERVER_MAC)
        return THIRD, self.bare(item, source, GATE_MAC)

    def from_gate(self, item):
        return THIRD, self.bare(item, GATE_MAC, "02:00:00:00:00:01")

    def out(self, item, **choices):
        port, frame = self.wired(item, **choices)
        return OUTSIDE + INSIDE - port, frame

    def check(self, sent, *expected, counter):
        before, deadline = Counter(self.switch.counts(self.service)), time.monotonic() + 20
        self.switch.send(*sent)
        while not (counted := Counter(self.switch.counts(self.service)) - before):
            assert time.monotonic() < deadline, "the frame was never counted"
        # No marker can enter by the gate's wire, but every one leaves by it.
        got = self.switch.outputs(OUTSIDE if sent[0] == THIRD else sent[0])
        shown = {port: [Ether(each).command() for each in frames] for port, frames in got.items()}
        assert got == {port: [frame] for port, frame in expected}, shown
        assert counted == {counter: 1}

    def passes(self, item, counter="forwarded"):
        self.check(self.wired(item), self.out(item), counter=counter)

    def plays(self, *steps):
        for step in steps:
            self.check(self.wired(step.send), *map(self.out, step.expected), counter=step.counter)

    def opens(self):
        self.steer()
        self.plays(talks.CHALLENGE)
        self.check(self.wired(ACK), self.to_gate(GATE_SYN), counter="opened")

    def splices(self):
        self.opens()
        self.check(self.from_gate(SERVER_SYN_ACK), self.out(talks.WINDOW_UPDATE), counter="joined")

    def talks(self, client_mac=CLIENT_MAC):
        up, down = upload("PA", payload=b"GET /"), download("PA", payload=b"hello")
        self.check(
            self.wired(up.send, client_mac), self.to_gate(up.expect, client_mac), counter="spliced"
        )
        self.check(
            self.from_gate(down.send),
            self.out(down.expect, client_mac=client_mac),
            counter="spliced",
        )


@pytest.fixture(params=DRESSES)
def dressed(request, switch):
    return Scene(switch, request.param)


@pytest.fixture
def scene(switch):
    return Scene(switch, "ipv4-vlan")


def test_a_server_is_reported_with_the_way_to_it(dressed):
    service, _, port, is_ipv6, high, low, *hop = dressed.report
    address = ip_address(dressed.place.server)
    assert (service, port, is_ipv6) == (dressed.service, 80, address.version == 6)
    assert high << 64 | low == int(address)
    tags = bytes(dressed.place.link(False))[12:-2].ljust(8, b"\0")
    assert hop == [INSIDE, number(SERVER_MAC), number(CLIENT_MAC), int.from_bytes(tags)]


def test_a_steered_connection_outlasts_the_lease_and_the_next_goes_direct(dressed):
    dressed.splices()
    dressed.talks()
    dressed.at(LEASE)
    dressed.talks()
    dressed.passes(SYN.but(move=from_port(40001)), "syn_passed")


def test_an_icmp_error_reaches_the_gate_with_its_own_numbers(dressed):
    dressed.splices()
    down = download()
    dressed.check(
        dressed.wired(TooBig(down.expect)), dressed.to_gate(Quote(down)), counter="spliced"
    )


class Quote:
    """What becomes of an error about a translated segment: only its number is turned back."""

    from_client = True

    def __init__(self, step):
        self.frame = TooBig(step.expect.but(seq=step.send.seq)).frame


class InnerTooBig:
    """An inner router's error about a segment for the server."""

    from_client = False

    def __init__(self, about, port):
        self.about, self.move = about, from_port(port)

    def frame(self, place):
        error = ICMP(type=3, code=4, nexthopmtu=1280) if place.is_ipv4 else ICMPv6PacketTooBig()
        quote = bytes(self.about.packet(self.move(place)))
        return bytes(place.link(False) / place.network(False) / error / quote)


def test_the_back_and_the_server_talk_unjudged_even_for_a_blocked_client(dressed):
    dressed.switch.choose(dressed.service, mode="always")
    dressed.switch.add_prefix("blocked", dressed.place.client)
    dressed.use(BACK)
    call, answer = (each.but(move=from_port(1023)) for each in (SYN, SERVER_SYN_ACK))
    dressed.check(dressed.from_gate(call), dressed.out(call), counter="forwarded")
    for item in (answer, InnerTooBig(REQUEST, 1023)):
        dressed.check(dressed.wired(item), dressed.to_gate(item), counter="forwarded")


def test_an_inner_error_about_a_spliced_client_is_left_alone(scene):
    scene.switch.choose(scene.service, mode="always")
    scene.plays(*talks.SPLICE)
    scene.passes(InnerTooBig(REQUEST, 40000))


def test_a_real_client_may_use_a_low_port(scene):
    scene.use(BACK)
    scene.place = replace(scene.place, ports=(700, 80))
    scene.plays(*talks.DIRECT)
    scene.passes(REQUEST)
    scene.passes(server("PA", Y + 1, X + 6, payload=b"hello"))


def test_without_a_lease_the_gate_is_out_of_the_path(scene):
    scene.plays(*talks.DIRECT)
    scene.passes(REQUEST)


@pytest.mark.parametrize("why", ["allowed", "observed", "another server"])
def test_what_is_never_steered(scene, why):
    scene.steer()
    if why == "allowed":
        scene.switch.add_prefix("allowed", scene.place.client)
    elif why == "observed":
        scene.switch.choose(scene.service, mode="observe")
    else:
        scene.place = replace(scene.place, server="198.19.255.1")
        scene.switch.add_prefix("servers", scene.place.server, "member", scene.service)
    scene.plays(*talks.DIRECT)
    scene.at(GRACE)
    scene.passes(REQUEST)


def test_a_connection_to_the_gate_needs_no_admission(scene):
    service, until = scene.service, scene.place.start + ALIVE
    scene.modify("defences", (service,), "defend", 0, 1, 1)
    scene.switch.set_meter("admission_rates", service * 16, 0, 1)
    scene.switch.insert("admissions", (service, 0, 0), "police", 0, until, 0, 1 << 16, 1 << 17)
    for port in (40000, 40001):
        scene.place = replace(scene.place, ports=(port, 80))
        scene.opens()
    scene.at(LEASE)
    scene.place = replace(scene.place, ports=(40002, 80))
    scene.plays(talks.CHALLENGE, talks.OPEN)


def test_a_forged_ack_never_reaches_the_gate(scene):
    scene.steer()
    scene.plays(talks.CHALLENGE)
    scene.check(scene.wired(ACK.but(ack=(COOKIE ^ 0x100) + 1)), counter="bad_cookie")


def test_an_older_connection_may_finish_its_exchange_but_not_ask_again(dressed):
    dressed.plays(*talks.DIRECT)
    before = Counter(dressed.switch.counts(dressed.service, "events"))
    dressed.steer()
    dressed.at(GRACE - 1)
    dressed.passes(server("PA", Y + 1, X + 1, payload=b"hi"))
    dressed.passes(REQUEST.but(ack=Y + 3, payload=b"GET"))
    dressed.at(GRACE)
    dressed.passes(server("A", Y + 3, X + 4))
    dressed.passes(REQUEST.but(seq=X + 4, ack=Y + 3, payload=b" /"))
    dressed.passes(server("PA", Y + 3, X + 6, payload=b"bye"))
    dressed.passes(client("A", X + 6, Y + 6))
    resets = client("R", X + 6, window=0), talks.reset_to_client(Y + 6)
    again = REQUEST.but(seq=X + 6, ack=Y + 6)
    dressed.check(dressed.wired(again), *map(dressed.out, resets), counter="cut_off")
    assert Counter(dressed.switch.counts(dressed.service, "events")) - before == {
        "older_request": 1
    }


def test_an_older_splice_is_reset_in_the_numbers_of_each_end(scene):
    scene.switch.choose(scene.service, mode="always")
    scene.plays(*talks.SPLICE, download("PA", payload=b"hello"))
    scene.steer()
    scene.at(GRACE)
    resets = client("R", X + 1, window=0, options=E * 12), talks.reset_to_client(COOKIE + 1, 12)
    request = upload("PA", payload=b"GET /").send
    scene.check(scene.wired(request), *map(scene.out, resets), counter="cut_off")


def test_the_connections_of_a_dead_gate_are_reset(scene):
    scene.splices()
    scene.at(ALIVE)
    reset = talks.reset_to_client(COOKIE + 1, 12)
    scene.check(scene.wired(upload().send), scene.out(reset), counter="cut_off")


@pytest.mark.parametrize("refused", [False, True])
def test_a_handshake_that_the_gate_never_answered_goes_to_the_server(scene, refused):
    scene.opens()
    if refused:
        scene.check(scene.from_gate(server("RA", 0, X + 1)), counter="out_of_turn")
    scene.at(LEASE)
    scene.check(scene.wired(ACK), scene.out(talks.SERVER_SYN), counter="opened")
    scene.plays(talks.JOIN, upload())


def test_the_server_cannot_join_or_speak_in_the_gates_flow(scene):
    scene.opens()
    scene.check(scene.wired(SERVER_SYN_ACK), counter="out_of_turn")
    scene.check(scene.from_gate(SERVER_SYN_ACK), scene.out(talks.WINDOW_UPDATE), counter="joined")
    scene.check(scene.wired(download().send), counter="out_of_turn")


def test_a_client_reuses_its_port_for_a_direct_connection(scene):
    scene.splices()
    scene.at(LEASE)
    scene.passes(SYN.but(seq=X + 5000), "syn_passed")
    scene.passes(SERVER_SYN_ACK.but(seq=77, ack=X + 5001))
    scene.passes(client("PA", X + 5001, 78, payload=b"GET /"))


def test_the_gate_cannot_speak_in_a_direct_flow(scene):
    scene.plays(*talks.DIRECT)
    reset = THIRD, scene.bare(talks.reset_to_server(X + 1), "02:00:00:00:00:01", GATE_MAC)
    scene.check(scene.from_gate(server("A", Y + 1, X + 1)), reset, counter="reset")


def test_the_gates_options_teach_nothing_about_the_server(scene):
    scene.opens()
    small = SERVER_SYN_ACK.but(options=M(1000) + S + T(9000, 112) + N + W(10))
    scene.check(scene.from_gate(small), scene.out(talks.WINDOW_UPDATE), counter="joined")
    scene.plays(talks.CHALLENGE)


def test_replies_follow_a_client_to_another_router(scene):
    scene.splices()
    scene.talks("02:00:00:00:01:02")
    scene.talks()
