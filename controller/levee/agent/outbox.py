"""What an agent keeps on disk: undelivered reports, its last policy, and recent offences."""

import logging
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from levee.agent.costs import Client
from levee.agent.messages import MOST_REPORTS, CostReport, Traffic, Welcome
from levee.errors import LeveeError

MOST_KEPT = 200_000
MOST_OFFENCES = 10_000

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS requests (made REAL, report TEXT);
CREATE TABLE IF NOT EXISTS samples (made REAL, report TEXT);
CREATE TABLE IF NOT EXISTS policy (only INTEGER PRIMARY KEY, welcome TEXT);
CREATE TABLE IF NOT EXISTS offences (made REAL, service TEXT, traffic TEXT, client BLOB);
"""
# In the order in which they leave. Samples never crowd a request out.
_QUEUES = ("requests", "samples")

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "outbox.db"
        self._taken: dict[str, int] = {}
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._db = _open(self._file)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                fix = "give this one a state_dir of its own"
                raise LeveeError(f"an agent already runs in {folder}; {fix}") from None
            self._do_without_disk(error)

    def close(self) -> None:
        self._db.close()

    def put(self, reports: Sequence[CostReport]) -> None:
        for queue in _QUEUES:
            chosen = (each for each in reports if bool(each.request) == (queue == "requests"))
            if rows := [(time.time(), each.model_dump_json()) for each in chosen]:
                self._append(queue, rows, MOST_KEPT)

    def take(self) -> list[CostReport]:
        """The next batch, which stays until `delivered`."""
        self._taken = {}
        reports: list[CostReport] = []
        for queue in _QUEUES:
            query = f"SELECT rowid, made, report FROM {queue} ORDER BY rowid LIMIT ?"
            for row, made, text in self._db.execute(query, (MOST_REPORTS - len(reports),)):
                self._taken[queue] = row
                reports.append(report := CostReport.model_validate_json(text))
                report.age = min(max(0.0, time.time() - made), 1e9)
        return reports

    def delivered(self) -> None:
        for queue, row in self._taken.items():
            self._write(f"DELETE FROM {queue} WHERE rowid <= ?", [(row,)])

    def remember(self, welcome: Welcome) -> None:
        self._write("REPLACE INTO policy VALUES (1, ?)", [(welcome.model_dump_json(),)])

    def recall(self) -> Welcome:
        row = self._db.execute("SELECT welcome FROM policy").fetchone()
        return Welcome.model_validate_json(row[0]) if row else Welcome()

    def note_offence(self, report: CostReport) -> None:
        row = time.time(), report.service, report.traffic, report.client
        self._append("offences", [row], MOST_OFFENCES)

    def offences(self, service: str) -> list[tuple[float, Traffic, Client]]:
        """Each with its age in seconds, oldest first."""
        query = "SELECT max(0, ? - made), traffic, client FROM offences WHERE service = ?"
        return self._db.execute(f"{query} ORDER BY rowid", (time.time(), service)).fetchall()

    def _append(self, table: str, rows: Sequence[tuple[object, ...]], most: int) -> None:
        self._write(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        newest = f"SELECT max(rowid) FROM {table}"
        self._write(f"DELETE FROM {table} WHERE rowid <= ({newest}) - ?", [(most,)])

    def _write(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        try:
            with self._db:
                self._db.executemany(statement, rows)
        except sqlite3.Error as error:
            self._db.close()
            self._do_without_disk(error)
            self._write(statement, rows)

    def _do_without_disk(self, error: Exception) -> None:
        """An attack may be what filled the disk, and must still be reported."""
        log.error("cannot use %s (%s); reports will not outlast this process", self._file, error)
        self._db, self._taken = _open(":memory:"), {}


def _open(file: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(file, timeout=0)
    db.executescript(_SCHEMA)
    return db
