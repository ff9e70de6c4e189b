"""`levee events`: the ledger's events, with what a running controller has not saved yet."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from levee.control_client import converse
from levee.errors import LeveeError
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee.watch import events
from levee.watch.events import Event

_PATIENCE_SECONDS = 1


def find(state: StateDir, most: int, since: float, service: str | None) -> list[dict[str, Any]]:
    """The `most` that showed last, in the order in which they began."""
    found: list[Event] = []
    with suppress(LeveeError):  # First, or an event could slip between the two.
        rows = converse(state, {"command": "watch", "want": "events"}, patience=_PATIENCE_SECONDS)
        found = [Event._make(row) for row in rows]
    with verdicts.reading(state) as ledger:
        if ledger:
            found = ledger.use(lambda db: events.latest(db, most, since, service)) + found
    newest = {each.id: each.at(time.time()) for each in found}.values()
    wanted = (each for each in newest if each.seen >= since and service in (None, each.service))
    last = sorted(wanted, key=lambda each: each.seen)[-most:]
    return [events.describe(each) for each in sorted(last, key=lambda each: each.began)]


def show(found: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Two lines for each, which fit 80 columns."""
    for event in found:
        lasted = events.span(event["seconds"])
        end = f"to {event['end']} ({lasted})" if event["end"] else f"and under way ({lasted})"
        yield f"{event['start']} {end}  {event['attack']} on {event['service']}"
        yield f"  peak {event['peak']:,} {event['unit']}; action: {event['action']}"
