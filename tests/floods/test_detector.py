"""The detector on simulated traffic."""

import json
import math
import pickle
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floods.world import Scattered, Senders, World
from levee.floods.channels import CHANNELS, PATH_MTU_PORT
from levee.floods.detector import Detector
from levee.floods.features import WINDOW_SECONDS, Observation, entropy
from levee.floods.monitor import LEASE_SECONDS
from levee.floods.settings import Floods
from levee.intents import Ban, Impose, Limit

CANNON = Senders(1, [50_000])
BYSTANDERS = Senders(100_000, [2] * 100)
BOTNET = Senders(1000, [3000 / rank**0.7 for rank in range(1, 1001)])
LOGGERS = Senders(200_000, [40] * 100)


@cache
def _accustomed(action):
    world = World(action=action)
    for share in (0.5, 0.75, 1):
        world.run(3600, replace(LOGGERS, rates=[rate * share for rate in LOGGERS.rates]), window=30)
    assert not world.log
    return pickle.dumps(world)


def accustomed(action="limit"):
    """A world that has seen LOGGERS grow from nothing over some hours."""
    return pickle.loads(_accustomed(action))


@pytest.mark.parametrize("channel", ["udp", "icmp", "tcp", "fragment", "other", "ntp"])
def test_a_heavy_source_is_limited_at_once_and_alone(channel):
    traffic = (replace(each, channel=channel) for each in (CANNON, BYSTANDERS))
    world = World().run(0.6, *traffic)
    (prefix,) = CANNON.prefixes()
    assert list(world.standing) == [Limit("web", CHANNELS[channel].kind, prefix)]
    (order,) = world.standing.values()
    assert order.rate == 100
    assert json.loads(json.dumps(order.evidence))["source_pps"] == pytest.approx(50_000, rel=0.05)


@pytest.mark.parametrize(
    ("channel", "limit"),
    [("udp", ("udp", 0)), ("dns", ("udp", 53)), ("path_mtu", ("icmp", PATH_MTU_PORT))],
)
@pytest.mark.parametrize("action", ["limit", "block"])
def test_a_forged_flood_meets_a_shared_limit_and_accuses_nobody(channel, limit, action):
    world = World(action=action).run(0.6, Scattered(200_000, channel), BYSTANDERS)
    assert world.shared == {limit: 3000}
    assert not world.run(5, Scattered(200_000, channel), BYSTANDERS).sources
    assert not world.run(3.4, BYSTANDERS).standing


def test_a_router_that_floods_with_path_mtu_messages_is_not_cut_off():
    world = World(action="block").run(2, replace(CANNON, channel="path_mtu"))
    assert list(world.standing) == [Limit("web", "icmp", port=PATH_MTU_PORT)]


def test_syns_are_left_to_the_cookies_unless_blocking_is_chosen():
    syns = replace(CANNON, channel="tcp_knock")
    world = World().run(2, syns)
    assert (world.detector.flooded, world.log) == ({"tcp_knock"}, [])
    assert World(action="block").run(2, syns).sources == CANNON.prefixes()


def test_a_botnet_is_banned_and_released():
    world = World(action="block").run(10, BYSTANDERS).run(5, BOTNET, BYSTANDERS)
    assert world.sources == BOTNET.prefixes()
    assert all(isinstance(subject, Ban) for subject in world.standing)
    assert not world.run(3.4, BYSTANDERS).standing


def test_limits_on_many_sources_are_backed_by_a_shared_one():
    world = World().run(10, Senders(1, [500] * 200))
    assert (len(world.sources), world.shared) == (200, {("udp", 0): 3000})


def test_a_source_that_calms_down_is_released_while_the_flood_goes_on():
    world = World(action="block").run(3, CANNON, Senders(2, [5000]))
    assert len(world.sources) == 2
    assert world.run(6, CANNON, Senders(2, [2])).sources == CANNON.prefixes()
    assert len(world.run(1, CANNON, Senders(2, [5000])).sources) == 2


@pytest.mark.parametrize("observing", [False, True])
def test_a_long_attack_is_never_learnt_and_its_lease_never_runs_out(observing):
    world = World(observing=observing).run(1, BYSTANDERS).run(3600, CANNON, window=1)
    times = [at for at, _ in world.log]
    assert all(isinstance(intent, Impose) for _, intent in world.log)
    assert max(map(float.__sub__, [*times[1:], world.now], times)) < LEASE_SECONDS * 0.6
    assert world.detector.alarms["udp"].ceiling == 3000
    assert world.detector.normal_source_rate == 50


def test_an_attack_cannot_creep_past_the_baseline():
    world = World()
    for minute in range(30):
        world.run(60, Scattered(2000 * 1.1**minute), window=2)
    assert world.shared["udp", 0] < 10_000


def test_a_pulsing_attack_is_soon_held_through_its_pauses():
    world = World()
    for _ in range(8):
        world.run(2, CANNON).run(10)
    assert sum(isinstance(i, Impose) and at < 40 for at, i in world.log) == 3
    assert all(isinstance(intent, Impose) for at, intent in world.log if at > 40)


def test_entropy_finds_a_flood_that_the_rate_alone_would_not():
    more_loggers = replace(LOGGERS, rates=LOGGERS.rates * 3)
    assert not accustomed().run(10, more_loggers).log
    assert not accustomed().run(10, replace(LOGGERS, rates=[120] * 100)).log
    for attack in (Scattered(8000), Senders(1, [8000])):
        world = accustomed().run(2, LOGGERS, attack)
        assert {order.evidence["found_by"] for order in world.standing.values()} == {"entropy"}
        assert not world.sources & LOGGERS.prefixes()


