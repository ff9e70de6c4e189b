"""What `ipset save` writes."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from levee.addresses import prefix_text
from levee.addresses.packing import Cover
from levee.feeds import lines
from levee.feeds.harvest import Harvest

SIGN = re.compile(r"\s*(?:ipset\s+)?(?:create\s+\S+\s+\w+:\w|add\s+\S+\s+[\da-fA-F]*[.:])")

_OF_ADDRESSES = ("hash:ip", "hash:net", "bitmap:ip")
_COMMENT = re.compile(r'\scomment\s+"([^"]*)"')
_EXEMPTING = re.compile(r"(?<![a-z])(?:white|allow|trust|safe|permit|exempt|ignore)", re.I)


@dataclass
class _Set:
    kind: str = "hash:net"
    netmask: str = ""
    members: list[tuple[list[bytes], str, float | None]] = field(default_factory=list)
    holes: list[bytes] = field(default_factory=list)


def read(numbered: Iterable[tuple[int, str]], harvest: Harvest) -> None:
    sets: dict[str, _Set] = defaultdict(_Set)
    for number, line in numbered:
        comment = _COMMENT.search(line)
        words = _COMMENT.sub("", prefix_text.plain(line)).strip().removeprefix("ipset ").split()
        if (
            not words
            or lines.is_comment(line)
            or words[0] in ("flush", "swap", "destroy", "COMMIT")
        ):
            continue
        try:
            match words:
                case "create", name, kind, *options:
                    sets[name].kind, sets[name].netmask = kind, _option(options, "netmask")
                case "add", name, entry, *options:
                    if harvest.rules.verdict == "blocked" and _EXEMPTING.search(name):
                        raise ValueError(f"the set {name!r} is named like an allow list; rename it")
                    _add(sets[name], entry, options, comment[1] if comment else "")
                case _:
                    raise ValueError(f"{line.strip()[:60]!r} is neither a create nor an add")
        except ValueError as error:
            harvest.fault(number, str(error))
    for each in sets.values():
        _gather(each, harvest)


def _add(to: _Set, entry: str, options: list[str], reason: str) -> None:
    if to.kind not in _OF_ADDRESSES:
        raise ValueError(f"{entry!r} is in a set of {to.kind!r}, not of plain addresses")
    packed = prefix_text.read(f"{entry}/{to.netmask}" if to.netmask and "/" not in entry else entry)
    seconds = _option(options, "timeout") or "0"
    if not re.fullmatch(r"[0-9]{1,9}", seconds):
        raise ValueError(f"timeout {seconds!r} is not a number of seconds")
    if "nomatch" in options:
        to.holes += packed
    else:
        to.members.append((packed, reason, time.time() + int(seconds) if int(seconds) else None))


def _option(options: list[str], name: str) -> str:
    return options[options.index(name) + 1] if name in options[:-1] else ""


def _gather(found: _Set, harvest: Harvest) -> None:
    """The longest prefix decides, so a `nomatch` entry is cut out of the wider members only."""
    narrower: dict[int, Cover] = {}
    for packed, reason, expires in found.members:
        left = []
        for prefix in packed:
            if (length := prefix[-1]) not in narrower:
                narrower[length] = Cover(hole for hole in found.holes if hole[-1] >= length)
            left += narrower[length].outside(prefix) if found.holes else [prefix]
        harvest.add(left, reason, expires)
