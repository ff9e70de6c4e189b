"""What is in force. It lives in memory and reaches the ledger afterwards, so that enforcement
never waits for the disk."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import cast

from levee.addresses import packing, prefixes
from levee.intents import Ban, Impose, Kind, Limit, Subject
from levee.sanctions import record
from levee.sanctions.record import BAN, Key, Record, State
from levee.store.handle import Lists
from levee.store.ledger import LedgerError
from levee.switch.keys import Clock
from levee.text import printable

_RECORDS_A_WRITE = 2000
_RETRY_SECONDS = 2


@dataclass(slots=True)
class Sanction:
    """Times are the clock's milliseconds."""

    key: Key
    defence: str
    intent: Impose
    since: int
    until: int
    state: State = "enforced"
    ended: int | None = None
    outcome: str = ""


def key_of(subject: Subject) -> Key:
    packed = b""
    if subject.source is not None:
        packed = prefixes.pack(subject.source)
        if packed[-1] > 64:  # One IPv6 host can use every address of its /64.
            packed = packed[:8] + bytes(8) + b"\x40"
    if isinstance(subject, Ban):
        return Key(packed, subject.service, BAN, 0)
    return Key(packed, subject.service, subject.kind, 0 if packed else subject.port)


def subject_of(key: Key) -> Subject:
    if key.kind == BAN:
        return Ban(key.service, prefixes.unpack(key.prefix))
    source = prefixes.unpack(key.prefix) if key.prefix else None
    return Limit(key.service, cast("Kind", key.kind), source, key.port)


class Book:
    def __init__(self, lists: Lists) -> None:
        self.clock = Clock()
        self.held: dict[Key, dict[str, Sanction]] = {}
        """By defence."""
        self.filled: Counter[str] = Counter()
        """Subjects by table."""
        self.imposed: Counter[tuple[str, str, str]] = Counter()
        """Sanctions by service, defence and table."""
        self.listeners: list[Callable[[Sanction], None]] = []
        """Each hears of every sanction that begins, ends or is refused, but not of renewals."""
        self._lists = lists
        self._unsaved: dict[tuple[Key, str], Sanction] = {}
        self._changed = asyncio.Event()

    def __iter__(self) -> Iterator[Sanction]:
        return (each for holders in self.held.values() for each in holders.values())

    def touching(self, packed: Sequence[bytes]) -> list[Sanction]:
        """Those on sources that overlap these prefixes."""
        cover = packing.Cover(packed)
        # Comparing bytes rules out most, and costs a tenth of asking the cover.
        low = min(packed, default=b"")[:4]
        high = max(map(packing.upper_bound, packed), default=b"")
        near = (key for key in self.held if low <= key.prefix <= high)
        return [s for key in near if cover.touches(key.prefix) for s in self.held[key].values()]

    def hold(self, sanction: Sanction) -> None:
        if self._enter(sanction):
            self._announce(sanction)
        self.note(sanction)

    def end(self, key: Key, defence: str, state: State, outcome: str = "") -> None:
        holders = self.held.get(key, {})
        if sanction := holders.pop(defence, None):
            sanction.state, sanction.outcome = state, outcome
            sanction.ended = min(self.clock.now(), sanction.until)
            self.note(sanction)
            self.imposed[key.service, defence, key.table] -= 1
            if not holders:
                del self.held[key]
                self.filled[key.table] -= 1

    def note(self, sanction: Sanction) -> None:
        """While the disk is full, new history is dropped, so that memory stays bounded."""
        if sanction.ended is not None:
            self._announce(sanction)
        name = sanction.key, sanction.defence
        is_room = len(self._unsaved) < len(self.held) + record.HISTORY
        if is_room or sanction.ended is None or name in self._unsaved:
            self._unsaved[name] = sanction
            self._changed.set()

    def terms(self, key: Key) -> tuple[int, int] | None:
        """Until when, and at what rate: the longest and the strictest that any defence wants."""
        found = None
        for each in self.held.get(key, {}).values():
            until, rate = found or (0, each.intent.rate)
            found = max(until, each.until), int(min(rate, each.intent.rate))
        return found

    def unsaved(self, packed: Collection[bytes]) -> list[Record]:
        """About these prefixes, or about any if there are none."""
        found = self._unsaved.values()
        return [self.record(each) for each in found if not packed or each.key.prefix in packed]

    def record(self, sanction: Sanction) -> Record:
        """In the time of the wall clock, which is all that commands have."""
        intent, ended = sanction.intent, sanction.ended
        behind = time.time() - self.clock.now() / 1000
        return Record(
            *sanction.key,
            sanction.defence,
            int(intent.rate),
            printable(intent.reason),
            _as_json(dict(intent.evidence)),
            sanction.since / 1000 + behind,
            sanction.until / 1000 + behind,
            sanction.state,
            ended and ended / 1000 + behind,
            sanction.outcome,
        )

    async def restore(self) -> set[Key]:
        """Returns the subjects that were lifted before their time."""
        lifted = set()
        with suppress(LedgerError):
            for saved in await self._lists.query(lambda db: record.current(db, time.time())):
                if saved.ended is not None:
                    lifted.add(saved.key)
                    continue
                evidence = json.loads(saved.evidence)
                intent = Impose(subject_of(saved.key), 0, saved.reason, evidence, saved.rate)
                since, until = round(saved.created * 1000), round(saved.expires * 1000)
                self._enter(Sanction(saved.key, saved.defence, intent, since, until))
        return lifted

    async def keep_saved(self) -> None:
        untrimmed = record.HISTORY
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                while self._unsaved:
                    untrimmed += await self.save()
                    if untrimmed > record.HISTORY // 10:
                        await self._lists.transact(record.trim)
                        untrimmed = 0
            except LedgerError:  # Logged, and shown in status.
                await asyncio.sleep(_RETRY_SECONDS)
                self._changed.set()

    async def save(self) -> int:
        """Write some of the unsaved records, and return how many."""
        batch = [
            (name, each, each.ended)
            for name, each in islice(self._unsaved.items(), _RECORDS_A_WRITE)
        ]
        if batch:
            records = [self.record(each) for _, each, _ in batch]
            await self._lists.transact(lambda db: record.save(db, records))
        for name, each, ended in batch:
            if self._unsaved.get(name) is each and each.ended == ended:
                del self._unsaved[name]
        return len(batch)

    def _enter(self, sanction: Sanction) -> bool:
        """Returns False for a renewal."""
        key, defence = sanction.key, sanction.defence
        if key not in self.held:
            self.held[key] = {}
            self.filled[key.table] += 1
        is_new = defence not in self.held[key]
        self.imposed[key.service, defence, key.table] += is_new
        self.held[key][defence] = sanction
        return is_new

    def _announce(self, sanction: Sanction) -> None:
        for listener in self.listeners:
            listener(sanction)


_as_json = json.JSONEncoder(default=str, skipkeys=True).encode
