"""Builds and runs the traffic sources, `syn_source.c` and `botnet_source.c`."""

import subprocess
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from levee_lab import plan
from levee_lab.errors import LabError
from levee_lab.host import Host, Process, next_line

MAX_RATE = 2_000_000
MAX_SECONDS = 120
BOTS = 4000
# A SYN's serial number times SCATTER gives 32 bits: the source address, then the source port.
SCATTER = 0x9E3779B1
PORT_BITS = plan.FORGED_IPV4.prefixlen


@dataclass(frozen=True)
class Sent:
    syns: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.syns / self.seconds


class Flood:
    """A flood in progress. `started` is in seconds since the epoch."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.started = float(next_line(process, "the flood did not start"))

    def stop(self) -> Sent:
        self._process.terminate()
        assert self._process.stdout is not None
        totals = self._process.stdout.read()
        if self._process.wait() != 0:
            raise LabError(f"the flood failed: {self._process.communicate()[1].strip()}")
        syns, seconds = totals.split()
        return Sent(int(syns), float(seconds))


def _compile(program: Path) -> Path:
    """The program works on the lab's attacker host alone."""
    constants = {
        "INTERFACE": f'"{plan.ATTACKER_INTERFACE}"',
        "ATTACKER_MAC": f'"{plan.ATTACKER.mac}"',
        "ROUTER_MAC": f'"{plan.ATTACKER_GATEWAY.mac}"',
        "SERVER_IPV4": f'"{plan.SERVER.ipv4}"',
        "SERVER_IPV6": f'"{plan.SERVER.ipv6}"',
        "FORGED_IPV4": f'"{plan.FORGED_IPV4.network_address}"',
        "FORGED_IPV6": f'"{plan.FORGED_IPV6.network_address}"',
        "SCATTER": f"{SCATTER}u",
        "PORT_BITS": PORT_BITS,
        "BOTS": BOTS,
        "MAX_RATE": MAX_RATE,
        "MAX_SECONDS": MAX_SECONDS,
    }
    defines = [f"-D{name}={value}" for name, value in constants.items()]
    source = Path(__file__).with_name(f"{program.name}.c")
    compiler = subprocess.run(
        ["cc", "-O2", "-Wall", *defines, "-o", program, source, "-lm"],
        capture_output=True,
        text=True,
    )
    if compiler.returncode != 0:
        raise LabError(f"cannot compile {source}:\n{compiler.stderr}")
    return program


class SynSource:
    def __init__(self, work_dir: Path) -> None:
        self.program = _compile(work_dir / "syn_source")

    @contextmanager
    def flooding(
        self, attacker: Host, *, port: int, rate: int, seconds: float, version: int = 4
    ) -> Iterator[Flood]:
        """Floods the server's `port` for `seconds`, or until the context ends."""
        with attacker.running(self.program, version, port, rate, seconds) as process:
            yield Flood(process)


class BotnetSource:
    """UDP from the first BOTS forged IPv4 addresses, the heaviest first."""

    def __init__(self, work_dir: Path) -> None:
        self.program = _compile(work_dir / "botnet_source")
        self._counts = work_dir / "botnet_counts"
        self._counts.write_bytes(bytes(8 * BOTS))

    @contextmanager
    def flooding(self, attacker: Host, *, rate: int, seconds: float) -> Iterator[Flood]:
        with (
            self._counts.open("r+b") as counts,
            attacker.running(self.program, rate, seconds, stdin=counts) as process,
        ):
            yield Flood(process)

    def sent(self) -> list[int]:
        """By each bot, so far."""
        return array("Q", self._counts.read_bytes()).tolist()


def serial_number(address: IPv4Address, port: int) -> int:
    """Which SYN of its flood, counted from 0, came from this address and port."""
    host = int(address) - int(plan.FORGED_IPV4.network_address)
    scattered = host << PORT_BITS | port % (1 << PORT_BITS)
    return scattered * pow(SCATTER, -1, 1 << 32) % (1 << 32)
