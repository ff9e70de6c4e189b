"""Lengths of time as people type them: 90s, 10m, 1h30m, 7d."""

import re

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) *([smhdw]) *")
_LONGEST = 3650 * _SECONDS["d"]


def parse(text: str) -> float:
    """Seconds in `text`. Raises ValueError with the fix."""
    text = text.strip()
    if not text or _PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 10m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if not 0 < seconds <= _LONGEST:
        raise ValueError(f"{text!r} is out of range; give more than 0s and at most 3650d")
    return seconds
