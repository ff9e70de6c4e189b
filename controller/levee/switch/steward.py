"""Looks after one switch: connects, brings it to the desired state, and keeps it there."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from finsy.proto import p4r

from levee.errors import LeveeError
from levee.p4runtime import tables
from levee.p4runtime.pipeline import MODIFY
from levee.p4runtime.session import BATCH, Endpoint, LinkError, Session
from levee.p4runtime.tables import Tables
from levee.store.handle import Lists
from levee.store.ledger import Edit
from levee.switch import activity, keyless, learner, provision, services, standby
from levee.switch.builtin import BuiltIn
from levee.switch.deployment import Site
from levee.switch.keys import Clock, KeyRing, Keys
from levee.switch.list_keeper import ListKeeper
from levee.switch.list_marks import MarkedListSync
from levee.switch.list_sync import ListSync
from levee.tasks import race

_RETRY_SECONDS = 0.5
# After a restart of the switch, the controller that was in charge is to find it first.
_STANDBY_RETRY_SECONDS = 3
_AUDIT_SECONDS = 5
_BACKUP = "another P4Runtime client, such as p4runtime-shell, is primary"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What all the switches of one controller have in common."""

    clock: Clock
    keys: KeyRing
    lists: Lists
    adopted: Callable[["Steward", Edit], Awaitable[None]]
    succession: standby.Succession
    stewards: Sequence["Steward"]
    """In the config's order."""


