"""Keeps Levee from locking out the people who run the machine that it protects.

Their addresses go on the allow list, which beats every block, under a source of their own.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from levee import config, ssh_sessions
from levee.addresses import packing, prefixes
from levee.addresses.packing import Cover
from levee.errors import LeveeError
from levee.sanctions.arbiter import Arbiter
from levee.ssh_sessions import Found
from levee.store import ledger
from levee.store.handle import Lists
from levee.store.ledger import LOGIN, OPERATOR, Edit, Grounds

# Long enough to come back after a holiday from an address that a feed has listed meanwhile.
LASTS_SECONDS = 30 * 86400

_RENEWAL_SECONDS = 3600
_LOOK_SECONDS = 2
_BLOCKS = "('blocked4', 'blocked6')"
_LOGINS = f"list IN ('allowed4', 'allowed6') AND source = '{LOGIN}'"

log = logging.getLogger(__name__)


class Logins:
    def __init__(
        self,
        settings: Callable[[], config.Config],
        lists: Lists,
        arbiter: Arbiter,
        offer: Callable[[Edit], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._lists = lists
        self._arbiter = arbiter
        self._offer = offer
        self._starters: Found | None = None
        self._present: Found = {}
        self._spared: set[bytes] = set()
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await self.spare()

    async def spare(self) -> None:
        """Returns once those who are here now are allowed, unless one was blocked by name."""
        async with self._turn:
            self._present = await self._look()
            wanted = set(self._present)
            with suppress(LeveeError):  # With a failing ledger, the arbiter still spares them.
                if wanted:
                    wanted -= await self._lists.query(partial(_blocked_by_name, list(wanted)))
                    await self._allow(wanted)
            if wanted != self._spared:
                self._spared = wanted
                self._arbiter.spare(LOGIN, list(map(prefixes.unpack, wanted)))

    async def refuse_to_cut(self, packed: Sequence[bytes]) -> None:
        await self.spare()
        if named := self._spared.intersection(packed):
            address = min(named)
            raise LeveeError(
                f"{packing.show(address)} {self._present[address]}, and this would lock it out; "
                "nothing changed. --force blocks it all the same"
            )

    async def give_up(self, packed: Sequence[bytes]) -> dict[str, list[bytes]]:
        """Takes out the entries of these very addresses, which are now blocked by name."""
        async with self._turn:
            named = list((await self._lists.query(_listed)).intersection(packed))
            if not named:
                return {}
            await self._lists.transact(partial(_forget, named))
            self._lists.note_change(edit := ledger.by_list("allowed", named))
            return edit

    async def within(self, packed: Sequence[bytes]) -> list[str]:
        """The addresses that a block of these prefixes does not reach."""
        if not (listed := sorted(await self._lists.query(_listed))):
            return []
        return list(map(packing.show, filter(Cover(packed).touches, listed)))

    async def _look(self) -> Found:
        switch = self._settings().switch
        if not (isinstance(switch, config.BuiltInSwitch) and switch.protects_host):
            return {}
        if self._starters is None:
            self._starters = ssh_sessions.starters()
        return self._starters | await asyncio.to_thread(ssh_sessions.logged_in)

    async def _allow(self, wanted: set[bytes]) -> None:
        for address in wanted:
            now, expires = time.time(), await self._lists.query(partial(_expiry, address))
            if expires < now + LASTS_SECONDS - _RENEWAL_SECONDS:
                reason = f"{self._present[address]}, so nothing blocks it automatically"
                edit = ledger.by_list("allowed", [address])
                await self._lists.add(edit, Grounds(reason, LOGIN, now, now + LASTS_SECONDS))
                await self._offer(edit)
                if not expires:
                    log.info("%s %s", packing.show(address), reason)


def _listed(db: sqlite3.Connection) -> set[bytes]:
    return {prefix for (prefix,) in db.execute(f"SELECT prefix FROM entries WHERE {_LOGINS}")}


def _expiry(address: bytes, db: sqlite3.Connection) -> float:
    query = f"SELECT total(expires) FROM entries WHERE {_LOGINS} AND prefix = ?"
    return float(db.execute(query, (address,)).fetchone()[0])


def _blocked_by_name(packed: Sequence[bytes], db: sqlite3.Connection) -> set[bytes]:
    query = f"SELECT 1 FROM entries WHERE list IN {_BLOCKS} AND prefix = ? AND source = ?"
    return {each for each in packed if db.execute(query, (each, OPERATOR)).fetchone()}


def _forget(packed: Sequence[bytes], db: sqlite3.Connection) -> None:
    db.executemany(f"DELETE FROM entries WHERE {_LOGINS} AND prefix = ?", zip(packed))
