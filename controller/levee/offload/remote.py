"""A P4Runtime switch that runs Levee, as the tier."""

import asyncio
from collections.abc import Mapping

from finsy.proto import p4r

from levee.addresses import prefixes
from levee.intents import Ban
from levee.offload.tier import Rule
from levee.p4runtime import hits, tables
from levee.p4runtime.pipeline import INSERT, MODIFY, Action, Key
from levee.p4runtime.session import LinkError, Session
from levee.p4runtime.tables import Tables
from levee.sanctions.book import key_of
from levee.sanctions.rows import Place, place_of
from levee.switch.deployment import Site
from levee.switch.list_sync import ListSync
from levee.switch.steward import Shared, Steward

TABLES = ("bans", "blocked4", "blocked6")

_RENEWAL_MS = 500


class _ListlessSteward(Steward):
    async def _keep_lists(self, session: Session, sync: ListSync) -> None:
        self._declare_ready()
        await asyncio.Future()


class Remote:
    def __init__(self, site: Site, shared: Shared, all_destinations: bool) -> None:
        assert site.endpoint is not None
        self.name = site.name
        self._steward = _ListlessSteward(site, site.endpoint, shared, None)
        self._schema = site.pipeline.schema
        self._clock = shared.clock
        self._all_destinations = all_destinations
        self._session: Session | None = None
        """The session for which `_rows` is true."""
        self._rows: Tables = {}
        self._rules: dict[Place, Rule] = {}

    async def run(self) -> None:
        await self._steward.run()

    def takes(self, rule: Rule) -> bool:
        return not isinstance(rule, Ban) or self._all_destinations or "bans" in self._schema.tables

    async def hold(self, rules: Mapping[Rule, float]) -> set[Rule]:
        session = await self._link()
        if session is not self._session:
            self._rows = await tables.read(session, self._schema.tables.keys() & TABLES)
        self._session = None  # Nobody knows how much of a broken write was done.
        # With `all_destinations`, one entry stands for a source's bans from all services.
        places = {rule: self._place(rule) for rule in rules}
        self._rules = {place: rule for rule, place in sorted(places.items(), key=_service)}
        for table, rows in self._rows.items():
            gone = [key for key in rows if (table, key) not in self._rules]
            await session.delete(table, gone)
            for key in gone:
                del rows[key]

        due = {
            (table, key): action
            for (table, key), rule in self._rules.items()
            if (action := self._action(table, key, rules[rule])) != self._rows[table].get(key)
        }
        updates = [
            self._schema.update(MODIFY if key in self._rows[table] else INSERT, table, key, action)
            for (table, key), action in due.items()
        ]
        refused = await session.attempt(p4r.WriteRequest(updates=updates)) if updates else {}
        for index, ((table, key), action) in enumerate(due.items()):
            if index not in refused:
                self._rows[table][key] = action
        self._session = session
        return {rule for rule, (table, key) in places.items() if key in self._rows[table]}

    async def hits(self) -> Mapping[Rule, int]:
        session = await self._link()
        found: dict[Rule, int] = {}
        for table in (name for name, rows in self._rows.items() if rows):
            async for counts in hits.read(session, table):
                found |= {self._rules[table, k]: n for k, n in counts if (table, k) in self._rules}
        return found

    async def _link(self) -> Session:
        await self._steward.settled.wait()
        if self._steward.session is None or self._steward.trouble:
            raise LinkError(self._steward.trouble or "connecting")
        return self._steward.session

    def _place(self, rule: Rule) -> Place:
        if isinstance(rule, Ban) and not self._all_destinations:
            return place_of(key_of(rule), self._steward.plan.numbers[rule.service], self._schema)
        prefix: prefixes.Prefix = rule.source if isinstance(rule, Ban) else rule
        return f"blocked{prefix.version}", (int(prefix.network_address), prefix.prefixlen)

    def _action(self, table: str, key: Key, seconds: float) -> Action:
        if table != "bans":
            return "listed", ()
        until, held = self._clock.now() + round(seconds * 1000), self._rows[table].get(key)
        return held if held and abs(held[1][0] - until) < _RENEWAL_MS else ("ban", (until,))


def _service(placed: tuple[Rule, Place]) -> str:
    """An order that lasts, so that a shared entry's hits go to the same rule in every round."""
    return placed[0].service if isinstance(placed[0], Ban) else ""
