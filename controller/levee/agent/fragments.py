"""How full the kernel's reassembly memory is, and whose fragments never make a datagram."""

import ctypes
import socket
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from typing import NamedTuple

from levee import procfs
from levee.addresses.prefixes import Prefix
from levee.agent.costs import Costs, Stranger, client_of

_MEMORY = (
    ("/proc/thread-self/net/sockstat", "/proc/sys/net/ipv4/ipfrag_high_thresh"),
    ("/proc/thread-self/net/sockstat6", "/proc/sys/net/ipv6/ip6frag_high_thresh"),
)
_SO_ATTACH_FILTER = 26
_HEADERS = 256
_MOST_A_LOOK = 2000
_IPV6_OPTIONS, _IPV6_FRAGMENT = (0, 43, 60), 44
_LOAD_SHORT, _LOAD_BYTE, _IF_EQUAL, _IF_ANY_SET, _KEEP = 0x28, 0x30, 0x15, 0x45, 0x06
_VERDICTS = (_KEEP, 0, 0, 0), (_KEEP, 0, 0, _HEADERS)
# Classic BPF by EtherType, as (operation, skip if true, skip if false, operand).
_FILTERS = {
    0x0800: [(_LOAD_SHORT, 0, 0, 6), (_IF_ANY_SET, 1, 0, 0x3FFF), *_VERDICTS],
    0x86DD: [
        (_LOAD_BYTE, 0, 0, 6),
        *((_IF_EQUAL, 4 - n, 0, each) for n, each in enumerate((*_IPV6_OPTIONS, _IPV6_FRAGMENT))),
        *_VERDICTS,
    ],
}


class Fragment(NamedTuple):
    source: bytes
    destination: bytes
    datagram: bytes
    offset: int
    size: int
    is_last: bool


def reassembly_percent() -> float:
    shares = (
        int(procfs.read(used).split()[-1]) / most
        for used, limit in _MEMORY
        if (most := int(procfs.read(limit) or 0))
    )
    return 100 * max(shares, default=0)


def parse(packet: bytes) -> Fragment | None:
    with suppress(IndexError, struct.error):
        if packet[0] >> 4 == 4:
            length, datagram, place, source, target = struct.unpack_from("!2xH2sH4x4s4s", packet)
            if not place & 0x3FFF:  # It slipped in before the filter did.
                return None
            size = length - 4 * (packet[0] & 15)
            return Fragment(
                source, target, datagram, (place & 0x1FFF) * 8, size, not place & 0x2000
            )
        length, header, source, target = struct.unpack_from("!4xHBx16s16s", packet)
        start = 40
        while header in _IPV6_OPTIONS:
            header, start = packet[start], start + 8 * (packet[start + 1] + 1)
        if header == _IPV6_FRAGMENT:
            place, datagram = struct.unpack_from("!2xH4s", packet, start)
            return Fragment(
                source, target, datagram, place & ~7, length + 32 - start, not place & 1
            )
    return None


def account(fragments: Iterable[Fragment], costs: Costs[Stranger]) -> None:
    """An honest datagram's fragments come together, so nearly all show in the same look."""
    datagrams = defaultdict(list)
    for fragment in fragments:
        datagrams[fragment.source, fragment.datagram].append(fragment)
    for (source, _), parts in datagrams.items():
        cost = costs["fragment", client_of(source)]
        cost["fragments"] += len(parts)
        size = sum(part.size for part in set(parts))
        if not any(part.is_last and part.offset + part.size == size for part in parts):
            cost["incomplete_fragments"] += len(parts)
            cost["network_allocated_bytes"] += max(0, size)


class Sniffer(ExitStack):
    """Samples the headers of fragments. It slows every packet a little, so it is open on need."""

    def __init__(self, addresses: Sequence[Prefix]) -> None:
        super().__init__()
        self._addresses = addresses
        self._taps = [self._tap(ethertype, code) for ethertype, code in _FILTERS.items()]

    def fragments(self) -> Iterator[Fragment]:
        for tap in self._taps:
            with suppress(BlockingIOError):
                for _ in range(_MOST_A_LOOK):
                    if (fragment := parse(tap.recv(_HEADERS))) and self._is_ours(fragment):
                        yield fragment

    def _is_ours(self, fragment: Fragment) -> bool:
        address = ip_address(fragment.destination)
        return any(address in prefix for prefix in self._addresses)

    def _tap(self, ethertype: int, code: Sequence[tuple[int, ...]]) -> socket.socket:
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        tap = self.enter_context(socket.socket(socket.AF_PACKET, kind, socket.htons(ethertype)))
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *op) for op in code))
        described = struct.pack("HP", len(code), ctypes.addressof(program))
        tap.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)
        return tap
