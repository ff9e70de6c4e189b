"""Works out when a server could bear all its clients again. Pure.

That is when the gate leaves the path, and when the banned are rehabilitated.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass

from levee.gate.judge import BOTNET_RATE
from levee.holds import Hold

PERIOD_SECONDS = 1.0

_REMEMBERED_PERIODS = 600
_REACH = 2
"""The line is trusted up to so many times the highest rate that the server has borne."""
_RELAPSE_SECONDS = 600
_LONGEST_PATIENCE = 300
# With no siege, the gate stops insisting at last, whatever the regression says.
_TRIAL_SECONDS = 60


class Capacity:
    """The paper's regression of response time on the requests that reach the server."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_PERIODS)
        self._last = 0.0, math.inf
        self._paced: deque[float] = deque(maxlen=_REMEMBERED_PERIODS)

    def note(self, rate: float, load: float, normal: float, *, queued: bool) -> None:
        """The load lags, so the period before has a share in it."""
        self._paced.append(rate if queued else 0)
        (last_rate, last_load), self._last = self._last, (rate, load)
        higher = max(last_rate, rate)
        if max(load, last_load) <= normal:
            self._samples.append((last_rate, load))
        # Otherwise it is working off a backlog, or is slow for reasons of its own.
        elif load > last_load and higher > 2 * self._borne(normal):
            self._samples.append((higher, load))

    def _borne(self, normal: float) -> float:
        return max((rate for rate, load in self._samples if load <= normal), default=0.0)

    def critical(self, normal: float) -> float:
        """The requests a second at which the response time reaches `normal`."""
        borne = self._borne(normal)
        # A line through calm periods alone is noise, and would reach `normal` anywhere.
        overloads = [rate for rate, load in self._samples if load > normal]
        if max(overloads, default=0) <= borne:
            return borne
        if max(self._paced) >= borne:  # It was calm at that rate only because the rest had to wait.
            return borne
        try:
            slope, intercept = statistics.linear_regression(*zip(*self._samples, strict=True))
        except statistics.StatisticsError:
            return borne
        if slope <= 0:
            return borne
        # Probes give up on a swamped server, which makes the line too flat.
        return max(borne, min((normal - intercept) / slope, min(overloads) / 2, _REACH * borne))


class Patience:
    """How long all must be well. It doubles when trouble returns, so pulses gain less each time."""

    def __init__(self, seconds: float) -> None:
        self._hold = Hold(seconds, _LONGEST_PATIENCE, _RELAPSE_SECONDS)
        self._well_since: float | None = None
        self._troubled = False

    def is_over(self, troubled: bool, well: bool, now: float) -> bool:
        if troubled and not self._troubled:
            self._hold.begin(now)
        if self._troubled and not troubled:
            self._hold.troubled_at = now + self._hold.seconds
        self._troubled = troubled
        if not (troubled and well):
            self._well_since = None
            return False
        if self._well_since is None:
            self._well_since = now
        return now - self._well_since >= self._hold.seconds


@dataclass(frozen=True)
class Period:
    """Rates are in requests a second."""

    load: float
    """The server's response time."""
    normal: float
    served: float
    turned_away: float = 0
    """By the gate."""
    shed: float = 0
    """By the blacklist: the paper's hits. The other two rates are its misses."""
    guarded: bool = False
    has_bans: bool = False
    botnet: bool = False
    queued: bool = False
    """Requests wait at the gate."""


@dataclass(frozen=True)
class Outlook:
    keep_guarding: bool
    rehabilitate: bool
    critical_rate: float


class Relief:
    def __init__(self) -> None:
        self._capacity = Capacity()
        self._bans = Patience(2)
        self._gate = Patience(2)
        self._trial = Patience(_TRIAL_SECONDS)

    def step(self, seen: Period, now: float) -> Outlook:
        self._capacity.note(seen.served, seen.load, seen.normal, queued=seen.queued)
        critical = self._capacity.critical(seen.normal)
        calm = seen.load <= seen.normal

        def bears(extra: float) -> bool:
            return calm and (extra <= seen.served / 10 or seen.served + extra <= critical)

        bears_all = bears(seen.turned_away + seen.shed) or (calm and not seen.shed)
        rehabilitate = self._bans.is_over(seen.has_bans, bears_all, now)
        relieved = self._gate.is_over(seen.guarded, bears(seen.turned_away), now)
        besieged = seen.botnet or seen.queued or seen.turned_away > BOTNET_RATE
        on_trial = self._trial.is_over(seen.guarded, not besieged, now)
        return Outlook(seen.guarded and not (relieved or on_trial), rehabilitate, critical)
