"""Puts the shop, the agent and an attacker on the lab's network."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

from levee.agent import enrolment
from levee.agent.cost_log import CostLog
from levee.agent.settings import Endpoint
from levee.state_dir import StateDir
from levee_lab import plan, website
from levee_lab.agents import attacks, multitude, shop
from levee_lab.errors import LabError
from levee_lab.host import Host, Process, python
from levee_lab.network import Network
from levee_lab.protection import Table
from levee_lab.results import Figure
from levee_lab.scenario import Setup, Stage
from levee_lab.visitors import Schedule
from levee_lab.waiting import wait_until

SCHEDULE = Schedule(seconds=10, timeout=2)
ATTACK_AT = 2.0
COUNTED_FROM = ATTACK_AT + 2
ROOMY_BACKLOG = 4096
# The two ends of the management cable, which passes no port of the P4 switch.
CONTROLLER, AGENT = "192.0.2.249", "192.0.2.250"
LINK = {"agents": {"listen": CONTROLLER}}


@contextmanager
def serving_shop(server: Host, work_dir: Path) -> Iterator[None]:
    (work_dir / "index.html").write_bytes(website.PAGE)
    with server.running_module(shop.__name__, website.PORT, work_dir):
        yield


@contextmanager
def roomy_nginx(server: Host, folder: Path) -> Iterator[Process]:
    """It holds all that `multitude` keeps open, and logs to access.log in `folder`."""
    (folder / "html").mkdir()
    (folder / "html" / "index.html").write_bytes(website.PAGE)
    config = website.CONFIG.replace("access_log off", "access_log access.log")
    room = f"worker_connections {2 * multitude.KEPT_OPEN}"
    config = config.replace(f"backlog={website.BACKLOG}", f"backlog={ROOMY_BACKLOG}")
    (folder / "nginx.conf").write_text(config.replace("worker_connections 1000", room))
    files = f"--nofile={multitude.KEPT_OPEN + 1000}"
    command = "prlimit", files, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"
    with server.running(*command) as nginx:
        wait_until((folder / "nginx.pid").exists, "nginx")
        yield nginx


def shop_site(stage: Stage) -> AbstractContextManager[None]:
    return serving_shop(stage.network.server, stage.work_dir)


def enrol(network: Network, work_dir: Path, access_log: Path | None) -> Path:
    """Lays the management cable, and returns the config of an agent that uses it."""
    ends = network.connect(network.server, network.switch)
    network.server.ip(f"address add {AGENT}/30 dev {ends[0]}")
    network.switch.ip(f"address add {CONTROLLER}/30 dev {ends[1]}")
    folder = work_dir / "agent"
    enrolment.enrol(StateDir(work_dir / "state"), "server", ["web"], Endpoint(CONTROLLER), folder)
    config = folder / enrolment.CONFIG
    # Probes would sit in the kernel of the whole machine, outside the sealed lab.
    text = f'probes = false\nstate_dir = "."\n{config.read_text()}'
    config.write_text(text + (f'access_log = "{access_log}"\n' if access_log else ""))
    return config


@contextmanager
def running_agent(server: Host, config: Path) -> Iterator[Process]:
    command = python("levee", "agent", "run", config)
    with (
        config.with_name("agent.log").open("a") as log,
        server.running(*command, stderr=log) as agent,
    ):
        yield agent


def with_agent(stage: Stage, rules: Table | bool = True) -> Setup:
    log = stage.work_dir / "access.log"
    config = enrol(stage.network, stage.work_dir, log if log.exists() else None)
    stage.agent = stage.cleanup.enter_context(running_agent(stage.network.server, config))
    return Setup([{**stage.options.web_service(), "agent": rules}], LINK)


def punished(state: Path) -> dict[str, float]:
    """When the switch first took a ban or limit on each source. An empty one stands for all."""
    rows = [
        r for r in CostLog(StateDir(state)).read(None, 0) if r["action"] in ("banned", "limited")
    ]
    return {row["source"]: datetime.fromisoformat(row["time"]).timestamp() for row in rows[::-1]}


class LowVolumeAttack:
    def __init__(
        self, stage: Stage, name: str, rate: int, source: str = plan.ATTACKER.ipv4
    ) -> None:
        self._stage = stage
        self._source = source
        self._running = stage.cleanup.enter_context(ExitStack())
        module = stage.network.attacker.running_module(
            attacks.__name__, name, stage.options.rate or rate
        )
        self._process = self._running.enter_context(module)

    def start(self, seconds: float) -> None:
        self._started = time.time()
        print(seconds, file=self._process.stdin, flush=True)

    def finish(self) -> list[Figure]:
        if self._process.poll():
            raise LabError(f"the attack failed:\n{self._process.communicate()[1]}")
        self._running.close()
        delay = innocent = None
        if levee := self._stage.levee:
            sources = punished(levee.state_dir)
            if stopped := sources.pop(self._source, None):
                delay = (stopped - self._started) * 1e3
            innocent = len(sources)
        return [
            Figure("blocked_after_ms", "Attacker stopped after", delay, "{:,.0f} ms"),
            Figure("honest_blocked", "Honest clients blocked", innocent),
        ]
