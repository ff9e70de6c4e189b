"""What `list`, `export` and `sources` show. They read the ledger, and ask the switches for hits."""

import csv
import heapq
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from levee.addresses import packing
from levee.addresses.packing import Cover
from levee.control_client import NotRunningError, converse
from levee.errors import LeveeError
from levee.feeds import spreadsheet
from levee.lists import verdicts
from levee.sanctions import record
from levee.sanctions.record import BAN, Record
from levee.state_dir import StateDir
from levee.store import sources
from levee.store.ledger import FEED, IMPORT, OPERATOR, Ledger
from levee.store.schema import LISTS
from levee.text import moment, printable

_FEW = 5000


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
    within: Cover | None = None
    source: str | None = None
    limit: int | None = None
    busiest: bool = False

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
        for row in ledger.scan(name, names, time.time()):
            is_ours = own or row[3] != OPERATOR
            if is_ours and (choice.within is None or choice.within.touches(row[1])):
                yield row


def _automatic(state: StateDir, ledger: Ledger, choice: Choice) -> Iterator[Listed | Record]:
    unsaved = verdicts.unsaved(state)
    for each in verdicts.latest(ledger.use(lambda db: record.current(db, time.time())) + unsaved):
        is_within = choice.within is None or choice.within.touches(each.prefix)
        if each.state == "enforced" and is_within and choice.has_source(each.defence):
            yield each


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
        action = verdicts.describe(row)
        return Entry(
            action["prefix"],
            "blocked" if row.kind == BAN else "limited",
            row.defence,
            row.reason,
            action["created"],
            action["expires"],
            hits,
            row.service,
            row.defence,
            None if row.kind == BAN else verdicts.name_limit(action),
        )


def _named(row: Listed | Record) -> tuple[str, str]:
    return (record.SANCTIONS, row.key.text) if isinstance(row, Record) else (row[0], row[1].hex())


@contextmanager
def replacing(file: Path) -> Iterator[TextIO]:
    """An export that fails leaves the one before it whole."""
    is_special = file.is_symlink() or (file.exists() and not file.is_file())
    draft = file if is_special else file.with_name(f".{file.name}.{os.getpid()}")
    try:
        with draft.open("w" if is_special else "x", encoding="utf-8") as opened:
            yield opened
        if not is_special:
            if file.exists():
                draft.chmod(file.stat().st_mode)
            draft.replace(file)
    except OSError as error:
        raise LeveeError(f"{file}: {error.strerror}") from None
    finally:
        if not is_special:
            draft.unlink(missing_ok=True)


def write_csv(found: Iterable[Entry], to: TextIO) -> None:
    writer = csv.writer(to, lineterminator="\n")
    writer.writerow(Entry._fields)
    guard = spreadsheet.guard
    writer.writerows(
        (e[0], e[1], guard(e.source), guard(e.reason), *e[4:7], guard(e.service or ""), *e[8:])
        for e in found
    )


def write_json(found: Iterable[Entry], to: TextIO) -> None:
    """One array, written as it comes, with an entry on each line."""
    to.write("[")
    for count, entry in enumerate(found):
        to.write(f"{',' if count else ''}\n{json.dumps(entry._asdict())}")
    to.write("\n]\n")


def show(found: Iterable[Entry]) -> Iterator[str]:
    headings = "Prefix", "Verdict", "Hits", "Source", "Expires", "Reason"
    rows = (
        (
            each.prefix or "all sources",
            each.verdict + (f" from {each.service}" if each.service else ""),
            "-" if each.hits is None else f"{each.hits:,}",
            each.source,
            each.expires or "never",
            ": ".join(filter(None, (each.limit, each.reason))),
        )
        for each in found
    )
    return _aligned(headings, rows, "the lists have no such entry")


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


def show_sources(described: Iterable[dict[str, Any]]) -> Iterator[str]:
    rows = (
        (each["source"], f"{each['entries']:,}", each["loaded"] or "", each["origin"] or "")
        for each in described
    )
    return _aligned(("Source", "Entries", "Loaded", "From"), rows, "the lists are empty")


def _aligned(headings: Sequence[str], rows: Iterator[Sequence[str]], empty: str) -> Iterator[str]:
    """By the widths of the first rows, so that a million need not be held."""
    first = [headings, *islice(rows, _FEW)]
    if len(first) == 1:
        yield empty
        return
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, rows):
        yield printable("  ".join(map(str.ljust, row, widths)).rstrip())
