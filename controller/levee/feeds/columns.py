"""Finds a table's header among the first lines of a list, and what its columns hold."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from levee.addresses import prefix_text
from levee.errors import LeveeError
from levee.feeds import lines

_DELIMITERS = ",;\t|"
_MOST_TITLES = 50

_IP = {"ip", "ips", "ipv4", "ipv6", "ipaddress", "ipaddr", "cidr"}
_ADDRESS = _IP | {"address", "addresses", "addr", "prefix", "network", "net", "subnet", "netblock"}
_ADDRESS |= {"range", "host", "indicator", "ioc"}
_OFFENDER = {"source", "src", "client", "attacker", "offender", "remote", "blocked", "banned"}
_BYSTANDER = {"destination", "dest", "dst", "target", "victim", "server", "local", "gateway"}
_BYSTANDER |= {"reporter", "reported", "sensor", "router", "dns", "by", "proxy", "nat"}
_NEVER = {"version", "ver", "firmware", "build", "release", "oid", "agent", "browser"}
_START, _END = {"start", "first", "from", "begin"}, {"end", "last", "to"}
_LENGTH = {"length", "len", "bits", "mask", "netmask", "prefix", "prefixlen", "cidr", "netblock"}
_LENGTH |= {"subnet"}
_SIZE = {"packet", "packets", "content", "payload", "ban", "session", "count", "id"}
_REASON = {"reason", "comment", "comments", "note", "notes", "remark", "remarks", "description"}
_EXPIRY = {"expires", "expiry", "expiration", "until"}


@dataclass(frozen=True)
class Columns:
    line: int
    """The header's place among the lines, from 0."""
    delimiter: str
    names: list[str]
    addresses: list[int]
    """More than one only where IPv4 and IPv6 have a column each."""
    end: int | None
    length: int | None
    reason: int | None
    verdicts: list[int]
    expiry: int | None


def words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", prefix_text.plain(name))
    return set(re.findall(r"[^\W_]+", spaced.lower()))


def find(head: Sequence[str]) -> Columns | None:
    """The header is the line above the first entry that names the most columns."""
    first = next((place for place, line in enumerate(head) if _is_row(line)), None)
    if first is None:
        return None
    above = [place for place in range(first) if head[place].strip()]
    found = []
    for place in above[-_MOST_TITLES:]:
        for delimiter in _DELIMITERS:
            names, row = (_split([head[at]], delimiter)[0] for at in (place, first))
            if lines.is_comment(head[place].lstrip(delimiter)) and (
                place != above[-1] or len(names) != len(row)
            ):
                continue
            known = sum(bool(words(name) & (_ADDRESS | _OFFENDER | _START)) for name in names)
            if known and len(names) > 1 and (len(row) > 1 or words(names[0]) & _ADDRESS):
                found.append((sum(map(bool, names)), len(row), place, delimiter, names))
    for _, _, place, delimiter, names in sorted(found, reverse=True):
        rows = _split([line for line in head[first:] if _is_row(line)], delimiter)
        if columns := _assign(place, delimiter, names, rows):
            return columns
    return None


def _is_row(line: str) -> bool:
    """With a first cell that is empty, a row may begin like a comment."""
    if lines.is_comment(line) and not re.match(r";\S", line):
        return False
    return any(map(prefix_text.is_address_like, lines.cells_of(line[:4096].replace("#", ""))[0]))


def _split(some: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = (
        next(csv.reader([line[:4096]], delimiter=delimiter, skipinitialspace=True)) for line in some
    )
    return [[prefix_text.plain(cell).strip(" \t\n'") for cell in row] for row in rows]


def _assign(line: int, delimiter: str, names: list[str], rows: list[list[str]]) -> Columns | None:
    named = [words(name) for name in names]
    values = [[row[at] for row in rows if row[at:] and row[at]] for at in range(len(names))]

    def having(wanted: set[str], among: Sequence[int] = range(len(names))) -> list[int]:
        return [at for at in among if named[at] & wanted]

    lengths = [
        at for at in having(_LENGTH) if not named[at] & _SIZE and _mostly_lengths(values[at])
    ]
    usable = [at for at in range(len(names)) if at not in lengths and not named[at] & _NEVER]
    filled = [at for at in usable if any(map(_begins_with_address, values[at]))]
    if not any(_begins_with_address(cell) for column in values for cell in column):
        return None
    starts, ends = having(_START, filled), having(_END, filled)
    if is_range := len(starts) == len(ends) == 1 and starts != ends:
        chosen = starts
    else:
        ranks = {at: _rank(named[at], at in filled) for at in {*filled, *having(_IP, usable)}}
        chosen = sorted(at for at, rank in ranks.items() if rank == max(ranks.values()))
        if len(chosen) != 1 and not (chosen and chosen == having({"ipv4", "ipv6"}, chosen)):
            which = " and ".join(repr(names[at]) for at in chosen) or "no column"
            raise LeveeError(
                f"line {line + 1}: {which} may hold the addresses; name the right one 'address'"
            )
    return Columns(
        line,
        delimiter,
        names,
        chosen,
        ends[0] if is_range else None,
        next(iter(lengths), None),
        next(iter(having(_REASON)), None),
        having(lines.VERDICT_NAMES),
        next(iter(having(_EXPIRY)), None),
    )


def _rank(name: set[str], is_filled: bool) -> tuple[bool, ...]:
    is_ours = not name & (_BYSTANDER | _REASON)
    return (
        is_ours and bool(name & (_ADDRESS | _OFFENDER)),
        is_filled,
        is_ours,
        name == {"address"},
        bool(name & _OFFENDER),
        name <= {"ip", "ipv4", "ipv6", "address"},
    )


def _begins_with_address(cell: str) -> bool:
    return prefix_text.is_address_like(cell.partition(" ")[0])


def _mostly_lengths(cells: Sequence[str]) -> bool:
    fitting = sum(cell.lstrip("/").isdecimal() or prefix_text.is_mask(cell) for cell in cells)
    return 2 * fitting > len(cells)
