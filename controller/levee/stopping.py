"""Takes Levee off the wire, with or without a running controller."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from finsy.proto import p4i

from levee import config, config_file
from levee.control_server import Tell
from levee.errors import LeveeError
from levee.p4runtime import tables
from levee.p4runtime.pipeline import Schema
from levee.p4runtime.session import Endpoint, LinkError, Session
from levee.state_dir import StateDir
from levee.store.ledger import LISTS
from levee.switch import activity, builtin, services
from levee.switch.deployment import Deployment, resolve

_POLL_SECONDS = 0.2


async def let_go(sessions: Sequence[Session], drain: float | None, tell: Tell) -> int:
    """Drain for up to `drain` seconds, warn, and return how many splices a stop may now cut."""
    spliced = await _spliced(sessions)
    if drain is not None and spliced:
        deadline = time.monotonic() + drain
        async with _draining(sessions):
            told = None
            while (spliced := await _spliced(sessions)) and time.monotonic() < deadline:
                await tell("" if told == spliced else f"draining: {_connections(spliced)} left")
                told = spliced
                await asyncio.sleep(_POLL_SECONDS)
    if spliced:
        advice = "; `levee stop --drain` waits for them" if drain is None else ""
        await tell(f"warning: cutting up to {_connections(spliced)}{advice}")
    return spliced


async def take_off(deployed: Deployment) -> None:
    """Detach the built-in switch, or leave remote ones as plain forwarders."""
    if deployed.interfaces:
        builtin.detach(deployed.state)
        return
    async with _remote_sessions(deployed) as sessions:
        await _strip(sessions)


async def stop_alone(file: Path, drain: float | None, tell: Tell) -> int:
    """Stop when no controller runs. Nothing is loaded or attached on the way."""
    state = StateDir.find(file)
    with state.claim(file):
        if ports := state.recall("ports"):  # It must come off whatever the file says now.
            return await _stop_built_in(ports, state, drain, tell)
        if isinstance(config_file.load(file), config.BuiltInConfig):
            builtin.detach(state)
            return 0
        async with _remote_sessions(resolve(file)) as sessions:
            cut = await let_go(sessions, drain, tell)
            await _strip(sessions)
        return cut


async def _strip(sessions: Sequence[Session]) -> None:
    for session in sessions:
        defended = session.schema.tables.keys() & {"guarded4", "guarded6", "defences", "bans"}
        for table in (*reversed(services.TABLES), *reversed(LISTS), "whitelist", *defended):
            await session.delete(table, (await tables.read(session, [table]))[table])


@asynccontextmanager
async def _remote_sessions(deployed: Deployment) -> AsyncIterator[list[Session]]:
    """Yields the switches that answer, and then fails if any did not."""
    sessions, failures = [], []
    async with AsyncExitStack() as stack:
        for site in deployed.sites:
            assert site.endpoint is not None
            try:
                sessions += await _join(stack, site.endpoint)
            except LinkError as error:
                failures.append(f"switch {site.name} was not stopped: {error}; try again")
        yield sessions
    if failures:
        raise LeveeError("\n".join(failures))


async def _stop_built_in(
    ports: dict[str, int], state: StateDir, drain: float | None, tell: Tell
) -> int:
    cut = 0
    try:
        async with AsyncExitStack() as stack:
            switch = await stack.enter_async_context(builtin.BuiltIn.open(ports, state))
            cut = await let_go(await _join(stack, switch.endpoint), drain, tell)
    except LeveeError as error:
        await tell(f"warning: cannot count the spliced connections that this cuts: {error}")
    builtin.detach(state)
    return cut


async def _join(stack: AsyncExitStack, endpoint: Endpoint) -> list[Session]:
    """A session that speaks the switch's own P4Info, or none if it does not run Levee."""
    session = await stack.enter_async_context(Session.open(endpoint, Schema(p4i.P4Info())))
    if not session.is_primary:
        raise LinkError("another P4Runtime client is primary")
    if (installed := await session.installed()) is not None:
        session.schema = Schema(installed.p4info)
    return [session] if session.schema.tables.keys() >= set(services.TABLES) else []


async def _spliced(sessions: Sequence[Session]) -> int:
    total = 0
    for session in sessions:
        numbers = services.numbers_of(await tables.read(session, services.TABLES))
        total += sum((await activity.read_spliced(session, numbers)).values())
    return total


@asynccontextmanager
async def _draining(sessions: Sequence[Session]) -> AsyncIterator[None]:
    """A drain that is abandoned puts the configured rules back."""
    changed = []
    try:
        for session in sessions:
            before = await tables.read(session, ["services"])
            during = {
                key: (action, tuple(services.Rule(*arguments).draining(session.schema)))
                for key, (action, arguments) in before["services"].items()
            }
            changed.append((session, {"services": during}, before))
            await tables.converge(session, before, {"services": during})
        yield
    except BaseException:
        for session, held, before in changed:
            with suppress(LinkError):
                await tables.converge(session, held, before)
        raise


def _connections(count: int) -> str:
    return f"{count:,} spliced connection{'' if count == 1 else 's'}"
