"""The whitelist, with the clients that a busy site sees in ten minutes and ten times as many."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from levee_lab import website
from levee_lab.bench import addresses
from levee_lab.bench.control_rows import proofs_of
from levee_lab.bench.frames import Clients
from levee_lab.bench.results import Result, expect
from levee_lab.bench.scale.growth import Costs, growth_of_each
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.timers import timed
from levee_lab.waiting import wait_until

_USUAL = 10_000
_BURST = 2000
_PATIENCE_SECONDS = 30


def run(sites: Sites) -> Iterator[Result]:
    return growth_of_each("clients", _USUAL, partial(_measure, sites))


def _measure(sites: Sites, size: int) -> Costs:
    sources = np.unique(addresses.senders(size + 100).addresses, axis=0)[:size]
    with sites.apart() as own:
        site = own.levee([{**WEB, "mode": "always", "strategy": "auth-cookie"}], 0)
        feeder = site.feeder(proofs_of(site, Clients.at(sources), website.PORT))
        began = time.monotonic()
        for fed in range(_BURST, size + 1, _BURST):
            feeder.run(_BURST)
            _wait_for_entries(site, fed)
        yield "Learning", time.monotonic() - began
        yield "status", timed(site, "auth-cookie", "status")
        yield "reload", timed(site, "", "reload")

        site.kill()
        began = time.monotonic()
        site.start()
        yield "Restart", time.monotonic() - began
        expect(_entries(site), size)


def _wait_for_entries(site: Site, count: int) -> None:
    wait_until(lambda: _entries(site) >= count, f"{count:,} entries", _PATIENCE_SECONDS)


def _entries(site: Site) -> int:
    count: int = site.status()["switches"][0]["whitelist"]["entries"]
    return count
