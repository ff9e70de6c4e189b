"""An attack as the ledger keeps it, and in words. Commands read these, so the imports are light."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from levee.text import moment

SYN = "syn"
TITLES = {
    SYN: "SYN flood",
    "floods": "packet flood",
    "gate": "HTTP flood",
    "admission": "flash crowd",
    "agent": "resource exhaustion",
}
"""By kind. All kinds but the first are named after the defence that finds them."""
HISTORY = 10_000
QUIET_SECONDS = 30
"""An attack that returns within this time is still the same event."""

# For each figure: what was done, and what observe mode would have done.
_DEEDS = {
    "challenged": ("challenged", "challenge", "{:,} SYN{}"),
    "challenges": ("sent", "send", "{:,} challenge{}"),
    "gated": ("gated", "gate", "the site"),
    "admitted": ("admitted", "admit", "up to {:,} connection{} a second"),
    "banned": ("banned", "ban", "{:,} source{}"),
    "limited": ("limited", "limit", "{:,} source{}"),
    "shared_limits": ("capped", "cap", "{:,} kind{} of traffic"),
}


class Event(NamedTuple):
    id: str
    service: str
    kind: str
    observed: bool
    began: float
    seen: float
    """When it last showed, which becomes its end."""
    is_over: bool
    peak: int
    unit: str
    detail: str
    """What its defence said at the peak."""
    figures: Mapping[str, int]
    """Of the action taken."""

    def at(self, now: float) -> "Event":
        """Over if it has been quiet, or if the wall clock was set back."""
        return self._replace(is_over=self.is_over or abs(now - self.seen) >= QUIET_SECONDS)


def save(db: sqlite3.Connection, events: Iterable[Event]) -> None:
    places = ",".join("?" * len(Event._fields))
    rows = ((*event[:-1], json.dumps(event.figures)) for event in events)
    db.executemany(f"INSERT OR REPLACE INTO events VALUES ({places})", rows)
    # By the order of writing, which a wrong clock cannot upset.
    surplus = "SELECT rowid FROM events ORDER BY rowid DESC LIMIT 1 OFFSET ?"
    db.execute(f"DELETE FROM events WHERE rowid <= ({surplus})", (HISTORY,))


def latest(db: sqlite3.Connection, most: int, since: float, service: str | None) -> list[Event]:
    condition = "seen >= ? AND service = coalesce(?, service) ORDER BY seen DESC LIMIT ?"
    return _select(db, condition, since, service, most)


def unfinished(db: sqlite3.Connection) -> list[Event]:
    return _select(db, "NOT is_over")


def _select(db: sqlite3.Connection, condition: str, *values: object) -> list[Event]:
    rows = db.execute(f"SELECT * FROM events WHERE {condition}", values)
    return [Event._make([*fields, json.loads(figures)]) for *fields, figures in rows]


def describe(event: Event) -> dict[str, Any]:
    return {
        "id": event.id,
        "service": event.service,
        "kind": event.kind,
        "attack": TITLES[event.kind],
        "start": moment(event.began),
        "end": moment(event.seen) if event.is_over else None,
        "seconds": round(event.seen - event.began),
        "peak": event.peak,
        "unit": event.unit,
        "observed": bool(event.observed),
        "action": action(event),
        "figures": dict(event.figures),
        "detail": event.detail,
    }


def action(event: Event) -> str:
    deeds = ", ".join(
        f"{planned if event.observed else done} {what.format(count, 's' * (count != 1))}"
        for name, (done, planned, what) in _DEEDS.items()
        if (count := event.figures.get(name))
    )
    if event.observed:
        return f"observed; would {deeds}" if deeds else "observed"
    return deeds or "none"


def headline(event: Event) -> str:
    course = f"has ended after {span(event.seen - event.began)}" if event.is_over else "has begun"
    return (
        f"{TITLES[event.kind]} on {event.service} {course}: "
        f"peak {event.peak:,} {event.unit}; action: {action(event)}"
    )


def span(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h{minutes:02}m"
        if hours
        else f"{minutes}m{seconds:02}s"
        if minutes
        else f"{seconds}s"
    )
