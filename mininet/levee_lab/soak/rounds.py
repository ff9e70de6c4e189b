"""The soak itself: rounds of calm and attack, and at the end a rest."""

import json
import random
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from levee.errors import LeveeError
from levee_lab import runner
from levee_lab.errors import LabError
from levee_lab.scenario import Options, Stage
from levee_lab.scenarios import everything
from levee_lab.scenarios.everything import SCENARIO, SCHEDULE, Onslaught
from levee_lab.soak import growth, lines, parts

_ATTACK_SECONDS = 10
_CALM_SECONDS = 20, 70
# A restart hides a leak, so the last rounds have no kills.
_SHARE_WITH_KILLS = 0.55
_SECONDS_A_KILL = 15
_REST_SHARE = 0.15
# Relapses have by then raised the gate's patience to its longest.
_RECOVERY_SECONDS = 660
_LEAST_SERVED = 0.99
_TICK_SECONDS = 1
_SAMPLE_SECONDS = 5


class Soak:
    def __init__(self, stage: Stage, seconds: float, scale: float, seed: int, output: Path) -> None:
        self._stage, self._seconds, self._scale = stage, seconds, scale
        self._levee = runner.protect(SCENARIO, stage)
        for log in (self._levee.log, stage.work_dir / "agent" / "agent.log"):
            stage.cleanup.callback(shutil.copy, log, output)
        self._journal = stage.cleanup.enter_context((output / "journal.jsonl").open("w"))
        self._parts = parts.Parts(stage, self._levee)
        self._onslaught = Onslaught(stage, scale)
        self._lines = stage.cleanup.enter_context(lines.holding(stage.network))
        self._dice = random.Random(seed)
        killing = seconds * _SHARE_WITH_KILLS
        victims = parts.NAMES * round(killing / _SECONDS_A_KILL / len(parts.NAMES))
        self._kills = sorted((self._dice.uniform(0, killing), name) for name in victims)
        self._samples: list[tuple[float, dict[str, int]]] = []
        self._with_kills: Counter[str] = Counter()
        self._without_kills: Counter[str] = Counter()
        self._started = time.monotonic()

    def run(self) -> dict[str, Any]:
        rounds, attacks_end = 0, self._seconds * (1 - _REST_SHARE)
        while (left := attacks_end - self._now - _ATTACK_SECONDS) > 0:
            self._round(min(left, self._dice.uniform(*_CALM_SECONDS)))
            rounds += 1
        ended = self._now
        while self._unsettled() and self._now < ended + _RECOVERY_SECONDS:
            self._pass(_SAMPLE_SECONDS)
        normal_after = None if self._unsettled() else round(self._now - ended)
        self._pass(self._seconds - self._now)
        self._record(self._parts.measure_tables())
        peaks = growth.peaks(self._samples, ended)
        blocked = self._levee.count_punished(SCHEDULE.sources())
        served = self._without_kills["served"] / max(self._without_kills.total(), 1)
        faults = [
            *([f"only {served:.1%} were served without kills"] if served < _LEAST_SERVED else []),
            *(f"{line.name} was lost: {line.lost}" for line in self._lines if line.lost),
            *(f"{name} keeps growing" for name, each in peaks.items() if each.grows),
            *(f"{name} is not back to normal" for name in self._unsettled()),
            *self._parts.deaths,
            *([f"{blocked} honest clients were blocked"] if blocked else []),
        ]
        return {
            "faults": faults,
            "seconds": round(self._now),
            "rounds": rounds,
            "kills": self._parts.kills,
            "connections_held": sum(not line.lost for line in self._lines),
            "longest_silence_s": round(max(line.longest_silence for line in self._lines), 1),
            "requests": self._with_kills + self._without_kills,
            "requests_without_kills": self._without_kills,
            "honest_blocked": blocked,
            "normal_after_s": normal_after,
            "peaks": {name: each._asdict() for name, each in peaks.items()},
        }

    @property
    def _now(self) -> float:
        return time.monotonic() - self._started

    def _round(self, calm: float) -> None:
        schedule = replace(
            SCHEDULE,
            seconds=calm + _ATTACK_SECONDS,
            per_second=round(SCHEDULE.per_second * self._scale),
            crowd=round(SCHEDULE.crowd * self._scale),
            crowd_from=calm,
        )
        self._onslaught.arm()
        kills_left = len(self._kills)
        with SCENARIO.audience(self._stage, schedule) as audience:
            self._pass(calm)
            self._note(attack=True)
            self._onslaught.start(_ATTACK_SECONDS)
            self._pass(_ATTACK_SECONDS, in_attack=True)
            self._onslaught.stop()
            requests = audience.requests()
        outcomes = Counter(request.failure or "served" for request in requests)
        (self._with_kills if len(self._kills) < kills_left else self._without_kills).update(
            outcomes
        )
        lost = [line.name for line in self._lines if line.lost]
        failed_at = Counter(round(each.due - calm) for each in requests if each.failure)
        self._note(requests=outcomes, failed_at=failed_at, lost=lost)
        self._record(self._parts.measure_tables())

    def _pass(self, seconds: float, in_attack: bool = False) -> None:
        until, sample_at = self._now + seconds, self._now + min(seconds, _SAMPLE_SECONDS) / 2
        while (left := until - self._now) > 0:
            self._parts.revive()
            if self._kills and self._kills[0][0] <= self._now:
                _, name = self._kills.pop(0)
                self._note(kill=name)
                self._parts.kill(name)
            if self._now >= sample_at:
                sample_at += _SAMPLE_SECONDS
                self._record(self._parts.measure(in_attack))
                self._note(unsettled=self._unsettled())
            time.sleep(min(left, _TICK_SECONDS))

    def _unsettled(self) -> list[str]:
        with suppress(LabError, LeveeError):
            return everything.unsettled(self._levee.service(self._levee.first_service))
        return ["protection"]

    def _record(self, measures: dict[str, int]) -> None:
        self._samples.append((self._now, measures))
        self._note(measures=measures)

    def _note(self, **facts: object) -> None:
        print(json.dumps({"at": round(self._now, 1), **facts}), file=self._journal, flush=True)


def soak(seconds: float, scale: float, seed: int, scratch: Path, output: Path) -> dict[str, Any]:
    """Only in a sealed lab. Leaves its journal and Levee's logs in `output`."""
    with runner.staged(SCENARIO, Options(), scratch / "soak") as stage:
        return Soak(stage, seconds, scale, seed, output).run()
