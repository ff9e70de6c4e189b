"""Lists, modes and the alarm."""

from dataclasses import replace
from ipaddress import ip_network

from scapy.layers.inet import UDP
from scapy.layers.inet6 import ICMPv6ND_NS
from scapy.layers.l2 import ARP

from packets.case import SAME, Step, case
from packets.cases_handshake import next_client
from packets.frames import ETHERNET_MSS, E, Late, M, N, Other, W, client, cookie
from packets.talks import (
    CHALLENGE,
    DIRECT,
    DIRECT_ACK,
    FLOOD_SYN,
    HALF_OPEN,
    JOIN,
    OPEN,
    SERVER_SYN_ACK,
    SPLICE,
    SYN,
    WINDOWS_OPEN,
    WINDOWS_OPENING,
    WINDOWS_SYN,
    WINDOWS_SYN_ACK,
    X,
    download,
    from_port,
    reset_to_server,
    syn_ack,
    upload,
)


def listing(table, shorter_by=0):
    def add(switch, place, _service):
        network = ip_network(place.client).supernet(shorter_by)
        switch.add_prefix(table, str(network))

    return add


def in_mode(mode):
    def change(switch, _place, service):
        switch.choose(service, mode=mode)

    return change


def to_port(port):
    return lambda place: replace(place, ports=(place.ports[0], port))


def cookie_for(syn, at=0):
    moved = syn.move or (lambda place: place)
    return Late(lambda place: cookie(X, 1460, 8, True, at=at).at(moved(place)))


def challenged_again(syn, **step):
    """For a SYN whose cookie the case does not care to spell out."""
    answer = WINDOWS_SYN_ACK.but(seq=cookie_for(syn, step.get("at") or 0), move=syn.move)
    return Step(syn, answer, "challenged", **step)


def opening(first_seq):
    """A Windows client's ACK of the cookie that it got at the start."""
    number = cookie(first_seq, 1460, 8, True)
    syn, probe = WINDOWS_OPENING
    sent = [syn.but(seq=first_seq), probe.but(seq=number, ack=first_seq + 1)]
    return Step(client("A", first_seq + 1, number + 1), sent, "opened")


DATAGRAM = Other(lambda place: place.network(True) / UDP(dport=80) / b"hello")
SOLICITATION = Other(lambda place: place.network(True, ttl=255) / ICMPv6ND_NS(tgt=place.server))
WHO_HAS = Other(lambda place: ARP(hwsrc="02:00:00:00:01:01", psrc=place.client, pdst=place.server))
ALARM = Step(FLOOD_SYN, SAME, "syn_passed", times=64)
ALARM_BUT_ONE = replace(ALARM, times=63)
PASSES = Step(WINDOWS_SYN, SAME, "syn_passed")
NEIGHBOUR_SYN = WINDOWS_SYN.but(move=next_client)

