"""Builds and reads TCP frames as plain bytes, for tests that need too many for scapy.

The reader shares nothing with the P4 parser, and finds a segment wherever a lenient host might.
"""

import struct
from dataclasses import dataclass, replace
from functools import cache
from ipaddress import ip_address

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
CLIENT_MAC, SERVER_MAC = bytes.fromhex("020000000101"), bytes.fromhex("020000000202")
TCP, FRAGMENT_HEADER = 6, 44

_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_EXTENSIONS = (0, 43, FRAGMENT_HEADER, 60)
_IPV4, _IPV6 = b"\x08\x00", b"\x86\xdd"
_MORE_FRAGMENTS = 0x2000


@cache
def packed(address):
    return ip_address(address).packed


def checksum(data):
    """Zero for data that holds its own right checksum."""
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


def tags(*vlans):
    return b"".join(_TAGS[0] + vlan.to_bytes(2) for vlan in vlans)


@dataclass(frozen=True)
class Tcp:
    """`extras` are IPv4 options, or the contents of an IPv6 destination options header."""

    source: bytes
    target: bytes
    ports: tuple[int, int]
    flags: int = SYN
    seq: int = 0
    ack: int = 0
    window: int = 500
    options: bytes = b""
    payload: bytes = b""
    macs: tuple[bytes, bytes] = (CLIENT_MAC, SERVER_MAC)
    tags: bytes = b""
    ttl: int = 64
    extras: bytes = b""
    fragmented: bool = False
    ident: int = 0

    but = replace

    @property
    def end(self):
        return (self.seq + len(self.payload) + bool(self.flags & (SYN | FIN))) % 2**32

    def answer(self, flags=ACK, **rest):
        """What the receiver says next, if it has sent nothing that is still on its way."""
        numbers = {"flags": flags, "seq": self.ack, "ack": self.end, "macs": self.macs[::-1]}
        return Tcp(self.target, self.source, self.ports[::-1], tags=self.tags, **numbers | rest)

    def option(self, kind):
        at, found = 0, None
        while at + 1 < len(self.options) and self.options[at]:
            size = 1 if self.options[at] == 1 else self.options[at + 1]
            if self.options[at] != 1 and not 2 <= size <= len(self.options) - at:
                break
            if self.options[at] == kind:
                found = self.options[at + 2 : at + size]
            at += size
        return found

    def frame(self):
        options = self.options + bytes(-len(self.options) % 4)
        numbers = (self.seq % 2**32, self.ack % 2**32, 20 + len(options) << 2, self.flags)
        front = struct.pack(">HHIIBBH", *self.ports, *numbers, self.window)
        back = bytes(2) + options + self.payload
        pseudo = self.source + self.target + struct.pack(">HH", TCP, 18 + len(back))
        return self.carrying(TCP, front + checksum(pseudo + front + back).to_bytes(2) + back)

    def carrying(self, protocol, body):
        """A frame with this one's link and IP headers."""
        link = self.macs[1] + self.macs[0] + self.tags
        addresses = self.source + self.target
        if len(self.source) == 4:
            size = 20 + len(self.extras)
            fragment = _MORE_FRAGMENTS if self.fragmented else 0x4000
            fields = (0x40 | size // 4, size + len(body), self.ident, fragment, self.ttl, protocol)
            front, back = struct.pack(">BxHHHBB", *fields), addresses + self.extras
            return link + _IPV4 + front + checksum(front + back).to_bytes(2) + back + body
        if self.fragmented:
            protocol, body = FRAGMENT_HEADER, struct.pack(">BxHI", protocol, 1, 7) + body
        if self.extras:
            padded = self.extras + bytes(-(len(self.extras) + 2) % 8)
            protocol, body = 60, bytes([protocol, len(padded) // 8]) + padded + body
        front = struct.pack(">IHBB", 6 << 28, len(body), protocol, self.ttl)
        return link + _IPV6 + front + addresses + body


def locate(frame):
    """Where the IP header and the TCP header start, and the addresses. Any of them may be None."""
    ip = 14
    while frame[ip - 2 : ip] in _TAGS:
        ip += 4
    kind = frame[ip - 2 : ip]
    if kind == _IPV4 and len(frame) >= ip + 20:
        at, protocol = ip + 4 * (frame[ip] & 15), frame[ip + 9]
        if at < ip + 20 or int.from_bytes(frame[ip + 6 : ip + 8]) % _MORE_FRAGMENTS:
            protocol = None
        source, target = frame[ip + 12 : ip + 16], frame[ip + 16 : ip + 20]
    elif kind == _IPV6 and len(frame) >= ip + 40:
        at, protocol = ip + 40, frame[ip + 6]
        while protocol in _EXTENSIONS and len(frame) >= at + 8:
            if protocol != FRAGMENT_HEADER:
                protocol, at = frame[at], at + 8 + 8 * frame[at + 1]
            else:
                is_first = int.from_bytes(frame[at + 2 : at + 4]) < 8
                protocol, at = frame[at] if is_first else None, at + 8
        source, target = frame[ip + 8 : ip + 24], frame[ip + 24 : ip + 40]
    else:
        return None, None, None, None
    return ip, at if protocol == TCP and len(frame) >= at + 14 else None, source, target


def _ip_end(frame, ip, source):
    if len(source) == 4:
        return ip + int.from_bytes(frame[ip + 2 : ip + 4])
    return ip + 40 + int.from_bytes(frame[ip + 4 : ip + 6])


def read(frame):
    """The frame's segment, or None. IP options and extension headers are passed over."""
    ip, at, source, target = locate(frame)
    if at is None or len(frame) < at + 20:
        return None
    *ports, seq, ack, size, flags, window = struct.unpack_from(">HHIIBBH", frame, at)
    body = at + 4 * (size >> 4)
    return Tcp(
        *(source, target, tuple(ports), flags, seq, ack, window),
        options=frame[at + 20 : body],
        payload=frame[body : _ip_end(frame, ip, source)],
        macs=(frame[6:12], frame[:6]),
        tags=frame[12 : ip - 2],
        ttl=frame[ip + (8 if len(source) == 4 else 7)],
    )


def checksum_errors(frame):
    """Of the IPv4 header and of the segment; both are zero in an intact frame."""
    ip, at, source, target = locate(frame)
    segment = frame[at : _ip_end(frame, ip, source)]
    pseudo = source + target + struct.pack(">HH", TCP, len(segment))
    return checksum(frame[ip:at]) if len(source) == 4 else 0, checksum(pseudo + segment)
