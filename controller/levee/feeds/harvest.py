"""What has been read from one list so far, and what there is to say about it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from levee.addresses import packing, prefix_text
from levee.errors import LeveeError
from levee.feeds.aside import Aside
from levee.store.ledger import LONGEST_REASON
from levee.store.schema import LISTS

_MOST_FAULTS_SHOWN = 100
_EXAMPLES = 3
_COLOUR = re.compile(r"\x1b\[[\d;]*m")

Terms = tuple[str, float | None]
"""An entry's reason and expiry."""


@dataclass(frozen=True)
class Rules:
    capacity: Mapping[str, int]
    aside: Aside | None = None
    verdict: str = "blocked"
    may_allow: bool = False
    """Whether an export's allow entries count. No feed may exempt anybody."""
    reason: str = ""
    expires: float | None = None


@dataclass
class Harvest:
    rules: Rules
    entries: dict[str, dict[bytes, Terms]] = field(default_factory=lambda: {n: {} for n in LISTS})
    read: int = 0
    """Lines, rows or objects that named addresses."""
    unreadable: int = 0
    faults: list[str] = field(default_factory=list)
    """The first of the unreadable lines."""
    last_fault: int = 0
    promised: int | None = None
    """How many entries the list says that it has."""
    cut_off: str = ""
    """The sign that its end is missing, if there is one."""
    _remarks: list[str] = field(default_factory=list)
    _passed_over: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self._usual: Terms = self.rules.reason, self.rules.expires

    def take(self, line: int, text: str, reason: str = "") -> None:
        try:
            self.add(prefix_text.read(text), reason)
        except ValueError as error:
            self.fault(line, str(error))

    def add(
        self,
        packed: Iterable[bytes],
        reason: str = "",
        expires: float | None = None,
        verdict: str = "",
    ) -> None:
        self.read += 1
        rules, terms = self.rules, self._usual
        if reason or expires:
            terms = rules.reason or _one_line(reason), rules.expires or expires
        verdict = verdict or rules.verdict
        for prefix in packed:
            name = verdict + ("4" if len(prefix) == 5 else "6")
            kept, left = self.entries[name], [prefix]
            if rules.aside and verdict == "blocked" and (sifted := rules.aside.sift(prefix)):
                left, why = sifted
                how = "set aside in part" if left else "set aside"
                self.pass_over(f"{how}, as {why}", packing.show(prefix))
            for each in left:
                first = kept.setdefault(each, terms)
                if first[1] and (not terms[1] or terms[1] > first[1]):
                    kept[each] = terms
            if len(kept) > (most := rules.capacity[name]):
                raise LeveeError(
                    f"the switch's {name} table holds {most:,} prefixes and this list has more; "
                    "nothing changed. Shorten it, or list wider prefixes"
                )

    def fault(self, line: int, why: str) -> None:
        self.unreadable += 1
        self.last_fault = line
        if len(self.faults) < _MOST_FAULTS_SHOWN:
            self.faults.append(f"line {line}: {why}")

    def pass_over(self, why: str, example: str) -> None:
        self._passed_over[why] += 1
        if len(self._examples[why]) < _EXAMPLES:
            self._examples[why].append(example)

    def remark(self, text: str) -> None:
        self._remarks.append(text)

    @property
    def size(self) -> int:
        return sum(map(len, self.entries.values()))

    @property
    def notes(self) -> list[str]:
        return self._remarks + [
            f"{count:,} {why}: {', '.join(self._examples[why])}"
            + (", ..." if count > _EXAMPLES else "")
            for why, count in self._passed_over.items()
        ]

    @property
    def complaints(self) -> list[str]:
        more = self.unreadable - len(self.faults)
        return self.faults + ([f"and {more:,} more lines that cannot be read"] if more else [])


def _one_line(text: str) -> str:
    text = " ".join(text.split())[:LONGEST_REASON]
    return text if text.isprintable() else "".join(filter(str.isprintable, _COLOUR.sub("", text)))