class Steward:
    def __init__(
        self, site: Site, endpoint: Endpoint, shared: Shared, built_in: BuiltIn | None
    ) -> None:
        self.site = site
        self.endpoint = endpoint
        self.built_in = built_in
        self.learner = learner.Learner(site.wiring, site.pipeline.schema)
        self.digest_listeners: dict[int, Callable[[p4r.DigestList], None]] = {}
        """By digest id, for the defences."""
        self.session: Session | None = None
        self.trouble: str | None = "connecting"
        """Why the switch cannot be written to now."""
        self.ready = False
        """The switch was brought to the desired state, and has not been out of reach since."""
        self.plan = services.Plan({}, {})
        self.planned_for: Site | None = None
        self.activity: defaultdict[int, activity.Activity] = defaultdict(activity.Activity)
        self.configuring = asyncio.Lock()
        self.audits = True
        self.settled = asyncio.Event()
        """Clear while commands should wait: before first contact, and during a take-over."""
        self.has_rival = False
        """Another controller is at work on the switch."""
        self.shared = shared
        self._led_with = 0
        self._was_at_work = False
        self._sync: ListSync | None = None
        self._lists = ListKeeper(site.name, shared.lists, lambda edit: shared.adopted(self, edit))
        self._keyless = keyless.Keyless(shared.clock, shared.keys)
        self._is_first_contact = True
        self._is_loading = False

    async def run(self) -> None:
        logged = None
        while True:
            try:
                schema = self.site.pipeline.schema
                async with Session.open(self.endpoint, schema, not self.built_in) as session:
                    self.session = session
                    while True:
                        role = self._lead if session.is_primary else self._stand_by
                        await race(self._listen(session), session.keep_talking(), role(session))
            except LinkError as error:
                if self.built_in and self.list_state == "loading" and not self.ready:
                    raise LeveeError(f"the built-in switch failed: {error}") from None
                if self.ready or logged != str(error):
                    log.error("switch %s: %s; trying again", self.site.name, error)
                self.trouble = logged = str(error)
                self.settled.set()
            finally:
                self.session, self.ready = None, False
            if not any(each.session for each in self.shared.stewards):
                self.shared.succession.lose_sight()
            await asyncio.sleep(_STANDBY_RETRY_SECONDS if self.has_rival else _RETRY_SECONDS)

    async def push(self, edit: Edit) -> None:
        """Returns once the switch enforces what the ledger says of these prefixes."""
        if self.has_rival:
            return
        try:
            await self._writable().push(edit)
        except LeveeError:
            self.check_lists()
            raise

    def check_lists(self) -> None:
        self._lists.check()

    @property
    def list_state(self) -> str:
        return self._lists.state

    async def reconfigure(self) -> None:
        """Apply a new `site`. A switch that is out of reach gets it when it is back."""
        if self.has_rival:
            return
        self._writable()
        session = self.session
        assert session is not None
        async with self.configuring:
            await self._configure(session)

    async def observe(
        self, session: Session, names: tuple[str, ...] | None = None
    ) -> dict[int, activity.Counts]:
        counts = await activity.read(session, {0, *self.plan.numbers.values()}, names)
        for number, each in counts.items():
            self.activity[number].observe(each, time.monotonic())
        return counts

    def _writable(self) -> ListSync:
        if self._sync is None:
            raise LinkError(self.trouble or "connecting")
        return self._sync

    async def _listen(self, session: Session) -> None:
        """Returns when the controller's role changes."""
        was_primary = session.is_primary
        while session.is_primary == was_primary:
            message = await session.receive()
            if listener := self.digest_listeners.get(message.digest.digest_id):
                listener(message.digest)
            else:
                self.learner.hear(message)

    async def _stand_by(self, session: Session) -> None:
        pulse = standby.Pulse(time.monotonic())
        while True:
            trouble = standby.STANDING_BY if session.is_led_by_a_controller else _BACKUP
            if trouble != self.trouble:
                log.warning("switch %s: %s; waiting for it to leave", self.site.name, trouble)
                pulse = standby.Pulse(time.monotonic())
            self.trouble = trouble
            self.settled.set()
            if session.is_led_by_a_controller:
                self.ready = False
                if why := await self._watch_rival(session, pulse):
                    log.warning("switch %s: taking over, since %s", self.site.name, why)
                    await session.outbid()
            await asyncio.sleep(0.5)

    async def _watch_rival(self, session: Session, pulse: standby.Pulse) -> str:
        """Takes up its keys and lists. Returns why it must give way, if it must."""
        shared = self.shared
        earlier = list(takewhile(lambda each: each is not self, shared.stewards))
        if session.highest_bid == self._led_with:
            return "the primary is this controller's own lost connection"
        if any(each.session and each.session.is_primary for each in earlier):
            return "this controller leads an earlier switch"

        installed, found = await tables.read_alike(session, ("keys", "clock"))
        is_loaded = installed and installed.cookie == self.site.pipeline.config.cookie
        silence = pulse.feel(keyless.arguments(found, "clock"), time.monotonic())
        if silence > (standby.SILENCE_SECONDS if is_loaded else standby.LOADING_SECONDS):
            return f"the primary has been silent for {silence:.0f} s"

        async def is_at_work() -> bool:
            return bool((await tables.read_alike(session, ["services"]))[1]["services"])

        if pulse.has_beaten:
            self.has_rival = self._is_first_contact = True
            is_first = self in shared.stewards and not any(each.session for each in earlier)
            if is_first and (keys := keyless.arguments(found, "keys")):
                shared.keys.follow(Keys(*keys))
                if await shared.succession.follow(session, is_at_work):
                    for each in shared.stewards:
                        each.check_lists()
        return ""

    async def _lead(self, session: Session) -> None:
        try:
            self.trouble = "being brought to the desired state"
            self.settled.clear()
            self._led_with = session.highest_bid
            is_enforcing = await self._take_over(session)
            lists, writer = self.shared.lists, self.shared.succession.writer
            self._sync = (
                ListSync(session, lists)
                if self.built_in
                else MarkedListSync(session, lists, writer)
            )
            self.trouble, self.has_rival = None, False
            self.settled.set()
            # Long lists that the switch already enforces are compared in the background.
            if is_enforcing and sum(self.shared.lists.totals.values()) > 10 * BATCH:
                self._declare_ready()
            self.check_lists()
            await race(
                self.learner.serve(session),
                self.learner.age(session),
                self._keep_time(session),
                self._audit(session),
                self._keep_lists(session, self._sync),
            )
        finally:
            self._sync = None

    async def _take_over(self, session: Session) -> bool:
        """Everything but the lists. Returns whether the switch was at work with this pipeline."""
        pipeline = self.site.pipeline
        wanted = (*keyless.TABLES, *services.TABLES, *learner.TABLES)
        names = [name for name in wanted if name in pipeline.schema.tables]
        installed, found = await tables.read_alike(session, wanted)
        held = found
        is_current = installed is not None and installed.cookie == pipeline.config.cookie
        if not is_current:
            if not self._is_loading:  # A switch that refuses it is asked again and again.
                log.info("switch %s: loading the pipeline", self.site.name)
            self._is_loading = True
            await provision.install(session, pipeline, installed)
            self._is_loading = False
            held = await tables.read(session, names)
            if installed is None:  # A switch may keep its state without knowing its old pipeline.
                found = found | held

        self._was_at_work = bool(held["services"])
        self._keyless.inherit(found)
        if self._is_first_contact:
            self._is_first_contact = False
            self.learner.adopt(found)
        await tables.converge(session, held, self._keyless_rows())
        await self.learner.restore(session, held)
        async with self.configuring:
            await self._configure(session, found)
        if self.built_in:
            self.built_in.attach()
        return is_current and any(keyless.arguments(found, "keys"))

    def _keyless_rows(self) -> Tables:
        return self._keyless.rows(self.site.pipeline.schema, len(self.shared.stewards) > 1)

    async def _configure(self, session: Session, found: Tables | None = None) -> None:
        """Hold `configuring`. `found` is what the switch held before a new pipeline."""
        site = self.site
        plan, fresh = await provision.write_services(session, site, (found, self.plan.rows))
        for number in fresh:
            self.activity.pop(number, None)
        self.plan, self.planned_for = plan, site
        await provision.write_wiring(session, site.wiring)
        await self.learner.reconfigure(session, site.wiring, services.numbers_of(plan.rows))

    async def _keep_time(self, session: Session) -> None:
        while True:
            await self.observe(session, activity.WATCHED)
            await asyncio.sleep(1)
            self.shared.keys.rotate_if_due(self.shared.clock.now())
            await session.write(
                session.schema.update(MODIFY, name, (), rows[()])
                for name, rows in self._keyless_rows().items()
            )

    async def _audit(self, session: Session) -> None:
        """Retires removed services whose splices have closed, and undoes outside changes."""
        while True:
            await asyncio.sleep(_AUDIT_SECONDS)
            async with self.configuring:
                if self.audits:
                    await self._configure(session)
            if self.built_in and self.built_in.detached:
                with suppress(LeveeError):  # The interface is gone for now, as status shows.
                    self.built_in.attach()
                    log.warning("switch %s: attached again", self.site.name)

    async def _keep_lists(self, session: Session, sync: ListSync) -> None:
        if not self.built_in:
            await self.shared.succession.inherit(session, self._was_at_work)
        await self._lists.run(sync, self._declare_ready)

    def _declare_ready(self) -> None:
        if not self.ready:
            self.ready = True
            log.info("switch %s: protecting %d services", self.site.name, len(self.site.services))
