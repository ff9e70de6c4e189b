"""Keeps text from being run as a formula. Some locales also start a cell at each semicolon."""

import re

_RISKY = r"(?=[\s\"]*[=+@'-])"
_BARE, _GUARDED = re.compile(rf"(^|;){_RISKY}"), re.compile(rf"(^|;)'{_RISKY}")


def guard(cell: str) -> str:
    return _BARE.sub(r"\1'", cell)


def unguard(cell: str) -> str:
    return _GUARDED.sub(r"\1", cell) if "'" in cell else cell
