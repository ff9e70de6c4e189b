"""Tables with a header: spreadsheets, DShield's list, and Levee's own export."""

import csv
from collections.abc import Iterator

from levee.addresses import prefix_text
from levee.errors import LeveeError
from levee.feeds import exports, lines, spreadsheet
from levee.feeds.columns import Columns
from levee.feeds.harvest import Harvest


def read(numbered: Iterator[tuple[int, str]], columns: Columns, harvest: Harvest) -> None:
    """`numbered` starts below the header."""
    names = [name.lower() for name in columns.names]
    is_export = exports.is_export(names)
    if columns.expiry is not None and not is_export:
        harvest.remark(f"the column {columns.names[columns.expiry]!r} is not read")
    for number, cells in _rows(numbered, columns.delimiter, harvest):
        if not any(cells) or cells == columns.names:
            continue
        cells += [""] * (len(names) - len(cells))
        try:
            if is_export:
                exports.take(
                    dict(zip(names, map(spreadsheet.unguard, cells), strict=False)), harvest
                )
            else:
                _take(cells, columns, harvest)
        except ValueError as error:
            harvest.fault(number, str(error))


def _rows(
    numbered: Iterator[tuple[int, str]], delimiter: str, harvest: Harvest
) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may run over several lines, which are then no comments."""
    taken: list[int] = []

    def feed() -> Iterator[str]:
        for number, line in numbered:
            is_row = line[0] == delimiter and line[1:2] != " " and delimiter in line[1:]
            if taken or is_row or not lines.is_comment(line):
                taken.append(number)
                yield line

    reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        taken.clear()
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            if len(taken) > 1:
                raise LeveeError(f"line {taken[0]}: a quote is never closed; close it") from None
            harvest.fault(taken[0], "has a stray quote; put whole cells in quotes")
        else:
            yield taken[0], cells


def _take(cells: list[str], columns: Columns, harvest: Harvest) -> None:
    texts = [cells[at].partition("#")[0].strip(" '") for at in columns.addresses if cells[at]]
    if not texts:
        raise ValueError(f"has nothing in the column {columns.names[columns.addresses[0]]!r}")
    if columns.verdicts:
        marks = (cells[at] for at in columns.verdicts)
        lines.refuse_exception(texts[0], marks, harvest.rules.verdict)
    end, length, reason = (
        "" if at is None else cells[at] for at in (columns.end, columns.length, columns.reason)
    )
    packed = []
    for text in texts:
        spellings = [f"{text}-{end}"] if end else []
        if length and not (end and _is_count(length)):
            spellings.append(text if "/" in text else f"{text}/{length.lstrip('/')}")
        first, *others = map(prefix_text.read, spellings or [text])
        if others and others != [first]:
            raise ValueError(f"{spellings[0]!r} and {spellings[1]!r} differ; correct one")
        packed += first
    harvest.add(packed, reason)


def _is_count(length: str) -> bool:
    """Beside a start and an end, a length may also be the number of addresses."""
    return length.isdecimal() and int(length) > 128
