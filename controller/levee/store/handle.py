"""The controller's handle on the ledger: one worker thread, so the disk never stalls the loop."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from levee.addresses.packing import Cover
from levee.p4runtime.session import BATCH
from levee.store.ledger import LISTS, Edit, Expiry, Grounds, Ledger, LedgerError

T = TypeVar("T")

_EARLIEST: Expiry = (0, "", b"")

log = logging.getLogger(__name__)


class Lists:
    def __init__(self, path: Path, capacity: Mapping[str, int]) -> None:
        self.totals = dict.fromkeys(LISTS, 0)
        self.problem: str | None = None
        """Why the ledger last failed; cleared by the next change that succeeds."""
        self.capacity = capacity
        self.replacing = asyncio.Lock()
        """Held while an import or a feed changes, so that each is checked against the capacity."""
        self._path = path
        self._ledger: Ledger | None = None
        self._worker = ThreadPoolExecutor(1, "ledger")
        self._swept = _EARLIEST
        """Up to here the lapsed entries are off the switches, but could not be deleted."""
        self._is_closed = False
        self._allowed = Cover(())
        self._allowed_is_stale = True
        self._reading_allowed = asyncio.Lock()

    async def open(self) -> None:
        """Also reopens, to pick up a file that was repaired or moved aside."""
        await self._in_worker(self._close)
        with suppress(LedgerError):
            await self._change(lambda ledger: None)
        self.note_change(LISTS)

    async def must_adopt(self) -> bool:
        return await self._use(Ledger.must_adopt)

    async def finish_adopting(self) -> None:
        await self._change(Ledger.finish_adopting)

    async def close(self) -> None:
        self._is_closed = True
        await self._in_worker(self._close)
        self._worker.shutdown()

    async def add(self, edit: Edit, grounds: Grounds) -> None:
        await self._change(lambda ledger: ledger.add(edit, grounds, self.capacity))
        self.note_change(edit)

    async def remove(self, edit: Edit) -> int:
        removed = await self._change(lambda ledger: ledger.remove(edit))
        self.note_change(edit)
        return removed

    def note_change(self, names: Iterable[str]) -> None:
        self._allowed_is_stale |= any(name.startswith("allowed") for name in names)

    async def allowed(self) -> Cover:
        """As last read, if the ledger fails: the switch exempts these sources in any case."""

        def read(ledger: Ledger) -> None:
            names = ("allowed4", "allowed6")
            listed = (p for name in names for p in ledger.page(name, b"", -1, time.time()))
            self._allowed = Cover(listed)

        async with self._reading_allowed:
            if self._allowed_is_stale:
                self._allowed_is_stale = False
                try:
                    await asyncio.shield(self._use(read))
                except LedgerError:
                    self._allowed_is_stale = True
        return self._allowed

    async def query(self, work: Callable[[sqlite3.Connection], T], draft: Path | None = None) -> T:
        return await self._use(lambda ledger: ledger.use(work, draft))

    async def transact(
        self, work: Callable[[sqlite3.Connection], T], draft: Path | None = None
    ) -> T:
        return await self._change(lambda ledger: ledger.use(work, draft))

    async def page(self, name: str, after: bytes) -> list[bytes]:
        return await self._use(lambda ledger: ledger.page(name, after, BATCH, time.time()))

    async def live(self, name: str, packed: Sequence[bytes]) -> set[bytes]:
        return await self._use(lambda ledger: ledger.live(name, packed, time.time()))

    async def sweep(self) -> Edit:
        """The next batch of lapsed entries. They lapse even if the disk is too full to say so."""
        lapsed = await self._use(lambda ledger: ledger.lapsed(self._swept, BATCH, time.time()))
        edit: dict[str, list[bytes]] = {}
        for _, name, prefix in lapsed:
            edit.setdefault(name, []).append(prefix)
        if lapsed:
            self._swept = lapsed[-1]
            self.note_change(edit)
            with suppress(LedgerError):
                await self._change(lambda ledger: ledger.forget(lapsed))
        return edit

    async def _change(self, work: Callable[[Ledger], T]) -> T:
        result, self.totals = await self._use(lambda ledger: (work(ledger), ledger.totals()))
        self.problem, self._swept = None, _EARLIEST
        return result

    async def _use(self, work: Callable[[Ledger], T]) -> T:
        def with_ledger() -> T:
            self._ledger = self._ledger or Ledger(self._path)
            return work(self._ledger)

        if self._is_closed:
            raise LedgerError("the controller is ending")
        try:
            return await self._in_worker(with_ledger)
        except LedgerError as error:
            if self.problem != str(error):
                self.problem = str(error)
                log.error("%s. Protection stays on, with the lists that the switch has", error)
            raise

    async def _in_worker(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, work)

    def _close(self) -> None:
        if self._ledger is not None:
            self._ledger.close()
            self._ledger = None
