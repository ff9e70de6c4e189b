"""Decides when one switch's lists are compared with the ledger, and says how that went."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from levee.errors import LeveeError
from levee.p4runtime.session import LinkError, RefusedError
from levee.store.handle import Lists
from levee.store.ledger import Edit, LedgerError
from levee.switch.list_sync import ListSync

_LEDGER_RETRY_SECONDS = 15

log = logging.getLogger(__name__)


class ListKeeper:
    def __init__(
        self, switch: str, lists: Lists, adopted: Callable[[Edit], Awaitable[None]]
    ) -> None:
        """`adopted` hears what a new ledger took over from the switch."""
        self.state = "loading"
        self._switch, self._lists, self._adopted = switch, lists, adopted
        self._due = asyncio.Event()

    def check(self) -> None:
        self._due.set()

    async def run(self, sync: ListSync, tried: Callable[[], None]) -> None:
        """Until the link fails. Calls `tried` after each comparison, however it went."""
        patience = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._due.wait()
            self._due.clear()
            patience = None
            try:
                await self._compare(sync)
            except LedgerError:  # It may only have been locked.
                self.state, patience = "kept as found", _LEDGER_RETRY_SECONDS
            except LeveeError as error:
                if isinstance(error, LinkError) and not isinstance(error, RefusedError):
                    raise
                self.state = f"incomplete: {error}"
                log.error("switch %s: its lists are %s", self._switch, self.state)
            tried()

    async def _compare(self, sync: ListSync) -> None:
        adopt = await self._lists.must_adopt()
        adopted = await sync.reconcile(adopt)
        self.state = "in step"
        if adopt:
            await self._adopted(adopted)
