"""Brings tables to their desired rows by writing only the difference."""

from collections.abc import Iterable, Mapping

from finsy.proto import p4r

from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY, Rows, Schema
from levee.p4runtime.session import Session

Tables = dict[str, Rows]


async def read(session: Session, names: Iterable[str]) -> Tables:
    """In one call, since each call may have to wait for a batch of a long list."""
    schema = session.schema
    held: Tables = {name: {} for name in names}
    if held:
        async for reply in session.read(*map(session.whole, held)):
            for entity in reply:
                entry = entity.table_entry
                held[schema.table_of(entry)][schema.key_of(entry)] = schema.action_of(entry)
    return held


async def read_alike(
    session: Session, names: Iterable[str]
) -> tuple[p4r.ForwardingPipelineConfig | None, Tables]:
    """The switch's pipeline, which may be another, and those tables that it lays out as ours."""
    ours = session.schema
    held: Tables = {name: {} for name in names}
    if (installed := await session.installed()) is not None:
        session.schema = its = Schema(installed.p4info)
        alike = [name for name in held if name in ours.tables]
        try:
            held |= await read(session, (n for n in alike if its.layout(n) == ours.layout(n)))
        finally:
            session.schema = ours
    return installed, held


async def converge(
    session: Session, held: Tables, desired: Tables, idle: Mapping[str, float] | None = None
) -> None:
    """Add in the order of `desired`, then remove in reverse, so no row ever points at nothing."""
    schema = session.schema
    for name, rows in desired.items():
        if len(rows.keys() | held[name].keys()) > schema.tables[name].size and () not in rows:
            await session.delete(name, held[name].keys() - rows.keys())
        timeout = (idle or {}).get(name, 0)
        await session.write(
            schema.update(
                MODIFY if key in held[name] or not key else INSERT, name, key, row, timeout
            )
            for key, row in rows.items()
            if held[name].get(key) != row
        )
    for name, rows in reversed(desired.items()):
        await session.delete(name, held[name].keys() - rows.keys())


async def converge_replication(
    session: Session, groups: Mapping[int, list[int]], clones: Mapping[int, list[int]] | None
) -> None:
    """The same for multicast groups and clone sessions, each given as its ports.

    With None for `clones` the switch is not even asked, since it may have no such thing.
    """
    for kind, number_field, desired in (
        ("multicast_group_entry", "multicast_group_id", groups),
        ("clone_session_entry", "session_id", clones),
    ):
        if desired is None:
            continue
        held = {}
        for entity in await session.read_all(_replication(kind, {})):
            entry = getattr(entity.packet_replication_engine_entry, kind)
            ports = (r.egress_port or int.from_bytes(r.port) for r in entry.replicas)
            held[getattr(entry, number_field)] = sorted(ports)
        updates = []
        for number in held.keys() | desired.keys():
            if held.get(number) != desired.get(number):
                replicas = [{"egress_port": port} for port in desired.get(number, ())]
                entity = _replication(kind, {number_field: number, "replicas": replicas})
                change = INSERT if number not in held else MODIFY if replicas else DELETE
                updates.append(p4r.Update(type=change, entity=entity))
        await session.write(updates)


def _replication(kind: str, fields: Mapping[str, object]) -> p4r.Entity:
    entity = p4r.Entity()
    entry = getattr(entity.packet_replication_engine_entry, kind)
    entry.MergeFrom(type(entry)(**fields))
    entry.SetInParent()
    return entity
