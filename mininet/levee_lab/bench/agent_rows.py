"""What `levee agent` costs a server. It runs without probes, as everywhere in the lab."""

import os
import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from levee import procfs
from levee.agent.cost_log import CostLog
from levee.state_dir import StateDir
from levee_lab import plan
from levee_lab.agents import multitude, staging
from levee_lab.bench.results import (
    NotMeasurableError,
    Result,
    WrongOutcomeError,
    at_most,
    ratios,
    typical,
)
from levee_lab.bench.sites import WEB, Sites
from levee_lab.bench.timers import cpu_seconds
from levee_lab.host import Host, Process, python
from levee_lab.protection import Levee, Target
from levee_lab.waiting import wait_until

_SECONDS = 2
_CONNECTIONS = 64


@dataclass(frozen=True)
class _Watched:
    server: Host
    nginx: Process
    agent: Process
    levee: Levee
    log: Path

    def check(self) -> None:
        """An agent that saw nothing would cost nothing."""
        costs = CostLog(StateDir(self.levee.state_dir))
        wait_until(lambda: any("requests" in row for row in costs.read(None, 0)), "logged costs")
        if punished := staging.punished(self.levee.state_dir):
            raise WrongOutcomeError(f"the agent blocked honest clients: {', '.join(punished)}")


@contextmanager
def _watched(sites: Sites) -> Iterator[_Watched]:
    with sites.apart() as own:
        network, folder = own.network(), own.folder()
        server, log = network.server, folder / "access.log"
        nginx = own.enter_context(staging.roomy_nginx(server, folder))
        agent = own.enter_context(
            staging.running_agent(server, staging.enrol(network, folder, log))
        )
        levee = Levee(network.switch, Target.XDP, [{**WEB, "agent": True}], folder, staging.LINK)
        yield _Watched(server, nginx, agent, own.enter_context(levee), log)


def overhead(sites: Sites) -> Iterator[Result]:
    """The agent shares nginx's one core, and is stopped in every other round."""
    if not shutil.which("wrk"):
        raise NotMeasurableError("wrk is not installed; run: apt-get install wrk")
    cores = sorted(os.sched_getaffinity(0))
    with _watched(sites) as site:
        for process in (site.nginx, site.agent):
            os.sched_setaffinity(process.pid, cores[-1:])

        def requests_a_second(agent_signal: int) -> float:
            site.agent.send_signal(agent_signal)
            os.truncate(site.log, 0)
            wrk = "wrk", "-t1", f"-c{_CONNECTIONS}", f"-d{_SECONDS}", f"http://{plan.SERVER.ipv4}/"
            output = site.server.run("taskset", "-c", cores[0], *wrk)
            if "Non-2xx" in output or not (rate := re.search(r"Requests/sec: +([\d.]+)", output)):
                raise WrongOutcomeError(f"nginx did not serve:\n{output}")
            return float(rate[1])

        without, watched, shares = [], [], []
        for _ in range(sites.settings.rounds(12)):
            without.append(requests_a_second(signal.SIGSTOP))
            before = cpu_seconds(site.agent.pid)
            watched.append(requests_a_second(signal.SIGCONT))
            shares.append(100 * (cpu_seconds(site.agent.pid) - before) / _SECONDS)
        site.check()
    lost = [100 * (1 - ratio) for ratio in ratios(watched, without)]
    detail = f"{typical(watched)} requests a second; without the agent {typical(without)}"
    yield Result("nginx's throughput lost to the agent", lost, "%", at_most(2), detail)
    yield Result("The agent's share of nginx's core", shares, "%", at_most(2))


def memory(sites: Sites) -> Iterator[Result]:
    with _watched(sites) as site:
        site.server.ip(f"route add local {multitude.SOURCES} dev lo")
        served = int(site.server.run(*python(multitude.__name__)))
        if served != multitude.CLIENTS:
            raise WrongOutcomeError(f"nginx served only {served:,} clients")
        site.check()
        peak = procfs.number_after(procfs.read(f"/proc/{site.agent.pid}/status"), b"VmHWM:") or 0
    detail = f"peak resident size, with {multitude.KEPT_OPEN:,} connections open at a time"
    yield Result(
        "The agent's memory with a million clients", [peak * 1024 / 1e6], "MB", at_most(100), detail
    )
