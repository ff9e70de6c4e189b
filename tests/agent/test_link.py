"""A real agent and the controller's end of its link, with a stand-in for the arbiter."""

import asyncio
import csv
import io
import json
import socket
import sys
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, closing, redirect_stdout
from types import SimpleNamespace

import pytest

from agent import sites
from agent.sites import CHEAP, COSTLY
from levee import config_file
from levee.addresses import prefixes
from levee.agent import credentials, messages, server_config
from levee.agent.cost_log import CostLog
from levee.agent.daemon import Daemon
from levee.agent.defence import Agents
from levee.agent.messages import Answer, CostReport, Request, Update, Welcome
from levee.agent.outbox import Outbox
from levee.agent.settings import PORT
from levee.cli import app
from levee.errors import LeveeError
from levee.intents import Ban, Limit
from levee.state_dir import StateDir
from xdp.wires import private_network

CONFIG = f"""
state_dir = "state"
[switch]
outside = "wan0"
inside = "lan0"
[[service]]
name = "web"
address = "{sites.SERVER}"
ports = [80]
agent = {{ proxies = "203.0.113.0/24" }}
[[service]]
name = "=mail"
address = "{sites.SERVER}"
ports = [25]
agent = true
"""
BAN = Ban("web", prefixes.parse(COSTLY))


class Arbiter:
    def __init__(self):
        self.intents, self.refusals, self.spared = [], {}, None
        self.book = SimpleNamespace(imposed=Counter())

    async def submit(self, defence, intents):
        self.intents += intents
        return self.refusals

    async def objections(self, defence, subjects):
        return self.refusals

    def spare(self, defence, sources):
        self.spared = sources


class Site:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "levee.toml"
        self.file.write_text(CONFIG)
        self.state, self.arbiter = StateDir(folder / "state"), Arbiter()
        self.enrol("one", "web")
        config = self.folder / "one/agent.toml"
        text = f'probes = false\nstate_dir = "."\n{config.read_text()}connections = 10\n'
        config.write_text(text)

    def command(self, *arguments):
        with redirect_stdout(io.StringIO()) as output:
            app(["-c", str(self.file), "agent", *arguments], standalone_mode=False)
        return output.getvalue()

    def enrol(self, name, service):
        self.command("enrol", name, "--service", service, "--output", str(self.folder / name))

    def actions(self):
        return [row["action"] for row in CostLog(self.state).read(None, 0) if row["action"]]

    @asynccontextmanager
    async def controller(self):
        config = config_file.load(self.file)
        agents = Agents(
            SimpleNamespace(config=lambda: config, state=self.state, arbiter=self.arbiter)
        )
        async with running(agents.run()):
            await until(is_listening)
            yield agents

    @asynccontextmanager
    async def agent(self):
        config = server_config.load(self.folder / "one/agent.toml")
        with closing(Outbox(config.state_dir)) as outbox:
            async with running(Daemon(config, outbox).run()):
                yield outbox

    @asynccontextmanager
    async def call(self, name="one", context=None):
        """Yields the welcome, and a function that sends reports."""
        context = context or credentials.agent_context(self.folder / name / "agent.pem")
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", PORT, ssl=context, server_hostname=credentials.CONTROLLER_NAME
        )

        async def say(*reports):
            await messages.send(writer, Update.model_construct(health={}, reports=list(reports)))
            return (await messages.receive(reader, Answer)).refusals

        try:
            yield await messages.receive(reader, Welcome), say
        finally:
            writer.transport.abort()


@asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        assert task.cancel(), task.result()
        await asyncio.wait([task])


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


def is_listening():
    with socket.socket() as line:
        return line.connect_ex(("127.0.0.1", PORT)) == 0


def report(number=0, seconds=30, **changes):
    facts = {"service": "web", "traffic": "connections", "source": COSTLY, "window": 5}
    request = Request(seconds=seconds, reason="too dear", typical={})
    cost = {"application_cpu_seconds": 1.5, "requests": 2}
    return CostReport(id=f"{number:016x}", cost=cost, request=request, **facts | changes)


@pytest.fixture
def site(tmp_path):
    with private_network():
        sites.assign_addresses()
        yield Site(tmp_path)


