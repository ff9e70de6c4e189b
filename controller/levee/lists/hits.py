"""The controller's answer to `list` and `export`: how many packets each entry has matched."""

import asyncio
import json
from collections.abc import Mapping, Sequence

from levee.addresses import packing
from levee.control_server import Tell
from levee.p4runtime import hits
from levee.p4runtime.pipeline import DELETE
from levee.p4runtime.session import LinkError, Session
from levee.sanctions.arbiter import Arbiter
from levee.sanctions.record import SANCTIONS
from levee.store.schema import LISTS
from levee.switch import list_sync
from levee.switch.steward import Steward


async def report(
    stewards: Sequence[Steward],
    arbiter: Arbiter,
    wanted: Mapping[str, Sequence[str]] | None,
    tell: Tell,
) -> bool:
    """Tells the counts that are not zero, in parts. Returns whether every switch answered."""
    if wanted is None or SANCTIONS in wanted:
        names = None if wanted is None else set(wanted[SANCTIONS])
        held = [
            (key, next(iter(holders.values())).intent.subject)
            for key, holders in arbiter.book.held.items()
            if names is None or key.text in names
        ]
        counts = await arbiter.hits([subject for _, subject in held])
        await tell(json.dumps([SANCTIONS, {key.text: counts[subject] for key, subject in held}]))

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
    named = None
    if some is not None:
        packed = list(map(bytes.fromhex, set(some)))
        named = list_sync.encode(session.schema, DELETE, name, packed).updates
    width = packing.address_bytes(name)
    async for counts in hits.read(session, name, named):
        if counts:
            by_prefix = {(key[0] << 8 | key[1]).to_bytes(width + 1).hex(): n for key, n in counts}
            await tell(json.dumps([name, by_prefix]))
