"""Rows for the controller, the P4Runtime server and the command line."""

import asyncio
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address
from itertools import takewhile
from mmap import mmap
from pathlib import Path

import finsy
from finsy.proto import p4r

from levee.control_client import NotRunningError, ask
from levee.p4runtime import pipeline
from levee.p4runtime.session import Endpoint, Session
from levee.state_dir import StateDir
from levee_lab.bench import addresses, floods, frames, kernel
from levee_lab.bench.addresses import MANY_PREFIXES, PREFIXES
from levee_lab.bench.frames import ACK, STAMPS, Bytes, Clients, Parsed, Segments
from levee_lab.bench.results import (
    Result,
    WrongOutcomeError,
    at_least,
    at_most,
    number,
    ratios,
    typical,
)
from levee_lab.bench.sites import STRATEGY_PORTS, WEB, Settings, Site, Sites
from levee_lab.bench.splices import Splices
from levee_lab.bench.timers import timed
from levee_lab.protection import START_SECONDS
from levee_lab.results import percentile
from levee_lab.waiting import wait_until
from levee_xdp import libbpf
from levee_xdp.p4runtime.device import Match
from levee_xdp.storage import Layout
from levee_xdp.storage.table import MemoryTable

MANY_FLOWS = 1_000_000

_WRITES = 20_000
_PROOFS_A_SECOND = 1000
_POLL_SECONDS = 0.0001
_PATIENCE_SECONDS = 10
_MB = 1e6


