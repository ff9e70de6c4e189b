"""The clock that all switches share, and the cookie keys that rotate on it."""

import secrets
import time
from typing import NamedTuple

from levee.state_dir import StateDir

ROTATION_MS = 600_000
# Time for every switch to receive a key before the first cookie is made with it.
NOTICE_MS = 10_000


class Clock:
    """Milliseconds since 1970 at the start, then immune to steps of the wall clock."""

    def __init__(self) -> None:
        self._offset = (time.time_ns() - time.monotonic_ns()) // 1_000_000

    def now(self) -> int:
        return time.monotonic_ns() // 1_000_000 + self._offset

    def catch_up(self, timestamp: int) -> None:
        self._offset += max(0, timestamp - self.now())


class Keys(NamedTuple):
    """The parameters of the action `set_keys`."""

    old_0: int
    old_1: int
    new_0: int
    new_1: int
    changeover: int

    def __repr__(self) -> str:
        return f"Keys(changeover={self.changeover})"

    def rotated(self, now: int) -> "Keys":
        return Keys(self.new_0, self.new_1, _random(), _random(), now + NOTICE_MS)


class KeyRing:
    def __init__(self, state: StateDir, now: int) -> None:
        self._state = state
        saved = state.recall("keys")
        self._settled = saved.keys() == set(Keys._fields) and all(
            0 < value < 2**64 for value in saved.values()
        )
        self.keys = (
            Keys(**saved)
            if self._settled
            else Keys(_random(), _random(), _random(), _random(), now)
        )

    def meet(self, held: Keys | None) -> None:
        """Keep a switch's keys if ours are older or just made up: its cookies are in flight."""
        if held and all(held[:4]) and (not self._settled or held.changeover > self.keys.changeover):
            self._keep(held)
        elif not self._settled:
            self._keep(self.keys)

    def follow(self, held: Keys) -> None:
        """Those of the controller that is in charge."""
        if all(held[:4]) and held != self.keys:
            self._keep(held)

    def rotate_if_due(self, now: int) -> None:
        if now - self.keys.changeover >= ROTATION_MS:
            self._keep(self.keys.rotated(now))

    def _keep(self, keys: Keys) -> None:
        self.keys, self._settled = keys, True
        self._state.remember("keys", keys._asdict())


def new_salt() -> int:
    return _random()


def _random() -> int:
    """64 bits, never zero: zero is how a switch shows that it has no key."""
    return 1 + secrets.randbelow(2**64 - 1)
