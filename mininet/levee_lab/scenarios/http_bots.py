"""Bots with real addresses ask a CPU-bound site for more pages than it can make."""

import json
import statistics
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from levee_lab import bots, browser, busy_site
from levee_lab.bots import Record, Tactic
from levee_lab.errors import LabError
from levee_lab.protection import Target
from levee_lab.results import Figure
from levee_lab.scenario import Options, Scenario, Setup, Stage
from levee_lab.visitors import Request, Schedule, visiting
from levee_lab.waiting import wait_until


@dataclass(frozen=True)
class Size:
    bots: int
    requests_per_second: int
    cpu_seconds: float
    schedule: Schedule


SIZES = {
    Target.XDP: Size(1000, 5000, busy_site.CPU_SECONDS, Schedule(seconds=12.5, per_second=25)),
    # Too few to be a botnet, so each must be faster to be banned, and that takes longer.
    Target.BMV2: Size(3, 100, 0.025, Schedule(seconds=19, per_second=5, addresses=5)),
}
MOST_REQUESTS_PER_SECOND = 10_000
ATTACK_AT = 2.0
SETTLED_SECONDS = 2.0
"""The end of the schedule, by when the defence has had time to do what it can."""
_REHABILITATION_SECONDS = 20


class HttpBots:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        size = self._size = SIZES[stage.options.target]
        rate = stage.options.rate or size.requests_per_second
        if rate > MOST_REQUESTS_PER_SECOND:
            raise LabError(f"the bots send at most {MOST_REQUESTS_PER_SECOND:,} requests a second")
        stage.network.let_bots_hear(size.bots)
        tactic = stage.options.variant or Tactic.IGNORE
        botnet = stage.network.attacker.running_module(bots.__name__, tactic, size.bots, rate)
        self._bots = stage.cleanup.enter_context(botnet)

    def start(self, seconds: float) -> None:
        self._seconds, self._started = seconds, time.monotonic()
        print(seconds, file=self._bots.stdin, flush=True)

    def finish(self) -> list[Figure]:
        gate = self._gate()
        lasted = min(time.monotonic() - self._started, self._seconds)
        output, errors = self._bots.communicate()
        if self._bots.returncode:
            raise LabError(f"the bots failed:\n{errors}")
        record = Record(**json.loads(output))
        end = self._size.schedule.seconds - ATTACK_AT

        def settled(times: Sequence[float]) -> float:
            return sum(end - SETTLED_SECONDS <= at < end for at in times) / SETTLED_SECONDS

        heard = max([*record.served, *record.refused], default=0)
        silenced = heard if heard < end - SETTLED_SECONDS else None
        return [
            *self._honest_figures(ATTACK_AT + (silenced or end)),
            Figure("bots", "Bot addresses", self._size.bots),
            Figure("bot_rate", "Bots' requests a second", record.attempts / lasted),
            Figure("bot_passes", "Passes that bots got", record.passes),
            Figure("bots_banned", "Bots banned", gate.get("banned")),
            Figure("bans_lifted_early", "Bans lifted amid the attack", gate.get("rehabilitated")),
            Figure("critical_rate", "Requests a second deemed safe", gate.get("critical_rate")),
            Figure("silenced_after_s", "Last answer to a bot after", silenced, "{:.1f} s"),
            Figure("bots_served", "At the end: bots' pages a second", settled(record.served)),
            Figure("bots_refused", "At the end: refusals a second", settled(record.refused)),
            Figure("bots_accepted", "At the end: bots' handshakes", settled(record.connected)),
            *self._rehabilitation(bool(gate.get("banned"))),
        ]

    def _gate(self) -> dict[str, Any]:
        levee = self._stage.levee
        return levee.service(levee.first_service)["defences"]["gate"] if levee else {}

    def _honest_figures(self, blacklist_at: float) -> list[Figure]:
        schedule = self._size.schedule

        def between(start: float, end: float) -> list[Request]:
            return [request for request in self._stage.requests if start <= request.due < end]

        def median_ms(requests: Sequence[Request]) -> float:
            waits = (schedule.timeout if r.failure else r.seconds for r in requests)
            return 1e3 * statistics.median(waits)

        early = between(ATTACK_AT, blacklist_at)
        before = median_ms(between(0, ATTACK_AT))
        after = median_ms(between(schedule.seconds - SETTLED_SECONDS, schedule.seconds))
        success = statistics.fmean(request.failure is None for request in early)
        return [
            Figure("success_before_blacklist", "Served until all are banned", success, "{:.1%}"),
            Figure("p50_before_ms", "Median latency before the attack", before, "{:,.1f} ms"),
            Figure("p50_settled_ms", "Median latency at the end", after, "{:,.1f} ms"),
        ]

    def _rehabilitation(self, has_bans: bool) -> list[Figure]:
        ended, seconds = time.monotonic(), None
        if has_bans:
            with suppress(LabError):
                wait_until(lambda: not self._gate()["banned"], "it", _REHABILITATION_SECONDS)
                seconds = time.monotonic() - ended
        return [
            Figure("bots_rehabilitated", "Bots rehabilitated", self._gate().get("rehabilitated")),
            Figure("rehabilitated_after_s", "Rehabilitated after", seconds, "{:.1f} s"),
        ]


def _tailor(options: Options) -> Scenario:
    size = SIZES[options.target]
    return Scenario(
        name="http-bots",
        summary="Bots with real addresses ask a CPU-bound site for more pages than it can make.",
        schedule=size.schedule,
        attack_at=ATTACK_AT,
        prepare=HttpBots,
        site=lambda stage: busy_site.serving(stage.network.server, size.cpu_seconds),
        setup=lambda stage: Setup([{**stage.options.web_service(), "gate": True}]),
        audience=lambda stage, schedule: visiting(stage.network.client, schedule, browser.__name__),
        variants={
            Tactic.IGNORE: "they ignore the challenge, and open a connection for each request",
            Tactic.KEEP_ALIVE: "they ignore it, and keep their connections",
            Tactic.SOLVE: "they solve the proof of work, as fast as one process can",
            Tactic.SHARE: "one solves it, and all use its pass",
            Tactic.WAIT: "they wait for their passes, as browsers without JavaScript do",
        },
        tailor=_tailor,
    )


SCENARIO = _tailor(Options())
