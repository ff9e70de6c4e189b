"""The ledger's tables, and the way from each released version of them to the next."""

import sqlite3
from contextlib import suppress

# Allow lists come first wherever order matters, so that a block never catches an allowed source.
VERDICTS = ("allowed", "blocked")
LISTS = tuple(f"{verdict}{version}" for verdict in VERDICTS for version in (4, 6))
VERSION = 2

_OTHERS = "SELECT 1 FROM entries WHERE list = {0}.list AND prefix = {0}.prefix"
_ENTRIES = """CREATE TABLE entries (
    list TEXT NOT NULL, prefix BLOB NOT NULL, reason TEXT NOT NULL, source TEXT NOT NULL,
    created REAL NOT NULL, expires REAL, PRIMARY KEY (list, prefix, source)
) WITHOUT ROWID"""
_REST = (
    "CREATE INDEX by_expiry ON entries (expires) WHERE expires IS NOT NULL",
    # A prefix takes one place on the switch, however many sources list it.
    f"""CREATE TRIGGER count_in AFTER INSERT ON entries
        WHEN NOT EXISTS ({_OTHERS.format("new")} AND source != new.source)
        BEGIN UPDATE totals SET total = total + 1 WHERE list = new.list; END""",
    f"""CREATE TRIGGER count_out AFTER DELETE ON entries
        WHEN NOT EXISTS ({_OTHERS.format("old")})
        BEGIN UPDATE totals SET total = total - 1 WHERE list = old.list; END""",
    """CREATE TABLE sources (
        name TEXT PRIMARY KEY, origin TEXT NOT NULL, loaded REAL, loading REAL,
        details TEXT NOT NULL
    )""",
    """CREATE TABLE sanctions (
        prefix BLOB NOT NULL, service TEXT NOT NULL, kind TEXT NOT NULL, port INTEGER NOT NULL,
        defence TEXT NOT NULL, rate INTEGER NOT NULL, reason TEXT NOT NULL, evidence TEXT NOT NULL,
        created REAL NOT NULL, expires REAL NOT NULL, state TEXT NOT NULL, ended REAL,
        outcome TEXT NOT NULL, PRIMARY KEY (prefix, service, kind, port, defence)
    )""",
    "CREATE INDEX by_end ON sanctions (ended) WHERE ended IS NOT NULL",
    """CREATE TABLE events (
        id TEXT PRIMARY KEY, service TEXT NOT NULL, kind TEXT NOT NULL, observed INTEGER NOT NULL,
        began REAL NOT NULL, seen REAL NOT NULL, is_over INTEGER NOT NULL, peak INTEGER NOT NULL,
        unit TEXT NOT NULL, detail TEXT NOT NULL, figures TEXT NOT NULL
    )""",
    f"PRAGMA user_version = {VERSION}",
)
_FROM_VERSION = {
    0: (
        _ENTRIES,
        "CREATE TABLE totals (list TEXT PRIMARY KEY, total INTEGER NOT NULL) WITHOUT ROWID",
        *(f"INSERT INTO totals VALUES ('{name}', 0)" for name in LISTS),
        "CREATE TABLE adopting AS SELECT 1 AS pending",
        *_REST,
    ),
    1: (
        "ALTER TABLE entries RENAME TO single_source",
        _ENTRIES,
        "INSERT INTO entries SELECT * FROM single_source",
        "DROP TABLE single_source",
        *_REST,
    ),
}


def upgrade(db: sqlite3.Connection) -> bool:
    """All or nothing. Returns False for a ledger of a later version."""
    if _version(db) in _FROM_VERSION:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in _FROM_VERSION.get(_version(db), ()):  # Another may have been first.
                db.execute(statement)
        # From here on the file shrinks with its contents. If this fails, it only reuses its space.
        with suppress(sqlite3.OperationalError):
            db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
    return _version(db) == VERSION


def _version(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    return version
