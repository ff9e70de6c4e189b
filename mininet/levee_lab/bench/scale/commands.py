"""The operator's commands, on a large site and on one of ten times its size."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import IPv4Address

from levee.config import MAX_SERVICES
from levee.state_dir import StateDir
from levee.store.ledger import Ledger
from levee.watch import events
from levee_lab.bench import watch_rows
from levee_lab.bench.results import Result, WrongOutcomeError
from levee_lab.bench.scale.growth import Costs, growth_of_each
from levee_lab.bench.sites import Site, Sites
from levee_lab.host import Host
from levee_lab.protection import Table
from levee_lab.waiting import wait_until

_LARGE = MAX_SERVICES // 10
_FIRST_ADDRESS = IPv4Address("198.18.0.1")
_ADDRESSES = 4
_PORTS = (80, 443, 8080, 8443)
_EVENTS_A_SERVICE = events.HISTORY // (10 * _LARGE)
_LISTENERS_A_SERVICE = 2
_ROUNDS = 3


def run(sites: Sites) -> Iterator[Result]:
    return growth_of_each("services", _LARGE, partial(_measure, sites))


def _measure(sites: Sites, count: int) -> Costs:
    with sites.apart() as own:
        site = own.levee([_service(number) for number in range(count)], 0)
        _listen(site.network.server, _LISTENERS_A_SERVICE * count, own)
        _record_events(site, count)
        site.config.write_text(f"{site.config.read_text()}\n[metrics]\n")
        for _ in range(sites.settings.rounds(_ROUNDS)):
            for work, job in _jobs(site, count).items():
                began = time.monotonic()
                if not job():
                    raise WrongOutcomeError(f"{work} gave a wrong answer with {count} services")
                yield work, time.monotonic() - began


def _jobs(site: Site, count: int) -> dict[str, Callable[[], bool]]:
    """In order. Each says whether its outcome was right."""

    def said(*arguments: str) -> str:
        if (done := site.command(*arguments)).returncode:
            raise WrongOutcomeError(f"levee {arguments[0]} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def init() -> bool:
        text = site.network.server.run(sys.executable, "-Pm", "levee", "init", "--print")
        return f", {1024 + _LISTENERS_A_SERVICE * count - 1}]" in text

    def restart() -> bool:
        site.kill()
        site.start()
        wait_until(lambda: "watch" in site.status(), "the metrics endpoint")
        return True

    def check() -> bool:
        site.config.write_text(_with_another_mode(site.config.read_text()))
        return len(json.loads(said("check", "--json"))["changes"]) == count

    def top() -> bool:
        with watch_rows.viewing(site):
            return True

    def list_events() -> bool:
        return said("events").count("SYN flood") == _EVENTS_A_SERVICE * count

    return {
        "levee init": init,
        "levee run, to protected": restart,
        # These ask for no status, so the scrape need not wait out the pause that polling earned.
        "levee events": list_events,
        "levee check": check,
        "a first scrape": lambda: watch_rows.scrape(site).count(b"levee_service_info{") == count,
        "levee top's first screen": top,
        "levee status": lambda: said("status").count(", floods: ") == count,
        "levee reload": lambda: said("reload") == "reloaded\n",
    }


def _service(number: int) -> Table:
    first = _FIRST_ADDRESS + number * _ADDRESSES
    addresses = [str(first + offset) for offset in range(_ADDRESSES)]
    table = {"name": f"web{number}", "address": addresses, "ports": _PORTS, "mode": "auto"}
    return table | {"floods": True, "admission": True}


def _with_another_mode(text: str) -> str:
    old, new = ('"auto"', '"always"') if '"auto"' in text else ('"always"', '"auto"')
    return text.replace(old, new)


def _listen(host: Host, count: int, stack: ExitStack) -> None:
    for port in range(1024, 1024 + count):
        listener = stack.enter_context(host.socket())
        listener.bind(("", port))
        listener.listen()


def _record_events(site: Site, count: int) -> None:
    terms = True, 9000, "SYN/s", "", {"challenged": 540_000}
    past = [
        events.Event(f"{n:016x}", f"web{n % count}", events.SYN, False, n, n + 60, *terms)
        for n in range(_EVENTS_A_SERVICE * count)
    ]
    with closing(Ledger(StateDir(site.state_dir).ledger)) as ledger:
        ledger.use(lambda db: events.save(db, past))