def test_large_packets_give_a_flood_away():
    world = accustomed().run(2, LOGGERS, Senders(1, [40] * 200, size=1400))
    assert [order.evidence["found_by"] for order in world.standing.values()] == ["byte rate"]


def test_sources_as_busy_as_in_peace_are_not_banned_in_a_flood():
    world = accustomed(action="block").run(10, LOGGERS, CANNON)
    assert world.sources == CANNON.prefixes()


def test_what_was_learnt_and_imposed_outlives_a_restart():
    before = accustomed().run(2, LOGGERS, CANNON)
    after = World()
    after.detector.recall(before.detector.memory())
    after.standing = dict(before.standing)
    for order in before.standing.values():
        after.detector.adopt(order, 0)
    assert after.run(10, LOGGERS, CANNON).sources == CANNON.prefixes()
    assert not after.run(4, LOGGERS).standing


@pytest.mark.parametrize("action", ["limit", "block"])
@pytest.mark.parametrize(
    "rush",
    [
        pytest.param(Scattered(60_000, burst=2, answered=30_000), id="DNS"),
        pytest.param(Scattered(30_000, burst=3, answered=10_000, size=1250), id="QUIC"),
        pytest.param(Scattered(20_000, "tcp_knock", answered=20_000), id="visitors"),
        pytest.param(Scattered(10_000, "ntp", answered=10_000), id="NTP clients"),
        pytest.param(Senders(1, [2500], size=1400), id="one-way video"),
        pytest.param(Senders(1, [1000], "path_mtu"), id="path MTU"),
    ],
)
def test_a_quiet_service_may_suddenly_be_busy(action, rush):
    world = World(action=action).run(5).run(30, rush)
    assert not world.log
    assert not world.detector.flooded


def test_a_short_burst_is_no_flood():
    world = World(action="block")
    for _ in range(20):
        world.run(0.4, CANNON).run(2)
    assert not world.log


def test_answers_excuse_nothing_where_they_are_not_trusted():
    assert World(trust_answers=False).run(1, Scattered(20_000, answered=20_000)).shared


def test_the_shared_limit_rises_to_what_the_server_can_answer():
    world = World().run(5, Scattered(500_000, answered=20_000))
    assert 20_000 <= world.shared["udp", 0] <= 25_000


def test_an_upload_is_not_judged_when_the_replies_cannot_be_seen():
    unheard = World(action="block")
    unheard.server_speaks = False
    assert not unheard.run(5, replace(CANNON, channel="tcp")).log
    bypassed = World(action="block")
    bypassed.bypassed = True
    assert not bypassed.run(5, CANNON, replace(CANNON, channel="tcp")).log
    assert bypassed.run(1, replace(CANNON, channel="icmp")).sources


def test_three_days_of_peace_bring_no_action():
    """One-way traffic that begins at night, peaks at five times the floor, and comes in gusts."""
    world = World(action="block")
    for minutes in range(0, 3 * 1440, 5):
        rate = 8000 - 7000 * math.cos(2 * math.pi * minutes / 1440)
        gust = 1.8 if minutes % 35 == 0 else 1
        senders = Senders(1, [gust * rate / 3.6 / rank for rank in range(1, 21)])
        world.run(300, senders, Scattered(200, "icmp"), window=60)
    assert not world.log
    assert world.run(1, CANNON, Senders(2, [50_000])).sources


_RATES = st.floats(0, 100_000)
_TRAFFIC = st.one_of(
    st.builds(Scattered, _RATES, st.sampled_from(list(CHANNELS))),
    st.builds(Senders, st.integers(1, 9), st.lists(_RATES), st.sampled_from(list(CHANNELS))),
)


@settings(max_examples=40)
@given(st.sampled_from(["limit", "block"]), st.lists(st.lists(_TRAFFIC, max_size=3), max_size=6))
def test_any_traffic_ends_in_release_and_only_a_choice_brings_bans(action, phases):
    world = World(action=action)
    for traffic in phases:
        world.run(1, *traffic)
    world.run(50, window=1)
    assert not world.standing
    assert not world.detector.monitor.cases
    for _, intent in world.log:
        is_ban = isinstance(intent.subject, Ban)
        assert is_ban == (action == "block" and bool(intent.subject.source))
        if isinstance(intent, Impose) and not is_ban:
            assert intent.rate >= (100 if intent.subject.source else 3000)


@given(st.lists(st.integers(1, 10**6), max_size=20), st.integers(0, 50), st.integers(1, 5))
def test_the_entropy_is_exact_where_the_light_sources_are_even(heavy, light, each):
    counts = heavy + [each] * light
    exact = -sum(n / sum(counts) * math.log2(n / sum(counts)) for n in counts)
    assert entropy(sum(counts), len(counts), heavy) == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(("in_flows", "explained"), [(100, 2), (1000, 0)])
def test_a_new_flood_explains_losses_unless_bots_come_with_it(in_flows, explained):
    detector, answers = Detector("web", Floods()), []
    for window in range(30):
        seen = Observation(window, WINDOW_SECONDS)
        seen.packets["tcp", "spared"] = 100 if window < 20 else in_flows
        seen.packets["udp", "first"] = 0 if window < 20 else 5000
        detector.step(seen, window * WINDOW_SECONDS)
        answers.append(detector.explains_losses)
    assert answers == [False] * 20 + [True] * explained + [False] * (10 - explained)
