"""Measures what one service's clients cost, by the best means that the kernel allows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from levee.addresses.prefixes import Prefix
from levee.agent import fragments
from levee.agent.access_log import AccessLog
from levee.agent.attribution import Attribution
from levee.agent.connections import MOST_FOLLOWED, Connections
from levee.agent.costs import NAMES, PROVEN, Client, Costs, Sample
from levee.agent.machine import Machine
from levee.agent.probes import Probes
from levee.agent.processes import Processes
from levee.agent.sockets import Sockets, destroy

_LOCATE_SECONDS = 5
_SNIFF_FROM_PERCENT = 1
_COSTLY_REQUEST_SECONDS = 0.005
_COSTLY_SHARE = 0.1
_BUSY_REQUESTS_A_SECOND = 1000
_GLIMPSE_SECONDS = 0.02
# One allocation can be large, so a glimpse says little of the others.
_STEADY = {name for name in NAMES if not name.endswith("allocated_bytes")}


class Profiler(ExitStack):
    def __init__(
        self,
        addresses: Sequence[Prefix],
        ports: Sequence[int],
        probes: Probes | None = None,
        access_log: Path | None = None,
        pool_size: int | None = None,
    ) -> None:
        super().__init__()
        self._addresses = addresses
        self.sockets = Sockets(addresses, ports)
        self.sees_costly_work = False
        """Somebody's requests take long, so looks should come often."""
        self.is_busy = False
        """Cheap requests come in numbers, so looks should cost little."""
        self._pool_size = pool_size
        self._probes = probes
        self._log = AccessLog(access_log) if access_log and not probes else None
        self._connections = Connections()
        self._processes = Processes()
        self._attribution = Attribution()
        self._machine = Machine()
        self._sniffer: fragments.Sniffer | None = None
        self._located_at = self._looked_at = self._woken_at = float("-inf")
        self._may_sniff = True
        self.callback(self._stop_sniffing)

    def layers(self) -> dict[str, str | None]:
        if self._probes:
            probes = self._probes.method
            transport = f"{probes}, and socket diagnostics"
            return {
                "link": probes,
                "network": probes,
                "transport": transport,
                "application": probes,
            }
        logged = self._log and not self._log.trouble
        return {
            "link": None,
            "network": "reassembly memory and samples of fragments",
            "transport": "socket diagnostics",
            "application": "process accounting" + (" and the access log" if logged else ""),
        }

    def warnings(self) -> list[str]:
        found = [self._log.trouble] if self._log and self._log.trouble else []
        if not self._connections.listeners:
            found.append("nothing listens on the service's address and ports")
        elif not self._processes.members:
            found.append("the service's processes are out of sight; share their PID namespace")
        if self._connections.count > MOST_FOLLOWED:
            found.append(f"only a sample of {MOST_FOLLOWED:,} connections is followed")
        if not self._may_sniff:
            found.append("fragments cannot be sampled without CAP_NET_RAW")
        return found

    def look(self, now: float) -> Sample:
        sample, connections, processes = Sample(), self._connections, self._processes
        elapsed, self._looked_at = now - self._looked_at, now
        if self._probes:  # First, since the rest of a look would lengthen a glimpse.
            self._read_probes(self._probes, sample, now, elapsed)
        connections.step(self.sockets, now, sample)
        processes.step(connections.listeners, connections.accepted.keys(), now)
        charges, shared = self._attribution.step(processes.members, connections.accepted, sample)
        if not self._probes:
            sample.spent = charges
            self._share_out(shared, sample.spent, elapsed)
            self._judge_pace(sample, elapsed)
        if processes.members and now - self._located_at > _LOCATE_SECONDS:
            self._located_at = now
            self._machine.locate(processes.members)
        pool = self._pool_size or processes.pool_size
        filled = connections.count / pool if pool else 0
        sample.usage = {
            "cpu": self._machine.cpu_percent(self._attribution.busiest_loop, now),
            "memory": self._machine.memory_percent(),
            "connections": 100 if connections.is_backed_up else min(100, 100 * filled),
            "reassembly": fragments.reassembly_percent(),
        }
        self._sniff(sample)
        return sample

    def close_stalled(self, client: Client) -> int:
        """Those that were so at the last look."""
        return destroy(self._connections.stalled.pop(client, ()))

    def wake_probes(self, now: float) -> float:
        """Call it before each look. Returns how long that look should wait for a glimpse."""
        if not (self._probes and self.is_busy):
            return 0
        self._probes.set_measuring(True)
        self._woken_at = now
        return _GLIMPSE_SECONDS

    def _read_probes(self, probes: Probes, sample: Sample, now: float, elapsed: float) -> None:
        """While all work is cheap and there is much of it, a glimpse stands for the whole time."""
        measured = min(elapsed, now - self._woken_at) if self.is_busy else elapsed
        probes.collect(sample)
        self._judge_pace(sample, measured)
        probes.set_measuring(not self.is_busy)
        if self.is_busy and measured < elapsed:
            for cost in (*sample.spent.values(), *sample.unproven.values()):
                cost.update({n: cost[n] * elapsed / measured for n in cost.keys() & _STEADY})

    def _share_out(self, shared: float, spent: Costs[Client], elapsed: float) -> None:
        """Counts each client's requests, and splits among them the CPU that has no sure owner."""
        connections = self._connections
        for client, moved in connections.moved.items():
            spent[client].update({"bytes": moved, PROVEN: 1})
        # Short connections show only in the log, and unlogged ones only on their sockets.
        logged = self._log.requests() if self._log else {}
        for client, count in (Counter(logged) | connections.answered).items():
            spent[client]["requests"] = count
        done = sum(cost.done() for cost in spent.values())
        if not self._log:  # Most requests went unseen, so none gets more than a cheap one's share.
            done = max(done, shared / _COSTLY_REQUEST_SECONDS)
        each = min(shared / max(1.0, done), elapsed)
        for cost in spent.values() if each else ():
            cost["application_cpu_seconds"] += each * cost.done()

    def _judge_pace(self, sample: Sample, elapsed: float) -> None:
        notable = _COSTLY_SHARE * elapsed
        dear = (
            c.cpu() for c in sample.spent.values() if c.cpu() > _COSTLY_REQUEST_SECONDS * c.done()
        )
        wasted = (c.cpu() for (kind, _), c in sample.unproven.items() if kind != "tcp")
        stuck = not sample.spent and self._attribution.busiest_loop > notable
        self.sees_costly_work = sum(dear) + sum(wasted) > notable or stuck
        done = sum(cost.done() for cost in sample.spent.values())
        self.is_busy = done > _BUSY_REQUESTS_A_SECOND * elapsed and not self.sees_costly_work

    def _sniff(self, sample: Sample) -> None:
        if sample.usage["reassembly"] < _SNIFF_FROM_PERCENT:
            self._stop_sniffing()
        elif self._sniffer:
            fragments.account(self._sniffer.fragments(), sample.unproven)
        else:
            try:
                self._sniffer = fragments.Sniffer(self._addresses)
            except PermissionError:
                self._may_sniff = False

    def _stop_sniffing(self) -> None:
        if self._sniffer:
            self._sniffer.close()
            self._sniffer = None
