"""Its part in `levee run`: feeds the detectors, and hands their intents to the arbiter."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from levee.control_server import Tell
from levee.defence import Defence, Post, Report
from levee.errors import LeveeError
from levee.floods.channels import CHANNELS
from levee.floods.detector import Detector
from levee.floods.features import WINDOW_SECONDS, Observation
from levee.floods.findings import Totals, finding
from levee.floods.tallies import Tallies
from levee.intents import Intent, Lift
from levee.outposts import Outposts
from levee.p4runtime.session import LinkError
from levee.tasks import race

NAME = "floods"

_MEMORY = "flood_baselines"
_MEMORY_SCALE = 1000  # The state directory keeps whole numbers.
_SAVE_SECONDS = 60
_REVIEW_SECONDS = 1.5
_REVIEWED_A_SECOND = 2000

log = logging.getLogger(__name__)


class FloodDefence:
    def __init__(self, post: Post) -> None:
        self._post = post
        services = post.config().service
        self._detectors = {s.name: Detector(s.name, s.floods) for s in services if s.floods}
        self._observing = {service.name for service in services if service.mode == "observe"}
        self._totals: dict[str, Totals] = {
            name: {"packets": Counter(), "bytes": Counter()} for name in self._detectors
        }
        self._tallies = Outposts(
            post,
            lambda link: Tallies(link, self._detectors),
            table="tally_windows",
            stage="feature extraction",
        )
        # From the clock, so that no window has the number of an earlier controller's.
        self._window = int(post.clock.now() / 1000 / WINDOW_SECONDS) % 2**31

    async def run(self) -> None:
        self._recall()
        await self._adopt()
        try:
            await race(self._watch(), self._review(), self._keep_saving())
        finally:
            self._tallies.stop()
            self._post.state.remember(_MEMORY, self._memory())

    def report(self) -> Report:
        services = {
            name: finding(detector, self._totals[name], name in self._observing)
            for name, detector in self._detectors.items()
        }
        warnings = [
            f"service {name}: replies bypass the switch, so only ICMP is judged; "
            "trust_answers = false judges UDP by its rate alone"
            for name, detector in self._detectors.items()
            if detector.is_bypassed and detector.settings.trust_answers
        ]
        return Report(services, self._tallies.problems, warnings)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        raise LeveeError("floods takes no commands; see `levee status` and `levee why`")

    async def _adopt(self) -> None:
        stale: list[Intent] = []
        for subject, order in self._post.arbiter.standing(NAME).items():
            detector = self._detectors.get(subject.service)
            if detector and detector.would_impose(subject):
                detector.adopt(order, time.monotonic())
            else:
                stale.append(Lift(subject, "the config no longer asks for it"))
        await self._submit(stale)

    async def _watch(self) -> None:
        opened = time.monotonic()
        while True:
            await self._tallies.follow(lambda each: each.start(self._window, self._wishes()))
            await asyncio.sleep(opened + WINDOW_SECONDS - time.monotonic())
            closed, self._window = self._window, self._window + 1
            await self._tallies.each(lambda each: each.swap(self._window, self._wishes()))
            seconds = time.monotonic() - opened
            opened += seconds
            # The time that heavy sources need to send their next packet, and so their reports.
            await asyncio.sleep(WINDOW_SECONDS / 2)
            await self._judge({name: Observation(closed, seconds) for name in self._detectors})

    async def _judge(self, observations: dict[str, Observation]) -> None:
        await self._tallies.each(lambda each: each.add_to(observations, self._window - 1))
        if not self._tallies:  # With no switch in reach, silence is not the end of a flood.
            return
        intents = []
        for name, seen in observations.items():
            detector = self._detectors[name]
            before = detector.flooded
            intents += detector.step(seen, time.monotonic())
            self._totals[name]["packets"].update(seen.packets)
            self._totals[name]["bytes"].update(seen.bytes)
            for channel in before ^ detector.flooded:
                change = "has ended" if channel in before else "has begun"
                log.warning("service %s: a flood of %s %s", name, CHANNELS[channel].title, change)
        # A shared limit does the most, and must not wait for a thousand bans.
        await self._submit([intent for intent in intents if not intent.subject.source])
        await self._submit([intent for intent in intents if intent.subject.source])
        for name, detector in self._detectors.items():
            self._post.handover.note_flood(
                name, time.monotonic(), is_unmet=detector.explains_losses
            )

    def _wishes(self) -> dict[str, tuple[int, bool]]:
        return {
            name: (detector.least_reported, detector.settings.trust_answers)
            for name, detector in self._detectors.items()
        }

    async def _review(self) -> None:
        while True:
            detectors = self._detectors.values()
            subjects = [subject for each in detectors for subject in each.monitor.cases]
            if subjects and self._tallies:
                with suppress(LinkError):
                    hits = await self._post.arbiter.hits(subjects)
                    self._note_pardons()
                    now = time.monotonic()
                    await self._submit([i for each in detectors for i in each.review(hits, now)])
            await asyncio.sleep(max(_REVIEW_SECONDS, len(subjects) / _REVIEWED_A_SECOND))

    def _note_pardons(self) -> None:
        """What the operator has lifted holds nothing back, so the shared limit must."""
        standing = self._post.arbiter.standing(NAME)
        for name in self._detectors.keys() - self._observing:
            for subject, case in self._detectors[name].monitor.cases.items():
                case.is_refused |= subject not in standing

    async def _submit(self, intents: Sequence[Intent]) -> None:
        if not intents:
            return
        refused = await self._post.arbiter.submit(NAME, intents)
        for subject in (intent.subject for intent in intents):
            detector = self._detectors.get(subject.service)
            if detector and (case := detector.monitor.cases.get(subject)):
                case.is_refused = subject in refused and subject.service not in self._observing

    def _recall(self) -> None:
        memories: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for path, number in self._post.state.recall(_MEMORY).items():
            service, _, key = path.rpartition("/")
            memories[service][key] = max(0, number) / _MEMORY_SCALE
        for name, detector in self._detectors.items():
            detector.recall(memories[name])

    def _memory(self) -> dict[str, int]:
        return {
            f"{name}/{key}": round(value * _MEMORY_SCALE)
            for name, detector in self._detectors.items()
            for key, value in detector.memory().items()
            if value
        }

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            await asyncio.to_thread(self._post.state.remember, _MEMORY, self._memory())


def make(post: Post) -> Defence:
    return FloodDefence(post)
