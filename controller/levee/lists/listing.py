"""What `list`, `export` and `sources` show. They read the ledger, and ask the switches for hits."""

import csv
import heapq
import io
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from levee.addresses import packing
from levee.addresses.packing import EVERYTHING, Cover, Run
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
    to.write(f"{_as_csv(Entry._fields)}\n")
    to.writelines(
        f"{e[0] or ''},{_as_csv(e[1:6])},{'' if e[6] is None else e[6]},{_as_csv(e[7:])}\n"
        for e in found
    )


def write_json(found: Iterable[Entry], to: TextIO) -> None:
    """One array, written as it comes, with an entry on each line."""
    to.write("[")
    to.writelines(
        f'{"," if count else ""}\n{{"prefix": {json.dumps(entry[0])}, {_as_json(entry[1:])}'
        for count, entry in enumerate(found)
    )
    to.write("\n]\n")


# Most entries differ only in their prefixes, so the rest of a line is worth keeping.
@lru_cache(_FEW)
def _as_csv(cells: tuple[str | None, ...]) -> str:
    csv.writer(line := io.StringIO()).writerow(spreadsheet.guard(cell or "") for cell in cells)
    return line.getvalue().removesuffix("\r\n")


@lru_cache(_FEW)
def _as_json(rest: tuple[object, ...]) -> str:
    return json.dumps(dict(zip(Entry._fields[1:], rest, strict=True))).removeprefix("{")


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
