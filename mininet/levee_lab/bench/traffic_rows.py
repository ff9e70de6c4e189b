"""Rows that send real traffic across the lab."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil

from levee_bmv2 import switch as bmv2
from levee_lab import plan, website
from levee_lab.bench import floods, peers
from levee_lab.bench.addresses import PREFIXES
from levee_lab.bench.results import (
    Gap,
    NotMeasurableError,
    Result,
    WrongOutcomeError,
    at_least,
    at_most,
    ratios,
    typical,
)
from levee_lab.bench.sites import EACH_STRATEGY, STRATEGY_PORTS, WEB, Site, Sites
from levee_lab.bench.splices import engage, live_splices
from levee_lab.bench.timers import cpu_seconds
from levee_lab.flood import MAX_RATE
from levee_lab.host import Host
from levee_lab.network import Network
from levee_lab.peers import turn_on_syn_cookies
from levee_lab.protection import Target
from levee_lab.results import percentile
from levee_lab.visitors import Request, Schedule, visiting
from levee_lab.waiting import wait_until

T = TypeVar("T")

_VISITS = Schedule(seconds=3, per_second=200, addresses=len(plan.VISITORS))
_CONNECTIONS = 8000
# Well below what BMv2 can take, so that it spends no time on SYNs that it then drops.
_BMV2_RATE = 1000


def iperf(sites: Sites) -> Iterator[Result]:
    _need("iperf3", "iperf3")
    site = sites.usual
    live_splices(site)
    before = site.outcomes()["spliced"]
    networks = (site.network, peers.bare_redirect(sites))
    for work, options in (("iperf3 to the server", ()), ("iperf3 to the client", ("--reverse",))):
        runs = [partial(_gigabits, network, options) for network in networks]
        ours, bare = _interleaved(runs, sites.settings.rounds(5))
        if (spliced := site.outcomes()["spliced"] - before) < sum(ours) * 1e9 / 8 / 1500 / 2:
            raise WrongOutcomeError(f"{work}: only {spliced} segments were spliced")
        before += spliced
        detail = f"{typical(ours)} Gbit/s; bare redirect {typical(bare)} Gbit/s"
        yield Result(work, ratios(ours, bare), "of a bare redirect", at_least(0.9), detail)


def syn_rate(sites: Sites) -> Iterator[Result | Gap]:
    networks = {"Levee": sites.usual.network, "the floor": peers.floor_at_the_switch(sites)}
    for name, turn_on in (
        ("nftables SYNPROXY", peers.turn_on_synproxy),
        ("kernel SYN cookies", turn_on_syn_cookies),
    ):
        try:
            network = peers.server_at_the_switch(sites)
            turn_on(network.switch)
            networks[name] = network
        except NotMeasurableError as error:
            yield Gap(f"SYNs answered, against {name}", error)

    # Its switch discards every frame, which leaves the cost of the flood's source and the router.
    unanswered = sites.network()
    runs = [partial(floods.volley, sites.source, n, 0.5) for n in (unanswered, *networks.values())]
    empty, *measured = _interleaved(runs, sites.settings.rounds(7))
    feeding = [volley.sender_seconds / volley.sent for volley in empty]
    whole, net = {}, {}
    for name, volleys in zip(networks, measured, strict=True):
        whole[name] = [v.check(name).answered / v.sender_seconds for v in volleys]
        net[name] = [
            v.answered / (v.sender_seconds - v.sent * cost)
            for v, cost in zip(volleys, feeding, strict=True)
        ]
    for name in list(networks)[2:]:
        detail = (
            f"{typical(net['Levee'])} a CPU second; peer {typical(net[name])}; "
            f"with the source's cost, {typical(whole['Levee'])} and {typical(whole[name])}"
        )
        samples = ratios(net["Levee"], net[name])
        yield Result(f"SYNs answered, against {name}", samples, "times", at_least(3), detail)
    samples, detail = ratios(net["Levee"], net["the floor"]), f"floor {typical(net['the floor'])}"
    yield Result("SYNs answered, against the floor on the wire", samples, "times", detail=detail)


def honest(sites: Sites) -> Iterator[Result]:
    site, rates = sites.serving, []

    def under_flood() -> list[Request]:
        longest = _VISITS.seconds + _VISITS.timeout + 10
        before = site.outcomes()["challenged"]
        with sites.source.flooding(
            site.network.attacker, port=website.PORT, rate=MAX_RATE, seconds=longest
        ) as flood:
            requests = _visit(site)
            sent = flood.stop()
        floods.check_answers("Levee", sent.syns, site.outcomes()["challenged"] - before)
        rates.append(sent.rate)
        return requests

    with sites.apart() as own:
        # A second site, because the first stays engaged between its floods.
        calm = own.levee([WEB], PREFIXES)
        own.serve(calm.network.server)
        rounds = _interleaved([lambda: _visit(calm), under_flood], sites.settings.rounds(5))
    requests = [request for each in rounds[1] for request in each]
    served = sum(request.failure is None for request in requests)
    detail = f"{served:,} of {len(requests):,} under {typical(rates)} SYNs a second"
    yield Result(
        "Honest requests served", [100 * served / len(requests)], "%", at_least(100), detail
    )
    peace, flooded = ([_p99_ms(each) for each in half] for half in rounds)
    detail = f"{typical(flooded)} ms; no flood {typical(peace)} ms"
    yield Result("Their p99 latency", ratios(flooded, peace), "times no flood", at_most(2), detail)


def connections(sites: Sites) -> Iterator[Result]:
    _need("ab", "apache2-utils")
    site, proxied = sites.serving, peers.server_behind_a_bridge(sites)
    peers.turn_on_synproxy(proxied.server)
    sources = iter(plan.VISITORS)

    def through_levee() -> float:
        engage(site)
        before = site.outcomes()["joined"]
        rate = _connection_rate(site.network.client, next(sources))
        if (joined := site.outcomes()["joined"] - before) < _CONNECTIONS:
            raise WrongOutcomeError(f"Levee spliced only {joined} of {_CONNECTIONS} connections")
        return rate

    def through_synproxy() -> float:
        before = _synproxy_cookies(proxied.server)
        rate = _connection_rate(proxied.client, next(sources))
        if (valid := _synproxy_cookies(proxied.server) - before) < _CONNECTIONS:
            raise WrongOutcomeError(f"SYNPROXY saw only {valid} of {_CONNECTIONS} connections")
        return rate

    ours, theirs = _interleaved([through_levee, through_synproxy], sites.settings.rounds(5))
    detail = f"{typical(ours)} a second; SYNPROXY {typical(theirs)}"
    yield Result("New connections", ratios(ours, theirs), "times SYNPROXY", at_least(1), detail)


def strategies_on_bmv2(sites: Sites) -> Iterator[Result]:
    if not bmv2.installed():
        raise NotMeasurableError(f"{bmv2.PROGRAM} is not installed")
    with sites.apart() as own:
        network = own.levee(EACH_STRATEGY, PREFIXES, Target.BMV2).network

        def microseconds(name: str) -> float:
            before = _cpu_seconds_of(bmv2.PROGRAM)
            volley = floods.volley(sites.source, network, 0.5, STRATEGY_PORTS[name], _BMV2_RATE)
            return (_cpu_seconds_of(bmv2.PROGRAM) - before) * 1e6 / volley.check(name).answered

        runs = [partial(microseconds, name) for name in STRATEGY_PORTS]
        costs = _interleaved(runs, sites.settings.rounds(5))
    for name, cost in zip(STRATEGY_PORTS, costs, strict=True):
        detail = f"{typical(1e6 / each for each in cost)} SYNs a CPU second"
        yield Result(f"{name} on BMv2", cost, "µs a SYN", detail=detail)


def _interleaved(runs: Sequence[Callable[[], T]], rounds: int) -> list[list[T]]:
    """What each of the runs gave in each round."""
    by_round = [[run() for run in runs] for _ in range(rounds)]
    return [list(samples) for samples in zip(*by_round, strict=True)]


def _need(program: str, package: str) -> None:
    if shutil.which(program) is None:
        raise NotMeasurableError(f"{program} is missing: apt-get install {package}")


def _gigabits(network: Network, options: Sequence[str]) -> float:
    port = str(STRATEGY_PORTS["cookie"])
    with network.server.running("iperf3", "--server", "--one-off", "--port", port):
        wait_until(lambda: network.server.run("ss", "-Htln", f"sport = {port}"), "iperf3")
        client = ("iperf3", "--client", plan.SERVER.ipv4, "--port", port, "--time", "1", "--json")
        report = json.loads(network.client.run("timeout", 20, *client, *options))
    if "error" in report:
        raise WrongOutcomeError(f"iperf3: {report['error']}")
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def _visit(site: Site) -> list[Request]:
    with visiting(site.network.client, _VISITS) as visitors:
        return visitors.requests()


def _p99_ms(requests: Sequence[Request]) -> float:
    waits = sorted(_VISITS.timeout if each.failure else each.seconds for each in requests)
    return 1e3 * percentile(waits, 99)


def _connection_rate(client: Host, source: str) -> float:
    """Each connection fetches the page once."""
    url = f"http://{plan.SERVER.ipv4}:{website.PORT}/"
    # -t bounds the time, and must come first because it also sets a count.
    output = client.run("ab", "-q", "-t", 10, "-n", _CONNECTIONS, "-c", 32, "-B", source, url)
    report = dict(re.findall(r"^([\w ]+): +([\d.]+)", output, re.MULTILINE))
    if int(report["HTML transferred"]) != _CONNECTIONS * len(website.PAGE):
        raise WrongOutcomeError(
            f"of {_CONNECTIONS} requests, {report['Complete requests']} ended "
            f"and {report['Failed requests']} failed"
        )
    return float(report["Requests per second"])


def _synproxy_cookies(server: Host) -> int:
    with server.entered():
        names, *cores = Path("/proc/thread-self/net/stat/synproxy").read_text().splitlines()
    return sum(int(core.split()[names.split().index("cookie_valid")], 16) for core in cores)


def _cpu_seconds_of(program: str) -> float:
    """In the sealed lab, /proc shows only the lab's own processes."""
    processes = psutil.process_iter(["cmdline"], ad_value=[])
    return cpu_seconds(*(each.pid for each in processes if each.info["cmdline"][:1] == [program]))
