"""The controller's answer to `list` and `export`: how many packets each entry has matched."""

import asyncio
import json
from collections.abc import Mapping, Sequence

from levee.control_server import Tell
from levee.p4runtime.session import BATCH, LinkError, Session
from levee.sanctions.arbiter import Arbiter
from levee.sanctions.record import SANCTIONS, Key
from levee.store.schema import LISTS
from levee.switch import list_sync
from levee.switch.steward import Steward
from levee.tasks import in_turns


async def report(
    stewards: Sequence[Steward],
    arbiter: Arbiter,
    wanted: Mapping[str, Sequence[str]] | None,
    tell: Tell,
) -> bool:
    """Tells the counts that are not zero, in parts. Returns whether every switch answered."""
    if wanted is None or SANCTIONS in wanted:
        keys = list(arbiter.book.held if wanted is None else map(Key.parse, wanted[SANCTIONS]))
        async for some in in_turns(list((await arbiter.hits_by_key(keys)).items()), BATCH):
            await tell(json.dumps([SANCTIONS, {key.text: packets for key, packets in some}]))

    async def read(steward: Steward) -> bool:
        session, is_whole = steward.session, True
        if session is None:
            return False
        for name in LISTS:
            if name in session.schema.tables and (wanted is None or name in wanted):
                try:
                    await _tell(session, name, wanted[name] if wanted else None, tell)
                except LinkError:  # Also for an entry that the switch does not have yet.
                    is_whole = False
        return is_whole

    return all(await asyncio.gather(*map(read, stewards)))


async def _tell(session: Session, name: str, some: Sequence[str] | None, tell: Tell) -> None:
    packed = None if some is None else list(map(bytes.fromhex, set(some)))
    async for counts in list_sync.read_hits(session, name, packed):
        await tell(json.dumps([name, {prefix.hex(): n for prefix, n in counts.items()}]))
