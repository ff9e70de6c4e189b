"""Turns a switch's digests and idle notices into station and whitelist entries."""

import asyncio
import time
from collections.abc import Collection

from finsy.proto import p4r

from levee.p4runtime import externs, hits, tables
from levee.p4runtime.pipeline import INSERT, Action, Key, Schema
from levee.p4runtime.session import BATCH, Session
from levee.p4runtime.tables import Tables
from levee.switch import stations, whitelist
from levee.switch.ageing import Ageing
from levee.switch.wiring import Wiring
from levee.tasks import race

TABLES = ("destinations", "sources", "whitelist")

_IDLE = {"sources": stations.IDLE_SECONDS, "whitelist": whitelist.IDLE_SECONDS}
_ADMIT: Action = ("admit", ())
# One item and no wait: batching in the switch would cost at least 100 ms on BMv2.
_DIGESTS = p4r.DigestEntry.Config(max_timeout_ns=0, max_list_size=1, ack_timeout_ns=10**9)
_BACKLOG = 20_000
_SWEEPS_PER_IDLE_TIME = 8


class Learner:
    """Outlives sessions, so a switch that restarts gets back what was learnt."""

    def __init__(self, wiring: Wiring, schema: Schema) -> None:
        capacity = min(schema.tables[name].size for name in ("sources", "destinations"))
        self.stations = stations.Stations(wiring, capacity)
        self.whitelist = whitelist.Whitelist(schema.tables["whitelist"].size)
        self._schema = schema
        self._inbox: asyncio.Queue[p4r.StreamMessageResponse] = asyncio.Queue(_BACKLOG)
        self._writing = asyncio.Lock()
        self._ageing = {
            table: Ageing(idle) for table, idle in _IDLE.items() if table not in schema.notifying
        }

    def adopt(self, held: Tables) -> None:
        """Take over what an earlier controller learnt."""
        for sighting in held.get("sources", ()):
            self.stations.seen(sighting)
        for proof in held.get("whitelist", ()):
            self.whitelist.admit(proof)

    async def restore(self, session: Session, held: Tables) -> None:
        desired = self.stations.rows() | {"whitelist": dict.fromkeys(self.whitelist, _ADMIT)}
        await tables.converge(session, held, desired, _IDLE)
        await externs.enable_digests(session, ("station_t", "proof_t"), _DIGESTS)

    async def reconfigure(
        self, session: Session, wiring: Wiring, services: Collection[int]
    ) -> None:
        async with self._writing:
            if wiring != self.stations.wiring:
                before = self.stations.rows()
                self.stations = self.stations.rewired(wiring)
                await tables.converge(session, before, self.stations.rows(), _IDLE)
            await session.delete("whitelist", self.whitelist.keep_services(services))

    def hear(self, message: p4r.StreamMessageResponse) -> None:
        """Past the backlog messages are dropped; the switch repeats those that still matter."""
        if not self._inbox.full():
            self._inbox.put_nowait(message)

    async def serve(self, session: Session) -> None:
        """Whatever arrives during one write goes into the next, so batches grow with the load."""
        while True:
            messages = [await self._inbox.get()]
            while not self._inbox.empty() and len(messages) < BATCH:
                messages.append(self._inbox.get_nowait())
            heard = self._sort(messages)
            async with self._writing:
                await self._learn_proofs(session, heard["proof_t"], heard["whitelist"])
                await self._learn_stations(session, heard["station_t"], heard["sources"])
            # A proof needs no answer: its repeats may as well be held back until the timeout.
            for message in messages:
                if message.digest.digest_id == self._schema.digests["station_t"]:
                    await session.acknowledge(message.digest)

    async def age(self, session: Session) -> None:
        """Stands in for the idle notices that the switch cannot send, until it is cancelled."""
        if not self._ageing:
            await asyncio.Future()
        await race(*(self._age(session, table, each) for table, each in self._ageing.items()))

    async def _age(self, session: Session, table: str, ageing: Ageing) -> None:
        while True:
            counts: dict[Key, int] = {}
            if table in self._schema.counted:
                async for batch in hits.read(session, table):
                    counts.update(batch)
            async with self._writing:
                now = time.monotonic()
                if table == "sources":
                    idle = ageing.sweep(self.stations.rows()[table], counts, now)
                    await self._learn_stations(session, [], idle)
                else:
                    idle = ageing.sweep(self.whitelist, counts, now)
                    for proof in idle:
                        self.whitelist.forget(proof)
                    await session.delete(table, idle)
            await asyncio.sleep(ageing.idle_seconds / _SWEEPS_PER_IDLE_TIME)

    def _sort(self, messages: list[p4r.StreamMessageResponse]) -> dict[str, list[Key]]:
        """Digests by their name, and idle entries by their table's."""
        heard: dict[str, list[Key]] = {name: [] for name in (*self._schema.digests, *_IDLE)}
        names = {id_: name for name, id_ in self._schema.digests.items()}
        for message in messages:
            if name := names.get(message.digest.digest_id):
                heard[name] += externs.samples(message.digest)
            for entry in message.idle_timeout_notification.table_entry:
                if (table := self._schema.table_of(entry)) in _IDLE:
                    heard[table].append(self._schema.key_of(entry))
        return heard

    async def _learn_proofs(self, session: Session, proofs: list[Key], idle: list[Key]) -> None:
        was_held = {proof: proof in self.whitelist for proof in (*idle, *proofs)}
        now = time.monotonic()
        if ageing := self._ageing.get("whitelist"):
            ageing.renew(proofs)
        for proof in dict.fromkeys(idle):
            self.whitelist.idle(proof, now)
        for proof in proofs:
            if evicted := self.whitelist.admit(proof):
                was_held.setdefault(evicted, True)

        await session.delete(
            "whitelist", (p for p, held in was_held.items() if held and p not in self.whitelist)
        )
        added = [p for p, held in was_held.items() if not held and p in self.whitelist]
        for start in range(0, len(added), BATCH):
            batch = added[start : start + BATCH]
            updates = [
                self._schema.update(INSERT, "whitelist", proof, _ADMIT, _IDLE["whitelist"])
                for proof in batch
            ]
            for index in await session.attempt(p4r.WriteRequest(updates=updates)):
                self.whitelist.forget(batch[index])
                self.whitelist.refused += 1

    async def _learn_stations(self, session: Session, seen: list[Key], idle: list[Key]) -> None:
        touched = {(vlan, mac) for vlan, mac, _ in (*seen, *idle)}
        if touched:
            before = self.stations.rows(touched)
            for sighting in idle:
                self.stations.forget(sighting)
            for sighting in seen:
                self.stations.seen(sighting)
            after = self.stations.rows(touched)
            # Removing first keeps a move within the table's size.
            for table, rows in before.items():
                await session.delete(table, rows.keys() - after[table].keys())
            kept = {t: {k: v for k, v in before[t].items() if k in after[t]} for t in before}
            await tables.converge(session, kept, after, _IDLE)
