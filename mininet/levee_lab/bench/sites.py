"""Lab networks to measure on. Each is built when a row first asks for it, and then shared."""

import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from levee.control_client import ask
from levee.state_dir import StateDir
from levee_lab import plan, website
from levee_lab.bench import addresses
from levee_lab.bench.addresses import MANY_PREFIXES, PREFIXES
from levee_lab.bench.feeder import Feeder, Subject
from levee_lab.bench.frames import Bytes
from levee_lab.bench.harness import Expected, Trial
from levee_lab.bench.results import NotMeasurableError
from levee_lab.flood import SynSource
from levee_lab.host import Host
from levee_lab.network import OUTSIDE, Network
from levee_lab.protection import STRATEGIES, Levee, Table, Target
from levee_xdp import libbpf

IPV6_PREFIXES = 10_000
STRATEGY_PORTS: dict[str, int] = {name: 8001 + n for n, name in enumerate(STRATEGIES)}

_PREFIXES_A_REQUEST = 50_000
_SERVER = [plan.SERVER.ipv4, plan.SERVER.ipv6]
WEB: Table = {"name": "web", "address": _SERVER, "ports": [website.PORT]}
EACH_STRATEGY: list[Table] = [
    {"name": name, "address": _SERVER, "ports": [port], "mode": "always", "strategy": name}
    for name, port in STRATEGY_PORTS.items()
]


@dataclass(frozen=True)
class Settings:
    pipeline: Path | None = None
    quick: bool = False

    def rounds(self, usual: int) -> int:
        return max(1, usual // 4) if self.quick else usual


class Site(Levee):
    """`levee run` on a network of its own."""

    def __init__(
        self,
        network: Network,
        target: Target,
        services: Sequence[Table],
        work_dir: Path,
        settings: Settings,
    ) -> None:
        super().__init__(network.switch, target, services, work_dir)
        self.network = network
        if settings.pipeline:
            self.interfaces["pipeline"] = str(settings.pipeline)

    def block(self, packed: Sequence[bytes]) -> None:
        """What `levee block` asks of the controller, without the parsing of text."""
        for first in range(0, len(packed), _PREFIXES_A_REQUEST):
            some = [prefix.hex() for prefix in packed[first : first + _PREFIXES_A_REQUEST]]
            state = StateDir(self.state_dir)
            ask(state, "add", verdict="blocked", prefixes=some, seconds=None, reason="benchmark")

    def outcomes(self) -> Counter[str]:
        status = self.status()
        counts = (Counter(service["outcomes"]) for service in status["services"])
        return sum(counts, Counter(status["other_traffic"]))

    def subject(self, interface: str = OUTSIDE) -> Subject:
        return attached(self.network.switch, interface)

    def feeder(self, frames: Bytes, interface: str = OUTSIDE) -> Feeder:
        return Feeder(frames, self.subject(interface))

    def trial(
        self, name: str, frames: Bytes, expected: Expected, interface: str = OUTSIDE
    ) -> Trial:
        return Trial(name, self.feeder(frames, interface), expected, self.outcomes)


def attached(host: Host, interface: str, *, multi_buffer: bool = True) -> Subject:
    with host.entered():
        ifindex = socket.if_nametoindex(interface)
        found = libbpf.attached(ifindex)
    if found is None or found[1] is not libbpf.XdpMode.native:
        raise NotMeasurableError(f"{interface} runs no XDP program in native mode")
    return Subject(found[0], host, ifindex, multi_buffer)


class Sites(ExitStack):
    """Everything made here lasts until the context ends."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        super().__init__()
        self.settings = settings
        self._scratch = scratch

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self._scratch))

    def network(self) -> Network:
        return self.enter_context(Network())

    def levee(self, services: Sequence[Table], prefixes: int, target: Target = Target.XDP) -> Site:
        site = Site(self.network(), target, services, self.folder(), self.settings)
        self.enter_context(site)
        site.block(addresses.block_list(prefixes).packed())
        return site

    def serve(self, server: Host) -> None:
        self.enter_context(website.serving(server, self.folder()))

    def apart(self) -> "Sites":
        """For a row whose sites must not outlast it."""
        return Sites(self.settings, self._scratch)

    @cached_property
    def usual(self) -> Site:
        site = self.levee([WEB, *EACH_STRATEGY], PREFIXES)
        site.block(addresses.ipv6_block_list(IPV6_PREFIXES))
        return site

    @cached_property
    def serving(self) -> Site:
        """The usual site, with nginx behind it."""
        self.serve(self.usual.network.server)
        return self.usual

    @cached_property
    def source(self) -> SynSource:
        return SynSource(self.folder())

    @cached_property
    def large(self) -> Site:
        return self.levee([WEB], MANY_PREFIXES)
