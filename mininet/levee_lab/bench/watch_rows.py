"""What it costs to watch Levee: `levee top` and a scraping Prometheus, both at once."""

import os
import pty
import select
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from levee.config import MAX_SERVICES
from levee.p4runtime import pipeline
from levee.sanctions import record
from levee.state_dir import StateDir
from levee.store.ledger import Ledger
from levee.watch import top
from levee.watch.settings import Metrics
from levee_lab import website
from levee_lab.bench import addresses, frames
from levee_lab.bench.addresses import MANY_PREFIXES
from levee_lab.bench.control_rows import MANY_FLOWS
from levee_lab.bench.frames import Bytes, Clients
from levee_lab.bench.results import Result, WrongOutcomeError, at_most, typical
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.splices import Splices
from levee_lab.protection import START_SECONDS
from levee_lab.waiting import wait_until

_ROUND_SECONDS = 15
_SCRAPE_SECONDS = 5
_BEAT_SECONDS = 0.25
_SENDERS = 5000


def watching(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site = own.levee([dict(WEB) | {"floods": True}], MANY_PREFIXES)
        listed = addresses.block_list(MANY_PREFIXES)
        size = pipeline.load("xdp", sites.settings.pipeline).schema.tables["bans"].size
        outsiders = listed.outsiders(MANY_FLOWS + 2 * size)
        Splices.open(site, Clients.at(outsiders[:MANY_FLOWS]))
        banned = np.unique(outsiders[MANY_FLOWS:], axis=0)[:size]
        _restart_with_bans(site, banned)
        senders = np.vstack([banned[:_SENDERS], np.unique(listed.members(), axis=0)[:_SENDERS]])
        feeder = site.feeder(frames.syns(Clients.at(senders), website.PORT))
        tables = top.fetch(StateDir(site.state_dir))["tables"]
        held = ", ".join(f"{tables[name][0]:,} {name}" for name in ("blocked4", "flows", "bans"))
        yield from _rows(site, sites, "full tables", held, lambda: feeder.run(2 * _SENDERS))
    with sites.apart() as own:
        many = [dict(WEB) | {"name": f"web{n}", "ports": [1 + n]} for n in range(MAX_SERVICES)]
        yield from _rows(own.levee(many, 0), sites, f"{MAX_SERVICES} services", "", lambda: None)


def _restart_with_bans(site: Site, sources: Bytes) -> None:
    """They are put into the ledger, as if the last controller had imposed them."""
    site.kill()
    now = time.time()
    terms = "web", record.BAN, 0, "switch", 0, "benchmark", "{}", now, now + 3600, "enforced"
    bans = [record.Record._make([each.tobytes() + b"\x20", *terms, None, ""]) for each in sources]
    with closing(Ledger(StateDir(site.state_dir).ledger)) as ledger:
        ledger.use(lambda db: record.save(db, bans))
    site.start()
    wait_until(lambda: site.status()["switches"][0]["lists"] == "in step", "lists", START_SECONDS)


def _rows(
    site: Site, sites: Sites, title: str, held: str, traffic: Callable[[], object]
) -> Iterator[Result]:
    site.config.write_text(f"{site.config.read_text()}\n[metrics]\n")
    site.command("reload").check_returncode()
    wait_until(lambda: "watch" in site.status(), "the metrics endpoint")
    _wait_for_rest(site)
    firsts, idle, busy, viewer = [], [], [], []
    for _ in range(sites.settings.rounds(3)):
        idle.append(_round([site.process.pid], traffic, None)[0])
        began = time.monotonic()
        with viewing(site) as (pid, drain):
            firsts.append(time.monotonic() - began)
            shares = _round([site.process.pid, pid], lambda: (traffic(), drain()), site)
        busy.append(shares[0])
        viewer.append(shares[1])
    added = [b + v - i for b, v, i in zip(busy, viewer, idle, strict=True)]
    parts = f"controller {typical(idle)}% to {typical(busy)}%", f"top {typical(viewer)}%", held
    detail = "; ".join(filter(None, parts))
    yield Result(f"CPU added by top and scrapes, {title}", added, "% of a core", at_most(2), detail)
    yield Result(f"levee top's first screen, {title}", firsts, "s", at_most(1))


def _wait_for_rest(site: Site) -> None:
    """A reload compares all the tables again, which must not count as the cost of idling."""

    def is_resting() -> bool:
        before = _cpu_seconds(site.process.pid)
        time.sleep(1)
        return _cpu_seconds(site.process.pid) - before < 0.2

    wait_until(is_resting, "the controller to come to rest", START_SECONDS)


def _round(pids: list[int], beat: Callable[[], object], scraped: Site | None) -> list[float]:
    """The share of a core that each process took, in percent."""
    began, before = time.monotonic(), [*map(_cpu_seconds, pids)]
    for count in range(round(_ROUND_SECONDS / _BEAT_SECONDS)):
        beat()
        if scraped and count * _BEAT_SECONDS % _SCRAPE_SECONDS == 0:
            scrape(scraped)
        time.sleep(max(0, began + (count + 1) * _BEAT_SECONDS - time.monotonic()))
    seconds = time.monotonic() - began
    return [
        100 * (_cpu_seconds(p) - spent) / seconds for p, spent in zip(pids, before, strict=True)
    ]


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def scrape(site: Site) -> bytes:
    with (
        site.network.switch.entered(),
        closing(HTTPConnection("127.0.0.1", Metrics().port)) as line,
    ):
        line.request("GET", "/metrics")
        if b"levee_protected 1.0" not in (page := line.getresponse().read()):
            raise WrongOutcomeError("the metrics do not report protection")
    return page


@contextmanager
def viewing(site: Site) -> Iterator[tuple[int, Callable[[], bytes]]]:
    """Entered at top's first screen. Gives its process, and what empties its terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 120))

    def drain(patience: float = 0) -> bytes:
        return os.read(ours, 1 << 16) if select.select([ours], [], [], patience)[0] else b""

    options = {"stdin": theirs, "stdout": theirs, "env": os.environ | {"TERM": "xterm"}}
    try:
        with site.network.switch.running(*site.invocation, "top", **options) as process:
            wait_until(lambda: b"Challenged/s" in drain(0.1), "top's first screen")
            yield process.pid, drain
            if process.poll() is not None:
                raise WrongOutcomeError("levee top ended by itself")
    finally:
        os.close(ours)
        os.close(theirs)
