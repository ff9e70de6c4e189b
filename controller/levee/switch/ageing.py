"""Finds idle entries for a switch that sends no idle notices. Pure."""

from collections.abc import Iterable, Mapping

from levee.p4runtime.pipeline import Key


class Ageing:
    """An entry is idle while its count stands still. Without counters, its life is thus fixed."""

    def __init__(self, idle_seconds: float) -> None:
        self.idle_seconds = idle_seconds
        self._still: dict[Key, tuple[int, float]] = {}
        """Each entry's count, and since when."""

    def renew(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._still.pop(key, None)

    def sweep(self, keys: Iterable[Key], hits: Mapping[Key, int], now: float) -> list[Key]:
        """Those of `keys` that have been idle for too long. All other keys are forgotten."""
        before, self._still, idle = self._still, {}, []
        for key in keys:
            count = hits.get(key, 0)
            old, since = before.get(key, (count, now))
            if count != old:
                self._still[key] = count, now
            elif now - since < self.idle_seconds:
                self._still[key] = count, since
            else:
                idle.append(key)
        return idle