def table_writes(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site = own.levee([WEB], PREFIXES)
        rounds = asyncio.run(_write_rounds(site, sites.settings))
    encoding, writing = zip(*rounds, strict=True)
    detail = f"{typical(writing)} a second; finsy alone {typical(encoding)}"
    yield Result(
        "Table writes", ratios(writing, encoding), "of finsy's rate", at_least(0.5), detail
    )


async def _write_rounds(site: Site, settings: Settings) -> list[tuple[float, float]]:
    """Entries a second that finsy encodes, and that it encodes and the switch then takes."""
    compiled = pipeline.load("xdp", settings.pipeline)
    schema = finsy.P4Schema(compiled.config.p4info)
    sources = addresses.senders(_WRITES, seed=9).addresses
    keys = list({(int.from_bytes(source.tobytes()), 32) for source in sources})
    table = _table(site, "blocked4", settings)

    def updates() -> Iterator[p4r.Update]:
        for key in keys:
            match, action = finsy.P4TableMatch(source=key), finsy.P4TableAction("listed")
            yield (+finsy.P4TableEntry("blocked4", match=match, action=action)).encode_update(
                schema
            )

    rounds = []
    # The later of two sessions outranks the controller's.
    endpoint = Endpoint(site.status()["switches"][0]["address"])
    async with Session.open(endpoint, compiled.schema) as session:
        for _ in range(settings.rounds(7)):
            began = time.monotonic()
            count = sum(1 for _ in updates())
            encoded = time.monotonic()
            await session.write(updates())
            rounds.append((count / (encoded - began), count / (time.monotonic() - encoded)))
            if any(table.get(Match((source,), length)) is None for source, length in keys):
                raise WrongOutcomeError("an entry that was written is not in the table")
            await session.delete("blocked4", keys)
    return rounds


def digests(sites: Sites) -> Iterator[Result]:
    site, port, rounds = sites.usual, STRATEGY_PORTS["auth-cookie"], sites.settings.rounds(5)
    clients = addresses.senders(1 + rounds * _PROOFS_A_SECOND, seed=8)
    proofs = proofs_of(site, clients, port)

    # The first entry tells the service's number.
    table = _table(site, "whitelist", sites.settings)
    site.feeder(proofs[:1]).run(1)
    wait_until(lambda: any(table.entries()), "the first whitelist entry")
    service = next(table.entries()).match.values[0]
    keys = [Match((service, 0, int.from_bytes(a.tobytes()), 0, 0), 0) for a in clients.addresses]

    delays = _delays_ms(site, table, proofs[1:], keys[1:])
    seconds = [delays[at : at + _PROOFS_A_SECOND] for at in range(0, len(delays), _PROOFS_A_SECOND)]
    samples = [percentile(sorted(second), 99) for second in seconds]
    detail = f"median {typical(delays)} ms; worst {number(max(delays))} ms"
    yield Result("Digest to installed entry, p99", samples, "ms", at_most(5), detail)


def proofs_of(site: Site, clients: Clients, port: int) -> Bytes:
    """The ACKs with which these clients answer their cookies."""
    answers = Parsed(site.feeder(frames.syns(clients, port)).outputs())
    numbers = (clients.seqs + 1, answers.seq + 1, clients.stamps, answers.stamps()[0])
    return Segments(clients, port, ACK, STAMPS, *numbers).frames()


def _delays_ms(site: Site, table: MemoryTable, proofs: Bytes, keys: Sequence[Match]) -> list[float]:
    """Feeds the proofs on schedule, and watches the data plane's own memory for their entries."""
    subject = site.subject()
    fed_at: list[float] = []
    delays: list[float] = []
    start = time.monotonic()
    with subject.host.entered():
        while len(delays) < len(keys):
            now = time.monotonic()
            if len(delays) < len(fed_at) and table.get(keys[len(delays)]):
                delays.append(1e3 * (now - fed_at[len(delays)]))
            elif len(fed_at) < min(len(keys), (now - start) * _PROOFS_A_SECOND):
                kernel.test_run(subject.program, proofs[len(fed_at)].tobytes(), subject.ifindex, 1)
                fed_at.append(now)
            elif now - start > len(keys) / _PROOFS_A_SECOND + _PATIENCE_SECONDS:
                raise WrongOutcomeError(f"proof {len(delays)} never became an entry")
            else:
                time.sleep(_POLL_SECONDS)
    return delays


def _table(site: Site, name: str, settings: Settings) -> MemoryTable:
    """A second view of a running table, which asks nothing of the controller's process."""
    config = pipeline.load("xdp", settings.pipeline).config
    shapes = Layout(json.loads(config.p4_device_config)).tables
    shape = next(shape for shape in shapes if shape.name.split(".")[-1] == name)
    memory = libbpf.program_maps(site.subject().program)[shape.region.kernel_name]
    return MemoryTable(shape, mmap(memory.fd, shape.region.size), is_new=False)


def memory(sites: Sites) -> Iterator[Result]:
    site = sites.large
    senders = addresses.block_list(MANY_PREFIXES).outsiders(MANY_FLOWS)
    Splices.open(site, Clients.at(senders))
    status = site.status()
    detail = f"{status['services'][0]['spliced']:,} flows, {status['lists']['blocked']:,} prefixes"
    in_kernel, resident = _kernel_bytes(site), _process_bytes(site, "VmRSS")
    yield Result("Kernel memory", [in_kernel / _MB], "MB", at_most(256), detail)
    peak = _process_bytes(site, "VmHWM")
    yield Result("Controller's peak memory", [peak / _MB], "MB", at_most(512), detail)

    volley = floods.volley(sites.source, site.network, seconds=3).check("Levee")
    added = (_kernel_bytes(site) - in_kernel, _process_bytes(site, "VmRSS") - resident)
    detail = f"{volley.sent:,} SYNs; kernel {added[0]:+,} bytes, controller {added[1]:+,}"
    yield Result("Memory added by a flood", [round(sum(added) / _MB)], "MB", at_most(0), detail)


def _kernel_bytes(site: Site) -> int:
    program = site.subject().program
    return sum(map(kernel.locked_bytes, [program, *libbpf.program_maps(program).values()]))


def _process_bytes(site: Site, field: str) -> int:
    return kernel.proc_number(Path(f"/proc/{site.process.pid}/status"), field) * 1024


def commands(sites: Sites) -> Iterator[Result]:
    for site, size in ((sites.usual, PREFIXES), (sites.large, MANY_PREFIXES)):
        unlisted = addresses.block_list(size).outsiders(sites.settings.rounds(7), seed=10)
        yield from _command_times(site, unlisted, f"{size:,} prefixes")

    # A start after a stop loads the whole list, and one after a crash compares it.
    site, unlisted = sites.large, addresses.block_list(MANY_PREFIXES).outsiders(1000, seed=10)
    for work in ("loading", "comparing"):
        if work == "loading":
            _stop(site)
        else:
            site.kill()
        site.launch()
        wait_until(lambda: _is_on_its_lists(site), "the controller to reach its lists")
        meanwhile = takewhile(lambda _: _is_on_its_lists(site), unlisted)
        yield from _command_times(site, meanwhile, f"while {work} them")
        wait_until(lambda: not _is_on_its_lists(site), "the lists", START_SECONDS)


def _is_on_its_lists(site: Site) -> bool:
    try:
        status = site.status()
    except NotRunningError:
        return False
    has_begun = status["protected"] or status["problems"][0].endswith("loading the lists")
    return bool(has_begun and status["switches"][0]["lists"] == "loading")


def _command_times(site: Site, unlisted: Iterable[Bytes], when: str) -> Iterator[Result]:
    seconds: dict[str, list[float]] = {"status": [], "block": [], "why": []}
    for address in (str(IPv4Address(row.tobytes())) for row in unlisted):
        seconds["status"].append(timed(site, "web", "status"))
        seconds["block"].append(timed(site, f"blocked {address}", "block", address))
        seconds["why"].append(timed(site, f"{address} is blocked", "why", address))
        timed(site, "no longer blocked", "unblock", address)
    for name, samples in seconds.items():
        detail = f"worst {number(max(samples))} s"
        yield Result(f"levee {name}, {when}", samples, "s", at_most(0.3), detail)


def _stop(site: Site) -> None:
    ask(StateDir(site.state_dir), "stop", drain=None)
    site.process.wait()


def warm_start(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site = own.levee([WEB], 0)
        for size in (0, PREFIXES):
            site.block(addresses.block_list(size).packed())
            samples = []
            for _ in range(sites.settings.rounds(3)):
                _stop(site)
                began = time.monotonic()
                site.start()
                samples.append(time.monotonic() - began)
            yield Result(f"levee run to protected, {size:,} prefixes", samples, "s", at_most(2))
