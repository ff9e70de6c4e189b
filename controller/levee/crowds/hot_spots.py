"""The hot-spot list: which of a service's servers are watched, and limited, on their own."""

from collections.abc import Mapping

from levee.crowds.samples import SEATS, Arrival, Observation, Seat, Seating
from levee.crowds.server import Server

OTHERS = "its other servers"

History = Mapping[str, Mapping[str, float]]
"""The long-term averages of one service's servers, by address and name."""

_HIT_SECONDS = 3
_FORGOTTEN_HITS = 0.3
_HITS_TO_DISPLACE = 8
_LONG_WATCH = 10


class HotSpots:
    def __init__(self, history: History, *, is_enforced: bool) -> None:
        self._history, self._is_enforced = history, is_enforced
        self._others = Server(OTHERS, 0, is_enforced=is_enforced)
        self._seated: dict[int, Server] = {}
        self._hits: dict[int, float] = {}
        self._watched_for = 0.0

    @property
    def servers(self) -> list[Server]:
        """The others are among them only once all seats are taken."""
        seated = list(self._seated.values())
        return [*seated, self._others] if len(seated) == SEATS - 1 else seated

    @property
    def seating(self) -> Seating:
        seats: Seating = {key: Seat(s.seat, s.bucket) for key, s in self._seated.items()}
        if self._others.bucket:
            return seats | {None: Seat(0, self._others.bucket)}
        return {key: seat for key, seat in seats.items() if seat.bucket}

    @property
    def history(self) -> dict[str, dict[str, float]]:
        """While seats are free, it keeps that of the servers that have had no request yet."""
        learnt = {
            server.address: {name: each.value for name, each in server.averages.items() if each.age}
            for server in self._seated.values()
        }
        unheard = [(at, dict(old)) for at, old in self._history.items() if at not in learnt]
        return learnt | dict(unheard[: SEATS - 1 - len(learnt)])

    def sort(self, seen: Observation, elapsed: float) -> None:
        """Hands each sample to its server."""
        self._watched_for += 0 if seen.is_partial else elapsed
        kept = max(0, 1 - elapsed / _HIT_SECONDS)
        hits = self._hits = {k: n * kept for k, n in self._hits.items() if n > _FORGOTTEN_HITS}
        for arrival in seen.arrivals:
            hits[arrival.server] = hits.get(arrival.server, 0) + 1
            server = self._seated.get(arrival.server) or self._seat(arrival)
            server.new_arrivals.append(arrival)
        for response in seen.responses:
            self._seated.get(response.server, self._others).new_responses.append(response)
        for server in self.servers:
            server.is_seen_whole = not seen.is_partial

    def _seat(self, arrival: Arrival) -> Server:
        """Gives a seat to a server that has none, if one is free or much less busy."""
        if len(self._seated) < SEATS - 1:
            server = Server(arrival.address, len(self._seated) + 1, is_enforced=self._is_enforced)
            if self._watched_for >= _LONG_WATCH:  # So it is known to have been idle.
                server.demand.usual.age = self._watched_for
        elif (coldest := self._coldest(self._hits[arrival.server])) is not None:
            server = self._succeed(self._seated.pop(coldest), arrival.address)
        else:
            return self._others
        for name, value in self._history.get(arrival.address, {}).items():
            if average := server.averages.get(name):
                average.value, average.age = value, max(average.age, _LONG_WATCH)
        self._seated[arrival.server] = server
        return server

    def _coldest(self, hits: float) -> int | None:
        if hits < _HITS_TO_DISPLACE:
            return None
        free = {key: self._hits.get(key, 0) for key, s in self._seated.items() if not s.regulator}
        return min(
            (key for key in free if free[key] < hits / 2), key=free.__getitem__, default=None
        )

    def _succeed(self, old: Server, address: str) -> Server:
        """It was among the others, so it had their speed, and no more requests than `old`."""
        server = Server(address, old.seat, is_enforced=self._is_enforced)
        for name, known in (old.demand.averages | self._others.speed.averages).items():
            server.averages[name].value, server.averages[name].age = known.value, known.age
        return server