@pytest.fixture
def fill_pool(site):
    """Gives a function that takes the server's pool, and returns one that counts the resets."""
    with ExitStack() as stack:
        stack.enter_context(sites.nginx(site.folder, 10))

        def fill():
            lines = [stack.enter_context(sites.connect(each)) for each in [CHEAP] + [COSTLY] * 9]
            lines[0].sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            return lambda: sum(
                line.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != b"\1" for line in lines
            )

        yield fill


def test_a_report_outlasts_the_link_and_a_restart(site, fill_pool):
    async def play():
        async with site.controller() as agents:
            assert agents.report().problems[0] == "service web: no word from one"
            async with site.agent():
                await until(lambda: agents.report().services["web"].details["agents"])
                finding = agents.report().services["web"]
        assert "link: not measured" in finding.summary
        assert finding.details["agents"]["one"]["layers"]["transport"] == "socket diagnostics"

        resets = fill_pool()
        async with site.agent() as outbox:  # It has only its memory of the policy.
            await until(lambda: any(each.request for each in outbox.take()))
        assert resets() == 0
        async with site.controller(), site.agent():
            await until(lambda: resets() == 9)
        assert site.arbiter.intents[0].subject == BAN
        assert site.arbiter.intents[0].seconds < 30

        resets = fill_pool()
        async with site.controller(), site.agent():  # It remembers the offence too.
            await until(lambda: resets() == 9)
        assert 30 < site.arbiter.intents[1].seconds <= 60

    asyncio.run(play())


def test_no_socket_is_closed_unless_the_ban_is_enforced(site, fill_pool):
    why = "the service is in observe mode"

    async def play():
        site.arbiter.refusals, resets = {BAN: why}, fill_pool()
        async with site.controller(), site.agent() as outbox:
            await until(lambda: site.actions() and not any(r.request for r in outbox.take()))
        assert site.actions() == [f"none: {why}"]
        assert resets() == 0

    asyncio.run(play())


def test_an_agent_can_ask_only_for_its_own_services_and_within_bounds(site):
    async def play():
        async with site.controller(), site.call() as (welcome, say):
            assert list(welcome.services) == ["web"]
            return await say(
                report(0, service="=mail"),
                report(1, source=None),
                report(2, traffic="tcp"),
                report(3, age=31),
                report(4, seconds=1e9),
                report(5, traffic="fragment", age=10),
            )

    assert sorted(int(each, 16) for each in asyncio.run(play())) == [0, 1, 2, 3]
    ban, limit = site.arbiter.intents
    assert (ban.subject, ban.seconds) == (BAN, 3600)
    assert ban.evidence["application"] == {"cpu_seconds": 1.5}
    assert (limit.subject, limit.seconds) == (Limit("web", "fragment", BAN.source), 20)
    assert limit.rate > 0
    assert site.arbiter.spared == [prefixes.parse("203.0.113.0/24")]


def test_only_enrolled_agents_and_the_true_controller_are_heard(site, tmp_path):
    (tmp_path / "other").mkdir()
    foreign = Site(tmp_path / "other").folder / "one/agent.pem"
    own = site.folder / "one/agent.pem"
    trusts_another = credentials.agent_context(foreign)
    trusts_another.load_cert_chain(own)
    is_anothers = credentials.agent_context(own)
    is_anothers.load_cert_chain(foreign)
    replaced = credentials.agent_context(own)
    site.enrol("one", "web")

    async def play():
        async with site.controller():
            for context in (trusts_another, is_anothers):
                with pytest.raises(OSError, match=r"certificate|closed|reset|alert"):
                    await site.call(context=context).__aenter__()
            async with site.call(context=replaced) as (welcome, _):
                assert "not enrolled" in welcome.refusal
                assert not welcome.services
            async with site.call() as (_, say):
                assert await say() == {}
                site.command("revoke", "one")
                with pytest.raises(ConnectionError):
                    await say(report())

    asyncio.run(play())
    assert not site.arbiter.intents
    assert own.stat().st_mode & 0o077 == 0


