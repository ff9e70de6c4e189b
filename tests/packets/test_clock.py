"""The time that the switch keeps between the controller's writes, as its cookies show it."""

import time
from dataclasses import replace

import pytest

from packets.case import new_place
from packets.frames import OUTSIDE, M, client, cookie
from packets.reference import EPOCH
from packets.wire import read

SYN = client("S", 1000, options=M(1460))


@pytest.fixture
def place(switch):
    place = new_place("ipv4")
    switch.begin(place.start)
    switch.protect(place.server)
    return place


def epoch(switch, place):
    """Counted from the place's start."""
    (answer,) = switch.exchange(OUTSIDE, SYN.frame(place))[OUTSIDE]
    places = [replace(place, start=place.start + n * EPOCH) for n in range(5)]
    return [cookie(1000, 1460).at(each) for each in places].index(read(answer).seq)


def test_a_running_clock_goes_on_without_writes(switch, place):
    began = time.monotonic()
    switch.set_time(place.start + EPOCH - 400, running=True)
    while epoch(switch, place) == 0:
        assert time.monotonic() < began + 10
    assert time.monotonic() - began > 0.35
    assert {epoch(switch, place) for _ in range(20)} == {1}


def test_a_stopped_clock_stands_still(switch, place):
    switch.set_time(place.start + EPOCH - 1)
    began = time.monotonic()
    while time.monotonic() < began + 0.05:
        assert epoch(switch, place) == 0


def test_a_running_clock_catches_up_at_once_and_never_jumps_back(switch, place):
    seen = []
    for written in (1000, 2 * EPOCH + 1000, 2 * EPOCH - 1000, 5, 3 * EPOCH + 1000, 2 * EPOCH):
        switch.set_time(place.start + written, running=True)
        seen.append(epoch(switch, place))
    assert seen == [0, 2, 2, 2, 3, 3]
