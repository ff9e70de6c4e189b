"""Decides when a flood begins and ends on one channel."""

from dataclasses import dataclass, field
from typing import Any

from levee.floods.baseline import Baseline, Reading
from levee.holds import Hold

CONFIRMING_WINDOWS = 3

_SHORTEST_HOLD, _LONGEST_HOLD = 3.0, 48.0
_RELAPSE_SECONDS = 300
_CALM_SHARE = 0.8  # Of the ceiling, so that a rate close to it does not switch on and off.


@dataclass
class Streak:
    """Tells what lasts from a burst. A gap counts half, so that quick pulses add up."""

    score: float = 0

    def confirms(self, is_seen: bool) -> bool:
        self.score = min(CONFIRMING_WINDOWS, max(0, self.score + (1 if is_seen else -0.5)))
        return self.score >= CONFIRMING_WINDOWS


@dataclass
class Alarm:
    floor: int
    baseline: Baseline = field(default_factory=Baseline)
    found_by: str | None = None
    """The feature that gave the present flood away. None in peace."""
    hold: Hold = field(
        default_factory=lambda: Hold(_SHORTEST_HOLD, _LONGEST_HOLD, _RELAPSE_SECONDS)
    )
    """The calm that ends a flood, or releases a source."""
    seen: Reading = field(default_factory=lambda: Reading(0, 0, 0))
    offered: float = 0
    """The rate with that of sources under a sanction."""
    _streak: Streak = field(default_factory=Streak)

    @property
    def ceiling(self) -> float:
        return self.baseline.ceiling(self.floor)

    @property
    def is_calm(self) -> bool:
        return not self.found_by and not self._streak.score

    def step(self, seen: Reading, restrained_rate: float, seconds: float, now: float) -> None:
        self.seen, self.offered = seen, seen.rate + restrained_rate
        if not self.found_by:
            anomaly = self.baseline.anomaly(seen, self.floor)
            if self._streak.confirms(bool(anomaly)) and anomaly:
                self.sound(anomaly, now)
            elif self.is_calm:
                self.baseline.learn(seen, seconds, self.floor)
        elif self.offered > _CALM_SHARE * self.ceiling:
            self.hold.troubled_at = now
        elif now - self.hold.troubled_at >= self.hold.seconds:
            self.found_by, self._streak = None, Streak()

    def sound(self, found_by: str, now: float) -> None:
        self.found_by = found_by
        self.hold.begin(now)

    def evidence(self) -> dict[str, Any]:
        usual = self.baseline
        return {
            "found_by": self.found_by,
            "flood_pps": round(self.offered),
            "usual_pps": round(usual.rate),
            "threshold_pps": round(self.ceiling),
            "entropy_bits": round(self.seen.entropy, 1),
            "usual_entropy_bits": round(usual.entropy, 1) if usual.entropy_rate else None,
        }
