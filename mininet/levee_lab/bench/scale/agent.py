"""The agent and its commands, at a usual size and at ten times it."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from levee.agent import credentials, messages
from levee.agent.cost_log import MOST_ROWS, CostLog, Row
from levee.agent.credentials import Roll
from levee.agent.handler import Handler
from levee.agent.messages import Answer, CostReport, Policy, Update, Welcome
from levee.agent.profiler import Profiler
from levee.agent.settings import PORT, Agent
from levee.state_dir import StateDir
from levee_lab import linux, plan, website
from levee_lab.agents import shop, staging
from levee_lab.bench.results import Result, WrongOutcomeError
from levee_lab.bench.scale.growth import growth
from levee_lab.bench.sites import WEB, Sites
from levee_lab.bench.timers import cpu_ms, timed_output
from levee_lab.host import Host, python
from levee_lab.waiting import wait_until

_LOOKS = 5
_REPORTS = 16
_COST = {"application_cpu_seconds": 0.0123, "requests": 7, "bytes": 34_567, "connections": 1}
_POLICY = Policy.model_validate(
    Agent().model_dump(mode="json") | {key: WEB[key] for key in ("address", "ports")}
)


def run(sites: Sites) -> Iterator[Result]:
    for part in (_looks, _links, _exports):
        with sites.apart() as own:
            yield from part(own)


def _looks(sites: Sites) -> Iterator[Result]:
    """Under pressure, when each look also ranks the clients. Each has one connection."""
    linux.raise_file_limit()
    server = sites.network().server
    server.ip(f"route add local {plan.FORGED_IPV4} dev lo")
    for unit, usual, option in (
        ("clients of nginx", 1500, None),
        ("threads", 100, "--threads"),
        ("processes", 50, "--unpooled"),  # Last, since they hold the port a moment longer.
    ):
        with ExitStack() as stack:
            folder = sites.folder()
            if option:
                (folder / "index.html").touch()
                arguments = shop.__name__, website.PORT, folder, option
                stack.enter_context(server.running_module(*arguments))
            else:
                stack.enter_context(staging.roomy_nginx(server, folder))
            yield growth(
                "An agent's look",
                unit,
                usual,
                partial(_look, server, shop.BACKLOG if option else staging.ROOMY_BACKLOG),
                "ms of CPU",
            )


def _look(server: Host, backlog: int, clients: int) -> float:
    with server.entered(), Profiler(_POLICY.address, _POLICY.ports) as profiler, ExitStack() as own:
        handler, now = Handler("web", _POLICY), time.monotonic
        for number in range(clients):
            line = own.enter_context(server.socket())
            line.bind((str(plan.FORGED_IPV4[number + 1]), 0))
            line.connect((plan.SERVER.ipv4, website.PORT))
            if number % backlog == backlog - 1:
                wait_until(lambda: not _held(profiler, "queued"), "room in the accept queue")
        wait_until(lambda: _held(profiler, "connections") == clients, "all to be accepted")

        def look() -> None:
            sample = profiler.look(now())
            sample.usage = dict.fromkeys(sample.usage, 100)
            if any(r.request and not r.only_closes for r in handler.step(sample, now())):
                raise WrongOutcomeError("the agent would ban an idle client")

        return cpu_ms(look, _LOOKS)


def _held(profiler: Profiler, name: str) -> float:
    return sum(cost[name] for cost in profiler.look(time.monotonic()).held.values())


def _links(sites: Sites) -> Iterator[Result]:
    """All call at once, as they do when the controller comes back."""
    site, folder = sites.levee([dict(WEB)], 0), sites.folder()
    site.configure([{**WEB, "agent": True}])
    site.command("reload")
    state = StateDir(site.state_dir)

    def link(agents: int) -> float:
        files = [folder / f"{agents}-{number}.pem" for number in range(agents)]
        for file in files:
            Roll(state).enrol(file.stem, ["web"], file)
        since = time.time()
        with site.network.switch.entered():
            seconds = asyncio.run(_call_together(files))
        if (logged := sum(1 for _ in CostLog(state).read(None, since))) != agents * _REPORTS:
            raise WrongOutcomeError(f"{logged} reports of {agents} agents were logged")
        return seconds

    yield growth("Linking agents and logging their reports", "agents", 30, link, "s")
    for name, *more in (("enrol", "--output", str(folder / "new")), ("revoke",)):
        seconds, _ = _command(site.config, name, "new", *more)
        yield Result(f"levee agent {name}, beside 330 agents", [seconds], "s")


async def _call_together(files: list[Path]) -> float:
    contexts = [credentials.agent_context(file) for file in files]
    facts = {"service": "web", "traffic": "connections", "source": plan.CLIENT.ipv4, "window": 5}
    reports = [
        CostReport.model_validate(facts | {"id": f"{number:016x}", "cost": _COST})
        for number in range(_REPORTS)
    ]

    async def call(number: int) -> None:
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", PORT, ssl=contexts[number], server_hostname=credentials.CONTROLLER_NAME
        )
        with closing(writer):
            await messages.receive(reader, Welcome)
            for batch in (reports, []):  # The second is answered once the first is logged.
                await messages.send(writer, Update(health={}, reports=batch))
                await messages.receive(reader, Answer)

    async def keep_calling(number: int) -> None:
        while True:
            try:
                return await call(number)
            except OSError:
                await asyncio.sleep(messages.RETRY_SECONDS)

    began = time.monotonic()
    async with asyncio.timeout(2 * messages.PATIENCE_SECONDS):
        await asyncio.gather(*map(keep_calling, range(len(files))))
    return time.monotonic() - began


def _exports(sites: Sites) -> Iterator[Result]:
    """The larger log is full. A row comes each second, and a client has one in a thousand."""
    configs, now, cost = {}, time.time(), json.dumps(_COST)
    for rows in (MOST_ROWS // 10, MOST_ROWS):
        configs[rows] = config = sites.folder() / "levee.toml"
        config.write_text('state_dir = "."')
        sources = [str(plan.FORGED_IPV4[number]) for number in range(1000)]
        CostLog(StateDir(config.parent)).add(
            [
                Row(f"{n:016x}", now - n, "a", "web", "tcp", sources[n % 1000], 5, "", "", cost)
                for n in reversed(range(rows))
            ]
        )

    def export(arguments: tuple[str, ...], share: float, rows: int) -> float:
        seconds, output = _command(configs[rows], "costs", *arguments)
        if (lines := output.count(b"\n")) < max(rows * share, 2):
            raise WrongOutcomeError(f"`levee agent costs` printed only {lines} lines")
        return seconds

    for arguments, share in (
        ((), 1),
        (("--json",), 1),
        ((str(plan.FORGED_IPV4[7]),), 0.001),
        (("--since", "1h"), 0),
    ):
        work = " ".join(("levee agent costs", *arguments))
        yield growth(work, "rows", MOST_ROWS // 10, partial(export, arguments, share), "s")


def _command(config: Path, *arguments: str) -> tuple[float, bytes]:
    return timed_output(python("levee", "-c", config, "agent", *arguments))
