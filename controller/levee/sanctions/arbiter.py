"""The one place where the intents of all defences are decided, recorded and enforced."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from levee import config
from levee.addresses import prefixes
from levee.addresses.packing import Cover
from levee.addresses.prefixes import Prefix
from levee.intents import Impose, Intent, Lift, Subject
from levee.p4runtime.session import BATCH
from levee.sanctions.book import Book, Sanction, key_of, subject_of
from levee.sanctions.record import Key, State
from levee.sanctions.rows import ACTIONS
from levee.sanctions.sync import SanctionSync
from levee.store.handle import Lists
from levee.store.ledger import LedgerError
from levee.switch.keys import Clock
from levee.switch.steward import Steward
from levee.tasks import in_turns, race

HitSource = Callable[[], Awaitable[Mapping[Key, int]]]

OBSERVED = "the service is in observe mode"

_RECOVERED = "found on the switch, and not in the ledger"
_SWEEP_SECONDS = 0.5
_SWEPT_A_SECOND = 100_000  # A sweep walks all sanctions, so with many it comes seldom.
_LONGEST_SECONDS = 3650 * 86400


class Arbiter:
    def __init__(
        self, settings: Callable[[], config.Config], lists: Lists, stewards: Sequence[Steward]
    ) -> None:
        self.hit_sources: list[HitSource] = []
        """Each gives the packets that were matched outside these switches, for `hits` to add."""
        self.book = Book(lists)
        self._settings = settings
        self._lists = lists
        self._stewards = stewards
        self._sync_of: dict[Steward, SanctionSync] = {}
        self._spared: dict[str, Cover] = {}
        self._lifted_before: set[Key] = set()
        self._has_news = asyncio.Event()

    async def open(self, clock: Clock) -> None:
        """Takes up what was in force before a restart."""
        self.book.clock = clock
        self._lifted_before = await self.book.restore()
        await self.review()

    async def run(self) -> None:
        watches = (sync.watch() for sync in self._syncs)
        try:
            await race(self._sweep(), self.book.keep_saved(), *watches)
        finally:
            with suppress(LedgerError):
                while await self.book.save():
                    pass

    async def submit(self, defence: str, intents: Sequence[Intent]) -> Mapping[Subject, str]:
        """Returns once the switches in reach enforce them, with why any was not enforced."""
        refusals: dict[Subject, str] = {}
        imposed: dict[Key, Subject] = {}
        async for some in in_turns(intents, BATCH):
            judge = self._judge(await self._lists.allowed())
            room = {table: self._capacity(table) for table in ACTIONS}
            now, keys = self.book.clock.now(), []
            for intent in some:
                keys.append(key := key_of(intent.subject))
                if isinstance(intent, Lift):
                    self.book.end(key, defence, "lifted", intent.reason)
                    imposed.pop(key, None)
                elif why := _flaw(key, intent) or judge(key, defence) or self._lack(key, room):
                    refusals[intent.subject] = why
                    self._refuse(key, defence, intent, why, now)
                else:
                    imposed[key] = intent.subject
                    self._impose(key, defence, intent, now)
            self._mark(keys)
        if not intents:
            return refusals
        if not any(await self._flush()):
            waiting = "no switch is in reach; it will be enforced when one is"
            refusals |= dict.fromkeys(imposed.values(), waiting)
        for sync in self._syncs:
            for key in sync.refused.keys() & imposed.keys():
                refusals[imposed[key]] = f"switch {sync.steward.site.name}: {sync.refused[key]}"
        return refusals

    async def objections(self, defence: str, subjects: Iterable[Subject]) -> Mapping[Subject, str]:
        """Why a defence may not act on these. For what it does by itself, outside the switch."""
        judge = self._judge(await self._lists.allowed())
        return {each: why for each in subjects if (why := judge(key_of(each), defence))}

    def standing(self, defence: str | None = None) -> Mapping[Subject, Impose]:
        """What is in force, also from before a restart; `seconds` is the time that is left.

        Of two defences that hold one subject, this gives the one that holds it longer.
        """
        now, found = self.book.clock.now(), {}
        for holders in self.book.held.values():
            each = holders.get(defence) if defence else max(holders.values(), key=lambda s: s.until)
            if each and each.until > now:
                was, left = each.intent, (each.until - now) / 1000
                found[was.subject] = Impose(was.subject, left, was.reason, was.evidence, was.rate)
        return found

    async def hits(self, subjects: Collection[Subject]) -> Mapping[Subject, int]:
        """The packets that each has matched since it was imposed, wherever it is enforced."""
        listed = list(subjects)
        found: dict[Subject, int] = {}
        keys = [key_of(each) async for some in in_turns(listed, BATCH) for each in some]
        counted = await self.hits_by_key(keys)
        async for pairs in in_turns(list(zip(listed, keys, strict=True)), BATCH):
            found |= {subject: counted[key] for subject, key in pairs}
        return found

    async def hits_by_key(self, keys: Sequence[Key]) -> Counter[Key]:
        """The same, with the zeros left out."""
        counted: Counter[Key] = Counter()
        for counts in await asyncio.gather(*(sync.hits(keys) for sync in self._syncs)):
            counted.update(counts)
        for source in self.hit_sources:
            if outside := await source():
                counted.update({key: outside[key] for key in keys if key in outside})
        return counted

    def spare(self, defence: str, sources: Collection[Prefix]) -> None:
        """No defence may punish these, such as proxies. Replaces that defence's last call."""
        self._spared[defence] = Cover(map(prefixes.pack, sources))
        self._has_news.set()

    async def review(self, within: Sequence[bytes] | None = None) -> None:
        """Lifts what the allow list, the spared sources or the config no longer let stand."""
        judge = self._judge(await self._lists.allowed())
        sanctions = list(self.book) if within is None else self.book.touching(within)
        await self._lift(sanctions, lambda each: judge(each.key, each.defence))

    async def reconfigure(self) -> None:
        """After a reload, which may also have brought a new ledger."""
        for sanction in self.book:
            self.book.note(sanction)
        await self.review()

    async def pardon(self, packed: Sequence[bytes]) -> int:
        """Lifts all sanctions on these sources, and returns how many."""
        return await self._lift(self.book.touching(packed), lambda _: "unblocked")

    @property
    def _syncs(self) -> Collection[SanctionSync]:
        for steward in self._stewards[len(self._sync_of) :]:
            self._sync_of[steward] = SanctionSync(steward, self.book, self._adopt)
        return self._sync_of.values()

    def _judge(self, allowed: Cover) -> Callable[[Key, str], str]:
        """What says why a defence may not hold a subject. It says nothing if it may."""
        wanted: dict[tuple[str, str], str] = {}

        def objection(key: Key, defence: str) -> str:
            if allowed.touches(key.prefix):
                return "the source is allowed"
            for name, spared in self._spared.items():
                if spared.touches(key.prefix):
                    return f"the source is spared by {name}"
            if (key.service, defence) not in wanted:
                wanted[key.service, defence] = self._unwanted(key.service, defence)
            return wanted[key.service, defence]

        return objection

    def _unwanted(self, name: str, defence: str) -> str:
        service = next((each for each in self._settings().service if each.name == name), None)
        if service is None:
            return "the config has no such service"
        if defence in config.DEFENCES and not getattr(service, defence):
            return f"{defence} is off for the service"
        if not any(getattr(service, each) for each in config.DEFENCES):
            return "the service has no defence turned on"
        return OBSERVED if service.mode == "observe" else ""

    def _capacity(self, table: str) -> int:
        return min(filter(None, (sync.capacity(table) for sync in self._syncs)), default=0)

    def _lack(self, key: Key, room: Mapping[str, int]) -> str:
        table = key.table
        if not room[table]:
            return f"no switch has the table {table}"
        if self.book.filled[table] >= room[table] and key not in self.book.held:
            return f"the table {table} is full, with {room[table]:,} entries"
        return ""

    def _impose(self, key: Key, defence: str, intent: Impose, now: int) -> None:
        if (source := intent.subject.source) and source.prefixlen != key.prefix[-1]:
            intent = replace(intent, subject=subject_of(key))
        before = self.book.held.get(key, {}).get(defence)
        since = before.since if before and before.until > now else now
        self.book.hold(Sanction(key, defence, intent, since, now + round(intent.seconds * 1000)))

    def _refuse(self, key: Key, defence: str, intent: Impose, why: str, now: int) -> None:
        if defence not in self.book.held.get(key, ()):
            state: State = "observed" if why == OBSERVED else "refused"
            until = now + round(intent.seconds * 1000) if state == "observed" else now
            self.book.note(Sanction(key, defence, intent, now, until, state, now, why))

    def _adopt(self, key: Key, until: int) -> None:
        """A ban that never reached the ledger, as on a full disk, still runs its time."""
        now = self.book.clock.now()
        if until > now and key not in self.book.held and key not in self._lifted_before:
            intent = Impose(subject_of(key), (until - now) / 1000, _RECOVERED)
            self.book.hold(Sanction(key, "switch", intent, now, until))
            self._mark([key])
            self._has_news.set()

    async def _lift(
        self, sanctions: Sequence[Sanction], objection: Callable[[Sanction], str]
    ) -> int:
        lifted = 0
        async for some in in_turns(sanctions, BATCH):
            keys = []
            for each in some:
                if why := objection(each):
                    self.book.end(each.key, each.defence, "lifted", why)
                    keys.append(each.key)
            if not all(sync.has_met for sync in self._syncs) or not self._syncs:
                self._lifted_before.update(keys)
            self._mark(keys)
            lifted += len(keys)
        await self._flush()
        return lifted

    async def _sweep(self) -> None:
        """The switches let sanctions lapse by themselves. This makes room for new ones."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS + len(self.book.held) / _SWEPT_A_SECOND):
                    await self._has_news.wait()
            now = self.book.clock.now()
            async for some in in_turns([each for each in self.book if each.until <= now], BATCH):
                for each in some:
                    if self.book.held.get(each.key, {}).get(each.defence) is each:  # Not renewed.
                        self.book.end(each.key, each.defence, "lapsed")
                self._mark([each.key for each in some])
            if self._has_news.is_set():
                self._has_news.clear()
                await self.review()

    def _mark(self, keys: Sequence[Key]) -> None:
        for sync in self._syncs:
            sync.mark(keys)

    async def _flush(self) -> list[bool]:
        return await asyncio.gather(*(sync.flush() for sync in self._syncs))


def _flaw(key: Key, intent: Impose) -> str:
    if key.prefix and key.prefix[-1] != (32 if prefixes.version(key.prefix) == 4 else 64):
        return "a source is one IPv4 address or one IPv6 /64"
    if not (0 < intent.seconds <= _LONGEST_SECONDS and intent.rate >= 0 and 0 <= key.port < 65536):
        return "its time, rate or port is out of range"
    return ""
