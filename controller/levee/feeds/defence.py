"""The feeds' part in `levee run`."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from levee.control_server import Tell
from levee.defence import Defence, Post, Report
from levee.errors import LeveeError
from levee.feeds.follower import Follower
from levee.feeds.replacing import Replacer
from levee.p4runtime.session import LinkError
from levee.store import sources
from levee.store.ledger import FEED, LedgerError
from levee.tasks import race
from levee.text import moment

_AT_ONCE = 4
_RETRY_SECONDS = 5

log = logging.getLogger(__name__)


class Feeds:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._followers: dict[str, Follower] = {}
        fetching = asyncio.Semaphore(_AT_ONCE)
        for feed in post.config().feed:
            name = sources.unused_name(FEED + feed.title, self._followers)
            self._followers[name] = Follower(name, feed, post, fetching)

    async def run(self) -> None:
        await race(self._drop_others(), *(each.run() for each in self._followers.values()))

    def report(self) -> Report:
        problems, warnings, details = [], [], {}
        for name, follower in self._followers.items():
            source = follower.source
            if not follower.tried.is_set() and not source.loaded:
                problems.append(f"{name} is being loaded")
            if follower.trouble:
                warnings.append(follower.trouble)
            elif count := source.details.get("unreadable"):
                warnings.append(
                    f"{name}: unreadable lines: {count:,}; {source.details['faults'][0]}"
                )
            details[name.removeprefix(FEED)] = {
                "origin": source.origin,
                "entries": source.details.get("entries", 0),
                "loaded": source.loaded and moment(source.loaded),
                "notes": source.details.get("notes", []),
                "error": follower.trouble,
            }
        return Report(problems=problems, warnings=warnings, details=details)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        """`levee refresh`."""
        names = [FEED + name.removeprefix(FEED) for name in request["names"]]
        if not self._followers:
            raise LeveeError("the config has no [[feed]]")
        if unknown := [name for name in names if name not in self._followers]:
            raise LeveeError(f"there is no {unknown[0]}; choose from {', '.join(self._followers)}")
        told, failures = [], []
        for name in names or self._followers:
            try:
                told.append(await self._followers[name].refresh())
            except LeveeError as error:
                failures.append(str(error))
        if failures:
            raise LeveeError("\n".join(failures + told))
        return told

    async def _drop_others(self) -> None:
        """Only after the configured feeds have loaded, so that a renamed one leaves no gap."""
        lists = self._post.lists
        for follower in self._followers.values():
            await follower.tried.wait()
        while True:
            with suppress(LedgerError, LinkError):
                for name, source in (await lists.query(sources.every)).items():
                    if name.startswith(FEED) and name not in self._followers:
                        async with lists.replacing:
                            await Replacer(lists, self._post.stewards).replace(source, None)
                        log.info("%s is no longer configured, so its entries are gone", name)
                        for follower in self._followers.values():
                            follower.retry_now()  # It may have lacked the room.
                await asyncio.Future()
            await asyncio.sleep(_RETRY_SECONDS)


def make(post: Post) -> Defence:
    return Feeds(post)