def test_silent_callers_and_nonsense_leave_the_link_working(site, monkeypatch):
    monkeypatch.setattr("levee.agent.defence._MOST_STRANGERS", 64)

    async def play():
        async with site.controller():
            silent = [await asyncio.open_connection("127.0.0.1", PORT) for _ in range(70)]
            async with asyncio.timeout(messages.PATIENCE_SECONDS / 2):
                assert await silent[0][0].read() == b""
            async with site.call() as (_, say):
                with pytest.raises(ConnectionError):
                    await say(report().model_copy(update={"cost": {"\x1b[2J": 1.0}}))
            async with site.call() as (_, say):
                assert await say(report()) == {}
            for _, writer in silent:
                writer.close()

    asyncio.run(play())
    assert len(site.arbiter.intents) == 1


def test_the_log_of_costs_is_exported(site):
    site.enrol("two", "=mail")

    async def play():
        async with site.controller(), site.call("two") as (_, say):
            old = report(1, service="=mail", source="2001:db8::/64", age=7200)
            await say(report(0, service="=mail"), old)
            await say(old)
            await say()

    assert json.loads(site.command("costs", "--json")) == []
    asyncio.run(play())
    rows = list(csv.DictReader(io.StringIO(site.command("costs"))))
    assert [row["source"] for row in rows] == ["2001:db8::/64", COSTLY]
    assert (rows[1]["service"], rows[1]["application_cpu_seconds"]) == ("'=mail", "1.5")
    (row,) = json.loads(site.command("costs", "--since", "1h", "--json"))
    assert (row["service"], row["action"]) == ("=mail", "banned")
    assert len(json.loads(site.command("costs", "2001:db8::5", "--json"))) == 1


def test_agents_that_report_together_are_all_logged(site):
    names = [f"web-{number}" for number in range(5)]
    for name in names:
        credentials.Roll(site.state).enrol(name, ["web"], site.folder / f"{name}.pem")

    async def speak(name):
        async with site.call(
            context=credentials.agent_context(site.folder / f"{name}.pem")
        ) as call:
            await call[1](report())
            await call[1]()

    async def play():
        async with site.controller():
            await asyncio.gather(*map(speak, names))

    asyncio.run(play())
    assert sorted(row["agent"] for row in CostLog(site.state).read(None, 0)) == names


def test_enrolling_again_brings_a_new_controller_and_keeps_other_edits(site):
    def after_enrolling(*options):
        site.command("enrol", "one", "--service", "web", "--output", str(folder), *options)
        config = server_config.load(folder / "agent.toml")
        assert config.local("web").connections == 10
        return config.controller.host

    folder = site.folder / "one"
    site.file.write_text(f'{CONFIG}[agents]\nlisten = "192.0.2.1"\n')
    assert after_enrolling() == "192.0.2.1"
    assert after_enrolling("--controller", "levee.example") == "levee.example"
    assert after_enrolling() == "levee.example"


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["enrol", "a"], "choose from those with agent on: web, =mail"),
        (["enrol", "../a", "--service", "web"], "name the agent like a host"),
        (["enrol", "a", "--service", "web", "--controller", "0.0.0.0"], "--controller"),
        (["enrol", "a", "--service", "web", "--output", f"{sys.executable}/a"], "cannot write"),
        (["revoke", "two"], "enrolled: one"),
        (["costs", "192.0.2.0/24"], "one address"),
        (["run", "/nowhere.toml"], "levee agent enrol"),
    ],
)
def test_a_wrong_argument_is_explained(site, arguments, hint):
    with pytest.raises(LeveeError, match=hint):
        site.command(*arguments)


def test_silent_connections_of_many_clients_are_closed_without_a_ban(site):
    bots = [f"198.51.100.{host}" for host in range(10, 19)]

    def is_open(line):
        return line.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\1"

    async def play(waiting, lines):
        async with site.controller(), site.agent():
            await until(lambda: len(site.actions()) >= len(bots))
            await until(lambda: sum(map(is_open, lines)) <= 1)
        assert is_open(waiting)
        assert is_open(lines[0])
        assert not site.arbiter.intents

    site.arbiter.refusals = {Ban("web", prefixes.parse(bots[0])): "the source is allowed"}
    with ExitStack() as stack:
        stack.enter_context(sites.nginx(site.folder, 10))
        waiting, *lines = (stack.enter_context(sites.connect(each)) for each in (CHEAP, *bots))
        waiting.sendall(b"GET / HTTP/1.1\r\n")
        asyncio.run(play(waiting, lines))
