"""What one packet costs the XDP switch."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

from levee_lab import website
from levee_lab.bench import addresses, frames, harness, peers, xdp_filter
from levee_lab.bench.addresses import MANY_PREFIXES, PREFIXES
from levee_lab.bench.feeder import Feeder
from levee_lab.bench.frames import ACK, SYN, Bytes, Clients, Segments
from levee_lab.bench.harness import ANSWERED, FRAMES_A_ROUND, Audit, Expected, Trial
from levee_lab.bench.kernel import Verdict
from levee_lab.bench.results import (
    Goal,
    NotMeasurableError,
    Result,
    at_least,
    at_most,
    ratios,
    typical,
)
from levee_lab.bench.sites import STRATEGY_PORTS, WEB, Site, Sites
from levee_lab.bench.splices import engage, live_splices

ROUNDS = 21
# The floor is defined over runs this long, a fifth of whose time goes on filling its cache.
FLOOR_FRAMES = 20_000

BLOCKED = Expected("blocked", Verdict.DROP)
# Levee lets a few unknown segments a second through, for the server to judge.
REFUSED = Expected("bad_cookie", Verdict.DROP, leeway=0.005)


def syn(sites: Sites) -> Iterator[Result]:
    trials = [_answering(sites.usual, f"SYN to SYN-ACK, {n}", layout=n) for n in frames.SYN_LAYOUTS]
    yield from _in_floors(sites, trials, at_most(2.5))


def ipv6(sites: Sites) -> Iterator[Result]:
    syns = frames.syns(Clients.at(addresses.ipv6_addresses(2 * FRAMES_A_ROUND)), website.PORT)
    yield from _beside_ipv4(sites, [sites.usual.trial("SYN on IPv6", syns, ANSWERED)])


def vlan(sites: Sites) -> Iterator[Result]:
    names = {1: "SYN under one VLAN tag", 2: "SYN under two VLAN tags"}
    yield from _beside_ipv4(sites, [_answering(sites.usual, names[n], tags=n) for n in names])


def forged_ack(sites: Sites) -> Iterator[Result]:
    site, stamped = sites.usual, _guessing()
    bare = replace(stamped, layout=frames.NO_OPTIONS)
    trials = [
        # Levee checks ACKs for cookies only while it is handing some out.
        _answering(site, "SYN"),
        site.trial("Forged ACK with timestamps", stamped.frames(), REFUSED),
        site.trial("Forged ACK without timestamps", bare.frames(), REFUSED),
    ]
    yield from _in_floors(sites, trials, at_most(3))[1:]


def _guessing() -> Segments:
    senders = addresses.senders()
    guesses = senders.seqs[::-1]
    return Segments(
        senders, website.PORT, ACK, frames.STAMPS, senders.seqs, guesses, senders.stamps, guesses
    )


def blocked(sites: Sites) -> Iterator[Result]:
    sources = addresses.block_list(PREFIXES).singles(xdp_filter.CAPACITY)
    trials = [_dropping(sites.usual, sources), xdp_filter.trial(sites, sources, _syns(sources))]
    ours, theirs = harness.costs(trials, sites.settings.rounds(ROUNDS))
    detail = f"{typical(ours)} ns; xdp-filter {typical(theirs)} ns"
    work = f"Blocked source, {len(sources):,} addresses"
    yield Result(work, ratios(theirs, ours), "times xdp-filter's speed", at_least(2), detail)


def blocked_million(sites: Sites) -> Iterator[Result]:
    trials = [
        _dropping(sites.usual, addresses.block_list(PREFIXES).singles(xdp_filter.CAPACITY)),
        _dropping(sites.large, addresses.block_list(MANY_PREFIXES).members()),
    ]
    few, many = harness.costs(trials, sites.settings.rounds(ROUNDS))
    detail = f"{typical(many)} ns; {typical(few)} ns at {xdp_filter.CAPACITY:,}"
    work = f"Blocked source, {MANY_PREFIXES:,} prefixes"
    yield Result(work, ratios(many, few), "times the cost", at_most(2), detail)


def spliced(sites: Sites) -> Iterator[Result]:
    yield from _in_floors(sites, live_splices(sites.usual).trials(sites.usual), at_most(2))


def unusual(sites: Sites) -> Iterator[Result]:
    """Packets that no fast path takes."""
    site, senders = sites.usual, addresses.senders()
    syns = Segments(senders, website.PORT, SYN, frames.CLUTTERED, senders.seqs, 0, senders.stamps)
    trials = [live_splices(site).sack_trial(site)]
    engage(site)
    trials.append(site.trial("SYN with 40 bytes of unaligned options", syns.frames(), ANSWERED))
    yield from _in_floors(sites, trials, None)


def defended(sites: Sites) -> Iterator[Result]:
    """The packets of the rows above, for a service with more defences turned on."""
    for name in ("floods", "admission"):
        with sites.apart() as own:
            site = own.levee([{**WEB, name: True}], PREFIXES)
            yield from _in_floors(sites, [_answering(site, f"SYN, with {name}")], at_most(2.5))

    with sites.apart() as own:
        site = own.levee([{**WEB, "floods": True, "admission": True, "gate": True}], PREFIXES)
        trials = [
            *live_splices(site).trials(site),
            _answering(site, "SYN"),
            site.trial("Forged ACK", _guessing().frames(), REFUSED),
        ]
        for result, most in zip(_in_floors(sites, trials, None), (2, 2, 2.5, 3), strict=True):
            yield replace(result, work=f"{result.work}, with all three", goal=at_most(most))


def strategies(sites: Sites) -> Iterator[Result]:
    trials = []
    for name, port in STRATEGY_PORTS.items():
        acknowledges = name not in ("auth-wrong", "auth-ttl")
        expected = ANSWERED if acknowledges else replace(ANSWERED, output=harness.turned_back)
        trials.append(
            sites.usual.trial(f"{name} on XDP", frames.syns(addresses.senders(), port), expected)
        )
    yield from _in_floors(sites, trials, None)


def cores(sites: Sites) -> Iterator[Result]:
    if len(os.sched_getaffinity(0)) < 2:
        raise NotMeasurableError("this machine has one core")
    site, syns = sites.usual, frames.syns(addresses.senders(), website.PORT)
    halves = [live_splices(site).share(core, 2).trials(site) for core in range(2)]
    engage(site)
    pairs = {
        "SYNs": [site.trial("SYN", syns[core::2], ANSWERED) for core in range(2)],
        "spliced segments": [from_server for from_server, _ in halves],
        "the floor": [_floor(sites, syns[core::2]) for core in range(2)],
    }
    gains: dict[str, list[float]] = {name: [] for name in pairs}
    with Audit([trial for pair in pairs.values() for trial in pair]) as audit:
        for _ in range(sites.settings.rounds(9)):
            for name, pair in pairs.items():
                gains[name].append(_joint_rate(audit, pair) / _joint_rate(audit, pair[:1]))
    detail = f"the floor gains {typical(gains.pop('the floor'))}"
    for name, samples in gains.items():
        yield Result(f"Two cores, {name}", samples, "times one core", at_least(1.8), detail)


def _joint_rate(audit: Audit, trials: Sequence[Trial]) -> float:
    """Frames a nanosecond, with each trial on a core of its own and all at once."""
    count = 10 * FRAMES_A_ROUND  # Long enough to overlap, though the kernel starts them in turn.
    together = Barrier(len(trials), timeout=60)

    def rate(trial: Trial, core: int) -> float:
        os.sched_setaffinity(0, {core})
        together.wait()
        feeding = trial.feeder.run_empty(count).cpu_ns
        together.wait()
        return count / (audit.run(trial, count) - feeding)

    with ThreadPoolExecutor(len(trials)) as pool:
        return sum(pool.map(rate, trials, sorted(os.sched_getaffinity(0))))


def _in_floors(sites: Sites, trials: Sequence[Trial], goal: Goal | None) -> list[Result]:
    floor = _floor(sites, frames.syns(addresses.senders(), website.PORT))
    unit, *costs = harness.costs([floor, *trials], sites.settings.rounds(ROUNDS))
    beside = f"floor {typical(unit)} ns"
    return [
        Result(trial.name, ratios(cost, unit), "floors", goal, f"{typical(cost)} ns; {beside}")
        for trial, cost in zip(trials, costs, strict=True)
    ]


def _beside_ipv4(sites: Sites, trials: Sequence[Trial]) -> Iterator[Result]:
    plain = _answering(sites.usual, "SYN")
    unit, *costs = harness.costs([plain, *trials], sites.settings.rounds(ROUNDS))
    for trial, cost in zip(trials, costs, strict=True):
        detail = f"{typical(cost)} ns; IPv4 {typical(unit)} ns"
        yield Result(trial.name, ratios(cost, unit), "times IPv4", at_most(1.4), detail)


def _floor(sites: Sites, syns: Bytes) -> Trial:
    subject = replace(sites.usual.subject(), program=peers.floor_program())
    return Trial("floor", Feeder(syns, subject), ANSWERED, None, FLOOR_FRAMES)


def _answering(site: Site, name: str, layout: str = "Linux", tags: int = 0) -> Trial:
    syns = frames.syns(addresses.senders(), website.PORT, layout, tags)
    engage(site)
    return site.trial(name, syns, ANSWERED)


def _dropping(site: Site, sources: Bytes) -> Trial:
    return site.trial("blocked source", _syns(sources), BLOCKED)


def _syns(sources: Bytes) -> Bytes:
    return frames.syns(Clients.at(sources), website.PORT)
