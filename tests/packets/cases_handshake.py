"""Cookies: who gets one, what it carries, and what does not pass for one."""

from dataclasses import replace
from ipaddress import ip_address

from scapy.layers.inet import IP, TCP, IPOption_NOP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Dot1Q
from scapy.packet import Padding

from packets.case import SAME, Step, case
from packets.frames import (
    ETHERNET_MSS,
    NEXT_KEY,
    E,
    Late,
    M,
    N,
    Other,
    S,
    T,
    W,
    client,
    cookie,
    server,
)
from packets.reference import EPOCH
from packets.talks import (
    ACK,
    CHALLENGE,
    COOKIE,
    DIRECT_ACK,
    LEVEE,
    OPEN,
    STAMP,
    SYN,
    SYN_ACK,
    WINDOWS_ACK,
    WINDOWS_OPEN,
    X,
    Y,
    from_port,
    stamps,
    syn_ack,
)


def layout(name, options, reply, mss=1460, **offered):
    answer = syn_ack(cookie(X, mss, **offered), ETHERNET_MSS + reply)
    return case(f"options: {name}", Step(client("S", X, options=options), answer, "challenged"))


def setting(layer, **fields):
    def edit(packet):
        for name, value in fields.items():
            setattr(packet.getlayer(layer), name, value)
        return packet

    return edit


def behind(*extensions):
    def edit(packet):
        segment = packet.payload
        packet.remove_payload()
        for extension in extensions:
            packet /= extension
        return packet / segment

    return edit


def under_tags(count, segment):
    def build(place):
        tags = Dot1Q(vlan=1)
        for _ in range(count - 1 - place.tags):
            tags /= Dot1Q(vlan=2)
        return tags / segment.packet(place)

    return Other(build, segment.from_client)


def forged(name, ack):
    return case(f"{name} is dropped", CHALLENGE, Step(ack, None, "bad_cookie"))


def next_client(place):
    return replace(place, client=str(ip_address(place.client) + 1))


def rotate(switch, place, _service):
    switch.set_keys(place.start + EPOCH)


def window_class(mss, ipv4, ipv6):
    offered = cookie(X, mss)
    told = Late(lambda place: M(ipv4 if place.is_ipv4 else ipv6))
    probe = server("A", offered, X + 1, window=0, options=E * 4, ttl=LEVEE)
    return case(
        f"an MSS of {mss} without timestamps is rounded down",
        Step(client("S", X, options=M(mss)), syn_ack(offered, ETHERNET_MSS), "challenged"),
        Step(client("A", X + 1, offered + 1), [client("S", X, options=told), probe], "opened"),
    )


FULL = {"scale": 7, "sack": True, "timestamps": True}
FULL_REPLY = S + T(STAMP, 111) + N + W(9)
MPTCP = b"\x1e\x04\x01\x01"
DEFAULT_MSS = Late(lambda place: 536 if place.is_ipv4 else 1220)
LATE_SYN_ACK = syn_ack(
    cookie(X, 1460, **FULL, at=EPOCH, key=NEXT_KEY),
    ETHERNET_MSS + S + T(STAMP | 2 << 16, 111) + N + W(9),
)

