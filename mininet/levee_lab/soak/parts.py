"""Levee's processes in the soak: killing them, and measuring what they hold."""

import json
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import psutil

from levee.agent import enrolment
from levee.errors import LeveeError
from levee_lab.agents import staging
from levee_lab.errors import LabError
from levee_lab.protection import Levee
from levee_lab.scenario import Stage
from levee_lab.soak import table_fill

NAMES = ("controller", "haproxy", "clerk", "agent")


class Parts:
    def __init__(self, stage: Stage, levee: Levee) -> None:
        self.kills: Counter[str] = Counter()
        self.deaths: list[str] = []
        """Those that no kill explains."""
        self._stage, self._levee = stage, levee
        self._folder = stage.work_dir / "agent"
        self._killed: set[str] = set()
        self._agent_life = stage.cleanup.enter_context(ExitStack())

    def kill(self, name: str) -> None:
        """One that is down already is left alone."""
        if process := self._processes().get(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
                self.kills[name] += 1
                self._killed.add(name)

    def revive(self) -> None:
        """As a service manager would. The controller sees to the gate."""
        stage = self._stage
        assert stage.agent
        for name, process in (("controller", self._levee.process), ("agent", stage.agent)):
            if process.poll() is None:
                continue
            if name not in self._killed:
                self.deaths.append(f"the {name} ended with status {process.returncode}")
            self._killed.discard(name)
            if name == "controller":
                self._levee.launch()
            else:
                self._agent_life.close()
                agent = staging.running_agent(stage.network.server, self._folder / enrolment.CONFIG)
                stage.agent = self._agent_life.enter_context(agent)

    def measure(self, in_attack: bool) -> dict[str, int]:
        """By "KIND NAME". What is down has no figure."""
        found = {}
        for name, process in self._processes().items():
            with suppress(psutil.Error):
                found[f"memory {name}"] = process.memory_info().rss
                # In an attack they would count the bots' connections of that moment.
                if not in_attack:
                    found[f"descriptors {name}"] = process.num_fds()
                found[f"threads {name}"] = process.num_threads()
        for folder in (self._levee.state_dir, self._folder):
            for file in folder.rglob("*"):
                with suppress(FileNotFoundError):
                    if file.is_file() and file.suffix != ".log":
                        found[f"file {file.relative_to(folder.parent)}"] = file.stat().st_size
        switch = self._stage.network.switch
        found["interfaces switch"] = len(switch.run("ip", "-o", "link").splitlines())
        return found

    def measure_tables(self) -> dict[str, int]:
        try:
            status = self._levee.status()
            command = sys.executable, "-P", "-m", table_fill.__name__
            listing = self._stage.network.switch.run(*command, status["switches"][0]["address"])
        except (LeveeError, LabError):
            return {}
        found = {f"table {name}": entries for name, entries in json.loads(listing).items()}
        return found | {"table spliced flows": status["services"][0]["spliced"]}

    def _processes(self) -> dict[str, psutil.Process]:
        """Only the lab's own children, and the controller's."""
        own = {"controller": self._levee.process, "agent": self._stage.agent}
        found = {n: psutil.Process(p.pid) for n, p in own.items() if p and p.poll() is None}
        with suppress(LeveeError, KeyError, psutil.Error):
            children = {child.pid: child for child in found["controller"].children()}
            gate = self._levee.status()["gate"]["processes"]
            found |= {name: children[pid] for name, pid in gate.items()}
        return found
