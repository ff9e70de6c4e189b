"""What is counted for each source, and the sliding window over it."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import Any, Generic, TypeVar

from levee.addresses.prefixes import Prefix
from levee.intents import Kind

LAYERS = ("link", "network", "transport", "application")
BY_LAYER = ("cpu_seconds", "instructions", "memory_traffic_bytes", "allocated_bytes", "held_bytes")
OVERALL = ("requests", "bytes", "connections", "open_requests", "unfinished", "queued")
OF_FRAGMENTS = ("fragments", "incomplete_fragments")
NAMES = (*(f"{layer}_{name}" for layer in LAYERS for name in BY_LAYER), *OVERALL, *OF_FRAGMENTS)
"""Sums over the window, but for held bytes and counts of connections, which are levels now."""

PROVEN = "proven"
"""Not a cost. It marks a client seen on a connection, since an access log may name anyone."""

Client = bytes
"""An IPv4 address, or the first half of an IPv6 one."""
Stranger = tuple[Kind, Client]
"""Unproven packets, with the source that they claim."""
ANYONE = b""

_BYTES_LIKE_A_REQUEST = 1 << 16
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_MOST_IN_A_SAMPLE = 512
_MOST_IN_A_WINDOW = 12_000
_CPU = tuple(f"{layer}_cpu_seconds" for layer in LAYERS)


class Cost(dict[str, float]):
    """Amounts by their `NAMES`."""

    __slots__ = ()

    def __missing__(self, name: str) -> float:
        return 0.0

    def add(self, other: Mapping[str, float], times: float = 1) -> None:
        for name, amount in other.items():
            self[name] += amount * times

    def cpu(self) -> float:
        return sum([self.get(name, 0.0) for name in _CPU])

    def megabytes(self) -> float:
        application = max(self["application_allocated_bytes"], self["application_held_bytes"])
        return (application + self["transport_held_bytes"]) / 1e6

    def unfinished(self) -> float:
        return self["unfinished"]

    def done(self) -> float:
        """What the server has got done for it, in requests."""
        return self["requests"] + self["bytes"] / _BYTES_LIKE_A_REQUEST

    def work(self) -> float:
        return self.done() + self["open_requests"]

    def shown(self) -> dict[str, float]:
        return {name: amount for name in NAMES if (amount := round(self[name], 6)) > 0}


K = TypeVar("K")
Costs = defaultdict[K, Cost]


def no_costs() -> Costs[Any]:
    return defaultdict(Cost)


@dataclass
class Sample:
    """What the profiler found since its last look."""

    spent: Costs[Client] = field(default_factory=no_costs)
    held: Costs[Client] = field(default_factory=no_costs)
    unproven: Costs[Stranger] = field(default_factory=no_costs)
    stalled: set[Client] = field(default_factory=set)
    """Those with a connection that only holds a place."""
    usage: dict[str, float] = field(default_factory=dict)
    """Of each resource, in percent."""


def client_of(address: bytes) -> Client:
    return address[12:] if address.startswith(_MAPPED_IPV4) else address[:8]


def prefix_of(client: Client) -> Prefix:
    return IPv4Network(client) if len(client) == 4 else IPv6Network((client + bytes(8), 64))


def by_layer(cost: Mapping[str, float]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, amount in cost.items():
        layer, _, rest = name.partition("_")
        plain = int(amount) if amount == int(amount) else amount
        if layer in LAYERS:
            nested.setdefault(layer, {})[rest] = plain
        else:
            nested[name] = plain
    return nested


def costliest(costs: Mapping[K, Cost], count: int) -> dict[K, Cost]:
    """At most `count`, among which are the leaders in each resource."""
    if len(costs) <= count:
        return dict(costs)
    measures: tuple[Callable[[Cost], float], ...] = Cost.cpu, Cost.megabytes, Cost.unfinished
    chosen: dict[K, Cost] = {}
    for measure in (*measures, lambda cost: cost["incomplete_fragments"], Cost.work):
        using = [item for item in costs.items() if measure(item[1]) and item[0] not in chosen]
        room = (count - len(chosen)) // 2
        chosen.update(heapq.nlargest(room, using, key=lambda item: measure(item[1])))
    return chosen


class Window(Generic[K]):
    """Each source's cost over the last seconds. Of too many sources it keeps the costliest."""

    def __init__(self, seconds: float) -> None:
        self.costs: Costs[K] = no_costs()
        self._seconds = seconds
        self._samples: deque[tuple[float, dict[K, Cost]]] = deque()
        self._held: dict[K, Cost] = {}
        self._mentions: dict[K, int] = defaultdict(int)
        self._size = 0

    def add(self, now: float, spent: Mapping[K, Cost], held: Mapping[K, Cost]) -> None:
        self._samples.append((now, costliest(spent, _MOST_IN_A_SAMPLE)))
        before, self._held = self._held, costliest(held, _MOST_IN_A_SAMPLE)
        self._count(self._samples[-1][1], 1)
        self._count(self._held, 1)
        self._count(before, -1)
        while self._samples[0][0] <= now - self._seconds or self._size > _MOST_IN_A_WINDOW:
            self._count(self._samples.popleft()[1], -1)

    def forget(self, source: K) -> None:
        for costs in (self._held, *(costs for _, costs in self._samples)):
            if source in costs:
                self._count({source: costs.pop(source)}, -1)

    def _count(self, costs: Mapping[K, Cost], sign: int) -> None:
        self._size += sign * len(costs)
        for source, cost in costs.items():
            self._mentions[source] += sign
            if self._mentions[source]:
                self.costs[source].add(cost, sign)
            else:
                del self._mentions[source], self.costs[source]
