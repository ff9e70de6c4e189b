"""Normal and suspected mode of one server, from the response times of its probes. Pure."""

import math
from typing import NamedTuple

from levee.holds import Hold

HOLD_SECONDS = 5.0
"""How long all must be well before suspicion ends."""
RELEARN_SECONDS = 300.0
"""A server that stays slow for this long behind the gate, with no bot in sight, is just slower."""

# Older connections are to blame once they have sent a slow server so many requests. One that
# stays slow may bear only a few.
_OLDER_REQUESTS, _FEW_OLDER_REQUESTS, _FEW_AFTER_SECONDS = 100, 10, 2.0

# With samples cut off at twice the upper threshold, it takes three slow ones to cross it.
_WEIGHT = 0.25
_FIRST_GUESS = 0.25
_FIRST_SAMPLES = 3
_SLOWEST_BASELINE = 2.0
_TRUSTED_AFTER_SECONDS = 10.0
_RISE_SECONDS, _FALL_SECONDS, _PLUNGE_SECONDS = 3600.0, 60.0, 2.0
_RELAPSE_SECONDS = 60.0
_LONGEST_HOLD_SECONDS = 300.0


class Load(NamedTuple):
    """All in seconds."""

    seconds: float
    baseline: float
    normal: float
    attack: float


class Gauge:
    def __init__(
        self,
        normal_below: float | None = None,
        attack_above: float | None = None,
        baseline: float | None = None,
        *,
        is_trusted: bool = False,
    ) -> None:
        """`baseline` is the server's own from an earlier run if `is_trusted`, and else a guess."""
        self.is_suspected = False
        self.is_pressed = False
        """Older connections keep it slow behind the gate."""
        self._is_slow = False
        self._older_requests = 0
        self.is_trusted = is_trusted
        self._normal_below, self._attack_above = normal_below, attack_above
        self._baseline = self._average = min(baseline or _FIRST_GUESS, _SLOWEST_BASELINE)
        self._samples = _FIRST_SAMPLES if is_trusted else 0
        self._hold = Hold(HOLD_SECONDS, _LONGEST_HOLD_SECONDS, _RELAPSE_SECONDS)
        self._sampled_at = self._troubled_at = self._knocked_at = self._changed_at = -math.inf

    @property
    def load(self) -> Load:
        # The added times keep the jitter of a very fast server from counting.
        normal, attack = 2 * self._baseline + 0.05, 4 * self._baseline + 0.1
        if self._attack_above:
            normal, attack = min(normal, self._attack_above / 2), self._attack_above
        if self._normal_below:
            normal = self._normal_below
            attack = self._attack_above or max(attack, 2 * normal)
        return Load(self._average, self._baseline, normal, attack)

    @property
    def patience(self) -> float:
        """A longer wait for a reply would tell nothing more."""
        return 2 * self.load.attack

    def knock(self, now: float) -> None:
        """Bots are still at it, so the server may be fast only because of the gate."""
        if self.is_suspected:
            self._knocked_at = self._troubled_at = now

    @property
    def is_stuck(self) -> bool:
        """It is slow behind the gate, from its backlog or from older connections."""
        return self.is_suspected and self._is_slow and not self.is_pressed

    def bear(self, older_requests: int, now: float) -> None:
        if self.is_stuck:
            self._older_requests += older_requests
            is_late = now >= self._changed_at + _FEW_AFTER_SECONDS
            allowed = _FEW_OLDER_REQUESTS if is_late else _OLDER_REQUESTS
            self.is_pressed = self._older_requests >= allowed

    def doubt(self, now: float) -> None:
        """Something other than the probes has found the server overloaded."""
        if not self.is_suspected:
            self._suspect(now)
            self._troubled_at = now

    def sample(self, seconds: float, now: float, *, is_excused: bool = False) -> None:
        seconds = min(seconds, self.patience)
        if self._sampled_at == -math.inf:
            self._sampled_at = self._troubled_at = now
        self._average += _WEIGHT * (seconds - self._average)
        if self._samples < _FIRST_SAMPLES and seconds < self._baseline:
            self._baseline = self._average = seconds
        self._samples += 1
        self._is_slow = seconds >= self.load.attack
        if not self.is_stuck:
            self._older_requests = 0

        if self._average > self.load.normal:
            self._troubled_at = now
        else:
            self._learn(now)
        self._sampled_at = now
        if self.is_suspected:
            self._reconsider(now)
        elif min(self._average, seconds) >= self.load.attack and not is_excused:
            self._suspect(now)

    def _learn(self, now: float) -> None:
        """Down soon and up slowly, so that an attack cannot pass for normal by creeping in."""
        if self._average < self._baseline / 4:
            span = _PLUNGE_SECONDS
        elif self._average < self._baseline:
            span = _FALL_SECONDS
        else:
            span = math.inf if self.is_suspected else _RISE_SECONDS
        self._baseline += (self._average - self._baseline) * min(1, (now - self._sampled_at) / span)
        self._baseline = min(self._baseline, _SLOWEST_BASELINE)
        self.is_trusted |= now >= self._troubled_at + _TRUSTED_AFTER_SECONDS

    def _suspect(self, now: float) -> None:
        self._hold.begin(now)
        self.is_suspected = True
        self._changed_at = self._knocked_at = now

    def _reconsider(self, now: float) -> None:
        doubt = RELEARN_SECONDS if self.is_trusted else _TRUSTED_AFTER_SECONDS
        if now >= self._troubled_at + self._hold.seconds:
            self.is_suspected = self.is_pressed = False
            self._hold.troubled_at = now
        elif now >= self._knocked_at + doubt and self._average > self.load.normal:
            self._baseline = min(self._average, _SLOWEST_BASELINE)
            self._knocked_at = now
