"""The lab's network with a controller whose config and lifetime each test decides."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from finsy import pbutil
from finsy.proto import p4i

import levee
from levee.control_client import NotRunningError, ask
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee_bmv2.switch import Bmv2Switch, MutualTls
from levee_lab import plan
from levee_lab.host import Host, Process
from levee_lab.network import INSIDE, OUTSIDE, Network
from levee_lab.protection import START_SECONDS, Target
from levee_lab.waiting import wait_until
from traffic.tcp import PATIENCE, PROMPTLY, Connection, abort

PORT = 80
UNPROTECTED_PORT = 81
SMALL_WHITELIST = 32


def service(mode: str = "always", name: str = "web", port: int = PORT, **more: object) -> str:
    addresses = [plan.SERVER.ipv4, plan.SERVER.ipv6]
    table = {"name": name, "address": addresses, "ports": [port], "mode": mode} | more
    return "[[service]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items())


def _find(module: str) -> str:
    """The full name of the one module of the controller whose name ends like this."""
    package = Path(levee.__file__).parent
    [file] = package.rglob(f"{module.replace('.', '/')}.py")
    return ".".join(file.relative_to(package.parent).with_suffix("").parts)


class Bench:
    def __init__(self, network: Network, target: Target, folder: Path, cleanup: ExitStack) -> None:
        self.network = network
        self.target = target
        self.folder = folder
        self.cleanup = cleanup
        self.config = folder / "levee.toml"
        self.state = folder / "state"
        self.log = folder / "levee.log"
        self.interfaces = {1: OUTSIDE, 2: INSIDE}
        self.bmv2: Bmv2Switch | None = None
        self._listeners: dict[int, socket.socket] = {}

    def plug_in(self, name: str) -> Host:
        """A host on a further inside port."""
        host = self.network.add_host(name)
        host.sysctl({"ipv6.conf.default.disable_ipv6": 1})
        self.interfaces[len(self.interfaces) + 1] = self.network.connect(host, self.network.switch)[
            1
        ]
        return host

    def port(self, number: int) -> str:
        """As the config names it."""
        return json.dumps(self.interfaces[number] if self.target is Target.XDP else number)

    def start_bmv2(self, tls: MutualTls | None = None) -> Bmv2Switch:
        with self.network.switch.entered():
            switch = Bmv2Switch(self.interfaces, self.folder, tls=tls)
            return self.cleanup.enter_context(switch)

    def configure(self, services: str, switch: str = "") -> None:
        header = "[switch]"
        if self.target is Target.BMV2:
            self.bmv2 = self.bmv2 or self.start_bmv2()
            header = f'[[switch]]\naddress = "{self.bmv2.address}"\ntarget = "bmv2"'
        inside = ", ".join(self.port(number) for number in self.interfaces if number != 1)
        self.config.write_text(
            f'state_dir = "state"\n{header}\noutside = {self.port(1)}\ninside = [{inside}]\n'
            f"{switch}\n{services}"
        )

    def small_whitelist(self) -> str:
        """The config line for a changed pipeline: the shipped one with less room in one table."""
        shipped = resources.files(f"levee_{self.target}") / "pipeline"
        p4info = pbutil.from_text((shipped / "levee.p4info.txtpb").read_text(), p4i.P4Info)
        program = json.loads((shipped / "levee.json").read_text())
        [described] = [table for table in p4info.tables if table.preamble.alias == "whitelist"]
        tables = {table["name"]: table for table in program["pipelines"][0]["tables"]}
        described.size = tables[described.preamble.name]["max_size"] = SMALL_WHITELIST
        (self.folder / "levee.p4info.txtpb").write_text(str(p4info))
        (self.folder / "levee.json").write_text(json.dumps(program))
        return 'pipeline = "."'

    def launch(self, prelude: str = "", /, **constants: int) -> None:
        """`levee run`. Timers are shortened by name, such as stations__IDLE_SECONDS=1."""
        program = [
            f"import {_find(module)} as module; module.{name} = {value}"
            for module, name, value in ((*key.split("__", 1), v) for key, v in constants.items())
        ]
        command = (sys.executable, "-Pc", "\n".join([prelude, *program, "import levee.__main__"]))
        with self.log.open("a") as log:
            running = self.network.switch.running(
                *command, "-c", self.config, "run", stdout=log, stderr=log
            )
            self.process: Process = self.cleanup.enter_context(running)

    def start(self, **constants: int) -> None:
        self.launch(**constants)
        self.wait_until_protected()

    def wait_until_protected(self) -> None:
        def protected() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            return bool(self.report().get("protected"))

        wait_until(protected, "protection", START_SECONDS)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def spawn(self, *arguments: str, **options: Any) -> Process:
        command = (sys.executable, "-Pm", "levee", "-c", str(self.config), *arguments)
        return self.cleanup.enter_context(self.network.switch.running(*command, **options))

    def levee(self, *arguments: str, status: int | None = 0, typed: str = "") -> str:
        """All that the command printed."""
        process = self.spawn(*arguments, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = process.communicate(typed, timeout=START_SECONDS)
        assert status in (None, process.returncode), output
        assert "Traceback" not in output, output
        return output

    def status(self) -> Any:
        return self.report() or json.loads(self.levee("status", "--json", status=None))

    def report(self) -> Any:
        """The status without the cost of a process. Empty if no controller runs."""
        try:
            return self.ask("status")
        except NotRunningError:
            return {}

    def ask(self, command: str, **arguments: object) -> Any:
        return ask(StateDir(self._state_on_the_switch), command, **arguments)

    @property
    def _state_on_the_switch(self) -> Path:
        """Where a test may have mounted another disk, which SQLite cannot open from here."""
        return Path(f"/proc/{self.network.switch.node.pid}/root{self.state}")

    def why(self, address: str) -> Any:
        if self.state.samefile(self._state_on_the_switch):
            return verdicts.why(StateDir(self.state), address)
        return json.loads(self.levee("why", address, "--json"))

    def table(self, name: str, address: str = "") -> dict[tuple[int, ...], list[int]]:
        """Action parameters by key, as the switch itself reports them."""
        address = address or (
            self.bmv2.address if self.bmv2 else f"unix:{self.state}/p4runtime.sock"
        )
        print(json.dumps([address, name]), file=self._peek.stdin, flush=True)
        rows = self._peek.stdout.readline()
        assert rows, self._peek.stderr.read()
        return {tuple(key): arguments for key, arguments in json.loads(rows)}

    @cached_property
    def _peek(self) -> Process:
        command = sys.executable, "-P", Path(__file__).with_name("peek.py")
        running = self.network.switch.running(*command, stdin=subprocess.PIPE)
        return self.cleanup.enter_context(running)

    def dial(self, source: str, port: int = PORT, patience: float = PATIENCE) -> socket.socket:
        if port not in self._listeners:
            listener = self._own(self.network.server.socket(socket.AF_INET6))
            listener.bind(("::", port))
            listener.listen()
            self._listeners[port] = listener
        version = 6 if ":" in source else 4
        client = self.network.client.socket(socket.AF_INET6 if version == 6 else socket.AF_INET)
        self._own(client).settimeout(patience)
        client.bind((source, 0))
        client.connect((plan.SERVER.address(version), port))
        return client

    def connect(self, source: str = plan.CLIENT.ipv4, port: int = PORT) -> Connection:
        client = self.dial(source, port)
        while True:
            server, peer = self._listeners[port].accept()
            if peer[1] == client.getsockname()[1]:
                connection = Connection(client, self._own(server))
                connection.exchange(100)
                return connection
            abort(server)

    def is_blocked(self, source: str) -> bool:
        """Whether the switch drops this source's SYN, which its own counter must confirm."""
        before = self._blocked_packets()
        try:
            abort(self.dial(source, UNPROTECTED_PORT, PROMPTLY / 3))
        except TimeoutError:
            if before is None or self._blocked_packets() != before:
                return True
            abort(self.dial(source, UNPROTECTED_PORT))
        return False

    def _blocked_packets(self) -> int | None:
        blocked: int | None = self.status().get("other_traffic", {}).get("blocked")
        return blocked

    def _own(self, end: socket.socket) -> socket.socket:
        end.settimeout(PATIENCE)
        return self.cleanup.enter_context(end)
