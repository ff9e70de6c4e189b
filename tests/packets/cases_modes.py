"""Lists, modes, SYN authentication, and replies that bypass the switch."""

from dataclasses import replace
from ipaddress import ip_address, ip_network

from scapy.layers.inet import UDP
from scapy.layers.inet6 import ICMPv6ND_NS
from scapy.layers.l2 import ARP

from packets.case import SAME, Step, case
from packets.cases_handshake import next_client
from packets.frames import ETHERNET_MSS, E, Late, M, N, Other, W, client, cookie
from packets.talks import (
    ACK,
    CHALLENGE,
    COOKIE,
    DIRECT,
    DIRECT_ACK,
    FLOOD_SYN,
    HALF_OPEN,
    JOIN,
    OPEN,
    SERVER_SYN,
    SERVER_SYN_ACK,
    SPLICE,
    SYN,
    WINDOWS_ACK,
    WINDOWS_COOKIE,
    WINDOWS_OPEN,
    WINDOWS_SYN,
    WINDOWS_SYN_ACK,
    X,
    download,
    from_port,
    reset_to_client,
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


def controller_admits(switch, place, service):
    number = int(ip_address(place.client))
    switch.insert("whitelist", (service, number >> 64, number % 2**64, 0, 0), "admit")


def to_port(port):
    return lambda place: replace(place, ports=(place.ports[0], port))


def token(place):
    return (
        int(ip_address(place.client)) % 2**32 ^ (place.ports[0] << 16 | place.ports[1]) ^ 0x4C657665
    )


def challenged_again(syn, **step):
    """For a SYN whose cookie the case does not care to spell out."""
    moved = syn.move or (lambda place: place)
    late = Late(lambda place: cookie(X, 1460, 8, True, at=step.get("at") or 0).at(moved(place)))
    return Step(syn, WINDOWS_SYN_ACK.but(seq=late, move=syn.move), "challenged", **step)


TOKEN = Late(token)
DATAGRAM = Other(lambda place: place.network(True) / UDP(dport=80) / b"hello")
SOLICITATION = Other(lambda place: place.network(True, ttl=255) / ICMPv6ND_NS(tgt=place.server))
WHO_HAS = Other(lambda place: ARP(hwsrc="02:00:00:00:01:01", psrc=place.client, pdst=place.server))
ALARM = Step(FLOOD_SYN, SAME, "syn_passed", times=64)
ALARM_BUT_ONE = replace(ALARM, times=63)
PASSES = Step(WINDOWS_SYN, SAME, "syn_passed")
PROOF = (WINDOWS_OPEN[0], Step(WINDOWS_ACK, reset_to_client(WINDOWS_COOKIE + 1), "admitted"))
FULL_ISN = TOKEN ^ X
WEAK_SYN_ACK = WINDOWS_SYN_ACK.but(seq=FULL_ISN)
NEIGHBOUR_SYN, OTHER_PORT_SYN = WINDOWS_SYN.but(move=next_client), FLOOD_SYN
BYPASS = (PASSES, Step(DIRECT_ACK, SAME, "unknown_passed"))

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
    case(
        "auth-cookie",
        *PROOF,
        PASSES,
        Step(OTHER_PORT_SYN, SAME, "syn_passed"),
        challenged_again(NEIGHBOUR_SYN),
        strategy="auth_cookie",
    ),
    case(
        "auth-cookie needs the cookie",
        WINDOWS_OPEN[0],
        Step(DIRECT_ACK, None, "bad_cookie"),
        WINDOWS_OPEN[0],
        strategy="auth_cookie",
    ),
    case(
        "a proof lapses unless it is written",
        *PROOF,
        challenged_again(WINDOWS_SYN, at=31_000),
        controller_admits,
        PASSES,
        strategy="auth_cookie",
    ),
    case(
        "per subnet",
        *PROOF,
        Step(NEIGHBOUR_SYN, SAME, "syn_passed"),
        strategy="auth_cookie",
        scope="subnet",
    ),
    case(
        "per flow",
        *PROOF,
        PASSES,
        challenged_again(OTHER_PORT_SYN),
        strategy="auth_cookie",
        scope="flow",
    ),
    case(
        "the Bloom filter ages",
        *PROOF,
        replace(PASSES, at=599_000),
        challenged_again(WINDOWS_SYN, at=600_000),
        strategy="auth_cookie",
        bloom=1,
    ),
    case(
        "use renews the Bloom filter",
        *PROOF,
        replace(DIRECT[0], at=500_000),
        *DIRECT[1:],
        replace(PASSES, at=1_000_000),
        strategy="auth_cookie",
        bloom=1,
    ),
    case(
        "a whitelisted source cannot flood, and is spliced",
        *PROOF,
        replace(ALARM, times=8),
        *WINDOWS_OPEN,
        strategy="auth_cookie",
    ),
    case(
        "auth-full",
        Step(WINDOWS_SYN, WEAK_SYN_ACK, "challenged"),
        Step(DIRECT_ACK, None, "bad_cookie"),
        Step(client("A", X + 1, FULL_ISN + 1), reset_to_client(FULL_ISN + 1), "admitted"),
        PASSES,
        strategy="auth_full",
    ),
    case(
        "auth-wrong",
        Step(WINDOWS_SYN, WEAK_SYN_ACK.but(ack=TOKEN), "challenged"),
        Step(client("R", X + 1), None, "unknown_dropped"),
        Step(client("R", TOKEN), None, "admitted_silent"),
        PASSES,
        strategy="auth_wrong",
    ),
    case(
        "auth-ttl",
        Step(WINDOWS_SYN.but(ttl=50), WEAK_SYN_ACK.but(ack=TOKEN + 50), "challenged"),
        Step(client("R", TOKEN + 50, ttl=51), None, "unknown_dropped"),
        Step(client("R", TOKEN + 50, ttl=50), None, "admitted_silent"),
        PASSES,
        strategy="auth_ttl",
    ),
    case(
        "an alarm's first second uses cookies",
        ALARM,
        *WINDOWS_OPEN,
        mode="auto",
        strategy="auth_full",
    ),
    case(
        "bypass, seen in peace",
        *BYPASS,
        ALARM,
        *PROOF,
        PASSES,
        Step(DIRECT_ACK.but(seq=5), SAME, "unknown_passed"),
        mode="auto",
    ),
    case(
        "the server's answer ends a bypass",
        *BYPASS,
        Step(SERVER_SYN_ACK.but(move=from_port(9)), SAME, "forwarded"),
        ALARM,
        *WINDOWS_OPEN,
        mode="auto",
    ),
    case(
        "a dead server is no bypass",
        replace(PASSES, times=3),
        Step(DIRECT_ACK.but(seq=5), SAME, "unknown_passed"),
        replace(ALARM, times=61),
        *WINDOWS_OPEN,
        mode="auto",
    ),
    case(
        "bypass, seen while opening",
        CHALLENGE,
        OPEN,
        Step(ACK, SERVER_SYN, "opened"),
        Step(ACK.but(seq=X), SERVER_SYN, "opened", at=900),
        Step(ACK, reset_to_client(COOKIE + 1, 12), "reset", at=1000),
        PASSES,
    ),
]
