"""Without probes: matches threads to connections, in a server that starts one for each."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from levee import procfs
from levee.agent import processes
from levee.agent.connections import Connection
from levee.agent.costs import Client

_MOST_COHORTS = 256


@dataclass
class _Cohort:
    """Threads and connections that began in the same step, and have not ended."""

    charged: dict[int, float]
    """CPU seconds, by thread."""
    inodes: Set[int]


class Threads:
    def __init__(self, pid: int, sockets: Set[int]) -> None:
        self._folder = f"/proc/{pid}/task"
        self._threads = set(procfs.numbered(self._folder))
        self._inodes = sockets
        self._cohorts: list[_Cohort] = []

    def step(self, own: Mapping[int, Connection]) -> Iterator[tuple[Client, float]]:
        """Charges a cohort once it has a thread for each connection, and all are one client's."""
        threads = set(procfs.numbered(self._folder))
        newcomers = _Cohort(dict.fromkeys(threads - self._threads, 0.0), own.keys() - self._inodes)
        self._threads, self._inodes = threads, set(own)
        earlier, self._cohorts = self._cohorts[-_MOST_COHORTS:], []
        for cohort in (*earlier, newcomers):
            cohort.charged = {tid: cpu for tid, cpu in cohort.charged.items() if tid in threads}
            cohort.inodes = cohort.inodes & own.keys()
            if not (cohort.charged and cohort.inodes):
                continue
            self._cohorts.append(cohort)
            connections = [own[inode] for inode in cohort.inodes]
            if (
                len(cohort.charged) == len(connections)
                and len({each.client for each in connections}) == 1
                and any(each.is_owed for each in connections)
            ):
                yield connections[0].client, self._take_cpu(cohort)

    def _take_cpu(self, cohort: _Cohort) -> float:
        before = sum(cohort.charged.values())
        for tid in cohort.charged:
            if thread := processes.read(f"{self._folder}/{tid}"):
                cohort.charged[tid] = thread.cpu
        return sum(cohort.charged.values()) - before
