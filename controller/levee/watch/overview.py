"""The controller's answer to `levee top`."""

import asyncio
import time
from collections import Counter
from typing import Any

from levee.defence import Post
from levee.watch import events
from levee.watch.decisions import Decisions
from levee.watch.gauges import OTHER, Gauges, Reading
from levee.watch.recorder import Recorder
from levee.watch.talkers import Talkers

_ANSWER_SECONDS = 1
_RAGING_SECONDS = 5


class Overview:
    def __init__(
        self, post: Post, gauges: Gauges, decisions: Decisions, recorder: Recorder
    ) -> None:
        self._gauges = gauges
        self._decisions = decisions
        self._recorder = recorder
        self._talkers = Talkers(post, decisions)
        self._turn = asyncio.Lock()
        self._made: tuple[Reading, dict[str, Any]] | None = None

    async def get(self) -> dict[str, Any]:
        async with self._turn:
            reading = await self._gauges.read()
            if self._made is None or self._made[0] is not reading:
                self._made = reading, await self._make(reading)
        wait = reading.at + self._gauges.pace.seconds - time.monotonic()
        return self._made[1] | {"next_seconds": round(max(0, wait) + 0.01, 2)}

    async def _make(self, reading: Reading) -> dict[str, Any]:
        status = reading.status
        under_way = list(self._recorder.chronicle.open.values())
        raging = [each for each in under_way if time.time() - each.seen < _RAGING_SECONDS]
        flooded = {each.service for each in raging if each.kind == "floods"}
        is_list_hit = any(rates.get("blocked") for rates in reading.rates.values())
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                talkers = await self._talkers.look(flooded, is_list_hit)
        except TimeoutError:
            talkers = []
        return {
            **{key: status[key] for key in ("protected", "standing_by", "problems", "warnings")},
            "services": [
                {key: service[key] for key in ("name", "mode", "engaged")}
                | {"attacks": [each.kind for each in raging if each.service == service["name"]]}
                | self._traffic(reading, service["name"])
                for service in status["services"]
            ],
            "other_traffic": self._traffic(reading, OTHER),
            "events": [*map(events.describe, under_way)],
            "talkers": talkers,
            "tables": reading.tables,
            "decisions": self._decisions.recent(),
        }

    def _traffic(self, reading: Reading, name: str) -> dict[str, Any]:
        if (rates := reading.rates.get(name)) is None:
            return {"verdicts": None, "outcomes": None}
        outcomes = {outcome: round(rate) for outcome, rate in rates.items() if rate >= 1}
        verdicts: Counter[str] = Counter()
        for outcome, rate in outcomes.items():
            verdicts[self._gauges.verdict(outcome)] += rate
        return {"verdicts": verdicts, "outcomes": outcomes}
