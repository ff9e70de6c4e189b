"""UDP from 4,000 bots swamps the last hop before the web server."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event
from typing import Any

from levee.floods.settings import Floods
from levee_lab import plan, tier, website
from levee_lab.bottleneck import Bottleneck
from levee_lab.flood import BOTS, BotnetSource
from levee_lab.protection import START_SECONDS, Levee, Target
from levee_lab.results import Figure
from levee_lab.scenario import Scenario, Setup, Stage
from levee_lab.visitors import Schedule
from levee_lab.waiting import wait_until

PACKETS_PER_SECOND = 100_000
LAST_HOP_PACKETS_PER_SECOND = {Target.XDP: 10_000, Target.BMV2: 800}
# For BMv2 the flood, the floor and the roll call all shrink by this much.
SCALE = {Target.XDP: 1, Target.BMV2: 25}
SCHEDULE = Schedule(seconds=10)
STEADY_FROM = 3.0  # seconds into the attack
RELEASE_PATIENCE = 10.0

_POLL_SECONDS = 0.02
_ROLL_CALL_BATCH = 50

Moment = tuple[dict[str, int], list[int]]
"""The tier's totals, and what each bot had sent."""


def _setup(stage: Stage) -> Setup:
    scale = SCALE[stage.options.target]
    floods = "block" if scale == 1 else {"action": "block", "floor": Floods().floor // scale}
    offload = stage.cleanup.enter_context(tier.in_front(stage.network, stage.work_dir))
    return Setup([{**stage.options.web_service(), "floods": floods}], offload)


class BotnetFlood:
    def __init__(self, stage: Stage) -> None:
        self._scale = SCALE[stage.options.target]
        self._attacker, self._server = stage.network.attacker, stage.network.server
        self._levee = stage.levee
        self._rate = stage.options.rate or PACKETS_PER_SECOND // self._scale
        self._source = BotnetSource(stage.work_dir)
        self._hop = Bottleneck(stage.network, LAST_HOP_PACKETS_PER_SECOND[stage.options.target])
        self._running = stage.cleanup.enter_context(ExitStack())
        self._is_over = Event()
        wait_until(lambda: _has_path(stage), "a path to the server", START_SECONDS)

    def start(self, seconds: float) -> None:
        enter = self._running.enter_context
        self._flood = enter(self._source.flooding(self._attacker, rate=self._rate, seconds=seconds))
        self._steady = enter(ThreadPoolExecutor(1)).submit(self._steady_moment)
        self._running.callback(self._is_over.set)
        self._watch = enter(ExitStack())
        self._watch.enter_context(self._hop.watched())

    def finish(self) -> list[Figure]:
        self._watch.close()
        blocked = _finding(self._levee)["blocked_sources"] if self._levee else None
        sent = self._flood.stop()
        ended = self._flood.started + sent.seconds
        self._running.close()
        relieved = self._hop.relieved_at()
        # A lull at the very end is the flood's own.
        delay = relieved - self._flood.started if relieved and relieved < ended - 1 else None
        released = honest = unheard = None
        if levee := self._levee:
            released = _await_release(levee)
            honest, unheard = levee.count_punished(SCHEDULE.sources()), self._unheard_bots()
        return [
            Figure("flood_rate", "Flood packets a second", round(sent.rate)),
            Figure("mitigated_after_ms", "Relieved after", delay and 1e3 * delay, "{:,.0f} ms"),
            Figure("bots_blocked", "Bots blocked", blocked),
            Figure("honest_blocked", "Honest clients blocked", honest),
            Figure("released_after_s", "Released after", released and released - ended, "{:.1f} s"),
            Figure("still_blocked", "Bots still blocked", unheard),
            *self._tier_figures(),
        ]

    def _unheard_bots(self) -> int:
        """Each bot sends once more, too slowly for a flood, and the server says whom it heard."""
        heard, called, batch = set(), BOTS // self._scale, _ROLL_CALL_BATCH // self._scale
        with self._server.socket(kind=socket.SOCK_DGRAM) as listener:
            listener.bind((plan.SERVER.ipv4, 0))
            listener.settimeout(_POLL_SECONDS)
            for first in range(0, called, batch):
                for bot in range(first, first + batch):
                    with self._attacker.socket(kind=socket.SOCK_DGRAM) as sender:
                        sender.bind((str(plan.FORGED_IPV4[bot]), 0))
                        sender.sendto(b"here", listener.getsockname())
                with suppress(TimeoutError):
                    while True:
                        heard.add(listener.recvfrom(16)[1][0])
        return called - len(heard)

    def _steady_moment(self) -> Moment:
        """Just as the tier's count is read anew, since an old one would flatter it."""
        self._is_over.wait(STEADY_FROM)
        sent, totals = self._source.sent(), tier.totals(self._levee)
        while totals and not self._is_over.wait(_POLL_SECONDS):
            later_sent, later = self._source.sent(), tier.totals(self._levee)
            if later["dropped"] != totals["dropped"]:
                return later, sent
            sent = later_sent
        return totals, sent

    def _tier_figures(self) -> list[Figure]:
        before, sent_before = self._steady.result()
        after, sent = tier.totals(self._levee), self._source.sent()
        since = (total - early for total, early in zip(sent, sent_before, strict=True))
        share, *churn = tier.figures(before, after, since)
        whole = tier.figures({"dropped": 0}, after, sent)[0].value
        label = "The same from the first packet"
        return [share, Figure("tier_share_from_start", label, whole, share.form), *churn]


def _has_path(stage: Stage) -> bool:
    """The tier forwards only once the controller has compiled and set it up."""
    with stage.network.client.socket() as probe:
        probe.settimeout(0.2)
        return probe.connect_ex((plan.SERVER.ipv4, website.PORT)) == 0


def _finding(levee: Levee) -> dict[str, Any]:
    found: dict[str, Any] = levee.service(levee.first_service)["defences"]["floods"]
    return found


def _await_release(levee: Levee) -> float | None:
    deadline = time.time() + RELEASE_PATIENCE
    while _finding(levee)["blocked_sources"] or tier.totals(levee)["held"]:
        if time.time() > deadline:
            return None
        time.sleep(5 * _POLL_SECONDS)
    return time.time()


SCENARIO = Scenario(
    name="botnet-flood",
    summary="UDP from 4,000 bots of skewed rates swamps the last hop before a web server.",
    schedule=SCHEDULE,
    attack_at=2.0,
    prepare=BotnetFlood,
    setup=_setup,
    tapped=True,
)
