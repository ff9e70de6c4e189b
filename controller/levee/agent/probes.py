"""Loads the probes of bpf/ for one service, and collects what it has counted."""

import ctypes
import errno
import os
import platform
import re
import socket
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from levee.addresses.prefixes import Prefix
from levee.agent.costs import LAYERS, PROVEN, Sample
from levee.intents import Kind
from levee_xdp import compiler, libbpf
from levee_xdp.errors import SwitchError

Event = tuple[int, int]
"""A perf event's type and number."""

# The memory bandwidth counters that the paper read left perf in Linux 4.14. Each miss of the
# last cache moves one line.
HARDWARE: tuple[Event, Event] = (0, 1), (0, 3)
_CACHE_LINE = 64
_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}

_MOST_SOURCES = 4096
_PARTS = ("books", "tasks", "packets", "turns")
_SOURCE = "".join((Path(__file__).parent / "bpf" / f"{part}.c").read_text() for part in _PARTS)
# Linux 6.5 made the first part of tcp_sendmsg, and a compiler may inline the second.
_OPTIONAL = ("tcp_sendpage", "do_epoll_wait")
_COUNTER_MAPS = ["instructions", "cache_misses"]
_MAPS = ["settings", "addresses", "clients", "strangers", *_COUNTER_MAPS]

_KINDS: tuple[Kind, ...] = ("tcp", "udp", "icmp", "fragment", "other")
_SCALES = {
    "cpu_seconds": 1e-9,
    "instructions": 1,
    "memory_traffic_bytes": _CACHE_LINE,
    "allocated_bytes": 1,
}
_FIELDS = [
    *((f"{layer}_{name}", scale) for layer in LAYERS for name, scale in _SCALES.items()),
    ("requests", 1),
    ("bytes", 1),
]
_KEY = struct.Struct("=8sHH")
_VALUE = struct.Struct(f"={len(_FIELDS)}Q")


class NoProbesError(Exception):
    """Says in one line why this machine allows none."""


def build() -> Path:
    return compiler.compile_source(f"#define MOST_SOURCES {_MOST_SOURCES}\n{_SOURCE}")


class Probes:
    """They stay attached for as long as this object lives."""

    def __init__(
        self,
        addresses: Sequence[Prefix],
        ports: Sequence[int],
        events: tuple[Event, Event] = HARDWARE,
    ) -> None:
        self._ports = sum(1 << port for port in ports).to_bytes(8192, "little")
        self._namespace = os.stat("/proc/thread-self/ns/net").st_ino
        self._is_measuring = False
        try:
            programs, self._maps = _load()
            for prefix in addresses:
                libbpf.store(self._maps["addresses"], _mapped(prefix), b"\1")
            self._counters = self._open_counters(events)
            self._make_room()
            self.set_measuring(True)
            self._links = [libbpf.trace(program) for program in programs]
        except (OSError, SwitchError) as error:
            raise NoProbesError(str(error).splitlines()[0]) from error

    @property
    def method(self) -> str:
        counted = "instructions and cache misses" if self._counters else "allocations"
        return f"eBPF probes (CPU time, {counted})"

    def set_measuring(self, is_on: bool) -> None:
        """While they do not measure, they still follow which task works for whom."""
        if is_on != self._is_measuring:
            self._is_measuring = is_on
            page = os.sysconf("SC_PAGESIZE")
            head = struct.pack("=4I", self._namespace, page, is_on, bool(self._counters))
            libbpf.store(self._maps["settings"], bytes(4), head + self._ports)

    def collect(self, sample: Sample) -> None:
        for _, client, cost in self._drain("clients"):
            if client:
                sample.spent[client].add({**cost, PROVEN: 1})
        for traffic, source, cost in self._drain("strangers"):
            sample.unproven[_KINDS[traffic - 1], source].add(cost)
        self._make_room()

    def _drain(self, name: str) -> Iterator[tuple[int, bytes, dict[str, float]]]:
        keys, values = libbpf.drain(self._maps[name], _KEY.size, _VALUE.size, _MOST_SOURCES)
        entries = zip(_KEY.iter_unpack(keys), _VALUE.iter_unpack(values), strict=True)
        for (address, length, traffic), numbers in entries:
            named = zip(_FIELDS, numbers, strict=True)
            if cost := {field: number * scale for (field, scale), number in named if number}:
                yield traffic, address[:length], cost

    def _make_room(self) -> None:
        """For the cost of the unproven sources that will not fit."""
        for traffic in range(1, len(_KINDS) + 1):
            try:
                libbpf.store(
                    self._maps["strangers"], _KEY.pack(b"", 0, traffic), bytes(_VALUE.size)
                )
            except OSError as error:
                if error.errno != errno.E2BIG:  # A flood has filled the map already.
                    raise

    def _open_counters(self, events: tuple[Event, Event]) -> list[libbpf.Descriptor]:
        """None on a machine without them, as most virtual ones are."""
        cpus = map(int, re.findall(r"^cpu([0-9]+)", Path("/proc/stat").read_text(), re.MULTILINE))
        opened = []
        for cpu in cpus:
            for name, event in zip(_COUNTER_MAPS, events, strict=True):
                if (counter := _open_counter(event, cpu)) is None:
                    return []
                libbpf.update(self._maps[name], cpu, counter.fd)
                opened.append(counter)
        return opened


def _load() -> tuple[list[libbpf.Descriptor], dict[str, libbpf.Descriptor]]:
    known = Path("/sys/kernel/btf/vmlinux").read_bytes()
    skipped = [f"fentry_{name}" for name in _OPTIONAL if f"\0{name}\0".encode() not in known]
    found = re.findall(r"^PROBE\((\w+), (\w+)\)", _SOURCE, re.MULTILINE)
    names = [name for name in map("_".join, found) if name not in skipped]
    loaded = libbpf.load(build(), {}, names, _MAPS, skipped)
    return [loaded[name] for name in names], {name: loaded[name] for name in _MAPS}


def _mapped(prefix: Prefix) -> bytes:
    address = prefix.network_address
    packed = (
        address.packed
        if prefix.version == 6
        else socket.inet_pton(socket.AF_INET6, f"::ffff:{address}")
    )
    return struct.pack("=I", 128 - prefix.max_prefixlen + prefix.prefixlen) + packed


def _open_counter(event: Event, cpu: int) -> libbpf.Descriptor | None:
    call = _PERF_EVENT_OPEN.get(platform.machine())
    attributes = struct.pack("=IIQ48x", event[0], 64, event[1])
    any_process = no_group = ctypes.c_long(-1)
    fd = ctypes.CDLL(None).syscall(call, attributes, any_process, cpu, no_group, 0) if call else -1
    return libbpf.Descriptor(fd) if fd >= 0 else None
