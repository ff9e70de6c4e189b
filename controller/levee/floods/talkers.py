"""The last second of the switches' reports on single sources."""

from collections import defaultdict
from typing import NamedTuple

from levee.floods.features import Observation, Source, Talker

_WINDOWS = 5


class Sustained(NamedTuple):
    """What a source sent in several windows, from the first of them to the last."""

    packets: int
    bytes: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.packets / self.seconds

    def reaches(self, rate: float) -> bool:
        """With a second's worth at least, since a few packets say little of a rate."""
        return self.packets >= rate * max(1, self.seconds)


class _Window(NamedTuple):
    seconds: float
    talkers: defaultdict[str, dict[Source, Talker]]


class Talkers:
    def __init__(self, least_windows: int) -> None:
        self._least_windows = least_windows
        self._windows: dict[int, _Window] = {}

    def hear(self, seen: Observation) -> dict[str, dict[Source, Sustained]]:
        """Returns those of its talkers that have kept it up, by channel."""
        self._windows = {n: w for n, w in self._windows.items() if n > seen.window - _WINDOWS}
        self._windows[seen.window] = _Window(seen.seconds, defaultdict(dict))
        for talker in seen.talkers:
            if window := self._windows.get(talker.window):
                window.talkers[talker.channel][talker.source] = talker
        found: dict[str, dict[Source, Sustained]] = defaultdict(dict)
        for talker in seen.talkers:
            if sustained := self._sustained(talker.channel, talker.source):
                found[talker.channel][talker.source] = sustained
        return found

    def of_window(self, window: int, channel: str) -> dict[Source, Talker]:
        return self._windows[window].talkers[channel]

    def _sustained(self, channel: str, source: Source) -> Sustained | None:
        reports = packets = size = 0
        passed = seconds = 0.0
        for window in self._windows.values():
            if report := window.talkers[channel].get(source):
                reports, packets, size = reports + 1, packets + report.packets, size + report.bytes
                seconds = passed + window.seconds
            if reports:
                passed += window.seconds
        return Sustained(packets, size, seconds) if reports >= self._least_windows else None
