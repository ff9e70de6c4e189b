"""Reads a list in whichever form it has."""

import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from levee.errors import LeveeError
from levee.feeds import columns, documents, ipsets, lines, sheets
from levee.feeds.harvest import Harvest, Rules

LARGEST = 256 << 20
TOO_LARGE = f"is larger than {LARGEST >> 20} MB, the limit for one list"

_HEAD_LINES = 300
_LINES_A_STEP = 20_000
_BINARY = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF", b"BZh9", b"\xfd7zXZ")
_JSON = re.compile(r'\s*(?:\{|\[\s*(?:[\[{"\]]|$))')


def read(data: bytes, rules: Rules, progress: Callable[[float], None] = lambda _: None) -> Harvest:
    """Raises LeveeError for what is no list at all, or too long a list."""
    if len(data) > LARGEST:
        raise LeveeError(TOO_LARGE)
    if data.startswith(_BINARY):
        raise LeveeError("is an archive or a workbook, not text; unpack it, or save it as CSV")
    raw = io.BytesIO(data)
    # Addresses are ASCII in every encoding but UTF-16 and UTF-32, so only remarks can suffer.
    text = io.TextIOWrapper(raw, json.detect_encoding(data), errors="replace")
    head = list(islice(text, _HEAD_LINES))
    said = [line for line in head if line.strip() and not lines.is_comment(line)]
    harvest = Harvest(rules)
    last = 0

    def numbered() -> Iterator[tuple[int, str]]:
        nonlocal last
        for last, line in enumerate(chain(head, text), 1):
            if last % _LINES_A_STEP == 0:
                progress(raw.tell() / len(data))
                if harvest.unreadable > max(10 * harvest.read, _LINES_A_STEP // 2):
                    raise LeveeError(_no_list(harvest))
            yield last, line

    if said and said[0].lstrip().startswith("<"):
        raise LeveeError("is a web page or XML, not a list")
    if _is_json(said):
        whole = "".join(head) + text.read()
        documents.read(whole, harvest)
        last = whole.count("\n") + 1
    elif any(map(ipsets.SIGN.match, said)):
        ipsets.read(numbered(), harvest)
    elif found := columns.find(head):
        sheets.read(islice(numbered(), found.line + 1, None), found, harvest)
    else:
        lines.read(numbered(), harvest)

    if not harvest.read:
        raise LeveeError(_no_list(harvest))
    if harvest.promised and harvest.read + harvest.unreadable < harvest.promised:
        harvest.cut_off = (
            f"it has {harvest.read:,} of the {harvest.promised:,} entries it announces"
        )
    elif harvest.last_fault == last and not data.rstrip(b"\0").endswith((b"\n", b"\r")):
        harvest.cut_off = "it ends in the middle of a line"
    return harvest


def _is_json(said: list[str]) -> bool:
    """By its first line, or by most, since a title may stand above lines of objects."""
    objects = sum(line.lstrip().startswith("{") for line in said)
    return bool(said and _JSON.match(said[0])) or 2 * objects > len(said)


def _no_list(harvest: Harvest) -> str:
    return "\n".join(["has no list of addresses", *harvest.notes, *harvest.faults[:10]])
