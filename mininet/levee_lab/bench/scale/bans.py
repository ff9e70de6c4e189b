"""The arbiter and the tier, with the bans of a usual botnet and ten times as many.

The larger number all but fills the table, and its history is more than the ledger keeps.
"""

import sys
import time
from collections.abc import Iterator
from functools import partial
from ipaddress import IPv4Address
from typing import Any

import psutil
import tomlkit

from levee.addresses import packing
from levee.control_client import ask
from levee.lists import verdicts
from levee.sanctions import record
from levee.state_dir import StateDir
from levee_lab import plan, tier
from levee_lab.bench.results import Result, expect
from levee_lab.bench.scale import accuser
from levee_lab.bench.scale.growth import Costs, growth_of_each
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.timers import timed
from levee_lab.network import Network
from levee_lab.protection import Target
from levee_lab.waiting import wait_until

_USUAL = 13_000
_FIRST = int(plan.FORGED_IPV4[0])
_PATIENCE_SECONDS = 60
_IDLE_SECONDS = 4


def run(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        network, folder = own.enter_context(Network(tapped=True)), own.folder()
        offload = own.enter_context(tier.in_front(network, folder))
        site = Site(network, Target.XDP, [{**WEB, accuser.NAME: True}], folder, own.settings)
        own.enter_context(site)
        site.kill()
        _start(site)
        yield from growth_of_each("bans", _USUAL, partial(_measure, site, tomlkit.dumps(offload)))


def _measure(site: Site, offload: str, size: int) -> Costs:
    sources, (one, two, three) = (_FIRST, _FIRST + size), (_address(n) for n in range(3))
    began = time.monotonic()
    imposed = _accuse(site, sources=sources, seconds=3600)
    yield "Imposing", time.monotonic() - began
    expect((imposed["refused"], imposed["held"]), (0, size))
    yield "Imposing: the controller's longest stall", imposed["stall"]
    _wait_until_saved(site, size)

    yield "why", timed(site, "is blocked from web", "why", one)
    yield "list", timed(site, "and more", "list")
    yield "list ADDRESS", timed(site, one, "list", one)
    yield "unblock", timed(site, "lifted: 1", "unblock", two)
    yield "allow", timed(site, "allowed", "allow", three)
    timed(site, "no longer", "disallow", three)
    yield "export", timed(site, _address(size - 1), "export")
    yield "These commands: the controller's longest stall", _accuse(site)["stall"]

    site.kill()
    began = time.monotonic()
    _start(site)
    expect(_accuse(site, sources=(_FIRST, _FIRST + 1), seconds=3600)["held"], size - 2)
    yield "Restart, until a new ban is in force", time.monotonic() - began

    config = site.config.read_text()
    site.config.write_text(f"{config}\n{offload}")
    yield "reload", timed(site, "", "reload")
    _wait_until_saved(site, size)
    _accuse(site)
    process = psutil.Process(site.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(_IDLE_SECONDS)
    yield "With a tier: CPU time a second", (sum(process.cpu_times()[:2]) - before) / _IDLE_SECONDS
    yield "With a tier: block", timed(site, "blocked", "block", "203.0.113.1")
    yield "With a tier: the controller's longest stall", _accuse(site)["stall"]
    expect(site.status()["warnings"], [])
    site.config.write_text(config)
    timed(site, "", "reload")

    began = time.monotonic()
    stalls = [_accuse(site, sources=sources, seconds=0.5)["stall"]]

    def have_lapsed() -> bool:
        stalls.append((answer := _accuse(site))["stall"])
        return not answer["held"]

    wait_until(have_lapsed, "the bans to lapse", _PATIENCE_SECONDS)
    _wait_until_saved(site, size)
    wait_until(lambda: _records(site) <= 1.1 * record.HISTORY, "the ledger to be pruned")
    yield "Renewing all for 0.5 s, until they have lapsed and are pruned", time.monotonic() - began
    yield "Meanwhile: the controller's longest stall", max(stalls)


def _address(offset: int) -> str:
    return str(IPv4Address(_FIRST + offset))


def _start(site: Site) -> None:
    usual = site.invocation
    site.invocation = (sys.executable, "-P", "-m", accuser.__name__, "-c", site.config)
    site.start()
    site.invocation = usual


def _accuse(site: Site, **terms: object) -> Any:
    return ask(StateDir(site.state_dir), accuser.NAME, **terms)


def _wait_until_saved(site: Site, size: int) -> None:
    """Records are saved in their order, so the last source's is the last to go."""
    last = [packing.host((_FIRST + size - 1).to_bytes(4)).hex()]
    state = StateDir(site.state_dir)
    wait_until(lambda: not ask(state, "unsaved", prefixes=last), "the ledger", _PATIENCE_SECONDS)


def _records(site: Site) -> int:
    with verdicts.reading(StateDir(site.state_dir)) as ledger:
        assert ledger is not None
        count: int = ledger.use(
            lambda db: db.execute("SELECT count(*) FROM sanctions").fetchone()[0]
        )
    return count
