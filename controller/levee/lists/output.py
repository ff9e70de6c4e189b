"""Entries and sources as tables, CSV and JSON."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from levee.errors import LeveeError
from levee.feeds import spreadsheet
from levee.lists.listing import Entry
from levee.text import printable

_MEASURED_ROWS = 5000
_KEPT_LINES = 1024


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
@lru_cache(_KEPT_LINES)
def _as_csv(cells: tuple[str | None, ...]) -> str:
    csv.writer(line := io.StringIO()).writerow(spreadsheet.guard(cell or "") for cell in cells)
    return line.getvalue().removesuffix("\r\n")


@lru_cache(_KEPT_LINES)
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


def show_sources(described: Iterable[dict[str, Any]]) -> Iterator[str]:
    rows = (
        (each["source"], f"{each['entries']:,}", each["loaded"] or "", each["origin"] or "")
        for each in described
    )
    return _aligned(("Source", "Entries", "Loaded", "From"), rows, "the lists are empty")


def _aligned(headings: Sequence[str], rows: Iterator[Sequence[str]], empty: str) -> Iterator[str]:
    """By the widths of the first rows, so that a million need not be held."""
    first = [headings, *islice(rows, _MEASURED_ROWS)]
    if len(first) == 1:
        yield empty
        return
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, rows):
        yield printable("  ".join(map(str.ljust, row, widths)).rstrip())
