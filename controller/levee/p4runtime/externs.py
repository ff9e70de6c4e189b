"""Digests and meters over P4Runtime."""

from collections.abc import Iterable

from finsy.proto import p4r

from levee.p4runtime.pipeline import INSERT, MODIFY
from levee.p4runtime.session import Session


async def enable_digests(
    session: Session, names: Iterable[str], config: p4r.DigestEntry.Config
) -> None:
    entries = [p4r.DigestEntry(digest_id=session.schema.digests[n], config=config) for n in names]
    for kind in (INSERT, MODIFY):  # The insert does nothing where the digest is already on.
        await session.write(
            p4r.Update(type=kind, entity=p4r.Entity(digest_entry=entry)) for entry in entries
        )


def samples(digest: p4r.DigestList) -> list[tuple[int, ...]]:
    """The fields of each, in the order of the P4 struct."""
    return [
        tuple(int.from_bytes(member.bitstring) for member in item.struct.members)
        for item in digest.data
    ]


def set_meter(meter_id: int, index: int, rate: int, burst: int) -> p4r.Update:
    config = p4r.MeterConfig(cir=rate, cburst=burst, pir=rate, pburst=burst)
    entry = p4r.MeterEntry(meter_id=meter_id, index=p4r.Index(index=index), config=config)
    return p4r.Update(type=MODIFY, entity=p4r.Entity(meter_entry=entry))
