"""What is counted for each source, and the sliding window over it."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from operator import itemgetter
from typing import Any, Generic, Self, TypeVar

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
            self[name] = self.get(name, 0) + amount * times

    def cpu(self) -> float:
        return sum([self.get(name, 0.0) for name in _CPU])

    def megabytes(self) -> float:
        get = self.get
        application = max(get("application_allocated_bytes", 0), get("application_held_bytes", 0))
        return (application + get("transport_held_bytes", 0)) / 1e6

    def unfinished(self) -> float:
        return self.get("unfinished", 0)

    def done(self) -> float:
        """What the server has got done for it, in requests."""
        return self.get("requests", 0) + self.get("bytes", 0) / _BYTES_LIKE_A_REQUEST

    def work(self) -> float:
        return self.done() + self.get("open_requests", 0)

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
    for measure in (*measures, lambda cost: cost.get("incomplete_fragments", 0), Cost.work):
        amounts = zip(costs, map(measure, costs.values()), strict=True)
        using = [item for item in amounts if item[1] and item[0] not in chosen]
        leaders = heapq.nlargest((count - len(chosen)) // 2, using, key=itemgetter(1))
        chosen.update((source, costs[source]) for source, _ in leaders)
    return chosen


@dataclass
class _Trimmed(Generic[K]):
    kept: dict[K, Cost]
    rest: Cost

    @classmethod
    def of(cls, costs: Mapping[K, Cost]) -> Self:
        kept, rest = costliest(costs, _MOST_IN_A_SAMPLE), Cost()
        for source in costs.keys() - kept.keys():
            rest.add(costs[source])
        return cls(kept, rest)


class Window(Generic[K]):
    """Each source's cost over the last seconds. Of too many sources it keeps the costliest."""

    def __init__(self, seconds: float) -> None:
        self.costs: Costs[K] = no_costs()
        self.rest = Cost()
        """What all the others cost together."""
        self._seconds = seconds
        self._samples: deque[tuple[float, _Trimmed[K]]] = deque()
        self._held: _Trimmed[K] = _Trimmed.of({})
        self._mentions: dict[K, int] = defaultdict(int)
        self._size = 0

    def add(self, now: float, spent: Mapping[K, Cost], held: Mapping[K, Cost]) -> None:
        self._samples.append((now, _Trimmed.of(spent)))
        before, self._held = self._held, _Trimmed.of(held)
        self._count(self._samples[-1][1], 1)
        self._count(self._held, 1)
        self._count(before, -1)
        while self._samples[0][0] <= now - self._seconds or self._size > _MOST_IN_A_WINDOW:
            self._count(self._samples.popleft()[1], -1)

    def forget(self, source: K) -> None:
        for part in (self._held, *(part for _, part in self._samples)):
            if source in part.kept:
                self._count(_Trimmed({source: part.kept.pop(source)}, Cost()), -1)

    def _count(self, part: _Trimmed[K], sign: int) -> None:
        self.rest.add(part.rest, sign)
        self._size += sign * len(part.kept)
        for source, cost in part.kept.items():
            self._mentions[source] += sign
            if self._mentions[source]:
                self.costs[source].add(cost, sign)
            else:
                del self._mentions[source], self.costs[source]
