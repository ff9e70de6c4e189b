"""The control loop on simulated traces."""

import math
from random import Random
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levee.crowds.hot_spots import OTHERS, HotSpots
from levee.crowds.loop import ControlLoop
from levee.crowds.samples import SEATS, Arrival, Observation, Response
from levee_lab.crowds.simulation import (
    FAST,
    MIXED,
    PAGE_BYTES,
    SLOW,
    TIMEOUT,
    Simulation,
    Stream,
    bursty_day,
    step,
)

CAPACITY, START, END = 120, 20, 50
CROWD = Stream(step(60, 300, START, END))
BYSTANDER = Stream(lambda _: 10, servers=(2,), clients=lambda _: [FAST], page_bytes=lambda _: 2000)


def simulate(*streams, capacity=CAPACITY, until=END + 12, **options):
    curve = capacity if callable(capacity) else lambda _: capacity
    return Simulation(streams, curve, **options).run(until)


def served(run, start=START, end=END, server=1):
    return [v for v in run.between(start, end, server) if (v.seconds or math.inf) < TIMEOUT]


def goodput(run, start=START, end=END):
    return sum(visit.size for visit in served(run, start, end)) / PAGE_BYTES / (end - start)


def latency(run, **where):
    return median(visit.seconds for visit in served(run, **where))


def refused(run, server):
    return sum(visit.seconds is None for visit in run.between(0, math.inf, server))


def hot_spots(run):
    return {address for _, address in run.alarms}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("capacity", [40, 120, 500])
def test_a_crowd_is_found_held_at_capacity_and_let_go(capacity, seed):
    crowd = Stream(step(capacity / 2, capacity * 2.5, START, END))
    run = simulate(crowd, capacity=capacity, seed=seed)
    assert START < run.alarms[0][0] <= START + 5
    assert END <= run.alarms[-1][0] <= END + 10
    assert goodput(run) >= 0.9 * capacity
    assert latency(run) < 0.25


@pytest.mark.parametrize("spread", [1, 1.5, 2])
def test_one_queue_serves_more_than_without_control_however_uneven_the_sizes(spread):
    def run(is_enforced):
        random, mean = Random(0), math.log(PAGE_BYTES) - spread**2 / 2
        crowd = Stream(
            CROWD.rate, page_bytes=lambda _: min(1e6, random.lognormvariate(mean, spread))
        )
        return simulate(crowd, until=END, is_enforced=is_enforced)

    assert len(served(run(True))) > 1.25 * len(served(run(False)))


def test_the_states_follow_the_paper():
    run, states = simulate(CROWD, until=START), {}
    (server,) = run.service.servers
    while run.now < START + 8:
        if run.run(run.now + 0.25) and server.regulator:
            states.setdefault(server.regulator.state, server.regulator.limit)
    assert list(states) == ["reset", "adjust", "release"]
    assert states["reset"] == pytest.approx(60, rel=0.15)
    assert states["adjust"] < states["reset"] < states["release"]


def test_a_crowd_that_builds_up_over_minutes_is_found():
    ramp = Stream(lambda at: 60 * min(5, max(1, 1 + (at - 60) / 45)))
    run = simulate(ramp, until=180)
    overloaded_at = 105
    assert overloaded_at - 10 < run.alarms[0][0] < overloaded_at + 5
    assert goodput(run, 120, 180) >= 0.9 * CAPACITY


def test_a_long_crowd_does_not_become_usual():
    run = simulate(Stream(step(20, 100, START)), capacity=40, until=900)
    assert latency(run, start=840, end=900) < 1.3 * latency(run, start=60, end=120)
    assert goodput(run, 840, 900) >= 0.9 * 40


@pytest.mark.parametrize("capacity", [50, 200])
def test_the_limit_follows_a_change_of_capacity(capacity):
    run = simulate(Stream(step(60, 300, START)), capacity=step(120, capacity, 30), until=80)
    assert goodput(run, 50, 80) >= 0.88 * capacity
    assert latency(run, start=50, end=80) < 0.25


def test_a_crowd_of_slow_clients_is_held_at_capacity_too():
    run = simulate(Stream(lambda _: 60), Stream(step(0, 240, START), clients=lambda _: [SLOW]))
    assert goodput(run) >= 0.85 * CAPACITY
    assert latency(run) < 0.5


def test_a_bystander_is_spared_and_its_link_is_freed():
    run = simulate(CROWD, BYSTANDER)
    uncontrolled = simulate(CROWD, BYSTANDER, is_enforced=False)
    assert (hot_spots(run), refused(run, 2)) == ({"1"}, 0)
    assert 17 * latency(run, server=2) < latency(uncontrolled, server=2)


def test_a_bystanders_own_burst_is_not_blamed_for_the_full_link():
    crowd = Stream(step(200, 1000, START, END))
    bursting = Stream(step(10, 60, START, END), servers=(2,))
    for is_enforced in (True, False):  # Unlimited, the crowd keeps the link full for longer.
        run = simulate(crowd, bursting, capacity=420, is_enforced=is_enforced, until=END)
        assert hot_spots(run) == {"1"}


