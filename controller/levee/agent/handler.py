"""Ranks the sources of one service's cost, and under pressure picks the one to act on."""

import random
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from levee.agent.costs import (
    ANYONE,
    PROVEN,
    Client,
    Cost,
    Sample,
    Stranger,
    Window,
    costliest,
    prefix_of,
)
from levee.agent.messages import CostReport, Policy, Request, Traffic
from levee.agent.thresholds import MEASURES, Judge
from levee.agent.watchdog import Watchdog
from levee.holds import Hold
from levee.intents import Kind

Source = tuple[Traffic, Client]

_LOGGED_SOURCES = 16
_CLEARING_SECONDS, _CLEARED_AT_ONCE = 1, 150
_FORGIVEN_AFTER = 86_400
_MOST_OFFENDERS = 10_000
# Forged SYNs are the handshake's business, and a limit on them would hit their owners.
_LIMITED: tuple[Kind, ...] = ("fragment", "udp", "icmp")
_LEAST_INCOMPLETE = 100
_LEAST_UNPROVEN_CPU = 0.25
_WASTEFUL_SHARE = 0.25
_ONE_SOURCES_SHARE = 0.2


class Handler:
    def __init__(self, service: str, policy: Policy) -> None:
        self.watchdog = Watchdog(policy)
        self.clients: Window[Client] = Window(policy.window)
        self._strangers: Window[Stranger] = Window(policy.window)
        self._service = service
        self._policy = policy
        self._judges = [
            Judge(each, policy.multiple, getattr(policy, each.name).limit) for each in MEASURES
        ]
        self._set_aside: dict[Source, float] = {}
        """Until when each stays out of the ranking: it is dealt with, or cannot be."""
        self._offences: dict[Source, Hold] = {}
        self._learnt_at = self._logged_at = self._cleared_at = float("-inf")

    def step(self, sample: Sample, now: float) -> list[CostReport]:
        """At most one ban and one limit, what to close, and once a window the costliest sources."""
        self.watchdog.step(sample.usage)
        self.clients.add(now, sample.spent, sample.held)
        self._strangers.add(now, sample.unproven, {})
        self._release(now)
        reports = []
        if self.watchdog.pressure:
            choices = self._bans(now), self._limits(now)
            reports = [report for each in choices if (report := next(each, None))]
            reports += self._clearings(sample, now)
        elif now - self._learnt_at >= 1 and self.clients.costs:
            self._learnt_at = now
            for judge in self._judges:
                judge.learn(self.clients.costs.values())
        if now - self._logged_at >= self._policy.window:
            self._logged_at = now
            reports += self._log()
        return reports

    def enforced(self, source: Source, now: float) -> None:
        """Makes its next block longer. A refused request counts as no offence."""
        hold = self._offences.pop(source, self._first_hold())
        self._offences[source] = hold
        hold.begin(now)
        if len(self._offences) > _MOST_OFFENDERS:
            del self._offences[next(iter(self._offences))]

    def _first_hold(self) -> Hold:
        return Hold(self._policy.block, self._policy.longest_block, _FORGIVEN_AFTER)

    def _release(self, now: float) -> None:
        """Nobody is punished twice for one cost."""
        for traffic, client in [each for each, end in self._set_aside.items() if end <= now]:
            del self._set_aside[traffic, client]
            if traffic == "connections":
                self.clients.forget(client)
            else:
                self._strangers.forget((traffic, client))

    def _bans(self, now: float) -> Iterator[CostReport]:
        aside = {client for traffic, client in self._set_aside if traffic == "connections"}
        costs = {client: c for client, c in self.clients.costs.items() if client not in aside}
        for judge in self._judges:
            measure = judge.measure
            if not (pressure := self.watchdog.pressure.intersection(measure.pressures)):
                continue
            for suspect in judge.suspects(costs, self.clients.rest):
                cost = costs[suspect.client]
                if cost[PROVEN] and not self._is_trusted(suspect.client):
                    reason = (
                        f"{suspect.amount:,.4g} {measure.unit} against a threshold of "
                        f"{suspect.threshold:,.4g}, with {' and '.join(sorted(pressure))} "
                        "under pressure"
                    )
                    typical = asdict(suspect.typical) if suspect.typical else {}
                    yield self._ask(("connections", suspect.client), cost, reason, typical, now)

    def _clearings(self, sample: Sample, now: float) -> list[CostReport]:
        """Many clients can fill a pool with one connection each, and none be over a threshold."""
        is_due = now >= self._cleared_at + _CLEARING_SECONDS
        if not (is_due and sample.stalled and "connections" in self.watchdog.pressure):
            return []
        self._cleared_at = now
        reason = "stalled connections, with connections under pressure"
        request = Request(seconds=self._policy.window, reason=reason, typical={}, only_close=True)
        # At random, so that those who may not be touched do not take all the turns.
        chosen = random.sample(list(sample.stalled), min(len(sample.stalled), _CLEARED_AT_ONCE))
        return [
            self._report(("connections", client), sample.held[client], request)
            for client in chosen
            if not self._is_trusted(client)
        ]

    def _is_trusted(self, client: Client) -> bool:
        prefix = prefix_of(client)
        is_local = prefix.is_loopback or not any(client)
        return is_local or any(map(prefix.overlaps, (*self._policy.proxies, *self._policy.address)))

    def _limits(self, now: float) -> Iterator[CostReport]:
        for kind in _LIMITED:
            costs = {
                source[1]: cost
                for source, cost in self._strangers.costs.items()
                if source[0] == kind and source not in self._set_aside
            }
            if not costs or (kind, ANYONE) in self._set_aside:
                continue
            total = Cost()
            for cost in costs.values():
                total.add(cost)
            if self._fills_reassembly(total):
                waste = {source: cost["incomplete_fragments"] for source, cost in costs.items()}
                what = "fragments of incomplete datagrams, with reassembly"
            elif self._takes_cpu(total):
                waste = {source: cost.cpu() for source, cost in costs.items()}
                what = f"CPU seconds on unproven {kind} packets, with cpu"
            else:
                continue
            # To limit one source spares the rest, even if that source is forged.
            source, amount = max(waste.items(), key=lambda item: item[1])
            if source == ANYONE or amount < _ONE_SOURCES_SHARE * sum(waste.values()):
                source, amount = ANYONE, sum(waste.values())
            reason = f"{amount:,.4g} {what} under pressure"
            yield self._ask((kind, source), costs[source] if source else total, reason, {}, now)

    def _fills_reassembly(self, total: Cost) -> bool:
        least = max(_LEAST_INCOMPLETE, _WASTEFUL_SHARE * total["fragments"])
        return "reassembly" in self.watchdog.pressure and total["incomplete_fragments"] >= least

    def _takes_cpu(self, total: Cost) -> bool:
        if "cpu" not in self.watchdog.pressure or total.cpu() < _LEAST_UNPROVEN_CPU:
            return False
        served = sum(map(Cost.cpu, self.clients.costs.values())) + self.clients.rest.cpu()
        return total.cpu() >= _WASTEFUL_SHARE * (total.cpu() + served)

    def _ask(
        self, source: Source, cost: Cost, reason: str, typical: Mapping[str, float], now: float
    ) -> CostReport:
        seconds = self._offences.get(source, self._first_hold()).seconds_from(now)
        self._set_aside[source] = now + seconds
        shown = {name: round(max(0.0, amount), 6) for name, amount in typical.items()}
        return self._report(source, cost, Request(seconds=seconds, reason=reason, typical=shown))

    def _log(self) -> Iterator[CostReport]:
        for client, cost in costliest(self.clients.costs, _LOGGED_SOURCES).items():
            yield self._report(("connections", client), cost)
        for stranger, cost in costliest(self._strangers.costs, _LOGGED_SOURCES // 2).items():
            yield self._report(stranger, cost)

    def _report(self, source: Source, cost: Cost, request: Request | None = None) -> CostReport:
        traffic, client = source
        return CostReport.model_construct(
            id=secrets.token_hex(8),
            service=self._service,
            traffic=traffic,
            source=prefix_of(client) if client else None,
            window=self._policy.window,
            cost=cost.shown(),
            request=request,
        )
