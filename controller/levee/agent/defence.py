"""The controller's end of the agents' link. It turns their requests into intents."""

import asyncio
import json
import logging
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Any

from levee.addresses import prefixes
from levee.agent import messages
from levee.agent.cost_log import CostLog, Row
from levee.agent.costs import by_layer
from levee.agent.credentials import Member, Roll
from levee.agent.messages import Answer, CostReport, Health, Policy, Update, Welcome
from levee.control_server import Tell
from levee.defence import Defence, Finding, Post, Report
from levee.errors import LeveeError
from levee.intents import Ban, Impose

NAME = "agent"

# Packets a second. Over 30 s, either leaves room in Linux's default reassembly memory.
_SOURCE_RATE = 10
_SHARED_RATE = 100
_MOST_STRANGERS = 256  # All agents call at once when the controller comes back.
_ENROL = "`levee agent enrol NAME`"

log = logging.getLogger(__name__)


@dataclass
class _Linked:
    member: Member
    writer: asyncio.StreamWriter
    health: dict[str, Health] = field(default_factory=dict)


class Agents:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._roll = Roll(post.state)
        self._log = CostLog(post.state)
        self._log_trouble: str | None = None
        self._unlogged: list[Row] = []
        self._logging = asyncio.Lock()
        self._policies = {
            service.name: Policy.model_validate(
                service.model_dump(mode="json", include={"address", "ports"})
                | service.agent.model_dump(mode="json")
            )
            for service in post.config().service
            if service.agent
        }
        self._linked: dict[str, _Linked] = {}
        self._strangers: list[asyncio.Task[None]] = []
        """Callers that have not shown a certificate yet, oldest first."""
        self._callers: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        proxies = [proxy for policy in self._policies.values() for proxy in policy.proxies]
        self._post.arbiter.spare(NAME, proxies)
        self._tls = await asyncio.to_thread(self._roll.context)
        listen = self._post.config().agents.listen
        try:
            server = await asyncio.start_server(
                self._accept, *listen, limit=messages.LONGEST_LINE, backlog=_MOST_STRANGERS
            )
        except OSError as error:
            fix = "set listen in the [agents] table"
            raise LeveeError(f"cannot listen on {listen}: {error.strerror}; {fix}") from None
        try:
            await asyncio.Future()
        finally:
            server.close()
            for caller in self._callers:
                caller.cancel()
            if not any(service.agent for service in self._post.config().service):
                self._post.arbiter.spare(NAME, ())

    def report(self) -> Report:
        members = self._roll.members()
        imposed = self._post.arbiter.book.imposed
        services, problems, warnings = {}, [], [self._log_trouble] if self._log_trouble else []
        for service in self._policies:
            seen = {
                name: linked.health[service]
                for name, linked in sorted(self._linked.items())
                if service in linked.health
            }
            absent = sorted(m.name for m in members if service in m.services and m.name not in seen)
            silence = f"service {service}: no word from {', '.join(absent)}"
            if not seen:
                problems.append(silence if absent else f"service {service} has none; run {_ENROL}")
            elif absent:
                warnings.append(silence)
            warnings += (f"{n}, service {service}: {w}" for n in seen for w in seen[n].warnings)
            limited = sum(
                imposed[service, NAME, each] for each in ("source_limits", "service_limits")
            )
            services[service] = _finding(seen, imposed[service, NAME, "bans"], limited)
        return Report(services, problems, warnings)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        raise LeveeError("the agents' commands work on the state directory")

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = asyncio.create_task(self._serve(reader, writer))
        self._callers.add(caller)
        caller.add_done_callback(self._callers.discard)
        caller.add_done_callback(lambda _: writer.transport.abort())
        self._strangers = [each for each in self._strangers if not each.done()] + [caller]
        if len(self._strangers) > _MOST_STRANGERS:  # They must not use up the descriptors.
            self._strangers.pop(0).cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await writer.start_tls(self._tls, ssl_handshake_timeout=messages.PATIENCE_SECONDS)
            member = self._roll.find(writer.get_extra_info("ssl_object"))
            if member is None:
                await messages.send(writer, Welcome(refusal=f"not enrolled; run {_ENROL} again"))
                await messages.receive(reader, Update)  # The agent hangs up once it has read that.
                return
        except (OSError, ValueError):
            return
        self._strangers = [each for each in self._strangers if each is not asyncio.current_task()]
        if former := self._linked.get(member.name):
            former.writer.transport.abort()
        linked = self._linked[member.name] = _Linked(member, writer)
        log.info("agent %s is linked", member.name)
        try:
            await self._converse(linked, reader)
        except (OSError, ValueError) as error:
            log.warning("agent %s is gone: %r", member.name, error)
        finally:
            if self._linked.get(member.name) is linked:
                del self._linked[member.name]

    async def _converse(self, linked: _Linked, reader: asyncio.StreamReader) -> None:
        member = linked.member
        own = {name: policy for name, policy in self._policies.items() if name in member.services}
        await messages.send(linked.writer, Welcome(services=own))
        while True:
            update = await messages.receive(reader, Update)
            if not self._roll.holds(member):
                raise ConnectionError("its credentials were revoked")
            linked.health = {name: seen for name, seen in update.health.items() if name in own}
            reports = [each for each in update.reports if each.service in own]
            refusals = await self._submit(member.name, reports)
            refusals |= {r.id: "not its service" for r in update.reports if r.service not in own}
            await messages.send(linked.writer, Answer(refusals=refusals))
            await self._record(member.name, reports, refusals)

    async def _submit(self, agent: str, reports: list[CostReport]) -> dict[str, str]:
        refusals, intents, closings = {}, {}, {}
        for report in reports:
            if report.request is None:
                continue
            longest = self._policies[report.service].longest_block
            seconds = min(report.request.seconds, longest) - report.age
            if report.subject is None or report.traffic in ("tcp", "other"):
                refusals[report.id] = "an agent may not ask for that"
            elif seconds <= 0:
                refusals[report.id] = "its time ran out while the link was down"
            elif report.only_closes:
                closings[report.id] = report.subject
            else:
                evidence = {
                    "agent": agent,
                    "window_seconds": report.window,
                    **by_layer(report.cost),
                }
                if report.request.typical:
                    evidence["typical"] = report.request.typical
                rate = _SOURCE_RATE if report.source else _SHARED_RATE
                rate = 0 if isinstance(report.subject, Ban) else rate
                intents[report.id] = Impose(
                    report.subject, seconds, report.request.reason, evidence, rate
                )
        if closings:
            refused = await self._post.arbiter.objections(NAME, closings.values())
            refusals |= {n: refused[each] for n, each in closings.items() if each in refused}
        if intents:
            refused = await self._post.arbiter.submit(NAME, list(intents.values()))
            refusals |= {n: refused[i.subject] for n, i in intents.items() if i.subject in refused}
        return refusals

    async def _record(
        self, agent: str, reports: list[CostReport], refusals: dict[str, str]
    ) -> None:
        """Agents that report together share one write, and take no more than one thread."""
        if not reports:
            return
        self._unlogged += (_row(agent, report, refusals.get(report.id)) for report in reports)
        batch = self._unlogged
        async with self._logging:
            if batch is not self._unlogged:
                return
            self._unlogged = []
            try:
                await asyncio.to_thread(self._log.add, batch)
                self._log_trouble = None
            except sqlite3.Error as error:
                self._log_trouble = f"costs are not logged: {self._log.file}: {error}"


def _row(agent: str, report: CostReport, refusal: str | None) -> Row:
    action = reason = ""
    if report.request:
        done = "banned" if report.traffic == "connections" else "limited"
        done = "closed" if report.only_closes else done
        action, reason = f"none: {refusal}" if refusal else done, report.request.reason
    source = prefixes.show(report.source) if report.source else ""
    subject = report.service, report.traffic, source
    made = time.time() - report.age
    return Row(
        report.id, made, agent, *subject, report.window, action, reason, json.dumps(report.cost)
    )


def _finding(seen: dict[str, Health], banned: int, limited: int) -> Finding:
    lines = [f"{banned:,} banned, {limited:,} limited"]
    for name, health in seen.items():
        state = f"{' and '.join(health.pressure)} under pressure" if health.pressure else "calm"
        lines.append(f"  {name}: {state}")
        lines += (f"    {layer}: {how or 'not measured'}" for layer, how in health.layers.items())
    agents = {name: health.model_dump() for name, health in seen.items()}
    is_active = bool(banned or limited) or any(health.pressure for health in seen.values())
    details = {"banned": banned, "limited": limited, "agents": agents}
    return Finding(is_active, "\n".join(lines), details)


def make(post: Post) -> Defence:
    return Agents(post)
