"""Builds and reads many TCP frames at once, one to a row of a matrix."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from levee_lab import plan

Bytes: TypeAlias = NDArray[np.uint8]
Numbers: TypeAlias = NDArray[np.uint32]

SYN, ACK = 0x02, 0x10
_TCP = 6
_TAG_TYPES = (b"\x88\xa8", b"\x81\x00")


@dataclass(frozen=True)
class Layout:
    """TCP options, with room for a timestamp and its echo between `before` and `after`."""

    before: str
    after: str = ""

    @property
    def has_stamps(self) -> bool:
        return self.before.endswith("080a")


SYN_LAYOUTS = {
    "Linux": Layout("020405b4 0402 080a", "01 030307"),
    "Apple": Layout("020405b4 01 030306 0101 080a", "0402 0000"),
    "Windows": Layout("020405b4 01 030308 0101 0402"),
}
STAMPS = Layout("0101 080a")
NO_OPTIONS = Layout("")
# No stack sends this: no option is aligned, and as many follow as fit.
CLUTTERED = Layout("01 020405b4 0402 030307 080a", "fd02" * 10)


@dataclass(frozen=True)
class Clients:
    """Each has an address, a port, a first sequence number and a first timestamp."""

    addresses: Bytes
    ports: Numbers
    seqs: Numbers
    stamps: Numbers

    @classmethod
    def at(cls, addresses: Bytes) -> "Clients":
        draw = np.random.default_rng(len(addresses)).integers
        ports = draw(1024, 1 << 16, len(addresses), np.uint32)
        return cls(addresses, ports, *draw(1, 1 << 32, (2, len(addresses)), np.uint32))

    def __len__(self) -> int:
        return len(self.addresses)


@dataclass(frozen=True)
class Segments:
    """One segment for each client, to the lab's server or from it."""

    clients: Clients
    server_port: int
    flags: int
    layout: Layout
    seq: Numbers
    ack: Numbers | int = 0
    stamp: Numbers | int = 0
    echo: Numbers | int = 0
    from_server: bool = False
    tags: int = 0
    payload: bytes = b""
    sacked: tuple[Numbers | int, ...] = ()  # the edges of SACK blocks

    def frames(self) -> Bytes:
        order = -1 if self.from_server else 1
        version = 4 if self.clients.addresses.shape[1] == 4 else 6
        server = ip_address(plan.SERVER.address(version)).packed
        addresses = _join(*(self.clients.addresses, server)[::order])
        tcp = self._tcp(order)
        length = tcp.shape[1]
        tcp[:, 16:18] = big_endian(_checksum(_join(addresses, tcp), _TCP + length), 2)
        if version == 4:
            ip = _join(b"\x45\0", (20 + length).to_bytes(2), b"\0\0\x40\0\x40\x06\0\0", addresses)
            ip[:, 10:12] = big_endian(_checksum(ip), 2)
        else:
            ip = _join(b"\x60\0\0\0", length.to_bytes(2), b"\x06\x40", addresses)
        macs = (plan.SERVER.mac, plan.SERVER_GATEWAY.mac)[::order]
        return _join(
            bytes.fromhex("".join(macs).replace(":", "")),
            *(kind + b"\0\x07" for kind in _TAG_TYPES[2 - self.tags :]),
            b"\x08\0" if version == 4 else b"\x86\xdd",
            ip,
            tcp,
        )

    def _tcp(self, order: int) -> Bytes:
        stamps = (big_endian(self.stamp), big_endian(self.echo)) if self.layout.has_stamps else ()
        sack = bytes([1, 1, 5, 2 + 4 * len(self.sacked)]) if self.sacked else b""
        header = _join(
            *(big_endian(self.clients.ports, 2), self.server_port.to_bytes(2))[::order],
            big_endian(self.seq),
            big_endian(self.ack),
            bytes([0, self.flags, 0xFA, 0xF0, 0, 0, 0, 0]),
            bytes.fromhex(self.layout.before),
            *stamps,
            bytes.fromhex(self.layout.after),
            sack,
            *map(big_endian, self.sacked),
        )
        header[:, 12] = header.shape[1] // 4 << 4
        return _join(header, self.payload)


def syns(clients: Clients, port: int, layout: str = "Linux", tags: int = 0) -> Bytes:
    options = SYN_LAYOUTS[layout]
    return Segments(
        clients, port, SYN, options, clients.seqs, stamp=clients.stamps, tags=tags
    ).frames()


class Parsed:
    """The fields of frames that all have the shape of the first. Padding may follow them."""

    def __init__(self, frames: Bytes) -> None:
        first = frames[0].tobytes()
        ip = 14
        while first[ip - 2 : ip] in _TAG_TYPES:
            ip += 4
        self.link = frames[:, :ip]
        is_ipv4 = first[ip] >> 4 == 4
        tcp, width = (ip + 20, 4) if is_ipv4 else (ip + 40, 16)
        start, at = (ip, ip + 2) if is_ipv4 else (tcp, ip + 4)
        end = start + int.from_bytes(first[at : at + 2])
        self._ip_header = frames[:, ip : tcp if is_ipv4 else ip]
        self._addresses = frames[:, tcp - 2 * width : tcp]
        self._tcp = frames[:, tcp:end]
        self.source = _join(self._addresses[:, :width], self._tcp[:, 0:2])
        self.destination = _join(self._addresses[:, width:], self._tcp[:, 2:4])
        self.seq, self.ack = self._word(4), self._word(8)
        self.flags = self._tcp[:, 13]
        body = first[tcp + 12] >> 4 << 2
        self.options, self.payload = self._tcp[:, 20:body], self._tcp[:, body:]

    def checksums_hold(self) -> bool:
        wrong = _checksum(_join(self._addresses, self._tcp), _TCP + self._tcp.shape[1])
        return not wrong.any() and not (self._ip_header.size and _checksum(self._ip_header).any())

    def stamps(self) -> tuple[Numbers, Numbers]:
        """The timestamps and their echoes."""
        header, at = self._tcp[0].tobytes(), 20
        while header[at] != 8:
            at += max(1, header[at + 1]) if header[at] > 1 else 1
        return self._word(at + 2), self._word(at + 6)

    def _word(self, at: int) -> Numbers:
        return np.ascontiguousarray(self._tcp[:, at : at + 4]).view(">u4")[:, 0].astype(np.uint32)


def big_endian(numbers: Numbers | int, width: int = 4) -> Bytes:
    return np.array(numbers, f">u{width}", ndmin=1).view(np.uint8).reshape(-1, width)


def _join(*parts: Bytes | bytes) -> Bytes:
    """Puts columns side by side. Plain bytes are the same in every row."""
    blocks = [np.frombuffer(p, np.uint8)[None] if isinstance(p, bytes) else p for p in parts]
    rows = max(map(len, blocks))
    return np.hstack([np.broadcast_to(block, (rows, block.shape[1])) for block in blocks])


def _checksum(rows: Bytes, extra: int = 0) -> Numbers:
    total = np.ascontiguousarray(rows).view(">u2").sum(axis=1, dtype=np.uint32) + extra
    for _ in range(2):
        total = (total & 0xFFFF) + (total >> 16)
    complement: Numbers = total ^ 0xFFFF
    return complement
