"""An agent's work for one service: look, decide, report, and close what is banned."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from levee.agent.costs import Client
from levee.agent.handler import Handler
from levee.agent.messages import CostReport, Health, Policy, Traffic
from levee.agent.probes import NoProbesError, Probes
from levee.agent.profiler import Profiler
from levee.agent.server_config import ServerConfig
from levee.errors import LeveeError

_CALM_PAUSE = 0.25  # Probes rest for this long, which must exceed LONGEST_LAP in bpf/books.c.
_PRESSED_PAUSE = 0.1
_COSTLY_PAUSE = 0.04
_CORE_SHARE = 0.2

log = logging.getLogger(__name__)


class Budget:
    """Keeps all of an agent's watches together to a share of one core."""

    def __init__(self) -> None:
        self._paid_at = float("-inf")

    def pause(self, work: float, now: float) -> float:
        """What must follow `work`, which has just ended."""
        self._paid_at = max(self._paid_at, now - work) + work / _CORE_SHARE
        return self._paid_at - now


class Watch:
    def __init__(self, service: str, policy: Policy, config: ServerConfig, budget: Budget) -> None:
        self.policy = policy
        self._service = service
        self._config = config
        self._budget = budget
        self._handler = Handler(service, policy)
        self._profiler: Profiler | None = None
        self._usage: dict[str, float] = {}
        self._warnings: dict[str, str] = {}

    async def run(self, report: Callable[[Sequence[CostReport]], None]) -> None:
        local = self._config.local(self._service)
        addresses, ports, probes = local.address or self.policy.address, self.policy.ports, None
        if self._config.probes:
            try:
                probes = await asyncio.to_thread(Probes, addresses, ports)
            except NoProbesError as error:
                self._warn("probes", f"works without probes: {error}")
        with Profiler(addresses, ports, probes, local.access_log, local.connections) as profiler:
            self._profiler = profiler
            for layer, how in profiler.layers().items():
                log.info("%s: %s layer: %s", self._service, layer, how or "not measured")
            while True:
                began = time.thread_time()
                report(self._step(profiler, time.monotonic()))
                owed = self._budget.pause(time.thread_time() - began, time.monotonic())
                await asyncio.sleep(max(self._pause(profiler), owed))
                await asyncio.sleep(profiler.wake_probes(time.monotonic()))

    def recall(self, offences: Iterable[tuple[float, Traffic, Client]]) -> None:
        for age, traffic, client in offences:
            self._handler.enforced((traffic, client), time.monotonic() - age)

    def health(self) -> Health | None:
        if self._profiler is None:
            return None
        return Health(
            layers=self._profiler.layers(),
            usage={name: round(max(0.0, percent), 1) for name, percent in self._usage.items()},
            pressure=sorted(self._handler.watchdog.pressure),
            clients=len(self._handler.clients.costs),
            warnings=[*self._warnings.values(), *self._profiler.warnings()],
        )

    def enforced(self, report: CostReport) -> None:
        """Only now may sockets close: the controller alone knows the allow list and the mode."""
        client = report.client
        if not report.only_closes:
            self._handler.enforced((report.traffic, client), time.monotonic())
        if report.traffic == "connections" and self._profiler:
            try:
                if report.only_closes:
                    self._profiler.close_stalled(client)
                    return
                closed = self._profiler.sockets.close(client)
                log.info("%s: closed %d connections of %s", self._service, closed, report.source)
            except OSError as error:
                until = "they end when the server next sends on them"
                self._warn("closing", f"cannot close sockets ({error.strerror}); {until}")

    def _step(self, profiler: Profiler, now: float) -> list[CostReport]:
        try:
            sample = profiler.look(now)
        except OSError as error:
            fix = "run it as root, on a kernel with CONFIG_INET_DIAG"
            raise LeveeError(f"the agent cannot measure: {error}; {fix}") from error
        self._usage = sample.usage
        return self._handler.step(sample, now)

    def _pause(self, profiler: Profiler) -> float:
        if profiler.sees_costly_work:
            return _COSTLY_PAUSE
        is_pressed = self._handler.watchdog.pressure and not profiler.is_busy
        return _PRESSED_PAUSE if is_pressed else _CALM_PAUSE

    def _warn(self, topic: str, warning: str) -> None:
        log.warning("%s: %s", self._service, warning)
        self._warnings[topic] = warning
