"""A list that has been read, in a file for the controller to compare with the ledger.

Reading is left to other processes, so that no list can slow the controller or swell its memory.
"""

import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from itertools import groupby, islice
from pathlib import Path

from levee.errors import LeveeError
from levee.feeds.harvest import Harvest, Terms
from levee.state_dir import StateDir

_ROWS_A_STATEMENT = 100  # sqlite3 keeps 128 statements compiled.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE wanted (
    list TEXT, prefix BLOB, reason TEXT, expires REAL, PRIMARY KEY (list, prefix)
) WITHOUT ROWID;
"""


@contextmanager
def place(state: StateDir) -> Iterator[Path]:
    path = state.path / f"draft-{secrets.token_hex(8)}.db"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def clear(state: StateDir) -> None:
    """Of what a killed process has left behind."""
    for path in state.path.glob("draft-*.db"):
        path.unlink(missing_ok=True)


def write(path: Path, harvest: Harvest) -> None:
    try:
        path.touch(0o600)
        with closing(sqlite3.connect(path)) as db, db:
            db.executescript(_SCHEMA)
            for name, entries in sorted(harvest.entries.items()):
                _insert(db, name, entries)
    except (OSError, sqlite3.Error) as error:
        raise LeveeError(f"cannot write in {path.parent} ({error}); nothing changed") from None


def _insert(db: sqlite3.Connection, name: str, entries: Mapping[bytes, Terms]) -> None:
    """A statement costs more than a row, so neighbours with the same terms share one."""
    for terms, alike in groupby(sorted(entries), entries.__getitem__):
        while some := list(islice(alike, _ROWS_A_STATEMENT)):
            db.execute(_inserting(len(some)), (name, *terms, *some))


@cache
def _inserting(count: int) -> str:
    return f"INSERT INTO wanted SELECT ?, column1, ?, ? FROM (VALUES {','.join(['(?)'] * count)})"
