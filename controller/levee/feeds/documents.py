"""Lists in JSON: one object a line as Spamhaus writes it, or an array."""

import json
import re
from typing import Any

from levee.errors import LeveeError
from levee.feeds import exports, lines
from levee.feeds.harvest import Harvest

_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|;|//).*)*+")
_KEYS = ("cidr", "prefix", "ip", "ipaddress", "ip_address", "address", "network")
_REASONS = ("reason", "comment", "sblid")
_MOST_SYNTAX_ERRORS = 100


def read(text: str, harvest: Harvest) -> None:
    decode = json.JSONDecoder().raw_decode
    at = counted = errors = 0
    line = 1
    while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decode(text, at)
            _take(value, line, harvest)
        except (ValueError, RecursionError):
            if (errors := errors + 1) > _MOST_SYNTAX_ERRORS:
                raise LeveeError(f"{harvest.faults[0]}, nor are many more lines") from None
            harvest.fault(line, "is not valid JSON")
            at = text.find("\n", at) + 1 or len(text)
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        harvest.cut_off = "its array is never closed"


def _take(value: Any, line: int, harvest: Harvest) -> None:
    if isinstance(value, str):
        return harvest.take(line, value)
    fields = {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else {}
    try:
        _take_object(fields, line, harvest)
    except ValueError as error:
        harvest.fault(line, str(error))


def _take_object(fields: dict[str, Any], line: int, harvest: Harvest) -> None:
    verdict = harvest.rules.verdict
    if exports.is_export(fields):
        exports.take(fields, harvest)
    elif key := next((key for key in _KEYS if key in fields), None):
        lines.refuse_exception(str(fields[key]), _marks(fields), verdict)
        reason = next((str(fields[key]) for key in _REASONS if fields.get(key)), "")
        harvest.take(line, str(fields[key]), reason)
    elif fields.get("type") == "metadata":
        if isinstance(records := fields.get("records"), int):
            harvest.promised = (harvest.promised or 0) + records
    elif len(inner := [name for name, each in fields.items() if isinstance(each, list)]) == 1:
        lines.refuse_exception(inner[0], [*inner, *_marks(fields)], verdict)
        for item in fields[inner[0]]:
            _take(item, line, harvest)
    else:
        raise ValueError(f"has no address; give it one of the keys {', '.join(_KEYS[:3])}")


def _marks(fields: dict[str, Any]) -> list[str]:
    """What may say that an entry is allowed: "action": "allow", or "is_whitelisted": true."""
    return [
        name.removeprefix("is").lstrip("_") if value is True else str(value)
        for name, value in fields.items()
        if value is True or name in lines.VERDICT_NAMES
    ]
