"""Finds what `list`, `export` and `sources` show: entries in the ledger, hits on the switches."""

import heapq
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from levee.addresses import packing
from levee.addresses.packing import EVERYTHING, Cover, Run
from levee.control_client import NotRunningError, converse
from levee.lists import verdicts
from levee.sanctions import record
from levee.sanctions.record import BAN, Record
from levee.state_dir import StateDir
from levee.store import sources
from levee.store.ledger import FEED, IMPORT, OPERATOR, Ledger
from levee.store.schema import LISTS
from levee.text import moment

_FEW = 5000
"""Up to this many entries, their hits are asked for by name."""


class Entry(NamedTuple):
    prefix: str | None
    """None for a limit on all sources."""
    verdict: str
    source: str
    reason: str
    created: str
    expires: str | None
    hits: int | None
    """None if a switch could not be asked."""
    service: str | None = None
    defence: str | None = None
    limit: str | None = None


@dataclass(frozen=True)
class Choice:
    within: Sequence[bytes] = ()
    source: str | None = None
    limit: int | None = None
    busiest: bool = False

    def runs(self, address_bytes: int) -> list[Run]:
        if not self.within:
            return [EVERYTHING]
        return packing.runs_touching(p for p in self.within if len(p) == address_bytes + 1)

    def has_source(self, name: str) -> bool:
        return self.source is None or name in self.sources

    @property
    def sources(self) -> list[str]:
        return [kind + self.source for kind in ("", FEED, IMPORT)] if self.source else []


Listed = tuple[str, bytes, str, str, float, float | None]
"""A row of the ledger: list, prefix, reason, source, created and expires."""


def entries(state: StateDir, choice: Choice) -> Iterator[Entry]:
    """The operator's own first, then the automatic ones, then those of imports and feeds."""
    with verdicts.reading(state) as ledger:
        if ledger is None:
            return
        rows = chain(
            _listed(ledger, choice, own=True),
            _automatic(state, ledger, choice),
            _listed(ledger, choice, own=False),
        )
        if not choice.busiest:
            rows = chain(islice(rows, choice.limit))
        first = list(islice(rows, _FEW + 1))
        hits = _Hits(state, first if len(first) <= _FEW else None)
        found = map(hits.entry, chain(first, rows))
        if choice.busiest and choice.limit:
            yield from heapq.nlargest(choice.limit, found, key=lambda each: each.hits or 0)
        elif choice.busiest:
            yield from sorted(found, key=lambda each: -(each.hits or 0))
        else:
            yield from found


def _listed(ledger: Ledger, choice: Choice, own: bool) -> Iterator[Listed | Record]:
    names = [OPERATOR] if own else choice.sources
    if own and not choice.has_source(OPERATOR):
        return
    for name in LISTS:
        for run in choice.runs(packing.address_bytes(name)):
            rows = ledger.scan(name, names, time.time(), run)
            yield from rows if own else (row for row in rows if row[3] != OPERATOR)


def _automatic(state: StateDir, ledger: Ledger, choice: Choice) -> Iterator[Listed | Record]:
    unsaved = {each[:5]: each for each in verdicts.unsaved(state)}
    saved = (each for each in _saved(ledger, choice) if each[:5] not in unsaved)
    cover, now = Cover(choice.within), time.time()
    for each in chain(unsaved.values(), saved):
        is_within = not choice.within or cover.touches(each.prefix)
        if each.at(now).state == "enforced" and is_within and choice.has_source(each.defence):
            yield each


def _saved(ledger: Ledger, choice: Choice) -> Iterator[Record]:
    """A page at a time, as a reader that is slow must not keep the controller from writing."""
    for run in choice.runs(4) + choice.runs(16) if choice.within else [EVERYTHING]:
        page = ledger.use(partial(record.page, run=run, after=None))
        while page:
            # The two IP versions are mixed in this table's order.
            yield from (each for each in page if len(run[0]) in (0, len(each.prefix)))
            page = ledger.use(partial(record.page, run=run, after=page[-1]))


class _Hits:
    def __init__(self, state: StateDir, rows: Sequence[Listed | Record] | None) -> None:
        """Of these rows, or of all."""
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._otherwise = None
        wanted: dict[str, list[str]] = defaultdict(list)
        for row in rows or ():
            table, name = _named(row)
            wanted[table].append(name)
        with suppress(NotRunningError):
            request = {"command": "hits", "wanted": None if rows is None else wanted}
            self._otherwise = 0 if converse(state, request, self._hear) else None

    def _hear(self, note: str) -> None:
        table, counts = json.loads(note)
        self._counts[table].update(counts)

    def entry(self, row: Listed | Record) -> Entry:
        table, name = _named(row)
        hits = self._counts[table].get(name, self._otherwise)
        if not isinstance(row, Record):
            _, prefix, reason, source, created, expires = row
            ends = moment(expires) if expires else None
            return Entry(
                packing.show(prefix), table[:-1], source, reason, moment(created), ends, hits
            )
        is_ban = row.kind == BAN
        return Entry(
            packing.show(row.prefix) if row.prefix else None,
            "blocked" if is_ban else "limited",
            row.defence,
            row.reason,
            moment(int(row.created)),
            moment(int(row.expires)),
            hits,
            row.service,
            row.defence,
            None if is_ban else verdicts.name_limit(row._asdict()),
        )


def _named(row: Listed | Record) -> tuple[str, str]:
    return (record.SANCTIONS, row.key.text) if isinstance(row, Record) else (row[0], row[1].hex())


def describe_sources(state: StateDir) -> list[dict[str, Any]]:
    with verdicts.reading(state) as ledger:
        known, sizes = (
            (ledger.use(sources.every), ledger.use(sources.sizes)) if ledger else ({}, {})
        )
    return [
        {
            "source": name,
            "entries": sizes.get(name, 0),
            "loaded": source.loaded and moment(source.loaded),
            "origin": source.origin or None,
            "notes": source.details.get("notes", []) + source.details.get("faults", []),
        }
        for name in sorted(known | sizes)
        for source in [known.get(name, sources.Source(name, ""))]
    ]
