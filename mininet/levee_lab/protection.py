"""Runs the real `levee` command on the lab's switch."""

import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Any, Self, get_args

import tomlkit

from levee.config import Service
from levee.control_client import ask
from levee.errors import LeveeError
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee_bmv2.switch import Bmv2Switch
from levee_lab.errors import LabError
from levee_lab.host import Host, Process
from levee_lab.network import INSIDE, OUTSIDE
from levee_lab.waiting import wait_until

# The first start on a machine compiles the pipeline.
START_SECONDS = 120.0

STRATEGIES: tuple[str, ...] = get_args(Service.model_fields["strategy"].annotation)
GATE_PORTS = {"front": 3, "back": 4}

Table = Mapping[str, object]


class Target(StrEnum):
    XDP = "xdp"
    BMV2 = "bmv2"


class Levee:
    """A context manager that is entered once `levee status` reports protection.

    Each of `services` is one `[[service]]` table. `tables` are any others, by name.
    """

    def __init__(
        self,
        switch: Host,
        target: Target,
        services: Sequence[Table],
        work_dir: Path,
        tables: Table | None = None,
    ) -> None:
        self.config = work_dir / "levee.toml"
        self.log = work_dir / "levee.log"
        self.state_dir = work_dir / "state"
        self.target = target
        self.bmv2: Bmv2Switch | None = None
        self._switch = switch
        self._services = services
        self._tables = tables or {}
        self._cables: dict[str, Table] = {}
        self.interfaces = {"outside": OUTSIDE, "inside": INSIDE}
        self.invocation = (sys.executable, "-P", "-m", "levee", "-c", self.config)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.target is Target.BMV2:
                ports = {1: OUTSIDE, 2: INSIDE} | self._lay_gate_cables()
                with self._switch.entered():
                    bmv2 = Bmv2Switch(ports, self.config.parent)
                    self.bmv2 = stack.enter_context(bmv2)
            self.configure(self._services)
            self._cleanup = stack
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _lay_gate_cables(self) -> dict[int, str]:
        """Gives BMv2's ends of them, if a service has a gate."""
        if not any(service.get("gate") for service in self._services):
            return {}
        for leg, port in GATE_PORTS.items():
            self._switch.ip(f"link add name to-{leg} up type veth peer name gate-{leg}")
            self._switch.run("ethtool", "-K", f"gate-{leg}", "tx", "off")
            self._cables[leg] = {"port": port, "interface": f"gate-{leg}"}
        return {port: f"to-{leg}" for leg, port in GATE_PORTS.items()}

    @property
    def first_service(self) -> str:
        return str(self._services[0]["name"])

    def configure(self, services: Sequence[Table]) -> None:
        """Writes the config file."""
        switch: object = self.interfaces
        if self.bmv2:
            remote = {"address": self.bmv2.address, "target": "bmv2", "outside": 1, "inside": 2}
            switch = [remote | ({"gate": self._cables} if self._cables else {})]
        document = {"state_dir": str(self.state_dir), "switch": switch, **self._tables}
        self.config.write_text(tomlkit.dumps(document | {"service": list(services)}))

    def launch(self) -> None:
        """Starts `levee run`, also after `kill`."""
        with self.log.open("a") as log:
            running = self._switch.running(*self.invocation, "run", stdout=log, stderr=log)
            self.process: Process = self._cleanup.enter_context(running)

    def start(self) -> None:
        """The same, and waits for protection."""
        self.launch()
        try:
            wait_until(self._protects, "Levee to protect its services", START_SECONDS)
        except LabError as error:
            raise LabError(f"{error}; it said:\n{self.log.read_text()}") from None

    def kill(self) -> None:
        """Ends the controller as a crash would, and leaves the switch running."""
        self.process.kill()
        self.process.wait()

    def spawn(self, *arguments: str) -> Process:
        """Starts any other `levee` command."""
        return self._switch.spawn(*self.invocation, *arguments)

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        with self.spawn(*arguments) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def status(self) -> dict[str, Any]:
        """What `levee status --json` prints, without the cost of starting a process."""
        report: dict[str, Any] = ask(StateDir(self.state_dir), "status")
        return report

    def service(self, name: str) -> dict[str, Any]:
        return _service_in(self.status(), name)

    def verdicts(self) -> dict[str, int]:
        """The first service's packet counts, with what the block list dropped before it."""
        status = self.status()
        counts: dict[str, int] = _service_in(status, self.first_service)["outcomes"]
        blocked = status["other_traffic"].get("blocked")
        return counts | {"blocked": blocked} if blocked else counts

    def count_punished(self, addresses: Iterable[str]) -> int:
        """How many have had a ban or a limit of their own, at any time."""
        answers = (verdicts.why(StateDir(self.state_dir), each) for each in addresses)
        return sum(any(action["prefix"] for action in each["automatic"]) for each in answers)

    def _protects(self) -> bool:
        if self.process.poll() is not None:
            raise LabError(f"`levee run` ended with status {self.process.returncode}")
        try:
            return bool(self.status()["protected"])
        except LeveeError:
            return False


def _service_in(status: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not status["protected"]:
        raise LabError(f"Levee does not protect: {'; '.join(status['problems'])}")
    services: list[dict[str, Any]] = status["services"]
    return next(service for service in services if service["name"] == name)