CASES = [
    case("a SYN gets a cookie and no further", CHALLENGE),
    layout(
        "MNWNNTSEE", M(1460) + N + W(7) + N + N + T(111, 0) + S + E + E, FULL_REPLY + E * 4, **FULL
    ),
    layout("MNWST", M(1460) + N + W(7) + S + T(111, 0), FULL_REPLY, **FULL),
    layout("MNNS", M(1460) + N + N + S, N + N + S, sack=True),
    layout("a dozen N", N * 12 + M(1460) + N + W(3), N + W(9) + E * 12, scale=3),
    layout("forty N", N * 40, E * 36, mss=DEFAULT_MSS),
    layout("most pieces", (N + b"\x63\2") * 13 + N, E * 36, mss=DEFAULT_MSS),
    layout(
        "MPTCP is not echoed",
        MPTCP + M(1460) + S + T(111, 0) + N + W(7),
        FULL_REPLY + E * 4,
        **FULL,
    ),
    layout("none", b"", b"", mss=DEFAULT_MSS),
    layout("timestamps alone", N + N + T(111, 0) + M(1460), N + N + T(STAMP, 111), timestamps=True),
    layout("a length of zero ends them", M(1460) + b"\x63\0" + S, E * 4),
    layout("a length past the end ends them", M(1460) + N + N + b"\x08\x0a", E * 4),
    layout("E ends them", M(1460) + E + N + S, E * 4),
    layout("a scale past 14 is 14", M(1460) + N + W(200), N + W(9), scale=14),
    window_class(1459, 1388, 1440),
    window_class(1380, 1324, 1368),
    window_class(1220, 1200, 1180),
    window_class(535, 48, 48),
    window_class(9000, 8960, 8940),
    case("an MSS below any class", Step(client("S", X, options=M(20)), None, "malformed")),
    case("a SYN that asks for ECN", Step(SYN.but(flags="SECN"), SYN_ACK, "challenged")),
    case(
        "Fast Open data is not acknowledged", Step(SYN.but(payload=b"GET /"), SYN_ACK, "challenged")
    ),
    case(
        "a padded frame",
        Step(SYN.but(edit=lambda packet: packet / Padding(b"junk")), SYN_ACK, "challenged"),
    ),
    case("a bad TCP checksum", Step(SYN.but(edit=setting(TCP, chksum=1)), None, "bad_checksum")),
    case(
        "a bad IP checksum", Step(SYN.but(edit=setting(IP, chksum=1)), None, "bad_checksum"), only=4
    ),
    case(
        "a damaged ACK opens nothing",
        CHALLENGE,
        Step(ACK.but(edit=setting(TCP, chksum=1)), None, "bad_checksum"),
    ),
    case(
        "IP options",
        Step(SYN.but(edit=setting(IP, options=[IPOption_NOP()] * 8)), SYN_ACK, "challenged"),
        only=4,
    ),
    case(
        "extension headers",
        Step(
            SYN.but(edit=behind(IPv6ExtHdrHopByHop(), IPv6ExtHdrDestOpt())), SYN_ACK, "challenged"
        ),
        only=6,
    ),
    case(
        "nine extension headers",
        Step(SYN.but(edit=behind(*[IPv6ExtHdrDestOpt()] * 9)), None, "malformed"),
        only=6,
    ),
    case(
        "a SYN in a fragment",
        Step(SYN.but(edit=setting(IP, flags="MF")), None, "malformed"),
        only=4,
    ),
    case(
        "a SYN in an atomic fragment",
        Step(SYN.but(edit=behind(IPv6ExtHdrFragment())), None, "malformed"),
        only=6,
    ),
    case(
        "a fragment over the flags",
        Step(SYN.but(edit=setting(IP, frag=1)), None, "malformed"),
        only=4,
    ),
    case(
        "a later fragment is not read as TCP",
        Step(SYN.but(edit=setting(IP, frag=3)), SAME, ""),
        only=4,
    ),
    case(
        "a header past the packet's length",
        Step(SYN.but(edit=setting(IP, len=28)), None, "malformed"),
        only=4,
    ),
    case(
        "a TCP header of four words", Step(SYN.but(edit=setting(TCP, dataofs=4)), None, "malformed")
    ),
    case("five tags", Step(under_tags(5, SYN), under_tags(5, SYN_ACK), "challenged")),
    case("nine tags", Step(under_tags(9, SYN), None, "malformed")),
    case(
        "odd flags",
        *(
            Step(SYN.but(flags=odd), None, "bad_flags")
            for odd in ("SF", "SR", "F", "", "FPU", "SAF")
        ),
    ),
    case("a SYN with PSH and URG is a SYN", Step(SYN.but(flags="SPU"), SYN_ACK, "challenged")),
    case("a valid ACK opens the server's side", CHALLENGE, OPEN, events={"splice_opened": 1}),
    case("a client without timestamps keeps scale and SACK", *WINDOWS_OPEN),
    *(
        forged(f"a cookie with bit {bit} wrong", ACK.but(ack=(COOKIE ^ 1 << bit) + 1))
        for bit in (0, 1, 4, 5, 7, 8, 20, 31)
    ),
    forged("a cookie with another MSS", ACK.but(options=stamps(112, STAMP + 1))),
    forged("a cookie with another timestamp", ACK.but(options=stamps(112, STAMP | 1 << 31))),
    forged("a cookie with another sequence number", ACK.but(seq=X + 3)),
    forged("a cookie from another port", ACK.but(move=from_port(40001))),
    forged("a cookie from another address", ACK.but(move=next_client)),
    case("a cookie lasts two epochs", CHALLENGE, replace(OPEN, at=2 * EPOCH - 1)),
    case("an expired cookie is dropped", CHALLENGE, Step(ACK, None, "bad_cookie", at=2 * EPOCH)),
    case(
        "a cookie outlives a rotation",
        rotate,
        replace(CHALLENGE, at=EPOCH - 1),
        replace(OPEN, at=EPOCH),
    ),
    case("a rotation changes the cookie", rotate, Step(SYN, LATE_SYN_ACK, "challenged", at=EPOCH)),
    case("a window probe stands in for a lost ACK", CHALLENGE, replace(OPEN, send=ACK.but(seq=X))),
    case(
        "so does one without timestamps",
        WINDOWS_OPEN[0],
        replace(WINDOWS_OPEN[1], send=WINDOWS_ACK.but(seq=X)),
        budget=1,
    ),
    case(
        "so does one with a byte",
        WINDOWS_OPEN[0],
        replace(WINDOWS_OPEN[1], send=WINDOWS_ACK.but(payload=b"G")),
    ),
    case(
        "a SYN-ACK from outside makes no state",
        Step(client("SA", X, Y + 1), None, "unknown_dropped"),
        Step(DIRECT_ACK, SAME, "unknown_passed"),
        Step(DIRECT_ACK, None, "bad_cookie"),
        budget=1,
    ),
    case(
        "unknown segments have a budget",
        Step(DIRECT_ACK, SAME, "unknown_passed", times=3),
        Step(client("R", X), None, "unknown_dropped"),
        Step(DIRECT_ACK, SAME, "unknown_passed", at=128),
        budget=3,
    ),
]
