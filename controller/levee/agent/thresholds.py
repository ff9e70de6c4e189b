"""Which clients cost too much. A client's threshold follows from what the others cost."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import accumulate
from statistics import median
from typing import Self

from levee.agent.costs import Client, Cost

# A client may have had bad luck with this many of the site's dearest requests.
_DEAR_REQUESTS = 4
_SEVERAL_REQUESTS = 3
# If the suspects use less between them, it is the crowd that makes the pressure.
_LEAST_SHARE = 0.25
_NOTHING = 1e-9
_LEARNING_RATE = 0.05
# Nothing is typical before the others have made this many requests, or calm has taught as often.
_ENOUGH_REQUESTS = 6
_ENOUGH_LESSONS = 3
_ENOUGH_ENDED = 2 / 3


@dataclass(frozen=True)
class Typical:
    client: float = 0
    request: float = 0
    dear_request: float = 0
    """The cost of the requests on which most of the resource is spent."""

    def at_least(self, other: Self) -> "Typical":
        return Typical(*map(max, astuple(self), astuple(other)))

    def towards(self, other: Self, rate: float) -> "Typical":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Typical(*(old + rate * (new - old) for old, new in pairs))


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    of: Callable[[Cost], float]
    pressures: tuple[str, ...]
    """Those under which it counts."""
    floor: float
    """A threshold is never lower."""
    lone_floor: float
    """The same for one or two requests, which may be an honest user's rare report."""
    least_request: float = 0


# Costly requests also fill the pool, and on a large machine they do so first.
CPU = Measure("cpu", "CPU seconds", Cost.cpu, ("cpu", "connections"), 0.5, 1.5)
MEMORY = Measure("memory", "MB of memory", Cost.megabytes, ("memory",), 64, 64)
# A browser opens six connections to a site.
CONNECTIONS = Measure(
    "connections", "unfinished requests", Cost.unfinished, ("connections",), 6, 6, 0.02
)
MEASURES = CPU, MEMORY, CONNECTIONS


@dataclass(frozen=True)
class Suspect:
    client: Client
    amount: float
    threshold: float
    typical: Typical | None = None


class Judge:
    """Judges by one measure, and remembers what was typical while there was no pressure."""

    def __init__(self, measure: Measure, multiple: float, limit: float | None) -> None:
        self.measure = measure
        self._multiple = multiple
        self._limit = limit
        self._in_calm = Typical()
        self._lessons = 0

    def learn(self, costs: Iterable[Cost]) -> None:
        if found := self._typical_of_light(self._at_work(costs)):
            self._lessons += 1
            self._in_calm = self._in_calm.towards(found, max(_LEARNING_RATE, 1 / self._lessons))

    def suspects(self, costs: Mapping[Client, Cost], rest: Cost) -> list[Suspect]:
        """Those over their thresholds, costliest first. `rest` is the sum of all other clients."""
        floor = self._limit or self.measure.floor
        amounts = ((self.measure.of(cost), client) for client, cost in costs.items())
        heavy = sorted((each for each in amounts if each[0] > floor), reverse=True)
        if self._limit or not heavy:
            return [Suspect(client, amount, floor) for amount, client in heavy]
        others = [cost for client, cost in costs.items() if client != heavy[0][1]]
        typical = self._typical(self._at_work(others)) if self._knows_enough(others) else None
        if typical is None:
            # With nothing to compare, only a client whose requests mostly never end stands out.
            amount, client = heavy[0]
            if self.measure is not CONNECTIONS or 2 * amount < costs[client].work():
                return []
            typical = Typical()
        found = [
            Suspect(client, amount, threshold, typical)
            for amount, client in heavy
            if amount > (threshold := self._threshold(costs[client], typical))
        ]
        whole = (lambda c: c["connections"]) if self.measure is CONNECTIONS else self.measure.of
        used = sum(map(whole, costs.values())) + whole(rest)
        return found if sum(each.amount for each in found) >= _LEAST_SHARE * used else []

    def _threshold(self, cost: Cost, typical: Typical) -> float:
        work = cost.work()
        request = max(typical.request, self.measure.least_request)
        return max(
            self.measure.floor if work >= _SEVERAL_REQUESTS else self.measure.lone_floor,
            self._multiple * typical.client,
            # A busy NAT costs much in all, but each of its requests is ordinary.
            self._multiple * request * work + _DEAR_REQUESTS * typical.dear_request,
        )

    def _at_work(self, costs: Iterable[Cost]) -> list[tuple[float, float]]:
        """The amount and the work of each client whose cost says something."""
        if self.measure is CPU:  # A request that has just begun looks cheap.
            costs = (c for c in costs if c.cpu() > (0 if c.done() >= 1 else CPU.floor / 10))
        return [(self.measure.of(c), max(c.work(), 1)) for c in costs if c.work() > _NOTHING]

    def _knows_enough(self, others: Sequence[Cost]) -> bool:
        if self._lessons >= _ENOUGH_LESSONS:
            return True
        done, work = sum(map(Cost.done, others)), sum(map(Cost.work, others))
        if self.measure is CPU:  # The cheapest requests end first, so most must have ended.
            return done >= max(_ENOUGH_REQUESTS, _ENOUGH_ENDED * work)
        return work >= _ENOUGH_REQUESTS

    def _typical(self, clients: Sequence[tuple[float, float]]) -> Typical | None:
        if not clients:
            return self._in_calm if self._lessons else None
        requests = sum(work for _, work in clients)
        # The middle request counts too, since a few newcomers can be most of the clients.
        ordered = sorted((amount / work, work) for amount, work in clients)
        passed = zip(ordered, accumulate(work for _, work in ordered), strict=True)
        of_requests = next(cost for (cost, _), count in passed if count >= requests / 2)
        of_clients = median(cost for cost, _ in ordered)
        middle = Typical(median(amount for amount, _ in clients), max(of_requests, of_clients))
        for other in filter(None, (self._typical_of_light(clients), self._in_calm)):
            middle = middle.at_least(other)
        return middle

    def _typical_of_light(self, clients: Sequence[tuple[float, float]]) -> Typical | None:
        """Means, which see a site's rare dear requests as a median does not."""
        light = [(amount, work) for amount, work in clients if amount <= self.measure.floor]
        if not light:
            return None
        total = sum(amount for amount, _ in light)
        dear = sum(amount * amount / work for amount, work in light) / max(total, _NOTHING)
        return Typical(total / len(light), total / sum(work for _, work in light), dear)
