"""Engines that follow one another. One that is relieved finishes the requests that it has."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from levee.gate import engine
from levee.gate.engine import Engine
from levee.gate.site import Site

_MOST_RELIEVED = 8
"""A WebSocket can keep one for days, and each holds its tables."""


class Shifts:
    def __init__(self, namespace: Path, folder: Path) -> None:
        self._places = namespace, folder
        self._on_duty: list[tuple[Engine, AsyncExitStack]] = []
        self._relieved: list[asyncio.Task[None]] = []

    async def begin(self, sites: Sequence[Site]) -> Engine:
        """It shares its ports with the one before, so that no connection finds the gate shut."""
        stack = AsyncExitStack()
        fresh = await stack.enter_async_context(engine.started(sites, *self._places))
        self._on_duty.append((fresh, stack))
        return fresh

    async def dismiss(self) -> None:
        """The one before takes no more connections."""
        self._relieved = [task for task in self._relieved if not task.done()]
        self._relieved.append(asyncio.create_task(_wind_down(*self._on_duty.pop(0))))
        for task in self._relieved[:-_MOST_RELIEVED]:
            task.cancel()
        await asyncio.sleep(0)  # A task that is cancelled before it begins cleans nothing up.

    async def end(self) -> None:
        """Of those on duty, at once."""
        while self._on_duty:
            await self._on_duty.pop()[1].aclose()

    async def aclose(self) -> None:
        for task in self._relieved:
            task.cancel()
        await asyncio.gather(self.end(), *self._relieved, return_exceptions=True)


async def _wind_down(old: Engine, stack: AsyncExitStack) -> None:
    async with stack:
        await old.wind_down()
