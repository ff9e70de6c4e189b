"""Packed prefixes: the network address, then one byte of length. Lists of millions use them."""

from bisect import bisect_left
from collections.abc import Iterable
from socket import AF_INET, AF_INET6, inet_ntop

Run = tuple[bytes, bytes]
"""A stretch of sorted prefixes, by its bounds, which belong to it."""

EVERYTHING: Run = b"", b"\xff" * 17

_IPV6 = 1 << 128


def host(address: bytes) -> bytes:
    return address + (8 * len(address)).to_bytes()


def show(packed: bytes) -> str:
    address = inet_ntop(AF_INET if len(packed) == 5 else AF_INET6, packed[:-1])
    return address if packed[-1] == 8 * len(packed) - 8 else f"{address}/{packed[-1]}"


def address_bytes(list_name: str) -> int:
    return 4 if list_name.endswith("4") else 16


def split(list_name: str, joined: bytes) -> list[bytes]:
    width = address_bytes(list_name) + 1
    return [joined[at : at + width] for at in range(0, len(joined), width)]


def span(packed: bytes) -> tuple[int, int]:
    """The first and last address, on one line of numbers where IPv6 lies above IPv4."""
    bits = 8 * len(packed) - 8
    first = int.from_bytes(packed[:-1]) | (_IPV6 if bits == 128 else 0)
    return first, first + (1 << bits - packed[-1]) - 1


def between(first: int, last: int) -> list[bytes]:
    """The fewest prefixes that make up a span."""
    width, found = 16 if first & _IPV6 else 4, []
    while first <= last:
        free = min((first & -first or _IPV6).bit_length(), (last - first + 1).bit_length()) - 1
        found.append((first % _IPV6).to_bytes(width) + (8 * width - free).to_bytes())
        first += 1 << free
    return found


def enclosing(packed: bytes) -> list[bytes]:
    """The prefix and every wider one that holds it, longest first."""
    width, address = len(packed) - 1, int.from_bytes(packed[:-1])
    return [
        (address >> free << free).to_bytes(width) + (8 * width - free).to_bytes()
        for free in range(8 * width - packed[-1], 8 * width + 1)
    ]


def upper_bound(packed: bytes) -> bytes:
    """Sorts after every prefix that lies within this one."""
    return (span(packed)[1] % _IPV6).to_bytes(len(packed) - 1) + b"\xff"


def runs_touching(some: Iterable[bytes]) -> list[Run]:
    """Where the prefixes that overlap these lie in a sorted list of their IP version."""
    some = list(some)
    bounds = {wider: wider for each in some for wider in enclosing(each)}
    bounds |= {each: upper_bound(each) for each in some}
    runs: list[Run] = []
    for low, high in sorted(bounds.items()):
        if not runs or low > runs[-1][1]:
            runs.append((low, high))
    return runs


class Cover:
    """The addresses of many prefixes."""

    def __init__(self, members: Iterable[bytes]) -> None:
        self._firsts: list[int] = []
        self._lasts: list[int] = []
        for first, last in sorted(map(span, members)):
            if self._lasts and first <= self._lasts[-1] + 1:
                self._lasts[-1] = max(last, self._lasts[-1])
            else:
                self._firsts.append(first)
                self._lasts.append(last)

    def touches(self, packed: bytes) -> bool:
        """Whether it has any address of this prefix. An empty prefix has none."""
        if not (self._lasts and packed):
            return False
        first, last = span(packed)
        at = bisect_left(self._lasts, first)
        return at < len(self._firsts) and self._firsts[at] <= last

    def outside(self, packed: bytes) -> list[bytes]:
        """What is left of a prefix without these addresses."""
        first, last = span(packed)
        at, left = bisect_left(self._lasts, first), []
        while at < len(self._firsts) and self._firsts[at] <= last:
            left += between(first, self._firsts[at] - 1)
            first, at = self._lasts[at] + 1, at + 1
        return left + between(first, last)
