"""The processes of one service: those that hold its sockets, and their descendants."""

import os
import re
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from levee import procfs

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGESIZE")
_SEARCH_SECONDS = 10
_FEW_SOCKETS = 32
# It holds the listeners of socket-activated services, and all else descends from it.
_INIT = b"systemd\n"


@dataclass(slots=True)
class Process:
    parent: int
    is_running: bool
    threads: int
    cpu: float
    reaped_cpu: float
    """That of the children that it has waited for."""
    memory: int
    sockets: Set[int] = frozenset()
    is_newborn: bool = False
    descriptors: Mapping[int, int] = field(default_factory=dict)
    """The sockets' inodes, by their numbers."""


class Processes:
    def __init__(self) -> None:
        self.members: dict[int, Process] = {}
        self.pool_size = 0
        """How many connections they can hold, as far as their limits show."""
        self._seen: set[int] = set()
        self._listeners: Set[int] = frozenset()
        self._searched_at = float("-inf")

    def step(self, listeners: Set[int], accepted: Set[int], now: float) -> None:
        everyone = set(procfs.numbered("/proc"))
        before, self.members = self.members, {}
        known, new = before.keys() & everyone, everyone - self._seen
        born = new if self._seen else set()
        is_due = now - self._searched_at > _SEARCH_SECONDS
        if listeners != self._listeners or (listeners and not known and is_due):
            self._listeners, self._searched_at = listeners, now
            known, new, is_due = _holders(everyone, listeners), everyone, True
        self._seen = everyone
        for pid in known:
            if process := read(f"/proc/{pid}"):
                self.members[pid] = process
        # A child mostly has a higher number than its parent, and a second pass finds the rest.
        strangers = [
            (pid, process) for pid in sorted(new - known) if (process := read(f"/proc/{pid}"))
        ]
        for pid, process in strangers * 2:
            if process.parent in self.members and pid != os.getpid():
                self.members[pid] = process
        for pid, process in self.members.items():
            process.is_newborn = pid in born
            if (old := before.get(pid)) and _is_at_rest(process, old):
                process.descriptors, process.sockets = old.descriptors, old.sockets
            else:
                process.descriptors = _descriptors(pid, old.descriptors if old else {}, accepted)
                process.sockets = set(process.descriptors.values())
        if is_due:
            self._searched_at = now
            self.pool_size = _pool_size(self.members)


def read(folder: str) -> Process | None:
    """A thread's folder serves too."""
    fields = procfs.read(f"{folder}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    cpu, reaped = ((int(fields[n]) + int(fields[n + 1])) / _TICKS for n in (11, 13))
    memory = int(fields[21]) * _PAGE
    return Process(int(fields[1]), fields[0] == b"R", int(fields[17]), cpu, reaped, memory)


def _is_at_rest(process: Process, old: Process) -> bool:
    return (old.cpu, old.memory) == (process.cpu, process.memory) and not process.is_running


def _descriptors(pid: int, known: Mapping[int, int], accepted: Set[int]) -> dict[int, int]:
    """Links are dear to read. Of many, each is taken to stay with its connection while that lasts.

    A process with few may be one that hands its connections on, and uses their numbers again.
    """
    found, known = {}, known if len(known) > _FEW_SOCKETS else {}
    for number in procfs.numbered(f"/proc/{pid}/fd"):
        if (inode := known.get(number, 0)) in accepted:
            found[number] = inode
        elif (link := procfs.link(f"/proc/{pid}/fd/{number}")).startswith("socket:["):
            found[number] = int(link[8:-1])
    return found


def _holders(pids: Collection[int], sockets: Set[int]) -> set[int]:
    here = procfs.link("/proc/thread-self/ns/net")
    return {
        pid
        for pid in (pids if sockets else ())
        if procfs.link(f"/proc/{pid}/ns/net") == here
        and procfs.read(f"/proc/{pid}/comm") != _INIT
        and not sockets.isdisjoint(_descriptors(pid, {}, set()).values())
    }


def _pool_size(pids: Collection[int]) -> int:
    """nginx drops what it has no room for. Most other servers let the accept queue grow."""
    titles = {pid: procfs.read(f"/proc/{pid}/cmdline") for pid in pids}
    nginx = [pid for pid in pids if procfs.read(f"/proc/{pid}/comm") == b"nginx\n"]
    workers = [pid for pid in nginx if titles[pid].startswith(b"nginx: worker process")] or nginx
    if not workers:
        return sum(map(_file_limit, pids))
    master = min(nginx, key=lambda pid: (not titles[pid].startswith(b"nginx: master"), pid))
    each = _worker_connections(master, titles[master])
    return sum(min(each, _file_limit(pid)) for pid in workers)


def _file_limit(pid: int) -> int:
    return procfs.number_after(procfs.read(f"/proc/{pid}/limits"), b"files") or 0


def _worker_connections(pid: int, title: bytes) -> int:
    """A config that hides the number in an included file leaves only the limit on files."""
    options = dict(re.findall(r"[ \0]-([cp])[ \0]*([^ \0]+)", os.fsdecode(title)))
    file = Path(procfs.link(f"/proc/{pid}/cwd"), options.get("p", "/etc/nginx"))
    text = procfs.read(f"/proc/{pid}/root{file / options.get('c', 'nginx.conf')}")
    found = re.search(rb"^[^#\n]*\bworker_connections\s+([0-9]+)", text, re.MULTILINE)
    return int(found[1]) if found else _file_limit(pid)
