"""Lists that another controller can take over.

On a remote switch each entry carries its writer and its grounds, as P4Runtime metadata. So the
switch is all that two controllers need to share.
"""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from levee.p4runtime.pipeline import INSERT, UpdateType
from levee.p4runtime.session import Session
from levee.store import sources
from levee.store.handle import Lists
from levee.store.ledger import FEED, IMPORT, LISTS, RECOVERED
from levee.store.sources import Source
from levee.switch import list_sync
from levee.switch.list_sync import FOUND, ListSync

Marks = Mapping[str, Mapping[bytes, bytes]]
"""By list and prefix. An entry that something else wrote has an empty one."""

Row = tuple[Any, ...]

_COLUMNS = "prefix, source, reason, created, expires"


class MarkedListSync(ListSync):
    def __init__(self, session: Session, lists: Lists, writer: str) -> None:
        super().__init__(session, lists)
        self._writer = writer
        self._found: Mapping[bytes, bytes] = {}

    async def _read(self, name: str) -> set[bytes]:
        self._found = await _read(self._session, name)
        return set(self._found)

    async def _lacking(self, name: str, page: Sequence[bytes], held: set[bytes]) -> list[bytes]:
        marks = await self._marks(name, page)
        return [each for each in page if self._found.get(each) != marks.get(each)]

    async def _send(self, kind: UpdateType, name: str, packed: Sequence[bytes]) -> dict[int, str]:
        if kind != INSERT:
            return await super()._send(kind, name, packed)
        marks = await self._marks(name, packed)
        request = list_sync.encode(self._session.schema, kind, name, packed)
        for update, prefix in zip(request.updates, packed, strict=True):
            update.entity.table_entry.metadata = marks.get(prefix, b"")
        return await self._session.insert_or_modify(request)

    async def _marks(self, name: str, packed: Sequence[bytes]) -> dict[bytes, bytes]:
        query = (
            "SELECT prefix, CAST(json_array(?, json_group_array(json_array(source, reason, "
            "created, expires))) AS BLOB) FROM entries "
            f"WHERE list = ? AND prefix IN ({','.join('?' * len(packed))}) GROUP BY prefix"
        )
        values = (self._writer, name, *packed)
        return await self._lists.query(lambda db: dict(db.execute(query, values)))


async def read(session: Session) -> Marks:
    return {name: await _read(session, name) for name in LISTS}


async def _read(session: Session, name: str) -> dict[bytes, bytes]:
    return {prefix: entry.metadata async for prefix, entry in list_sync.entries(session, name)}


def has_other_writer(marks: Marks, writer: str) -> bool:
    own = f'["{writer}"'.encode()
    found = (mark for listed in marks.values() for mark in listed.values())
    return any(not mark.startswith(own) and _grounds(mark) for mark in found)


async def copy(marks: Marks, lists: Lists, read_at: float) -> bool:
    """Makes the ledger say what the switch does. Returns whether that changed it."""
    async with lists.replacing:
        has_changed = await lists.transact(partial(_copy, marks, read_at))
    lists.note_change(LISTS)
    await lists.finish_adopting()
    return has_changed


def _copy(marks: Marks, read_at: float, db: sqlite3.Connection) -> bool:
    """A feed that this controller has loaded by itself stays as it is."""
    before, known, now = db.total_changes, sources.every(db), time.time()
    own = {name for name, source in known.items() if name.startswith(FEED) and source.loaded}
    named: set[str] = set()
    for name, listed in marks.items():
        held = set(db.execute(f"SELECT {_COLUMNS} FROM entries WHERE list = ?", (name,)))
        wanted: set[Row] = {(p, *row) for p, mark in listed.items() for row in _grounds(mark)}
        unmarked = listed.keys() - {row[0] for row in wanted}
        wanted |= {row for row in held if row[0] in unmarked}
        wanted |= {(p, RECOVERED, FOUND, now, None) for p in unmarked - {row[0] for row in held}}
        gone = (row for row in held - wanted if row[1] not in own and not read_at < row[3] <= now)
        db.executemany(
            "DELETE FROM entries WHERE list = ? AND prefix = ? AND source = ?",
            ((name, *row[:2]) for row in gone),
        )
        db.executemany(
            f"INSERT OR IGNORE INTO entries (list, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)",
            ((name, *row) for row in wanted - held if row[1] not in own),
        )
        named.update(row[1] for row in wanted)
    for name in named - known.keys():
        if name.startswith((IMPORT, FEED)):
            sources.save(db, Source(name, "", now if name.startswith(IMPORT) else None))
    for name in known.keys() - named:
        if name.startswith(IMPORT):
            sources.forget(db, name)
    return db.total_changes != before


def _grounds(mark: bytes) -> list[Row]:
    try:
        return [
            (str(source), str(reason), float(created), expires and float(expires))
            for source, reason, created, expires in json.loads(mark)[1]
        ]
    except (ValueError, TypeError, LookupError):
        return []
