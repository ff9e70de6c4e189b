"""What the gate and the other defences tell one another, so that a service may have all. Pure.

Admission cannot tell bots from visitors, and its limit keeps a server so quick that the gate would
suspect nothing. The gate cannot see a full link. So the gate tries a crowd first, and until it
finds bots it refuses only what the server has no room for. Once the server is calm, admission
takes over.

A flood drops the gate's probes until its limit lands, which is no reason to challenge visitors.
"""

import math
from collections.abc import Set

TRIAL_PAUSE_SECONDS = 120
# So that no flood can keep the gate blind for long.
LONGEST_EXCUSE_SECONDS, EXCUSE_PAUSE_SECONDS = 1.5, 10


class Handover:
    def __init__(self) -> None:
        self.crowded: dict[str, set[str]] = {}
        """By service, the addresses of the servers on which admission sees a crowd."""
        self.suspected: set[str] = set()
        """The services whose connections go to the gate for now, out of admission's sight."""
        self._tried_at: dict[str, float] = {}
        self._unmet: dict[str, tuple[float, float]] = {}
        """From and until when each service last had a flood with no limit."""

    def to_try(self, service: str, now: float) -> Set[str]:
        """The servers that the gate should begin to suspect."""
        crowded = self.crowded.get(service, set())
        is_too_soon = now < self._tried_at.get(service, -math.inf) + TRIAL_PAUSE_SECONDS
        if not crowded or is_too_soon or service in self.suspected:
            return set()
        self._tried_at[service] = now
        return crowded

    def found_bots(self, service: str) -> None:
        self._tried_at.pop(service, None)

    def note_flood(self, service: str, now: float, *, is_unmet: bool) -> None:
        since, until = self._unmet.get(service, (-math.inf, -math.inf))
        if not is_unmet:
            self._unmet[service] = since, min(until, now)
        elif now >= since + EXCUSE_PAUSE_SECONDS:
            self._unmet[service] = now, now + LONGEST_EXCUSE_SECONDS

    def excuses(self, service: str, sent_at: float) -> bool:
        """Whether a flood explains why a probe was slow."""
        return service in self._unmet and sent_at < self._unmet[service][1]
