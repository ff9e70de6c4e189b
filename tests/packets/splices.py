"""The frames of many spliced connections, each with numbers of its own."""

import zlib
from dataclasses import dataclass, replace
from ipaddress import ip_address

from packets import wire
from packets.frames import INSIDE, OUTSIDE, M, N, S, T
from packets.wire import ACK, SYN

_TIMESTAMPS = 8


def syn_of(place, source=0, port=40000, host=0):
    """Sources are addresses in IPv4, and /64s with many hosts in IPv6."""
    client = ip_address(place.client) + (source if place.is_ipv4 else (source << 80) + host)
    first = zlib.crc32(f"{client} {port}".encode())
    return wire.Tcp(
        *(client.packed, wire.packed(place.server), (port, 80), SYN, first),
        options=M(1400) + S + T(111, 0),
        tags=wire.tags(*range(10, 10 + place.tags)),
    )


@dataclass(frozen=True)
class Splice:
    """`first` is the server's first number, and its first timestamp too."""

    syn: wire.Tcp
    cookie: int
    stamp: int
    first: int

    but = replace

    @classmethod
    def begun(cls, syn, answer):
        syn_ack = wire.read(answer)
        stamp = int.from_bytes(syn_ack.option(_TIMESTAMPS)[:4])
        return cls(syn, syn_ack.seq, stamp, zlib.crc32(answer))

    def _from_client(self, first, stamp, flags=ACK, payload=b""):
        numbers = {"seq": self.syn.end, "ack": first + 1, "options": N + N + T(112, stamp)}
        return self.syn.but(flags=flags, payload=payload, **numbers)

    def _from_server(self, first, stamp, flags, payload):
        options = N + N + T(stamp, 112)
        return self.syn.answer(flags, seq=first + 1, options=options, payload=payload)

    def ack(self):
        return self._from_client(self.cookie, self.stamp)

    def syn_ack(self):
        return self.syn.answer(SYN | ACK, seq=self.first, options=M(1460) + S + T(self.first, 112))

    def upload(self, flags=ACK, payload=b"up"):
        """What the client sends, and what the server must get."""
        sides = (self.cookie, self.stamp), (self.first, self.first)
        return [self._from_client(*side, flags, payload).frame() for side in sides]

    def download(self, flags=ACK, payload=b"down"):
        sides = (self.first, self.first), (self.cookie, self.stamp)
        return [self._from_server(*side, flags, payload).frame() for side in sides]


def challenged(switch, syn):
    (answer,) = switch.exchange(OUTSIDE, syn.frame())[OUTSIDE]
    return Splice.begun(syn, answer)


def connect(switch, syn):
    """The joined splice, or None if Levee refused it with a reset that the client would take."""
    splice = challenged(switch, syn)
    result = switch.exchange(OUTSIDE, splice.ack().frame())
    if INSIDE not in result:
        (reset,) = map(wire.read, result[OUTSIDE])
        assert (reset.flags, reset.seq) == (wire.RST, (splice.cookie + 1) % 2**32)
        return None
    switch.exchange(INSIDE, splice.syn_ack().frame())
    return splice


def carries(switch, splice, flags=ACK):
    """Whether a segment in each direction comes through rightly translated."""
    (up, got_up), (down, got_down) = splice.upload(flags), splice.download(flags)
    results = switch.exchange(OUTSIDE, up), switch.exchange(INSIDE, down)
    return results == ({INSIDE: [got_up]}, {OUTSIDE: [got_down]})
