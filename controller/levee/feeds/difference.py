"""Compares a draft with one source's entries, and writes the difference, a page at a time.

Each page is a short transaction that runs within SQLite, so commands get their turn in between.
"""

import sqlite3
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from levee.store.handle import Lists
from levee.store.schema import LISTS

PAGE = 5000

_IN_PAGE = "list = :list AND prefix > :after AND prefix <= :last"
_HELD = "SELECT 1 FROM entries e WHERE e.list = w.list AND e.prefix = w.prefix"
_OURS = f"{_HELD} AND e.source = :source"
_SAME = f"{_OURS} AND e.reason = w.reason AND e.expires IS w.expires"
_WANTED = "SELECT 1 FROM draft.wanted d WHERE d.list = w.list AND d.prefix = w.prefix"
_JOINED = "coalesce(group_concat(hex(prefix), ''), '')"


@dataclass(frozen=True)
class Page:
    name: str
    after: bytes
    last: bytes
    entries: int
    """How many the source gains or loses here."""
    places: int
    """How many of those no other source has, so that the switch must follow."""


class Difference:
    def __init__(
        self, lists: Lists, source: str, draft: Path | None, now: float, since: float = 0
    ) -> None:
        """Without a draft, all that the source has listed `since` is to go."""
        self._lists, self._draft = lists, draft
        self._values = {"source": source, "now": now, "since": since}
        unwanted = f"NOT EXISTS ({_WANTED})" if draft else "created >= :since"
        self._stale = f"entries AS w WHERE {_IN_PAGE} AND source = :source AND {unwanted}"

    async def gains(self) -> AsyncIterator[Page]:
        """The pages with new entries, or with a changed reason or expiry."""
        if self._draft:
            rows = f"draft.wanted w WHERE {_IN_PAGE} AND NOT EXISTS ({_SAME})"
            counts = f"sum(NOT EXISTS ({_OURS})), sum(NOT EXISTS ({_HELD}))"
            async for page in self._pages("draft.wanted", f"SELECT {counts} FROM {rows}"):
                yield page

    def losses(self) -> AsyncIterator[Page]:
        counts = f"count(*), sum(NOT EXISTS ({_HELD} AND e.source != :source))"
        return self._pages("entries", f"SELECT {counts} FROM {self._stale}")

    async def gain(self, page: Page) -> bytes:
        """Returns the prefixes that the switch lacks, joined."""
        live = f"{_HELD} AND (e.expires IS NULL OR e.expires > :now)"
        return await self._write(
            page,
            f"SELECT {_JOINED} FROM draft.wanted w WHERE {_IN_PAGE} AND NOT EXISTS ({live})",
            "INSERT INTO entries SELECT list, prefix, reason, :source, :now, expires "
            f"FROM draft.wanted WHERE {_IN_PAGE} ON CONFLICT DO UPDATE "
            "SET reason = excluded.reason, expires = excluded.expires "
            "WHERE reason != excluded.reason OR expires IS NOT excluded.expires",
        )

    async def lose(self, page: Page) -> bytes:
        """Returns the prefixes that no source may list any more, joined."""
        others = f"{_HELD} AND e.source != :source AND e.expires IS NULL"
        return await self._write(
            page,
            f"SELECT {_JOINED} FROM {self._stale} AND NOT EXISTS ({others})",
            f"DELETE FROM {self._stale}",
        )

    async def _pages(self, table: str, counting: str) -> AsyncIterator[Page]:
        reaching = (
            f"SELECT max(prefix) FROM (SELECT prefix FROM {table} "
            f"WHERE list = :list AND prefix > :after ORDER BY prefix LIMIT {PAGE})"
        )
        for name in LISTS:
            after = b""
            while last := (await self._ask(reaching, list=name, after=after))[0]:
                entries, places = await self._ask(counting, list=name, after=after, last=last)
                if places is not None:
                    yield Page(name, after, last, entries, places)
                after = last

    async def _ask(self, query: str, **values: object) -> Any:
        bound = self._values | values
        return await self._lists.query(lambda db: db.execute(query, bound).fetchone(), self._draft)

    async def _write(self, page: Page, query: str, change: str) -> bytes:
        bound = self._values | {"list": page.name, "after": page.after, "last": page.last}

        def work(db: sqlite3.Connection) -> bytes:
            (joined,) = db.execute(query, bound).fetchone()
            db.execute(change, bound)
            return bytes.fromhex(joined)

        try:
            return await self._lists.transact(work, self._draft)
        finally:
            self._lists.note_change([page.name])
