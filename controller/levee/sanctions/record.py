"""A sanction as the ledger keeps it. Commands read these, so the imports are light."""

import sqlite3
from collections.abc import Sequence
from typing import Literal, NamedTuple

from levee.addresses.packing import Run

BAN = "ban"
SANCTIONS = "sanctions"
HISTORY = 100_000
"""How many records are kept of sanctions that are not in force."""

_PAGE = 500

State = Literal["enforced", "observed", "refused", "lifted", "lapsed"]


class Key(NamedTuple):
    """A subject, in a form that is quick to hash."""

    prefix: bytes
    """Packed. Empty for a limit on all sources."""
    service: str
    kind: str
    """`BAN`, or the kind of traffic that is limited."""
    port: int

    @property
    def text(self) -> str:
        return f"{self.prefix.hex()} {self.kind} {self.port} {self.service}"

    @classmethod
    def parse(cls, text: str) -> "Key":
        prefix, kind, port, service = text.split(" ", 3)
        return cls(bytes.fromhex(prefix), service, kind, int(port))

    @property
    def table(self) -> str:
        return "bans" if self.kind == BAN else "source_limits" if self.prefix else "service_limits"


class Record(NamedTuple):
    """The last that one defence did to one subject."""

    prefix: bytes
    service: str
    kind: str
    port: int
    defence: str
    rate: int
    reason: str
    evidence: str
    """JSON."""
    created: float
    expires: float
    state: State
    ended: float | None
    outcome: str
    """Why it is not in force."""

    @property
    def key(self) -> Key:
        return Key(*self[:4])

    def at(self, now: float) -> "Record":
        """The switch lets a sanction lapse even if no controller is there to record that."""
        is_over = self.state == "enforced" and self.expires <= now
        return self._replace(state="lapsed", ended=self.expires) if is_over else self


def save(db: sqlite3.Connection, records: Sequence[Record]) -> None:
    places = ",".join("?" * len(Record._fields))
    db.executemany(f"INSERT OR REPLACE INTO sanctions VALUES ({places})", records)


def trim(db: sqlite3.Connection) -> None:
    db.execute(
        "DELETE FROM sanctions WHERE rowid IN (SELECT rowid FROM sanctions "
        "WHERE ended IS NOT NULL ORDER BY ended DESC LIMIT -1 OFFSET ?)",
        (HISTORY,),
    )


def current(db: sqlite3.Connection, now: float) -> list[Record]:
    """Those last known to be in force, and those that a switch may still hold."""
    query = "SELECT * FROM sanctions WHERE ended IS NULL OR (state = 'lifted' AND expires > ?)"
    return list(map(Record._make, db.execute(query, (now,))))


def page(db: sqlite3.Connection, run: Run, after: Record | None) -> list[Record]:
    """The next of those last known to be in force, in the order of their prefixes."""
    order = "prefix, service, kind, port, defence"
    query = (
        f"SELECT * FROM sanctions WHERE ({order}) > (?, ?, ?, ?, ?) AND prefix <= ? "
        f"AND ended IS NULL ORDER BY {order} LIMIT {_PAGE}"
    )
    start = after[:5] if after else (run[0], "", "", 0, "")
    return list(map(Record._make, db.execute(query, (*start, run[1]))))


def about(db: sqlite3.Connection, packed: Sequence[bytes]) -> list[Record]:
    query = f"SELECT * FROM sanctions WHERE prefix IN ({','.join('?' * len(packed))})"
    return list(map(Record._make, db.execute(query, packed)))
