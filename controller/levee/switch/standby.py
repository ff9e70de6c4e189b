"""Two controllers for the same switches: when one takes over, and what it takes with it."""

import asyncio
import hashlib
import logging
import socket
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from levee.p4runtime.session import Session
from levee.state_dir import StateDir
from levee.store.handle import Lists
from levee.store.ledger import LedgerError
from levee.switch import list_marks

STANDING_BY = "another controller is primary, and this one stands by"
SILENCE_SECONDS = 10
# A primary cannot set the clock while it loads a pipeline.
LOADING_SECONDS = 300

_COPY_SECONDS = 2
_COPY_SHARE = 0.1

log = logging.getLogger(__name__)


class Pulse:
    """The primary sets the switch's clock every second.

    A switch may hold the connection of a machine that has died for hours, but the clock stops.
    """

    def __init__(self, now: float) -> None:
        self.has_beaten = False
        self._clock: object = None
        self._changed_at = now

    def feel(self, clock: tuple[int, ...], now: float) -> float:
        """Returns for how long it has stood still."""
        if clock != self._clock:
            self.has_beaten |= self._clock is not None
            self._clock, self._changed_at = clock, now
        return now - self._changed_at


class Succession:
    """Decides whose lists are the true ones: the ledger's, or those that a switch holds."""

    def __init__(self, state: StateDir, lists: Lists) -> None:
        self.is_following = False
        """Another controller was the last to be in charge."""
        self.writer = hashlib.sha256(
            socket.gethostname().encode() + bytes(state.path.resolve())
        ).hexdigest()[:12]
        self._lists = lists
        self._keepsake = state.path / "ledger-before-standby.db"
        self._has_inherited = False
        self._turn = asyncio.Lock()
        self._copy_due = 0.0

    async def follow(self, session: Session, is_at_work: Callable[[], Awaitable[bool]]) -> bool:
        """Keeps a copy, for the day when the switch has restarted too. True if the copy changed."""
        self.is_following, self._has_inherited = True, False
        if (began := time.monotonic()) < self._copy_due:
            return False
        has_changed = False
        async with self._turn:
            read_at, marks = time.time(), await list_marks.read(session)
            if await is_at_work():  # `levee stop` takes the services off first, then the lists.
                with suppress(LedgerError):
                    has_changed = await self._copy(marks, read_at)
        self._copy_due = began + max(_COPY_SECONDS, (time.monotonic() - began) / _COPY_SHARE)
        return has_changed

    def lose_sight(self) -> None:
        """While no switch is in reach, another controller may come and go."""
        self._has_inherited = False

    async def inherit(self, session: Session, was_at_work: bool) -> None:
        """Only from the first switch that is taken over: one that joins later may be stale."""
        async with self._turn:
            if was_at_work and not self._has_inherited:
                read_at, marks = time.time(), await list_marks.read(session)
                if self.is_following or list_marks.has_other_writer(marks, self.writer):
                    with suppress(LedgerError):
                        await self._copy(marks, read_at)
                        log.info("took over the lists of the last controller")
            self.is_following, self._has_inherited = False, True

    async def _copy(self, marks: list_marks.Marks, read_at: float) -> bool:
        """Two controllers that were started in the wrong order must not lose the good lists."""

        def keep(db: sqlite3.Connection) -> None:
            with closing(sqlite3.connect(self._keepsake)) as kept:
                db.backup(kept)

        if not self._keepsake.exists():
            await self._lists.query(keep)
        return await list_marks.copy(marks, self._lists, read_at)
