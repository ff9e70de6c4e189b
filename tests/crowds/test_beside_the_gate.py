"""Admission on a service whose connections go to the gate for a while."""

import pytest

from levee.crowds.hot_spots import HotSpots
from levee.crowds.loop import ControlLoop
from levee.crowds.samples import TICK_SECONDS, Arrival, Observation


def test_the_usual_demand_outlasts_a_siege():
    service = HotSpots({}, is_enforced=True)
    loop = ControlLoop({"web": service}, 0)
    usual = Observation([Arrival(1, "192.0.2.10", 10, False)])
    for tick, seen in enumerate([usual] * 100 + [Observation(is_partial=True)] * 1200, 1):
        loop.step({"web": seen}, tick * TICK_SECONDS)
    assert service.servers[0].demand.usual.value == pytest.approx(10 / TICK_SECONDS, rel=0.05)


def test_a_server_that_the_gate_has_hidden_is_not_taken_to_have_been_idle():
    service = HotSpots({}, is_enforced=True)
    loop = ControlLoop({"web": service}, 0)
    usual = Observation([Arrival(1, "192.0.2.10", 10, False)])
    for tick, seen in enumerate([Observation(is_partial=True)] * 400 + [usual] * 20, 1):
        loop.step({"web": seen}, tick * TICK_SECONDS)
    assert not service.servers[0].demand.has_risen
