"""The controller's log of what the agents have reported."""

import csv
import json
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, NamedTuple, TextIO

from levee.agent.costs import NAMES
from levee.errors import LeveeError
from levee.feeds import spreadsheet
from levee.state_dir import StateDir

MOST_ROWS = 500_000

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS costs (
    id TEXT, time REAL, agent TEXT, service TEXT, traffic TEXT, source TEXT, window_seconds REAL,
    action TEXT, reason TEXT, cost TEXT, UNIQUE (agent, id)
);
"""
_CHOOSE = "SELECT rowid FROM costs WHERE time >= ? AND source = coalesce(?, source) ORDER BY time"
_FETCH = "SELECT costs.* FROM json_each(?) CROSS JOIN costs ON costs.rowid = value ORDER BY key"
_PAGE = 1000


class Row(NamedTuple):
    id: str
    time: float
    agent: str
    service: str
    traffic: str
    source: str
    window_seconds: float
    action: str
    reason: str
    cost: str


class CostLog:
    def __init__(self, state: StateDir) -> None:
        self.file = state.path / "costs.db"

    def add(self, rows: Sequence[Row]) -> None:
        """A report that comes twice, since its answer was lost, stands once."""
        with closing(sqlite3.connect(self.file)) as db, db:
            db.executescript(_SCHEMA)
            db.executemany(f"INSERT OR IGNORE INTO costs VALUES (?{', ?' * 9})", rows)
            newest = "SELECT max(rowid) FROM costs"
            db.execute(f"DELETE FROM costs WHERE rowid <= ({newest}) - ?", (MOST_ROWS,))

    def read(self, source: str | None, since: float) -> Iterator[dict[str, Any]]:
        """In the order of time."""
        for row in self._rows(source, since):
            when = datetime.fromtimestamp(row[1], UTC).isoformat(timespec="milliseconds")
            yield dict(zip(_FACTS, (when, *row[2:-1]), strict=True)) | json.loads(row[-1])

    def _rows(self, source: str | None, since: float) -> Iterator[tuple[Any, ...]]:
        """In pages, since the journal would grow for as long as a reader paused within a query."""
        try:
            if not self.file.exists():
                return
            with closing(sqlite3.connect(self.file)) as db:
                if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                    return  # The controller is making it at this moment.
                chosen = array("q", (number for (number,) in db.execute(_CHOOSE, (since, source))))
                for first in range(0, len(chosen), _PAGE):
                    page = json.dumps(chosen[first : first + _PAGE].tolist())
                    yield from db.execute(_FETCH, (page,)).fetchall()
        except (PermissionError, sqlite3.Error) as error:
            raise LeveeError(f"cannot read {self.file}: {error}") from None


_FACTS = Row._fields[1:-1]


def write_csv(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    columns = *_FACTS, *NAMES
    writer = csv.writer(file)
    writer.writerow(columns)
    for row in rows:
        for key in ("service", "action", "reason"):
            row[key] = spreadsheet.guard(row[key])
        writer.writerow(map(row.get, columns))


def write_json(rows: Iterable[dict[str, Any]], file: TextIO) -> None:
    """One array, which need not fit in memory."""
    file.write("[")
    for number, row in enumerate(rows):
        file.write(f"{',' if number else ''}\n{json.dumps(row)}")
    file.write("\n]\n")
