"""Keeps one switch's sanction tables and meters equal to the book."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from levee.p4runtime import hits
from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY, UpdateType
from levee.p4runtime.session import BATCH, LinkError, Session
from levee.sanctions import rows
from levee.sanctions.book import Book
from levee.sanctions.record import BAN, Key
from levee.sanctions.rows import Place, Row
from levee.switch.steward import Steward
from levee.tasks import in_turns

_WATCH_SECONDS = 0.25
# The ledger has times by the wall clock, so a restart shifts them by a little.
_SAME_TIME_MS = 20

Change = tuple[UpdateType, Place, Row]

log = logging.getLogger(__name__)


class SanctionSync:
    def __init__(self, steward: Steward, book: Book, adopt: Callable[[Key, int], None]) -> None:
        """`adopt` is offered each ban that the switch holds at first contact, with its time."""
        self.steward = steward
        self.refused: dict[Key, str] = {}
        """What the switch would not take. Each is tried again when it is renewed."""
        self._book = book
        self.has_met = False
        self._adopt = adopt
        self._turn = asyncio.Lock()
        self._due: set[Key] = set()
        self._session: Session | None = None
        """The session for which `_held` is true."""
        self._numbers: Mapping[str, int] = {}
        self._held: dict[Place, Row] = {}
        self._free_meters: list[int] = []
        self._meter_id = 0
        self._logged = ""

    def capacity(self, table: str) -> int:
        found = self.steward.site.pipeline.schema.tables.get(table)
        return found.size if found else 0

    def mark(self, keys: Iterable[Key]) -> None:
        if self._session is not None or self._turn.locked():
            self._due.update(keys)

    def doubt(self) -> None:
        """Read the switch again before the next write."""
        self._session = None

    async def watch(self) -> None:
        while True:
            await self.flush()
            await asyncio.sleep(_WATCH_SECONDS)

    async def flush(self) -> bool:
        """Returns whether the switch now agrees with the book."""
        async with self._turn:
            session = self.steward.session
            if session is None or self.steward.trouble:
                self.doubt()
                self.has_met &= not self.steward.has_rival  # Whose bans are to be taken over.
                return False
            try:
                if session is not self._session or self.steward.plan.numbers != self._numbers:
                    await self._reconcile(session)
                due, self._due = self._due, set()
                await self._push(session, due)
            except BaseException as error:
                self.doubt()  # Nobody knows how much of a broken write was done.
                if not isinstance(error, LinkError):
                    raise
                self._complain(str(error))
                return False
            return True

    async def hits(self, keys: Sequence[Key]) -> dict[Key, int]:
        """Nothing from a switch that is out of reach."""
        found: dict[Key, int] = {}
        if (session := self._session) is None:
            return found
        places: dict[Place, Key] = {}
        async for some in in_turns(keys, BATCH):
            places |= {p: key for key in some if (p := self._place(key)) and p in self._held}
        with suppress(LinkError):
            for table in rows.ACTIONS:
                wanted = [place for place in places if place[0] == table]
                if 2 * len(wanted) > self._book.filled[table]:
                    async for counts in hits.read(session, table):
                        found |= {places[table, k]: n for k, n in counts if (table, k) in places}
                    continue
                for start in range(0, len(wanted), BATCH):
                    async with self._turn:  # Asking for an entry that has gone fails the read.
                        batch = (p for p in wanted[start : start + BATCH] if p in self._held)
                        named = rows.request(session.schema, ((DELETE, p, Row(0)) for p in batch))
                        async for counts in hits.read(session, table, named.updates):
                            found |= {places[table, key]: packets for key, packets in counts}
        return found

    def _place(self, key: Key) -> Place | None:
        schema = self.steward.site.pipeline.schema
        if key.service not in self._numbers or key.table not in schema.tables:
            return None
        return rows.place_of(key, self._numbers[key.service], schema)

    async def _reconcile(self, session: Session) -> None:
        self._session, self._numbers = session, self.steward.plan.numbers
        self._held = await _read(session)
        self.refused.clear()
        if not self.has_met:
            names = {number: name for name, number in self._numbers.items()}
            async for found in in_turns(list(self._held.items()), BATCH):
                for (table, at), held in found:
                    if table == "bans" and at[0] in names:
                        ban = Key(rows.banned_prefix(*at[1:]), names[at[0]], BAN, 0)
                        self._adopt(ban, held.until)
            self.has_met = True
        keys = list(self._book.held)
        extra = dict(self._held)
        async for some in in_turns(keys, BATCH):
            for key in some:
                row = extra.pop(place, None) if (place := self._place(key)) else None
                terms = self._book.terms(key)
                # What rate a limit's meter has is not read.
                if not (row and terms and key.kind == BAN and _is_same_time(row.until, terms[0])):
                    self._due.add(key)
        gone: list[Change] = [(DELETE, place, row) for place, row in extra.items()]
        for start in range(0, len(gone), BATCH):
            await self._write(session, gone[start : start + BATCH])
        taken = {row.meter for row in self._held.values()}
        for meter in self.steward.site.pipeline.config.p4info.meters:
            if meter.preamble.alias == "limit_rates":
                self._meter_id = meter.preamble.id
                self._free_meters = [n for n in reversed(range(meter.size)) if n not in taken]

    async def _push(self, session: Session, due: Iterable[Key]) -> None:
        keys = sorted(due, key=self._book.held.__contains__)  # Removals make room first.
        async for some in in_turns(keys, BATCH):
            changes: dict[Key, Change] = {}
            meters = []
            for key in some:
                self.refused.pop(key, None)
                if (place := self._place(key)) is None:
                    continue
                old, terms = self._held.get(place), self._book.terms(key)
                if terms is None:
                    if old:
                        changes[key] = DELETE, place, old
                    continue
                new = Row(terms[0])
                if key.kind != BAN:
                    if not (old or self._free_meters):
                        self._due.add(key)  # This batch frees the meter that it needs.
                        continue
                    meter = old.meter if old else self._free_meters.pop()
                    new = Row(terms[0], meter, terms[1])
                    if not old or old.rate != new.rate:
                        meters.append(rows.set_meter(self._meter_id, meter or 0, terms[1]))
                if new != old:
                    changes[key] = MODIFY if old else INSERT, place, new
            await session.write(meters)
            if refused := await self._write(session, list(changes.values())):
                changed = list(changes)
                self.refused |= {changed[index]: why for index, why in refused.items()}
                self._complain(next(iter(refused.values())))

    async def _write(self, session: Session, changes: Sequence[Change]) -> dict[int, str]:
        refused = await session.attempt(rows.request(session.schema, changes)) if changes else {}
        for index, (kind, place, row) in enumerate(changes):
            if index in refused:
                if kind != INSERT:
                    self.doubt()
            elif kind == DELETE:
                del self._held[place]
            else:
                self._held[place] = row
            if row.meter is not None and place not in self._held:
                self._free_meters.append(row.meter)
        return refused

    def _complain(self, trouble: str) -> None:
        if trouble != self._logged:
            self._logged = trouble
            log.error("switch %s: a sanction is not in force: %s", self.steward.site.name, trouble)


def _is_same_time(one: int, other: int) -> bool:
    return abs(one - other) <= _SAME_TIME_MS


async def _read(session: Session) -> dict[Place, Row]:
    schema, held = session.schema, {}
    for table in rows.ACTIONS.keys() & schema.tables.keys():
        async for reply in session.read(session.whole(table)):
            async for batch in in_turns(reply, BATCH):
                for entry in (entity.table_entry for entity in batch):
                    held[table, schema.key_of(entry)] = Row(*schema.action_of(entry)[1])
    return held