def test_a_bystander_that_leaves_its_history_far_behind_is_limited_too():
    run = simulate(CROWD, Stream(step(10, 300, 30, END), servers=(2,)))
    assert hot_spots(run) == {"1", "2"}
    assert latency(run, start=40) < 0.25


def test_a_hot_spot_is_found_among_more_servers_than_seats():
    everyone = Stream(lambda _: 60, servers=range(100, 1100))
    run = simulate(everyone, Stream(step(0, 240, START, END)))
    assert hot_spots(run) == {"1"}
    assert sum(visit.seconds is None for visit in run.visits if visit.server != 1) == 0
    assert latency(run) < 0.25


def test_a_crowd_spread_over_a_whole_prefix_is_limited_as_one():
    run = simulate(Stream(CROWD.rate, servers=range(1000)))
    assert hot_spots(run) == {OTHERS}
    assert median(v.seconds for v in run.visits if v.seconds and START < v.at < END) < 0.25


def test_no_alarm_in_a_day_of_bursty_slowly_varying_load():
    run = simulate(Stream(bursty_day(10, seed=1)), capacity=40, until=86400, keeps_visits=False)
    assert run.alarms == []


@pytest.mark.parametrize("seed", range(3))
def test_no_alarm_when_only_the_mix_of_clients_changes(seed):
    mixes = [[FAST], [SLOW], MIXED, [SLOW] * 9 + [FAST]]
    stream = Stream(lambda _: 60, clients=lambda at: mixes[int(at // 40) % 4])
    assert simulate(stream, until=240, seed=seed).alarms == []


@pytest.mark.parametrize(
    "streams",
    [
        pytest.param([CROWD], id="there is room for the crowd"),
        pytest.param(
            [Stream(CROWD.rate, page_bytes=step(500_000, 1000, START))],
            id="the crowd wants a small page",
        ),
        pytest.param(
            [Stream(lambda _: 60), Stream(step(0, 240, START), clients=lambda _: [SLOW])],
            id="the crowd has slow lines",
        ),
        pytest.param(
            [Stream(lambda _: 1), Stream(step(0, 15, 40, 41), clients=lambda _: [SLOW])],
            id="one slow client loads a page of a quiet site",
        ),
    ],
)
def test_no_alarm_where_nothing_is_overloaded(streams):
    assert simulate(*streams, capacity=10_000).alarms == []


def test_no_alarm_when_a_flood_takes_the_link_but_ends_no_handshake():
    run = simulate(Stream(lambda _: 60), capacity=step(120, 30, START, END))
    assert latency(run) > 1
    assert run.alarms == []


def test_a_limit_that_does_not_help_is_given_up():
    stream = Stream(step(60, 200, START), server_seconds=step(0.002, 0.5, START))
    run = simulate(stream, capacity=1000, until=90)
    assert run.alarms[-1][0] < START + 30


def test_an_observed_crowd_is_reported_and_not_limited():
    run = simulate(CROWD, is_enforced=False)
    assert refused(run, 1) == 0
    assert START < run.alarms[0][0] <= START + 5
    assert END <= run.alarms[-1][0] <= END + 10


def test_a_controller_that_starts_in_a_crowd_goes_by_its_history():
    history = simulate(CROWD, until=START + 10).service.history
    run = simulate(Stream(lambda _: 300), history=history, until=20)
    assert run.alarms[0][0] <= 5
    assert latency(run, start=10, end=20) < 0.25


SERVERS = st.integers(0, 20)
ARRIVALS = st.builds(Arrival, SERVERS, st.just("a"), st.integers(1, 65535), st.booleans())
SECONDS = st.sampled_from([0, 0.001, 0.05, 3, 2**32 / 1000])
RESPONSES = st.builds(
    Response,
    *(SERVERS, st.sampled_from([0, 64, 10**4, 2**32 - 1]), SECONDS, SECONDS),
    *(st.booleans(), st.integers(0, 65535)),
)
PHASES = st.tuples(
    st.lists(ARRIVALS, max_size=3), st.lists(RESPONSES, max_size=3), st.sampled_from([0.1, 1, 900])
)


@settings(max_examples=60)
@given(st.lists(PHASES, max_size=8))
def test_any_samples_give_buckets_that_a_switch_can_hold(phases):
    loop, now = ControlLoop({"web": HotSpots({}, is_enforced=True)}, 0), 0
    usual = [Arrival(0, "a", 1, False)], [Response(0, 10**4, 0.01, 0, True, 1)], 0.25
    crowd = [Arrival(0, "a", 50, False)], [Response(0, 10**4, 2, 0, True, 1)], 0.25
    for arrivals, responses, seconds in [usual, crowd, *phases]:
        for _ in range(12):
            now += seconds
            seen = Observation(arrivals * 16, responses * 16)
            seats = loop.step({"web": seen}, now)["web"].values()
            assert len({seat.number for seat in seats} & set(range(SEATS))) == len(seats)
            assert all(
                1 <= s.bucket.rate < 2**31 and s.bucket.burst >= 1 for s in seats if s.bucket
            )
