"""How much of its CPU and memory the server has used up, within the limits of its cgroups."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from levee import procfs

_CGROUPS = Path("/sys/fs/cgroup")
_SMOOTHING_SECONDS = 0.45
_UNLIMITED = 1 << 60
_TICKS = os.sysconf("SC_CLK_TCK")


class Machine:
    def __init__(self) -> None:
        self._cpus: Collection[int] = ()
        self._quotas: dict[Path, float] = {}
        self._memory_limits: dict[Path, int] = {}
        self._history: deque[tuple[float, dict[str, float]]] = deque()
        self._loop_seconds = 0.0

    def locate(self, pids: Collection[int]) -> None:
        """Finds the CPUs that these processes may use, and the limits that are set on them."""
        cpus: set[int] = set()
        for pid in pids:
            with suppress(ProcessLookupError):
                cpus |= os.sched_getaffinity(pid)
        self._cpus = cpus
        memberships = {procfs.read(f"/proc/{pid}/cgroup") for pid in pids}
        groups = {group for each in memberships for group in _groups(os.fsdecode(each))}
        self._quotas = {group: cores for group in groups if (cores := _quota(group))}
        self._memory_limits = {group: size for group in groups if (size := _memory_limit(group))}

    def cpu_percent(self, busiest_loop: float, now: float) -> float:
        """That of the tightest bottleneck. An event loop has one core, however many there are."""
        self._loop_seconds += busiest_loop
        busy = self._cpu_seconds() | {"loop": self._loop_seconds}
        busy |= {str(group): _group_seconds(group) / cores for group, cores in self._quotas.items()}
        self._history.append((now, busy))
        while len(self._history) > 1 and now - self._history[1][0] >= _SMOOTHING_SECONDS:
            self._history.popleft()
        then, before = self._history[0]
        if now - then < _SMOOTHING_SECONDS:
            return 0
        most = max(busy[key] - before[key] for key in busy.keys() & before.keys())
        return min(100, 100 * most / (now - then))

    def memory_percent(self) -> float:
        info = procfs.read("/proc/meminfo")[:200]
        free, total = (procfs.number_after(info, key) for key in (b"MemAvailable:", b"MemTotal:"))
        shares = [_group_bytes(group) / size for group, size in self._memory_limits.items()]
        return 100 * max([1 - (free or 0) / (total or 1), *shares])

    def _cpu_seconds(self) -> dict[str, float]:
        """The mean over the service's CPUs, and each CPU's softirqs: one flow can fill one CPU."""
        found, busy = {}, 0
        for line in procfs.read("/proc/stat").splitlines()[1:]:
            if not line.startswith(b"cpu"):
                break
            name, *fields = line.split()
            user, nice, system, _, _, irq, softirq, steal = map(int, fields[:8])
            found[name.decode()] = softirq / _TICKS
            if int(name[3:]) in self._cpus:
                busy += user + nice + system + irq + softirq + steal
        return found | {f"mean of {self._cpus}": busy / _TICKS / max(1, len(self._cpus))}


def _groups(membership: str) -> Iterator[Path]:
    """A process's cgroups of either version, with their ancestors."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def _quota(group: Path) -> float | None:
    """In cores."""
    words = procfs.read(group / "cpu.max").split() or [
        procfs.read(group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    ]
    return int(words[0]) / int(words[1]) if words[0].isdigit() else None


def _group_seconds(group: Path) -> float:
    if microseconds := procfs.number_after(procfs.read(group / "cpu.stat"), b"usage_usec"):
        return microseconds / 1e6
    accounts = _CGROUPS.joinpath("cpuacct", *group.relative_to(_CGROUPS).parts[1:])
    return int(procfs.read(accounts / "cpuacct.usage") or 0) / 1e9


def _memory_limit(group: Path) -> int | None:
    texts = (procfs.read(group / f"memory.{name}") for name in ("max", "high", "limit_in_bytes"))
    least = min((int(text) for text in texts if text.strip().isdigit()), default=_UNLIMITED)
    return least if least < _UNLIMITED else None


def _group_bytes(group: Path) -> int:
    """Without the page cache, which gives way."""
    used = procfs.read(group / "memory.current") or procfs.read(group / "memory.usage_in_bytes")
    stat = procfs.read(group / "memory.stat")
    cached = (
        procfs.number_after(stat, b"total_" + name) or procfs.number_after(stat, name) or 0
        for name in (b"inactive_file", b"active_file")
    )
    return int(used or 0) - sum(cached)
