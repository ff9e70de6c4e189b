"""How long flood detection takes to find the heavy sources among very many."""

import struct
import time
from collections.abc import Iterator
from ipaddress import IPv4Address

import numpy as np

from levee.addresses import prefixes
from levee.lists import verdicts
from levee.sanctions import record
from levee.state_dir import StateDir
from levee_lab import plan
from levee_lab.bench import addresses
from levee_lab.bench.frames import Bytes
from levee_lab.bench.results import Result, WrongOutcomeError, at_most, typical
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.waiting import wait_until

SOURCES = 300_000
HEAVY = 200
RATE = 1_000_000

_HEAVY_PACKETS = 300  # For each packet of a light source.
_SECONDS = 2
_SLICE = RATE // 20  # Each run has a fixed cost of milliseconds.
# A round for each, since a flood that returns to the same channel is held longer each time.
_SOURCE_PORTS = (40000, 53, 123, 1900, 11211)


def heavy_sources(sites: Sites) -> Iterator[Result]:
    sources = np.unique(addresses.senders(SOURCES + 1000).addresses, axis=0)[:SOURCES]
    with sites.apart() as own:
        site = own.levee([dict(WEB) | {"floods": True}], 0)
        ports = _SOURCE_PORTS[: sites.settings.rounds(len(_SOURCE_PORTS))]
        delays, rates, costs = zip(*(_round(site, sources, port) for port in ports), strict=True)
    detail = f"all {HEAVY} and no other limited, at {typical(rates)} packets a second"
    yield Result(f"Heavy sources among {SOURCES:,}", delays, "s", at_most(1), detail)
    yield Result("Counting and limiting a forged UDP packet", costs, "ns")


def _round(site: Site, sources: Bytes, port: int) -> tuple[float, float, float]:
    """The time to the limit on the last heavy source, the flood's rate, and a packet's cost."""
    draw = np.random.default_rng(port)
    heavy = draw.choice(sources, HEAVY, replace=False)
    senders = draw.permutation(np.vstack([sources, heavy.repeat(_HEAVY_PACKETS, axis=0)]))
    feeder = site.feeder(datagrams(senders, port))
    began, sent = time.time(), 0
    while (elapsed := time.time() - began) < _SECONDS:
        time.sleep(max(0, sent / RATE - elapsed))
        feeder.run(_SLICE)
        sent += _SLICE
    cost = (feeder.run(_SLICE).cpu_ns - feeder.run_empty(_SLICE).cpu_ns) / _SLICE
    limits = _limits(site)
    if limits.keys() != {IPv4Address(each.tobytes()) for each in heavy}:
        raise WrongOutcomeError(f"the {len(limits)} limited sources are not the {HEAVY} heavy ones")
    wait_until(lambda: not _limits(site), "the sources' release")
    return max(limits.values()) - began, sent / elapsed, cost


def _limits(site: Site) -> dict[object, float]:
    """When each limited source got its limit."""
    with verdicts.reading(StateDir(site.state_dir)) as opened:
        assert opened is not None
        records = opened.use(lambda db: record.current(db, time.time()))
    return {
        prefixes.unpack(each.prefix).network_address: each.created
        for each in records
        if each.prefix and each.state == "enforced"
    }


def datagrams(senders: Bytes, port: int) -> Bytes:
    """Without checksums, which the switch does not look at."""
    macs = bytes.fromhex((plan.SERVER.mac + plan.SERVER_GATEWAY.mac).replace(":", ""))
    server = IPv4Address(plan.SERVER.ipv4).packed
    frame = struct.pack(">12sHBxH4xBB6x4s3H20x", macs, 0x800, 0x45, 46, 64, 17, server, port, 9, 26)
    frames = np.tile(np.frombuffer(frame, np.uint8), (len(senders), 1))
    frames[:, 26:30] = senders
    return frames
