"""Any mix of the lab's attacks, each at its own rate and time."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from threading import Event

from levee_lab import bots, website
from levee_lab.agents import attacks
from levee_lab.bots import Tactic
from levee_lab.errors import LabError
from levee_lab.flood import BotnetSource, Flood, SynSource
from levee_lab.host import Process
from levee_lab.scenario import Stage


class Kind(StrEnum):
    """Named after the scenarios."""

    SYN_FLOOD = "syn-flood"
    BOTNET_FLOOD = "botnet-flood"
    HTTP_BOTS = "http-bots"
    SLOW_CONNECTIONS = "slow-connections"
    COSTLY_REQUESTS = "costly-requests"
    FRAGMENTS = "fragments"


@dataclass(frozen=True)
class Wave:
    """Times count from the mix's start."""

    kind: Kind
    rate: int  # packets or requests a second; of slow connections, their number
    start: float = 0
    end: float = float("inf")
    bots: int = 0
    tactic: Tactic = Tactic.IGNORE


Sender = Callable[[float], float | None]
"""Attacks for so many seconds, and returns the rate that it reached, if it counts."""


class Mix:
    """Goes through `arm`, `start` and `stop`, any number of times."""

    def __init__(self, stage: Stage, waves: Sequence[Wave]) -> None:
        self._attacker, self._waves = stage.network.attacker, waves
        self._running = stage.cleanup.enter_context(ExitStack())
        kinds = {wave.kind for wave in waves}
        if Kind.SYN_FLOOD in kinds:
            self._syns = SynSource(stage.work_dir)
        if Kind.BOTNET_FLOOD in kinds:
            self._datagrams = BotnetSource(stage.work_dir)
        if Kind.HTTP_BOTS in kinds:
            stage.network.let_bots_hear(max(wave.bots for wave in waves))
        if Kind.FRAGMENTS in kinds:
            stage.network.fragment_requests()  # Whole ones would not suffer.

    def arm(self) -> None:
        """Starts the processes that are slow to load."""
        self._is_over = Event()
        self._senders = list(map(self._sender, self._waves))

    def start(self, seconds: float) -> None:
        """Returns at once. No wave lasts past `seconds`."""
        pool = self._running.enter_context(ThreadPoolExecutor(max(1, len(self._waves))))
        self._running.callback(self._is_over.set)
        self._rates = [
            pool.submit(self._play, sender, wave.start, min(wave.end, seconds))
            for wave, sender in zip(self._waves, self._senders, strict=True)
        ]

    def stop(self) -> list[float | None]:
        """Returns the rate that each wave reached, where its source counts."""
        self._running.close()
        return [rate.result() for rate in self._rates]

    def _play(self, sender: Sender, start: float, end: float) -> float | None:
        return None if self._is_over.wait(start) else sender(end - start)

    def _sender(self, wave: Wave) -> Sender:
        attacker, enter = self._attacker, self._running.enter_context
        match wave.kind:
            case Kind.SYN_FLOOD:
                syns = partial(self._syns.flooding, attacker, port=website.PORT, rate=wave.rate)
                return partial(self._flood, syns)
            case Kind.BOTNET_FLOOD:
                datagrams = partial(self._datagrams.flooding, attacker, rate=wave.rate)
                return partial(self._flood, datagrams)
            case Kind.HTTP_BOTS:
                botnet = attacker.running_module(bots.__name__, wave.tactic, wave.bots, wave.rate)
                return partial(self._ask, enter(botnet))
            case _:
                module = attacker.running_module(
                    attacks.__name__, wave.kind.name.lower(), wave.rate
                )
                return partial(self._trickle, enter(module))

    def _flood(
        self, flooding: Callable[..., AbstractContextManager[Flood]], seconds: float
    ) -> float:
        with flooding(seconds=seconds) as flood:
            self._is_over.wait(seconds)
            return flood.stop().rate

    def _ask(self, botnet: Process, seconds: float) -> float:
        lasted = self._let_run(botnet, seconds)
        output, errors = botnet.communicate()
        if botnet.returncode:
            raise LabError(f"the bots failed:\n{errors}")
        return int(json.loads(output)["attempts"]) / lasted

    def _trickle(self, process: Process, seconds: float) -> None:
        self._let_run(process, seconds)
        if process.poll():
            raise LabError(f"an attack failed:\n{process.communicate()[1]}")
        process.kill()

    def _let_run(self, process: Process, seconds: float) -> float:
        began = time.monotonic()
        print(seconds, file=process.stdin, flush=True)
        self._is_over.wait(seconds)
        return time.monotonic() - began
