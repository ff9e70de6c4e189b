"""What the switches saw of one service in one window of time."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

from levee.addresses.prefixes import Prefix

WINDOW_SECONDS = 0.2


class Source(NamedTuple):
    """An IPv4 address, or the upper half of an IPv6 one."""

    is_ipv6: int
    number: int

    @property
    def prefix(self) -> Prefix:
        return IPv6Network((self.number << 64, 64)) if self.is_ipv6 else IPv4Network(self.number)


class Talker(NamedTuple):
    """The least that one source sent, unanswered, in one window."""

    channel: str
    source: Source
    window: int
    packets: int
    bytes: int


@dataclass
class Observation:
    """`packets` and `bytes` are by the names of a Channel and a Standing."""

    window: int
    seconds: float
    packets: Counter[tuple[str, str]] = field(default_factory=Counter)
    bytes: Counter[tuple[str, str]] = field(default_factory=Counter)
    talkers: list[Talker] = field(default_factory=list)
    """Mostly of this window, but a slow source's report comes late."""
    bypassed: bool = False
    """The servers' replies are known to take another path."""


def entropy(packets: int, sources: int, heavy: Collection[int]) -> float:
    """Of the source address, in bits. What the `heavy` did not send is taken as evenly spread."""
    total = max(packets, sum(heavy))
    bits = sum(count / total * math.log2(total / count) for count in heavy)
    if rest := total - sum(heavy):
        light_sources = min(rest, max(1, sources - len(heavy)))
        bits += rest / total * math.log2(total * light_sources / rest)
    return bits
