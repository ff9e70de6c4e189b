"""Describes segments without addresses, so that one case runs in every dress."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from ipaddress import ip_address

from scapy.layers.inet import ICMP, IP, TCP
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from scapy.packet import Packet

from packets import reference, wire

OUTSIDE, INSIDE = 1, 2
CLIENT_MAC, SERVER_MAC = "02:00:00:00:01:01", "02:00:00:00:02:02"
KEY, NEXT_KEY = bytes(range(16)), bytes(range(100, 116))

N, E, S = b"\1", b"\0", b"\4\2"


def M(mss):
    return struct.pack(">BBH", 2, 4, mss)


def W(shift):
    return bytes([3, 3, shift])


def T(value, echo):
    return struct.pack(">BBII", 8, 10, value % 2**32, echo % 2**32)


@dataclass(frozen=True)
class Place:
    """One connection's name, dress and starting time."""

    client: str
    server: str
    tags: int = 0
    ports: tuple[int, int] = (40000, 80)
    start: int = 0

    @property
    def is_ipv4(self):
        return "." in self.client

    @property
    def ethernet_mss(self):
        return 1460 if self.is_ipv4 else 1440

    def link(self, from_client):
        macs = (CLIENT_MAC, SERVER_MAC) if from_client else (SERVER_MAC, CLIENT_MAC)
        frame = Ether(src=macs[0], dst=macs[1])
        for depth in range(self.tags):
            frame /= (Dot1AD if depth == 0 and self.tags > 1 else Dot1Q)(vlan=10 + depth, prio=3)
        return frame

    def tag_bytes(self):
        kinds = [0x88A8 if self.tags > 1 else 0x8100] + [0x8100] * self.tags
        return b"".join(struct.pack(">HH", kinds[n], 3 << 13 | 10 + n) for n in range(self.tags))

    def network(self, from_client, ttl=64):
        source, target = (self.client, self.server) if from_client else (self.server, self.client)
        if self.is_ipv4:
            return IP(src=source, dst=target, ttl=ttl, flags="DF")
        return IPv6(src=source, dst=target, hlim=ttl)


@dataclass(frozen=True)
class Late:
    """A value that depends on the place, such as a cookie."""

    at: Callable[[Place], int | bytes]

    def __add__(self, other):
        return Late(lambda place: self.at(place) + resolved(other, place))

    def __radd__(self, other):
        return Late(lambda place: other + self.at(place))

    def __xor__(self, bits):
        return Late(lambda place: self.at(place) ^ bits)


def resolved(value, place):
    return value.at(place) if isinstance(value, Late) else value


def cookie(first_seq, mss, scale=None, sack=False, timestamps=False, at=0, key=KEY, generation=0):
    def compute(place):
        addresses = ip_address(place.client).packed + ip_address(place.server).packed
        options = {"mss": resolved(mss, place), "scale": scale, "sack": sack}
        return reference.cookie(
            *(
                key,
                addresses,
                place.ports,
                resolved(first_seq, place),
                place.start + at,
                generation,
            ),
            **options,
            timestamps=timestamps,
        )

    return Late(compute)


def sack(*edges):
    def pack(place):
        numbers = [resolved(edge, place) % 2**32 for edge in edges]
        return struct.pack(f">BB{len(edges)}I", 5, 2 + 4 * len(edges), *numbers)

    return Late(pack)


ETHERNET_MSS = Late(lambda place: M(place.ethernet_mss))


@dataclass(frozen=True)
class Segment:
    from_client: bool
    flags: str
    seq: int | Late
    ack: int | Late = 0
    window: int = 500
    options: bytes | Late = b""
    payload: bytes = b""
    ttl: int = 64
    edit: Callable[[Packet], Packet] | None = None
    move: Callable[[Place], Place] | None = None

    but = replace

    def packet(self, place):
        """From the IP header on. Options go in as raw bytes, so that they can be wrong."""
        ports = place.ports if self.from_client else place.ports[::-1]
        options = resolved(self.options, place)
        assert len(options) % 4 == 0
        tcp = TCP(
            sport=ports[0],
            dport=ports[1],
            seq=resolved(self.seq, place) % 2**32,
            ack=resolved(self.ack, place) % 2**32,
            flags=self.flags,
            window=self.window,
            dataofs=5 + len(options) // 4,
        )
        return place.network(self.from_client, self.ttl) / tcp / (options + self.payload)

    def frame(self, place):
        # A moved segment keeps the numbers that it had at its first place.
        fixed = self.but(seq=resolved(self.seq, place), ack=resolved(self.ack, place))
        place = self.move(place) if self.move else place
        if self.edit or "N" in self.flags:
            packet = fixed.packet(place)
            return bytes(
                place.link(self.from_client) / (self.edit(packet) if self.edit else packet)
            )
        return fixed._plain_frame(place)

    def _plain_frame(self, place):
        """The bytes that scapy would give, in a twentieth of its time."""
        turn = 1 if self.from_client else -1
        options = resolved(self.options, place)
        assert len(options) % 4 == 0
        return wire.Tcp(
            *map(wire.packed, (place.client, place.server)[::turn]),
            place.ports[::turn],
            sum(1 << "FSRPAUEC".index(flag) for flag in self.flags),
            *(self.seq, self.ack, self.window, options, self.payload),
            macs=(wire.CLIENT_MAC, wire.SERVER_MAC)[::turn],
            tags=place.tag_bytes(),
            ttl=self.ttl,
            ident=1,
        ).frame()


def client(flags, seq, ack=0, **rest):
    return Segment(True, flags, seq, ack, **rest)


def server(flags, seq, ack=0, **rest):
    return Segment(False, flags, seq, ack, **rest)


@dataclass(frozen=True)
class TooBig:
    """A router's ICMP error about a segment of the server."""

    about: Segment
    from_client = True

    def frame(self, place):
        error = ICMP(type=3, code=4, nexthopmtu=1280) if place.is_ipv4 else ICMPv6PacketTooBig()
        quote = bytes(self.about.packet(place))[: 28 if place.is_ipv4 else 48]
        return bytes(place.link(True) / place.network(True) / error / quote)


@dataclass(frozen=True)
class Other:
    """Any frame at all; `build` gives what follows the tags."""

    build: Callable[[Place], Packet]
    from_client: bool = True

    def frame(self, place):
        return bytes(place.link(self.from_client) / self.build(place))
