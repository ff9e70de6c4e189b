"""Writes what the config wants of a switch: its pipeline, its services and its wiring."""

from collections.abc import Iterable

from finsy.proto import p4r

from levee.p4runtime import tables
from levee.p4runtime.pipeline import Pipeline, Schema
from levee.p4runtime.session import Session
from levee.p4runtime.tables import Tables
from levee.switch import activity, services
from levee.switch.abilities import Abilities
from levee.switch.defended import defended_rows
from levee.switch.deployment import Site
from levee.switch.wiring import Wiring


async def install(
    session: Session, pipeline: Pipeline, installed: p4r.ForwardingPipelineConfig | None
) -> None:
    if installed is not None and not pipeline.keeps_state:
        # BMv2 would forget these but keep their replicas, and send every copy twice.
        has_clones = Abilities.of(Schema(installed.p4info)).splices
        await tables.converge_replication(session, {}, {} if has_clones else None)
    await session.install(pipeline)


async def write_services(
    session: Session, site: Site, earlier: Iterable[Tables | None]
) -> tuple[services.Plan, set[int]]:
    """Returns the plan, and those of its numbers that the switch did not have.

    A switch without services keeps the numbers of the first of the `earlier` rows that has any.
    """
    held = await tables.read(session, services.TABLES)
    history = next((rows for rows in (held, *earlier) if rows and rows["services"]), held)
    known = services.numbers_of(held)
    spliced = await activity.read_spliced(session, known)
    busy = {number for number, count in spliced.items() if count}
    plan = services.plan(site.services, history, busy, session.schema)

    fresh = set(plan.numbers.values()) - known
    await activity.reset(session, fresh)
    await tables.converge(session, held, plan.rows)
    await _write(session, defended_rows(site.services, plan.numbers, session.schema))
    return plan, fresh


async def write_wiring(session: Session, wiring: Wiring) -> None:
    clones = wiring.clone_sessions if Abilities.of(session.schema).splices else None
    await tables.converge_replication(session, wiring.flood_groups, clones)
    await _write(session, wiring.rows())


async def _write(session: Session, desired: Tables) -> None:
    await tables.converge(session, await tables.read(session, desired), desired)
