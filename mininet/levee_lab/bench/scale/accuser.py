"""`levee`, with a defence that bans whichever sources it is told to, in admission's place."""

import asyncio
import runpy
import sys
import time
from ipaddress import IPv4Network
from typing import Any

from levee.control_server import Tell
from levee.defence import Post, Report
from levee.intents import Ban, Impose

NAME = "admission"

_AT_ONCE = 1000
_TICK_SECONDS = 0.005


class Accuser:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._stall = 0.0

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS)
            self._stall = max(self._stall, time.monotonic() - began - _TICK_SECONDS)

    def report(self) -> Report:
        return Report()

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        """Also gives the longest that a task has waited for its turn since the last request."""
        arbiter, refused = self._post.arbiter, 0
        sources = range(*request.get("sources", (0,)))
        for start in range(0, len(sources), _AT_ONCE):
            bans = (Ban("web", IPv4Network(each)) for each in sources[start : start + _AT_ONCE])
            intents = [Impose(each, request["seconds"], "a bot", {"pps": 9}) for each in bans]
            refused += len(await arbiter.submit(NAME, intents))
        stall, self._stall = self._stall, 0
        return {"refused": refused, "held": len(arbiter.book.held), "stall": stall}


make = Accuser

if __name__ == "__main__":
    sys.modules["levee.crowds.defence"] = sys.modules[__name__]
    runpy.run_module("levee", run_name="__main__")
