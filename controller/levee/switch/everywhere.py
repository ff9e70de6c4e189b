"""Does one thing on all switches at once, and words what failed."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from levee.errors import LeveeError
from levee.p4runtime.session import LinkError
from levee.switch.steward import Steward


async def on_every_switch(
    stewards: Sequence[Steward], done: str, work: Callable[[Steward], Awaitable[None]]
) -> None:
    """`done` says what holds even where `work` fails."""

    async def attempt(steward: Steward) -> str:
        try:
            await steward.settled.wait()
            await work(steward)
        except LeveeError as error:
            return f"{done}, but not yet in force on switch {steward.site.name}: {error}"
        return ""

    if failures := list(filter(None, await asyncio.gather(*map(attempt, stewards)))):
        raise LinkError("\n".join(failures))
