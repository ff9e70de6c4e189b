"""Addresses and prefixes: as people type them, and packed for the ledger and the switch."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network

from levee.addresses import prefix_text

Prefix = IPv4Network | IPv6Network


def parse(text: str) -> Prefix:
    """Read an address or prefix. Raises ValueError with the fix."""
    packed, *more = prefix_text.read(text)
    if more:
        raise ValueError(f"{text!r} is a range of {1 + len(more)} prefixes; give one of them")
    return unpack(packed)


def show(prefix: Prefix) -> str:
    single = prefix.prefixlen == prefix.max_prefixlen
    return str(prefix.network_address if single else prefix)


def pack(prefix: Prefix) -> bytes:
    """The network address followed by one byte of length."""
    return prefix.network_address.packed + bytes([prefix.prefixlen])


def unpack(packed: bytes) -> Prefix:
    return (IPv4Network if version(packed) == 4 else IPv6Network)((packed[:-1], packed[-1]))


def version(packed: bytes) -> int:
    return 4 if len(packed) == 5 else 6


class Nesting:
    """Finds which of many prefixes hold a given one, without trying each."""

    def __init__(self, members: Iterable[Prefix]) -> None:
        self._members = set(members)
        self._lengths = sorted({member.prefixlen for member in self._members})

    def holding(self, prefix: Prefix) -> list[Prefix]:
        """Widest first, and the prefix itself last if it is a member."""
        wider = (prefix.supernet(new_prefix=n) for n in self._lengths if n <= prefix.prefixlen)
        return [each for each in wider if each in self._members]
