"""Structured concurrency without exception groups, and long work that leaves room for others."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


async def race(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run jobs until the first ends, cancel the rest, and raise what it raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


async def in_turns(items: Sequence[T], size: int) -> AsyncIterator[Sequence[T]]:
    """Slices of this size. Other tasks run in between."""
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]
