"""The block and allow lists on disk, with the reason and expiry of each entry.

The ledger is the only full copy that the controller keeps, so its memory does not grow with the
lists. Prefixes are packed as in `levee.prefixes`, and a list is named after its P4 table.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from levee import prefixes
from levee.errors import LeveeError

# Allow lists come first wherever order matters, so that a block never catches an allowed source.
VERDICTS = ("allowed", "blocked")
LISTS = tuple(f"{verdict}{version}" for verdict in VERDICTS for version in (4, 6))

_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    list TEXT NOT NULL, prefix BLOB NOT NULL, reason TEXT NOT NULL, source TEXT NOT NULL,
    created REAL NOT NULL, expires REAL, PRIMARY KEY (list, prefix)
) WITHOUT ROWID;
CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL;
CREATE TABLE totals (list TEXT PRIMARY KEY, total INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO totals VALUES {", ".join(f"('{name}', 0)" for name in LISTS)};
CREATE TRIGGER count_in AFTER INSERT ON entries
    BEGIN UPDATE totals SET total = total + 1 WHERE list = new.list; END;
CREATE TRIGGER count_out AFTER DELETE ON entries
    BEGIN UPDATE totals SET total = total - 1 WHERE list = old.list; END;
CREATE TABLE adopting AS SELECT 1 AS pending;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_REPLACE = "move it aside and run `levee reload`"
_LIVE = "(expires IS NULL OR expires > ?)"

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


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._worded():
            self._db = sqlite3.connect(path)
            try:
                version = self._db.execute("PRAGMA user_version").fetchone()[0]
                if version == 0:
                    self._db.executescript(_SCHEMA)
                elif version != _VERSION:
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

    def must_adopt(self) -> bool:
        """A new ledger may replace a lost one, so it first takes over what the switches enforce."""
        with self._worded():
            return self._db.execute("SELECT 1 FROM adopting").fetchone() is not None

    def finish_adopting(self) -> None:
        with self._worded(), self._db:
            self._db.execute("DELETE FROM adopting")

    def add(self, edit: Edit, grounds: Grounds, capacity: Mapping[str, int]) -> None:
        """Store all the entries or none. Listing a prefix again replaces its grounds."""
        why = (grounds.reason, grounds.source, grounds.created, grounds.expires)
        with self._worded(), self._db:
            self._db.executemany(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "reason = excluded.reason, source = excluded.source, "
                "created = excluded.created, expires = excluded.expires",
                ((name, prefix, *why) for name in edit for prefix in sorted(edit[name])),
            )
            for name, total in self.totals().items():
                if name in edit and total > capacity[name]:
                    raise LeveeError(
                        f"the switch's {name} table holds {capacity[name]:,} prefixes and this "
                        f"would make {total:,}; nothing changed. Remove some, or list wider ones"
                    )

    def remove(self, edit: Edit) -> int:
        with self._worded(), self._db:
            return self._db.executemany(
                "DELETE FROM entries WHERE list = ? AND prefix = ?",
                ((name, prefix) for name in edit for prefix in edit[name]),
            ).rowcount

    def totals(self) -> dict[str, int]:
        with self._worded():
            return dict(self._db.execute("SELECT list, total FROM totals"))

    def page(self, name: str, after: bytes, size: int, now: float) -> list[bytes]:
        """The next live prefixes of a list, in order."""
        query = (
            f"SELECT prefix FROM entries WHERE list = ? AND prefix > ? AND {_LIVE} "
            "ORDER BY prefix LIMIT ?"
        )
        with self._worded():
            return [row[0] for row in self._db.execute(query, (name, after, now, size))]

    def live(self, name: str, packed: Sequence[bytes], now: float) -> dict[bytes, Grounds]:
        """Those of up to a few thousand prefixes that are on a list now."""
        query = (
            "SELECT prefix, reason, source, created, expires FROM entries "
            f"WHERE list = ? AND {_LIVE} AND prefix IN ({','.join('?' * len(packed))})"
        )
        with self._worded():
            rows = self._db.execute(query, (name, now, *packed))
            return {prefix: Grounds(*grounds) for prefix, *grounds in rows}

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
        wider = [prefixes.pack(each) for each in prefixes.enclosing(prefix)]
        found = []
        for verdict in VERDICTS:
            live = self.live(f"{verdict}{prefix.version}", wider, now)
            found += [Ruling(verdict, prefixes.unpack(p), live[p]) for p in wider if p in live]
        return found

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
