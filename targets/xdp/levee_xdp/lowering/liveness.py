"""Finds which variables of a lowered function are still needed where its paths meet.

eBPF has ten registers. Left to itself, clang copies every long-lived value from one stack slot to
another at each meeting of paths, and overflows the stack. So those values get one narrow cell of
memory each, and only short-lived ones are left to the registers.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

_LABEL = re.compile(r"(\w+):")
_GOTO = re.compile(r"goto (\w+);")
_NAME = re.compile(r"(\w+)( = )?")
_BRANCH = ("if (", "else")


@dataclass(frozen=True)
class _Line:
    label: str | None
    targets: list[str]
    falls_through: bool
    uses: set[str]
    defines: set[str]


@dataclass(frozen=True)
class Liveness:
    at_start: set[str]
    meetings: set[str]  # the labels that more than one path reaches
    meetings_lived_through: Counter[str]


def _read(body: list[str], variables: Collection[str]) -> Iterator[_Line]:
    open_braces: list[bool] = []  # for each, whether its block is conditional
    for text in body:
        branches = any(word in text for word in _BRANCH)
        certain = not branches and not any(open_braces)
        names = [(name, bool(sets)) for name, sets in _NAME.findall(text) if name in variables]
        label = _LABEL.match(text)
        yield _Line(
            label[1] if label else None,
            _GOTO.findall(text),
            not (certain and text.startswith(("goto ", "return "))),
            {name for name, sets in names if not sets},
            {name for name, sets in names if sets and certain},
        )
        for brace in re.findall("[{}]", text):
            if brace == "{":
                open_braces.append(branches)
            else:
                open_braces.pop()


def analyse(body: list[str], variables: Collection[str]) -> Liveness:
    """Every jump in `body` must lead forwards."""
    lines = list(_read(body, variables))
    at_label: dict[str, set[str]] = {}
    live: set[str] = set()
    for line in reversed(lines):
        live = live if line.falls_through else set()
        live = live.union(*(at_label[target] for target in line.targets)) - line.defines | line.uses
        if line.label:
            at_label[line.label] = live

    ways_in = Counter(target for line in lines for target in line.targets)
    ways_in.update(
        b.label for a, b in zip(lines, lines[1:], strict=False) if b.label and a.falls_through
    )
    meetings = {label for label, count in ways_in.items() if count > 1}
    return Liveness(live, meetings, Counter(name for label in meetings for name in at_label[label]))
