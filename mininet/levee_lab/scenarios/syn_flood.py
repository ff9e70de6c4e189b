"""Forged SYNs fill the web server's backlog."""

from contextlib import ExitStack

from levee_lab import website
from levee_lab.flood import SynSource
from levee_lab.protection import Target
from levee_lab.results import Figure
from levee_lab.scenario import Scenario, Stage
from levee_lab.visitors import Schedule
from levee_lab.witness import witnessing

SYNS_PER_SECOND = {Target.XDP: 120_000, Target.BMV2: 2_100}


class SynFlood:
    def __init__(self, stage: Stage) -> None:
        self._attacker = stage.network.attacker
        self._rate = stage.options.rate or SYNS_PER_SECOND[stage.options.target]
        self._source = SynSource(stage.work_dir)
        self._running = stage.cleanup.enter_context(ExitStack())
        self._testimony = self._running.enter_context(witnessing(stage.network, website.PORT))

    def start(self, seconds: float) -> None:
        self._flood = self._running.enter_context(
            self._source.flooding(
                self._attacker, port=website.PORT, rate=self._rate, seconds=seconds
            )
        )

    def finish(self) -> list[Figure]:
        sent = self._flood.stop()
        self._running.close()
        seen = self._testimony
        delay = None if seen.engaged_at is None else (seen.engaged_at - self._flood.started) * 1e3
        return [
            Figure("flood_rate", "Forged SYNs a second", round(sent.rate)),
            Figure("forged_sent", "Forged SYNs sent", sent.syns),
            Figure("engaged_after_ms", "Levee engaged after", delay, "{:,.1f} ms"),
            Figure("forged_before_engaged", "Reached the server, not engaged", seen.before_engaged),
            Figure("forged_while_engaged", "Reached the server, engaged", seen.while_engaged),
        ]


SCENARIO = Scenario(
    name="syn-flood",
    summary="Forged SYNs fill the backlog of an nginx whose kernel has SYN cookies off.",
    schedule=Schedule(seconds=10),
    attack_at=2.0,
    prepare=SynFlood,
)
