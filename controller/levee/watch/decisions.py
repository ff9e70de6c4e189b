"""Follows the arbiter's decisions, in bounded memory."""

from collections import Counter, deque
from heapq import nlargest
from typing import Any

from levee.lists import verdicts
from levee.sanctions.book import Book, Sanction
from levee.sanctions.record import Key

_RECENT = 40
_HEAVIEST = 32


def claimed_rate(sanction: Sanction) -> float:
    """The packets a second that its source sent when it was judged, if its defence says."""
    return float(sanction.intent.evidence.get("source_pps", 0))


class Decisions:
    def __init__(self, book: Book) -> None:
        self.made: Counter[tuple[str, str, str]] = Counter()
        """By service, defence and the state that each led to."""
        self._book = book
        self._recent: deque[Sanction] = deque(maxlen=_RECENT)
        self._claims: dict[Key, Sanction] = {}

    def hear(self, sanction: Sanction) -> None:
        self.made[sanction.key.service, sanction.defence, sanction.state] += 1
        if sanction.state == "lapsed":  # Nobody decided that.
            return
        self._recent.append(sanction)
        if sanction.state != "lifted" and claimed_rate(sanction):
            self._claims[sanction.key] = sanction
            if len(self._claims) > 4 * _HEAVIEST:
                self._claims = {each.key: each for each in self.heaviest()}

    def heaviest(self) -> list[Sanction]:
        """Those in force, or observed, whose sources sent the most."""
        now = self._book.clock.now()
        current = (
            each
            for key, each in self._claims.items()
            if key in self._book.held or (each.state == "observed" and each.until > now)
        )
        return nlargest(_HEAVIEST, current, claimed_rate)

    def recent(self) -> list[dict[str, Any]]:
        """The newest first, and one for each subject, in the form of `levee why --json`."""
        newest: dict[Key, Sanction] = {}
        for each in reversed(self._recent):
            newest.setdefault(each.key, each)
        return [verdicts.describe(self._book.record(each)) for each in newest.values()]
