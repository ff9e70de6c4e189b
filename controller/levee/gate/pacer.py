"""How many requests the server may have at once, so that the rest wait in the gate's fair queues.

Bots can earn passes too. No fixed number suits both a slow application and a site of downloads and
WebSockets, so it follows the server's response time. Pure, and stepped once a slot.
"""

from levee.gate.engine import Lane, Pace, Traffic
from levee.gate.haproxy_config import OPEN_SLOTS
from levee.gate.judge import SLOT_SECONDS
from levee.gate.probe_modes import Load
from levee.gate.rules import NARROW_QUEUE

_FEWEST_SLOTS = 8
_AIM = 0.75
"""Of the response time at which an attack is suspected."""
_GAIN = 0.25
"""The probes' average lags, so each step goes only part of the way."""
_DRAINING_STEPS = 10
"""At first a server is slow from its backlog and from older connections, which no queue helps."""

_NARROW_AIM = 1.25
"""Of the baseline: the narrow lane gets what the server can give without slowing down."""
_NARROW_SHARE = 4
"""It has at least one slot for so many of the main lane's, so that no crowd shuts it."""
_STRAINED_STEPS = 60


class Pacer:
    def __init__(self) -> None:
        self.pace = Pace()
        self._before = Traffic()
        self._slow_steps = 0
        self._easy_steps = self._unjammed_steps = _STRAINED_STEPS

    def step(self, traffic: Traffic, load: Load) -> Pace:
        self._slow_steps = self._slow_steps + 1 if load.seconds > load.attack / 2 else 0
        is_easy = load.seconds <= load.normal and not traffic.queued
        self._easy_steps = self._easy_steps + 1 if is_easy else 0
        is_full = load.seconds > _NARROW_AIM * load.baseline  # Otherwise the lane still widens.
        is_jammed = is_full and traffic.narrow.queued > NARROW_QUEUE
        self._unjammed_steps = 0 if is_jammed else self._unjammed_steps + 1
        self.pace = Pace(
            self._main(traffic.main, load),
            max(1, traffic.main.at_server // _NARROW_SHARE, self._narrow(traffic.narrow, load)),
            strained=self._easy_steps < _STRAINED_STEPS,
            jammed=self._unjammed_steps < _STRAINED_STEPS,
        )
        self._before = traffic
        return self.pace

    def _main(self, lane: Lane, load: Load) -> int:
        forwarded = lane.forwarded - self._before.main.forwarded
        # By Little's law, and so blind to the requests that only hold a slot.
        room = round(_GAIN * forwarded / SLOT_SECONDS * (_AIM * load.attack - load.seconds))
        if load.seconds <= load.attack / 2:
            room = max(room, OPEN_SLOTS)
        elif not lane.queued and load.seconds <= load.attack:
            room = max(room, self.pace.main - lane.at_server)
        elif forwarded < _FEWEST_SLOTS:  # Long-lived requests must not shut all others out.
            room = _FEWEST_SLOTS // 2
        fewest = OPEN_SLOTS if self._slow_steps <= _DRAINING_STEPS else _FEWEST_SLOTS
        return max(fewest, lane.at_server + room)

    def _narrow(self, lane: Lane, load: Load) -> int:
        before, slots = self._before.narrow, self.pace.narrow
        finished = lane.forwarded - before.forwarded - (lane.at_server - before.at_server)
        aim = _NARROW_AIM * load.baseline
        if lane.queued and (load.seconds <= aim or not finished):
            return max(slots, lane.at_server + max(1, slots // 4))
        if load.seconds <= aim:
            return slots
        surplus = round(finished / SLOT_SECONDS * (load.seconds - aim)) if lane.queued else slots
        return slots - max(1, min(slots // 2, surplus))