CASES = [
    case(
        "other traffic passes", Step(DATAGRAM, SAME, ""), Step(SYN.but(move=to_port(22)), SAME, "")
    ),
    case(
        "a blocked source",
        listing("blocked"),
        Step(SYN, None, "blocked"),
        Step(DATAGRAM, None, "blocked"),
        challenged_again(NEIGHBOUR_SYN),
    ),
    case("a blocked prefix", listing("blocked", 13), Step(NEIGHBOUR_SYN, None, "blocked")),
    case(
        "allow wins, and still proves itself", listing("blocked"), listing("allowed", 8), CHALLENGE
    ),
    case(
        "a block ends a connection",
        *SPLICE,
        listing("blocked"),
        Step(upload().send, None, "blocked"),
    ),
    case("ARP passes a block", listing("blocked"), Step(WHO_HAS, SAME, ""), only=4),
    case(
        "neighbour discovery passes a block",
        listing("blocked"),
        Step(SOLICITATION, SAME, ""),
        only=6,
    ),
    case(
        "in peace nothing is touched",
        *DIRECT,
        Step(client("A", 2**31, 5), SAME, "forwarded"),
        Step(DIRECT_ACK.but(move=from_port(9)), SAME, "unknown_passed"),
        mode="auto",
    ),
    case(
        "a flood engages, and its end stands down",
        ALARM,
        challenged_again(WINDOWS_SYN),
        challenged_again(WINDOWS_SYN, at=9_999),
        replace(PASSES, at=10_000),
        mode="auto",
        events={"flood_seen": 1},
    ),
    case(
        "half the rate keeps it engaged",
        ALARM,
        challenged_again(FLOOD_SYN, at=7_000, times=32),
        challenged_again(WINDOWS_SYN, at=16_000),
        mode="auto",
    ),
    case(
        "ended handshakes raise no alarm",
        *(
            replace(step, send=step.send.but(move=from_port(port)))
            for port in range(2000, 2070)
            for step in DIRECT
        ),
        mode="auto",
        only=4,
    ),
    case(
        "replayed cookies do not hold the alarm down",
        ALARM,
        WINDOWS_OPEN[0],
        replace(ALARM, times=40, at=10_000),
        *(opening(first_seq) for first_seq in (X, 2**30) * 2),
        replace(ALARM, times=24),
        challenged_again(WINDOWS_SYN, at=10_000),
        mode="auto",
    ),
    case(
        "odd flags on a half-open flow do not hold the alarm down",
        *HALF_OPEN,
        replace(ALARM, times=40),
        Step(DIRECT_ACK.but(flags="SAF"), SAME, "forwarded", times=4),
        replace(ALARM, times=23),
        challenged_again(WINDOWS_SYN),
        mode="auto",
    ),
    case(
        "a direct flow outlives the alarm",
        *DIRECT,
        ALARM,
        Step(DIRECT_ACK, SAME, "forwarded"),
        Step(DIRECT_ACK.but(seq=2**31), None, "out_of_window"),
        mode="auto",
    ),
    case("so does a handshake under way", *HALF_OPEN, ALARM_BUT_ONE, DIRECT[-1], mode="auto"),
    case(
        "the backlog is cleared",
        *HALF_OPEN,
        ALARM_BUT_ONE,
        Step(SERVER_SYN_ACK, reset_to_server(X + 1, 20), "reset", at=1000),
        mode="auto",
    ),
    case(
        "a cookie outlives the alarm",
        ALARM,
        CHALLENGE,
        replace(OPEN, at=11_000),
        JOIN,
        upload(),
        mode="auto",
    ),
    case(
        "a new direct flow replaces a splice",
        *SPLICE,
        in_mode("auto"),
        Step(SYN.but(seq=9), SAME, "syn_passed"),
        Step(SERVER_SYN_ACK.but(seq=5, ack=10), SAME, "forwarded"),
        Step(client("A", 10, 6), SAME, "forwarded"),
    ),
    case(
        "a server's options are learnt in peace",
        HALF_OPEN[0],
        Step(SERVER_SYN_ACK.but(options=M(1400)), SAME, "forwarded"),
        ALARM_BUT_ONE,
        Step(
            SYN,
            syn_ack(cookie(X, 1460, 7, True, generation=1), M(1400) + N + W(9) + E * 12),
            "challenged",
        ),
        mode="auto",
    ),
    case(
        "but not from a client that lacks them",
        Step(client("S", X), SAME, "syn_passed"),
        Step(SERVER_SYN_ACK.but(options=ETHERNET_MSS), SAME, "forwarded"),
        ALARM_BUT_ONE,
        CHALLENGE,
        mode="auto",
    ),
    case(
        "observe only counts",
        ALARM,
        Step(SYN, SAME, "would_challenge"),
        Step(SYN.but(flags="SF"), SAME, "forwarded"),
        mode="observe",
    ),
    case("observe keeps a splice", *SPLICE, in_mode("observe"), upload(), download()),
]
