"""Entries as `levee export` writes them, which keep their verdict, reason and expiry."""

import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from levee.addresses import prefix_text
from levee.feeds.harvest import Harvest
from levee.store.schema import VERDICTS


def is_export(names: Collection[str]) -> bool:
    return all(name in names for name in ("prefix", "verdict", "source", "expires"))


def take(entry: Mapping[str, Any], harvest: Harvest) -> None:
    """Raises ValueError for an entry that cannot be read."""
    prefix, verdict = str(entry["prefix"]), str(entry["verdict"]).lower()
    if entry.get("defence"):  # As a list entry it would hold for every service.
        return harvest.pass_over("left to the defence that imposed it", repr(prefix))
    if verdict not in VERDICTS:
        raise ValueError(f"{verdict!r} is not a verdict; write blocked or allowed")
    packed, expires = prefix_text.read(prefix), _moment(entry["expires"])
    if expires is not None and expires <= time.time():
        harvest.pass_over("lapsed already", repr(prefix))
    elif verdict == "allowed" and not harvest.rules.may_allow:
        harvest.pass_over("left out, as a feed cannot allow", repr(prefix))
    else:
        harvest.add(packed, str(entry.get("reason") or ""), expires, verdict)


def _moment(text: object) -> float | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a time; write it like 2030-01-31T12:00:00Z") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
