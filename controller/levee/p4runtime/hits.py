"""Reads the counters that a switch keeps for each entry of a table."""

from collections.abc import AsyncIterator, Iterable

from finsy.proto import p4r

from levee.p4runtime.pipeline import Key
from levee.p4runtime.session import BATCH, Session
from levee.tasks import in_turns


async def read(
    session: Session, table: str, some: Iterable[p4r.Update] | None = None
) -> AsyncIterator[list[tuple[Key, int]]]:
    """Packets by key: of the entries that `some` updates name, or else of the whole table.

    Entries that have matched nothing are left out.
    """
    entities = [session.whole(table)] if some is None else (update.entity for update in some)
    wanted = [
        p4r.Entity(direct_counter_entry=p4r.DirectCounterEntry(table_entry=each.table_entry))
        for each in entities
    ]
    if not wanted:
        return
    async for reply in session.read(*wanted):
        async for batch in in_turns(reply, BATCH):  # BMv2 answers in one message, however long.
            counters = (entity.direct_counter_entry for entity in batch)
            yield [
                (session.schema.key_of(counter.table_entry), packets)
                for counter in counters
                if (packets := counter.data.packet_count)
            ]
