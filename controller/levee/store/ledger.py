"""The block and allow lists on disk, with the source, reason and expiry of each entry.

The ledger is the only full copy that the controller keeps, so its memory does not grow with the
lists. Prefixes are packed as in `levee.addresses.packing`, and a list is named after its P4 table.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from levee.addresses import packing, prefixes
from levee.addresses.packing import EVERYTHING, Run
from levee.errors import LeveeError
from levee.store import schema
from levee.store.schema import LISTS as LISTS
from levee.store.schema import VERDICTS

OPERATOR = "operator"
RECOVERED = "switch"
LOGIN = "login"
FEED = "feed:"
IMPORT = "import:"
LONGEST_REASON = 200

_REPLACE = "move it aside and run `levee reload`"
_MOST_NAMED = 1000
_LIVE = "(expires IS NULL OR expires > ?)"

T = TypeVar("T")

Edit = Mapping[str, Sequence[bytes]]
"""Packed prefixes by list."""

Expiry = tuple[float, str, bytes]
"""When, which list and which prefix: also a position in the order of expiry."""


class LedgerError(LeveeError):
    pass


@dataclass(frozen=True)
class Grounds:
    reason: str
    source: str
    created: float
    expires: float | None = None


@dataclass(frozen=True)
class Ruling:
    verdict: str
    prefix: prefixes.Prefix
    grounds: Grounds


def by_list(verdict: str, packed: Sequence[bytes]) -> dict[str, list[bytes]]:
    edit: dict[str, list[bytes]] = {}
    for prefix in dict.fromkeys(packed):
        edit.setdefault(f"{verdict}{prefixes.version(prefix)}", []).append(prefix)
    return edit


def check_room(totals: Mapping[str, int], capacity: Mapping[str, int]) -> None:
    for name, total in totals.items():
        if total > capacity[name]:
            raise LeveeError(
                f"the switch's {name} table holds {capacity[name]:,} prefixes and this "
                f"would make {total:,}; nothing changed. Remove some, or list wider ones"
            )


def _among(packed: Sequence[bytes]) -> str:
    return f"prefix IN ({','.join('?' * len(packed))})"


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._worded():
            self._db = sqlite3.connect(path)
            try:
                if not schema.upgrade(self._db):
                    raise LedgerError(f"{path} was written by a newer Levee; upgrade this one")
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    def verify(self) -> None:
        with self._worded():
            (finding,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if finding != "ok":
            raise LedgerError(f"the ledger {self._path} is damaged; {_REPLACE}")

    def use(self, work: Callable[[sqlite3.Connection], T], draft: Path | None = None) -> T:
        """One transaction, for the modules that keep sanctions and imports here."""
        with self._worded():
            if draft:
                self._db.execute("ATTACH ? AS draft", (bytes(draft),))
            try:
                with self._db:
                    return work(self._db)
            finally:
                if draft:
                    self._db.execute("DETACH draft")

    def must_adopt(self) -> bool:
        """A new ledger may replace a lost one, so it first takes over what the switches enforce."""
        with self._worded():
            return self._db.execute("SELECT 1 FROM adopting").fetchone() is not None

    def finish_adopting(self) -> None:
        with self._worded(), self._db:
            self._db.execute("DELETE FROM adopting")

    def add(self, edit: Edit, grounds: Grounds, capacity: Mapping[str, int]) -> None:
        """Store all the entries or none. A source that lists a prefix again renews it."""
        why = (grounds.reason, grounds.source, grounds.created, grounds.expires)
        with self._worded(), self._db:
            self._db.executemany(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "reason = excluded.reason, created = excluded.created, expires = excluded.expires",
                ((name, prefix, *why) for name in edit for prefix in sorted(edit[name])),
            )
            if grounds.source == OPERATOR:
                self._delete(edit, f"source = '{RECOVERED}'")
            totals = self.totals()
            check_room({name: totals[name] for name in edit}, capacity)

    def remove(self, edit: Edit) -> int:
        """From every source but the feeds, which would only list them again."""
        with self._worded(), self._db:
            return self._delete(edit, f"source NOT GLOB '{FEED}*'")

    def _delete(self, edit: Edit, condition: str) -> int:
        """Returns how many of the prefixes had such an entry."""
        count = 0
        for name, packed in edit.items():
            for start in range(0, len(packed), _MOST_NAMED):
                some = packed[start : start + _MOST_NAMED]
                query = f"DELETE FROM entries WHERE list = ? AND {_among(some)} AND {condition}"
                count += len(set(self._db.execute(f"{query} RETURNING prefix", (name, *some))))
        return count

    def totals(self) -> dict[str, int]:
        with self._worded():
            return dict(self._db.execute("SELECT list, total FROM totals"))

    def page(self, name: str, after: bytes, size: int, now: float) -> list[bytes]:
        """The next live prefixes of a list, in order."""
        query = (
            f"SELECT DISTINCT prefix FROM entries WHERE list = ? AND {_LIVE} AND prefix > ? "
            "ORDER BY prefix LIMIT ?"
        )
        return sorted(self._prefixes(name, query, now, after, size))

    def live(self, name: str, packed: Sequence[bytes], now: float) -> set[bytes]:
        """Those of up to a few thousand prefixes that are on a list now."""
        query = f"SELECT prefix FROM entries WHERE list = ? AND {_LIVE} AND {_among(packed)}"
        return set(self._prefixes(name, query, now, *packed))

    def _prefixes(self, name: str, query: str, *values: object) -> list[bytes]:
        """As one row, since for each row this thread must win the GIL back from the loop."""
        joining = f"SELECT group_concat(hex(prefix), '') FROM ({query})"
        with self._worded():
            (joined,) = self._db.execute(joining, (name, *values)).fetchone()
        return packing.split(name, bytes.fromhex(joined or ""))

    def scan(
        self, name: str, sources: Sequence[str], now: float, run: Run = EVERYTHING
    ) -> Iterator[Any]:
        """The live rows of these sources, or of all. Between its pages, others may write."""
        among = f"AND source IN ({','.join('?' * len(sources))})" if sources else ""
        query = (
            f"SELECT * FROM entries WHERE list = ? AND {_LIVE} {among} AND prefix <= ? "
            f"AND (prefix, source) > (?, ?) ORDER BY prefix, source LIMIT {_MOST_NAMED}"
        )
        after = run[0], ""
        while True:
            with self._worded():
                rows = self._db.execute(query, (name, now, *sources, run[1], *after)).fetchall()
            yield from rows
            if len(rows) < _MOST_NAMED:
                return
            after = rows[-1][1], rows[-1][3]

    def lapsed(self, after: Expiry, size: int, now: float) -> list[Expiry]:
        query = (
            "SELECT expires, list, prefix FROM entries WHERE expires <= ? "
            "AND (expires, list, prefix) > (?, ?, ?) ORDER BY expires, list, prefix LIMIT ?"
        )
        with self._worded():
            return self._db.execute(query, (now, *after, size)).fetchall()

    def forget(self, lapsed: Sequence[Expiry]) -> None:
        """Delete lapsed entries, unless they were listed again meanwhile."""
        with self._worded(), self._db:
            query = "DELETE FROM entries WHERE expires = ? AND list = ? AND prefix = ?"
            self._db.executemany(query, lapsed)

    def rulings(self, prefix: prefixes.Prefix, now: float) -> list[Ruling]:
        """Every entry that covers a prefix, the deciding one first: allow beats every block."""
        wider = packing.enclosing(prefixes.pack(prefix))
        query = (
            "SELECT prefix, reason, source, created, expires FROM entries "
            f"WHERE list = ? AND {_LIVE} AND {_among(wider)} "
            f"ORDER BY substr(prefix, -1) DESC, source != '{OPERATOR}', source"
        )
        with self._worded():
            return [
                Ruling(verdict, prefixes.unpack(packed), Grounds(*grounds))
                for verdict in VERDICTS
                for packed, *grounds in self._db.execute(
                    query, (f"{verdict}{prefix.version}", now, *wider)
                )
            ]

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                problem = f"is damaged ({error}); {_REPLACE}"
            elif code == sqlite3.SQLITE_BUSY:
                problem = "is locked by another program; close that program"
            else:
                problem = f"cannot be used ({error}); check its disk's free space and permissions"
            raise LedgerError(f"the ledger {self._path} {problem}") from None
