"""Lists with one entry a line, and no header that says what the rest of a line is."""

import re
from collections.abc import Iterable

from levee.addresses import prefix_text
from levee.addresses.prefix_text import is_address_like
from levee.feeds.harvest import Harvest

COMMENT = ("#", ";", "//")
VERDICT_NAMES = {"verdict", "action", "status", "list", "type", "policy"}

_ALLOWING = re.compile(
    r"(?:allow|permit|accept|exempt|trust|unblock|(?:white|allow|safe)[ _-]?list)(?:t?ed)?|nomatch",
    re.I,
)
_REMARK = re.compile(r"#|(?<!:)//")
_CELLS = re.compile(r"[,;|\t]")
_QUOTES = " \"'\u2018\u2019\u201c\u201d"
_NEARLY = re.compile(r"\d\.\d+\.\d+\.\d|::|^\d{1,3}(?:\.\d{1,3})+\b|^\d{7,}$|^[\w-]+(?:\.[\w-]+)+$")
_TOR = ("ExitNode ", "Published ", "LastStatus ", "Downloaded ", "@type ")
_FIREHOL = re.compile(r"# Entries\s*: (\d{1,9}) subnets")
_LONGEST_LINE = 4096


def is_comment(text: str) -> bool:
    return text.lstrip(_QUOTES + "\t\ufeff").startswith(COMMENT)


def refuse_exception(what: str, marks: Iterable[str], verdict: str) -> None:
    """Raises ValueError rather than block what the list itself lets through."""
    if verdict == "blocked" and any(map(_ALLOWING.fullmatch, marks)):
        raise ValueError(f"{what[:60]!r} is marked as an exception; `levee allow` takes those")


def cells_of(text: str) -> tuple[list[str], str]:
    """A line's cells, where an address at its start is one, and the words after that address."""
    text = prefix_text.plain(text).strip()
    body, *remark = _REMARK.split(text, maxsplit=1)
    cells = [cell.strip(_QUOTES) for cell in _CELLS.split(prefix_text.joined(body))]
    first, *words = cells[0].split() or [""]
    if is_address_like(first):
        cells[:1] = first, *words[:2]
    after = "".join(remark) or text.partition(" ;")[2] or " ".join(words).lstrip("- ")
    return cells, after


def read(lines: Iterable[tuple[int, str]], harvest: Harvest) -> None:
    column = None
    for number, line in lines:
        text = line.strip()
        if packed := prefix_text.exact(text):
            harvest.add((packed,))
            column = column or 0
        elif is_comment(text):
            if promise := _FIREHOL.match(text):
                harvest.promised = int(promise[1])
        elif text.startswith("ExitAddress "):
            harvest.take(number, text.split()[1])
        elif len(text) > _LONGEST_LINE:
            harvest.fault(number, "is too long; put one address on each line")
        elif text and not text.startswith(_TOR):
            cells, after = cells_of(text)
            places = [place for place, cell in enumerate(cells) if is_address_like(cell)]
            if places:
                try:
                    column = places[0] if column is None else column
                    harvest.add(_entry(cells, places, column, harvest.rules.verdict), after)
                except ValueError as error:
                    harvest.fault(number, str(error))
            elif not any(cell.strip("-=_* \x1a") for cell in cells):
                continue
            elif harvest.read or _NEARLY.search(text):
                harvest.fault(number, f"{text[:60]!r} does not begin with an address or prefix")
            else:
                harvest.pass_over("taken as a heading", f"line {number}")


def _entry(cells: list[str], places: list[int], column: int, verdict: str) -> list[bytes]:
    at = places[0]
    address, following, third = [*cells[at:], "", ""][:3]
    packed = prefix_text.read(address)
    if len(places) > 1:
        # DShield's rows: a start, an end, and a length that agrees with them.
        if places == [at, at + 1] and third.isdecimal():
            block = prefix_text.read(f"{address}-{following}")
            if [each[-1] for each in block] == [int(third)]:
                return block
        raise ValueError(
            f"has several addresses; put each on its own line, write a range as {address}-END, "
            "or add a header that names the column 'address'"
        )
    if at != column and any(cells[:at]):
        raise ValueError(f"has {address} in another column than the lines above")
    refuse_exception(address, cells, verdict)
    if following == "-" and third.isdecimal() and len(cells) == at + 3 and int(third) < 256:
        raise ValueError(f"{address} - {third} may be a range; write its last address in full")
    may_be_length = following.isdecimal() and address.endswith((".0", "::"))
    if may_be_length and packed != [prefix_text.exact(f"{address}/{following}") or packed[0]]:
        raise ValueError(
            f"{following} may be a length or a count; write {address}/{following} or {address}/"
            f"{packed[0][-1]}"
        )
    return packed
