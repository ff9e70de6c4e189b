"""Spaces out a repeated job, so that it keeps to a share of the CPU however large the site."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Pace:
    def __init__(self, share: float, shortest: float, longest: float) -> None:
        self._share = share
        self._shortest = shortest
        self._longest = longest
        self._costs: deque[float] = deque(maxlen=5)

    @property
    def seconds(self) -> float:
        """By the cheapest of the last runs, since other tasks add to each that awaits."""
        # A first run also pays for whatever is loaded or built on first use.
        cost = min(self._costs) if len(self._costs) > 1 else 0
        return min(max(self._shortest, cost / self._share), self._longest)

    @contextmanager
    def working(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._costs.append(time.thread_time() - began)
