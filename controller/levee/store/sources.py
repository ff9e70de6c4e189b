"""The ledger's record of each import and feed."""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Source:
    name: str
    """As its entries have it, such as feed:drop.txt."""
    origin: str
    loaded: float | None = None
    details: dict[str, Any] = field(default_factory=dict)


def every(db: sqlite3.Connection) -> dict[str, Source]:
    rows = db.execute("SELECT name, origin, loaded, details FROM sources ORDER BY name")
    return {row[0]: Source(row[0], row[1], row[2], json.loads(row[3])) for row in rows}


def sizes(db: sqlite3.Connection) -> dict[str, int]:
    return dict(db.execute("SELECT source, count(*) FROM entries GROUP BY source"))


def begin(db: sqlite3.Connection, source: Source, now: float) -> None:
    """From here to `commit`, its new entries are those that a failure must take back."""
    db.execute(
        "INSERT INTO sources VALUES (?, ?, NULL, ?, '{}') "
        "ON CONFLICT DO UPDATE SET loading = coalesce(loading, excluded.loading)",
        (source.name, source.origin, now),
    )


def commit(db: sqlite3.Connection, name: str) -> None:
    db.execute("UPDATE sources SET loading = NULL WHERE name = ?", (name,))


def unfinished(db: sqlite3.Connection) -> dict[str, float]:
    return dict(db.execute("SELECT name, loading FROM sources WHERE loading IS NOT NULL"))


def abandon(db: sqlite3.Connection, name: str) -> None:
    commit(db, name)
    db.execute("DELETE FROM sources WHERE name = ? AND loaded IS NULL", (name,))


def save(db: sqlite3.Connection, source: Source) -> None:
    db.execute(
        "INSERT OR REPLACE INTO sources VALUES (?, ?, ?, NULL, ?)",
        (source.name, source.origin, source.loaded, json.dumps(source.details)),
    )


def forget(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM sources WHERE name = ?", (name,))


def unused_name(wanted: str, taken: Collection[str]) -> str:
    names = (wanted if n == 1 else f"{wanted} ({n})" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
