"""Keeps one switch's list tables equal to the ledger, a batch at a time.

Each batch looks at the ledger and writes under one lock. So an edit waits for at most one batch of
a long load, and the two can never undo each other.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from functools import cache

from finsy.proto import p4r

from levee.addresses import packing
from levee.p4runtime import hits
from levee.p4runtime.pipeline import DELETE, INSERT, Schema, UpdateType
from levee.p4runtime.session import BATCH, RefusedError, Session
from levee.store.handle import Lists
from levee.store.ledger import LISTS, RECOVERED, Edit, Grounds
from levee.tasks import in_turns

FOUND = "found on the switch when the ledger was new"


class ListSync:
    def __init__(self, session: Session, lists: Lists) -> None:
        self._session = session
        self._lists = lists
        self._turn = asyncio.Lock()

    async def push(self, edit: Edit) -> None:
        """Make the switch agree with the ledger about these prefixes."""
        for name, packed in edit.items():
            for start in range(0, len(packed), BATCH):
                batch = packed[start : start + BATCH]
                async with self._turn:
                    live = await self._lists.live(name, batch)
                    await self._write(DELETE, name, [p for p in batch if p not in live])
                    await self._write(INSERT, name, [p for p in batch if p in live])

    async def reconcile(self, adopt: bool) -> Edit:
        """Write the whole difference. With `adopt`, extra entries join the ledger: return them."""
        adopted = {}
        for name in LISTS:
            extra = await self._read(name)
            try:
                await self._load(name, extra)
            except RefusedError:  # What is stale may be in the way of what is missing.
                await self.push({name: list(extra)})
                extra = await self._read(name)
                await self._load(name, extra)
            if adopt and extra:
                adopted[name] = list(extra)
                grounds = Grounds(FOUND, RECOVERED, time.time())
                await self._lists.add({name: adopted[name]}, grounds)
            else:
                await self.push({name: list(extra)})
        return adopted

    async def _load(self, name: str, held: set[bytes]) -> None:
        """Insert what is missing, and leave in `held` only what the ledger lacks."""
        after = b""
        while True:
            async with self._turn:
                page = await self._lists.page(name, after)
                await self._write(INSERT, name, await self._lacking(name, page, held))
            if not page:
                return
            held.difference_update(page)
            after = page[-1]

    async def _lacking(self, name: str, page: Sequence[bytes], held: set[bytes]) -> list[bytes]:
        return [each for each in page if each not in held]

    async def _read(self, name: str) -> set[bytes]:
        return {prefix async for prefix, _ in entries(self._session, name)}

    async def _write(self, kind: UpdateType, name: str, packed: Sequence[bytes]) -> None:
        if packed and (refused := await self._send(kind, name, packed)):
            reason = next(iter(refused.values()))
            raise RefusedError(f"refused {len(refused)} entries of {name}: {reason}")

    async def _send(self, kind: UpdateType, name: str, packed: Sequence[bytes]) -> dict[int, str]:
        return await self._session.attempt(encode(self._session.schema, kind, name, packed))


async def entries(session: Session, name: str) -> AsyncIterator[tuple[bytes, p4r.TableEntry]]:
    """A switch's list, each entry with its packed prefix."""
    width = packing.address_bytes(name)
    async for reply in session.read(session.whole(name)):
        async for batch in in_turns(reply, BATCH):  # BMv2 answers in one message, however long.
            for entity in batch:
                if matches := (entry := entity.table_entry).match:
                    lpm = matches[0].lpm
                    yield lpm.value.rjust(width, b"\0") + lpm.prefix_len.to_bytes(), entry
                else:
                    yield bytes(width + 1), entry


async def read_hits(
    session: Session, name: str, some: Sequence[bytes] | None
) -> AsyncIterator[dict[bytes, int]]:
    """Packets by packed prefix, of some entries or all, in parts. Zeros are left out."""
    named = None if some is None else encode(session.schema, DELETE, name, some).updates
    width = packing.address_bytes(name) + 1
    async for counts in hits.read(session, name, named):
        if counts:
            yield {(address << 8 | length).to_bytes(width): n for (address, length), n in counts}


def encode(
    schema: Schema, kind: UpdateType, name: str, packed: Sequence[bytes]
) -> p4r.WriteRequest:
    """Splice addresses into ready-made bytes, many times faster than building each message."""
    parts = [prefix[:-1].join(_around(schema, kind, name, prefix[-1])) for prefix in packed]
    return p4r.WriteRequest.FromString(b"".join(parts))


@cache
def _around(schema: Schema, kind: UpdateType, name: str, length: int) -> list[bytes]:
    """A request for one prefix of this length, cut where the address goes. A /0 has none."""
    marker = b"\xff" * packing.address_bytes(name)
    action = ("listed", ()) if kind == INSERT else None
    update = schema.update(kind, name, (int.from_bytes(marker), length), action)
    return p4r.WriteRequest(updates=[update]).SerializeToString().split(marker)
