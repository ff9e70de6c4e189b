"""How long a defence keeps its measures up. Pure."""

import math


class Hold:
    """It doubles each time that trouble returns soon, so that pulses gain less and less."""

    __slots__ = ("_least", "_longest", "_relapse_seconds", "seconds", "troubled_at")

    def __init__(self, least: float, longest: float, relapse_seconds: float) -> None:
        self._least, self._longest, self._relapse_seconds = least, longest, relapse_seconds
        self.seconds = least
        self.troubled_at = -math.inf
        """A relapse is counted from here. Its owner moves it on while the trouble lasts."""

    def seconds_from(self, now: float) -> float:
        """What it would be for trouble that began now."""
        is_relapse = now - self.troubled_at < self._relapse_seconds
        return min(2 * self.seconds, self._longest) if is_relapse else self._least

    def begin(self, now: float) -> None:
        self.seconds, self.troubled_at = self.seconds_from(now), now
