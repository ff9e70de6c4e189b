"""Keeps one feed's entries fresh."""

import asyncio
import hashlib
import json
import logging
import sys
import time
from contextlib import suppress
from typing import Any

from levee.defence import Post
from levee.errors import LeveeError
from levee.feeds import draft
from levee.feeds.aside import own_networks
from levee.feeds.replacing import Replacer
from levee.feeds.settings import Feed
from levee.p4runtime.session import LinkError
from levee.store import sources
from levee.store.ledger import LedgerError
from levee.store.sources import Source

_LOOK_SECONDS = 0.5
_FIRST_RETRY_SECONDS = 15

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, name: str, feed: Feed, post: Post, fetching: asyncio.Semaphore) -> None:
        self.source = Source(name, feed.origin)
        self.trouble: str | None = None
        self.tried = asyncio.Event()
        """Set once the list is as the config says, or an attempt at that has failed."""
        self._feed, self._post, self._fetching = feed, post, fetching
        self._turn = asyncio.Lock()
        self._failures = 0
        self._failed: tuple[object, float] = None, 0
        """What the last failed attempt was for, and when to make it again."""

    async def run(self) -> None:
        while True:
            with suppress(LedgerError):
                async with self._turn:
                    await self._recall()
                if self._is_due():
                    with suppress(LeveeError):  # Logged, and shown in status.
                        await self.refresh()
            self.tried.set()
            await asyncio.sleep(_LOOK_SECONDS)

    def retry_now(self) -> None:
        self._failed = None, 0

    async def refresh(self) -> str:
        """Returns what has changed."""
        async with self._turn:
            marks = self._marks()
            try:
                told = await self._refresh(marks)
            except LeveeError as error:
                wait = min(self._feed.refresh, _FIRST_RETRY_SECONDS << min(self._failures, 16))
                self._failures, self._failed = self._failures + 1, (marks, time.monotonic() + wait)
                kept = "the old list stays" if self.source.loaded else "it has no entries yet"
                trouble = f"{self.source.name}: {'; '.join(str(error).splitlines()[:3])}"
                trouble += "" if isinstance(error, LinkError) else f"; {kept}"
                if trouble != self.trouble:
                    log.error("%s", trouble)
                self.trouble = trouble
                raise LeveeError(trouble) from None
            self._failures, self.trouble = 0, None
            self.retry_now()
            return told

    async def _recall(self) -> None:
        """From the ledger each time, since a reload may have brought a new one."""
        saved, name = await self._post.lists.query(sources.every), self.source.name
        self.source = saved.get(name, Source(name, self._feed.origin))

    def _is_due(self) -> bool:
        marks, details = self._marks(), self.source.details
        if marks == self._failed[0]:
            return time.monotonic() >= self._failed[1]
        if self.trouble or any(details.get(name) != mark for name, mark in marks.items()):
            return True
        return (
            bool(self._feed.url) and not 0 <= time.time() - details["checked"] < self._feed.refresh
        )

    def _marks(self) -> dict[str, str]:
        """Unless both are as they were, the list must be read again."""
        feed, stamp = self._feed, ""
        if feed.file:
            with suppress(OSError):
                found = feed.file.stat()
                stamp = f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
        settings = repr((feed.url, feed.file, self._own())).encode()
        return {"settings": hashlib.sha256(settings).hexdigest(), "stamp": stamp}

    def _own(self) -> list[str] | None:
        services = self._post.config().service
        return None if self._feed.keep_local else own_networks(each.address for each in services)

    async def _refresh(self, marks: dict[str, str]) -> str:
        await self._recall()
        lists, old = self._post.lists, self.source
        before = old.details if old.details.get("settings") == marks["settings"] else {}
        with draft.place(self._post.state) as path:
            async with self._fetching:
                details = await self._fetch(draft=str(path), before=before)
            details_now = (details or before) | marks | {"checked": time.time()}
            source = Source(old.name, self._feed.origin, old.loaded, details_now)
            if details is None:
                await lists.transact(lambda db: sources.save(db, source))
                return f"{source.name} has not changed"
            async with lists.replacing:
                outcome = await Replacer(lists, self._post.stewards).replace(source, path)
        await self._recall()
        told = (
            f"{source.name} has {details['entries']:,} prefixes: "
            f"{outcome.added:,} added, {outcome.removed:,} removed"
        )
        told = "\n  ".join([told, *details["notes"], *details["faults"]])
        if outcome.added or outcome.removed or not old.loaded:
            log.info("%s", told)
        return told

    async def _fetch(self, **more: object) -> dict[str, Any] | None:
        feed, pipe = self._feed, asyncio.subprocess.PIPE
        job: dict[str, object] = {
            "url": feed.url,
            "file": feed.file and str(feed.file),
            "own": self._own(),
            **more,
        }
        job |= {"capacity": self._post.lists.capacity, "timeout": feed.timeout}
        command = sys.executable, "-Pm", "levee.feeds.fetch"
        try:
            child = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise LeveeError(f"cannot start its reader: {error.strerror}") from None
        try:
            async with asyncio.timeout(feed.timeout):
                said, errors = await child.communicate(json.dumps(job).encode())
        except TimeoutError:
            raise LeveeError(f"not read within its timeout of {feed.timeout:g} s") from None
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise LeveeError(f"its reader ended with status {child.returncode} {last}")
        answer = json.loads(said)
        if "error" in answer:
            raise LeveeError(answer["error"])
        details: dict[str, Any] | None = answer["details"]
        return details
