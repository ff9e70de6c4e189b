"""The watchdog and the handler, on made-up costs and a made-up clock."""

import random
from collections import defaultdict
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.policies import asked, policy
from agent.sites import SERVER, key
from levee.agent.costs import ANYONE, PROVEN, Cost, Sample, Window
from levee.agent.handler import Handler
from levee.agent.watch import Budget
from levee.agent.watchdog import Watchdog

STEP = 0.1
ODD = "203.0.113.10"
BAN = [("connections", ODD)]
CROWD = [f"198.51.100.{host}" for host in range(1, 21)]


def serve(sample, source, cpu, requests=1.0, **more):
    cost = {"application_cpu_seconds": cpu, "requests": requests, PROVEN: 1, **more}
    sample.spent[key(source)].add(cost)


def hold(sample, source, **levels):
    sample.held[key(source)].add({PROVEN: 1, **levels})


def light_crowd(sample):
    for source in CROWD:
        serve(sample, source, 0.0005, 0.25, application_allocated_bytes=1e5)


class Server:
    def __init__(self, **changes):
        self.handler, self.now = Handler("web", policy(**changes)), 0.0

    def run(self, seconds, *loads, **usage):
        """The requests that the handler makes. Each load adds one step's costs to a sample."""
        found = []
        for _ in range(round(seconds / STEP)):
            self.now += STEP
            sample = Sample(
                usage={"cpu": 0, "memory": 0, "connections": 0, "reassembly": 0} | usage
            )
            for load in loads:
                load(sample)
            found += (each for each in self.handler.step(sample, self.now) if each.request)
        return found


@pytest.fixture
def server():
    calm = Server()
    calm.run(5, light_crowd)
    return calm


def burner(sample, source=ODD):
    serve(sample, source, 0.09, 0.5)


def slowloris(sample):
    hold(sample, ODD, connections=32, open_requests=32, unfinished=32, queued=500)


def hoarder(sample):
    hold(sample, ODD, connections=3, open_requests=3, application_held_bytes=600e6)


ATTACKS = [
    (burner, "cpu"),
    (burner, "connections"),
    (slowloris, "connections"),
    (hoarder, "memory"),
]


@pytest.mark.parametrize(("attack", "resource"), ATTACKS)
def test_an_attacker_is_blocked_under_pressure_and_only_then(server, attack, resource):
    assert not server.run(60, light_crowd, attack, **{resource: 74})
    assert asked(server.run(1, light_crowd, attack, **{resource: 75})) == BAN
    assert not server.run(20, light_crowd, **{resource: 100})


@pytest.mark.parametrize(("attack", "resource"), ATTACKS)
def test_a_sudden_attack_that_starves_the_crowd_is_blocked_within_a_second(
    server, attack, resource
):
    assert asked(server.run(1, attack, **{resource: 100})) == BAN


def test_pressure_on_one_resource_does_not_block_for_another(server):
    assert not server.run(10, light_crowd, burner, memory=100)


def test_several_attackers_go_costliest_first(server):
    def attackers(sample):
        for number in (1, 3, 2):
            serve(sample, f"203.0.113.{number}", 0.03 + number / 1000, 0.2)

    blocked = asked(server.run(3, light_crowd, attackers, cpu=100))
    assert [source[-1] for _, source in blocked] == ["3", "2", "1"]


HONEST = {
    "busy NAT": lambda s: serve(s, ODD, 0.09, 45, application_allocated_bytes=18e6),
    "NAT with slow phones": lambda s: (
        serve(s, ODD, 0.04, 20),
        hold(s, ODD, connections=30, open_requests=30, unfinished=30),
    ),
    "NAT in the accept queue": lambda s: hold(s, ODD, queued=400),
    "slow browser": lambda s: hold(s, ODD, connections=6, open_requests=6, unfinished=6),
    "long download": lambda s: serve(s, ODD, 0.09, 0, bytes=50e6),
    "idle keep-alive": lambda s: hold(s, ODD, connections=900),
}


@pytest.mark.parametrize("client", HONEST)
def test_an_unusual_honest_client_is_not_blocked(server, client):
    server.run(1, light_crowd, HONEST[client])  # No request is unfinished before it is this old.
    assert not server.run(15, light_crowd, HONEST[client], cpu=100, memory=100, connections=100)


def test_one_dear_report_is_not_an_attack(server):
    def report(sample):
        serve(sample, ODD, 0.09, 0)

    assert not server.run(1.2, light_crowd, report, cpu=100)
    assert asked(server.run(1, light_crowd, report, cpu=100)) == BAN


def test_a_nat_of_long_polls_is_like_its_neighbours():
    def polls(sample):
        for source, count in {ODD: 300, **dict.fromkeys(CROWD, 1)}.items():
            hold(sample, source, connections=count, open_requests=count, unfinished=count)

    assert not Server().run(10, polls, connections=100)


@pytest.mark.parametrize("idle", [200, 2000])
def test_a_pool_that_idle_clients_fill_is_not_blamed_on_a_small_nat(server, idle):
    def load(sample):
        hold(sample, ODD, connections=30, open_requests=30, unfinished=30)
        for number in range(idle):
            sample.held[number.to_bytes(4)]["connections"] = 1

    assert not server.run(0.5, light_crowd, load, connections=100)


def test_a_lone_client_has_nobody_to_be_compared_with():
    def slow_but_served(sample):
        serve(sample, ODD, 0, 1.6)
        hold(sample, ODD, connections=32, open_requests=32, unfinished=16)

    assert not Server().run(10, burner, cpu=100)
    assert not Server().run(10, slow_but_served, connections=100)


def test_a_pool_that_was_full_before_the_agent_started_is_freed():
    assert asked(Server().run(1, slowloris, connections=100)) == BAN


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    clients=st.integers(1, 100),
    cores=st.sampled_from([1, 4]),
    dear=st.sampled_from([1, 10, 100]),
)
def test_honest_overload_blocks_nobody(seed, clients, cores, dear):
    """Clients differ widely in how much they ask, and one request in twenty is dearer."""
    chance = random.Random(seed)
    sources = [f"198.51.100.{host}" for host in range(1, clients + 1)]
    appetites = list(accumulate(chance.paretovariate(1) for _ in sources))
    balance = 0.0

    def crowd(share):
        def load(sample):
            nonlocal balance
            balance += share * cores * STEP
            while balance > 0:
                cpu = 0.002 * (dear if chance.random() < 0.05 else 1)
                serve(sample, chance.choices(sources, cum_weights=appetites)[0], cpu)
                balance -= cpu

        return load

    server = Server()
    server.run(3, crowd(0.3))
    assert not server.run(6, crowd(1), cpu=100, connections=100)


def test_a_fixed_limit_blocks_the_top_client_however_ordinary():
    server = Server(cpu={"limit": 0.3})
    assert not server.run(2, HONEST["busy NAT"])
    assert asked(server.run(STEP, HONEST["busy NAT"], cpu=100)) == BAN


@pytest.mark.parametrize("source", [ODD, "2001:db8:a::1", SERVER, "127.0.0.1", "::1"])
def test_proxies_and_the_server_itself_are_never_blocked(source):
    server = Server(proxies=["203.0.113.0/24", "2001:db8:a::7"])
    assert not server.run(5, light_crowd, lambda sample: burner(sample, source), cpu=100)


def test_an_address_seen_only_in_the_log_is_not_blocked(server):
    def named(sample):
        sample.spent[key(ODD)].add({"application_cpu_seconds": 0.09, "requests": 0.5})

    assert not server.run(5, light_crowd, named, cpu=100)


@pytest.mark.parametrize(("is_enforced", "times"), [(True, [2, 4, 7, 7]), (False, [2, 2, 2, 2])])
def test_a_repeat_is_blocked_for_longer(is_enforced, times):
    server, found = Server(block=2, longest_block=7), []
    while len(found) < 4:
        assert server.now < 60
        for report in server.run(STEP, light_crowd, burner, cpu=100):
            found.append(report.request.seconds)
            if is_enforced:
                server.handler.enforced(("connections", key(ODD)), server.now)
    assert found == times


def test_a_short_block_is_not_renewed_for_the_same_cost():
    server = Server(block=1)
    assert asked(server.run(0.8, light_crowd, burner, cpu=100)) == BAN
    assert not server.run(10, light_crowd, cpu=100)


def fragments(sources, whole=0):
    def load(sample):
        for source in sources:
            waste = 100 / len(sources)
            cost = {"fragments": waste + whole, "incomplete_fragments": waste}
            sample.unproven["fragment", key(source)].add(cost)

    return load


def test_fragments_are_limited_and_never_banned(server):
    assert not server.run(5, fragments([ODD]), reassembly=24)
    assert asked(server.run(5, fragments([ODD]), reassembly=25)) == [("fragment", ODD)]
    assert asked(server.run(5, fragments(CROWD), reassembly=25)) == [("fragment", None)]


def test_fragments_that_mostly_make_datagrams_are_left_alone(server):
    assert not server.run(5, fragments([ODD], whole=1000), reassembly=100)


@pytest.mark.parametrize(("kind", "limited"), [("icmp", 1), ("udp", 1), ("tcp", 0), ("other", 0)])
def test_unproven_cpu_gets_its_kind_limited(server, kind, limited):
    def flood(sample):
        sample.unproven[kind, ANYONE]["network_cpu_seconds"] = 0.09

    assert asked(server.run(2, light_crowd, flood, cpu=100)) == [(kind, None)] * limited


def test_all_services_together_keep_to_a_fifth_of_a_core():
    budget, due, now, worked = Budget(), [0.0] * 10, 0.0, 0.0
    while now < 100:
        turn = due.index(min(due))
        now, worked = max(now, due[turn]) + 0.05, worked + 0.05
        due[turn] = now + budget.pause(0.05, now)
    assert worked / now == pytest.approx(0.2, rel=0.05)


@given(st.lists(st.floats(0, 100)))
def test_pressure_follows_the_last_threshold_crossed(readings):
    watchdog = Watchdog(policy())
    for percent in readings:
        watchdog.step({"cpu": percent})
    decisive = [percent for percent in readings if not 35 <= percent < 75]
    assert ("cpu" in watchdog.pressure) == (bool(decisive) and decisive[-1] >= 75)


@given(st.lists(st.dictionaries(st.integers(0, 5), st.integers(1, 9)), min_size=1))
def test_the_window_holds_the_sum_of_its_last_seconds(steps):
    window, expected = Window(3), defaultdict(int)
    for now, step in enumerate(steps):
        window.add(now, {source: Cost(requests=n) for source, n in step.items()}, {})
    for step in steps[-3:]:
        for source, count in step.items():
            expected[source] += count
    assert {source: cost["requests"] for source, cost in window.costs.items()} == expected


def test_a_crowd_of_addresses_neither_grows_the_window_nor_hides_an_attacker(server):
    numbers = iter(range(10 << 24, 11 << 24))

    def passers_by(sample):
        for _ in range(2000):
            sample.spent[next(numbers).to_bytes(4)].update(application_cpu_seconds=1e-5, requests=1)

    assert asked(server.run(5, passers_by, burner, cpu=100)) == BAN
    assert len(server.handler.clients.costs) <= 12_000


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32), regulars=st.integers(1, 3), newcomers=st.integers(1, 9))
def test_newcomers_make_no_regular_look_costly(seed, regulars, newcomers):
    """Their first requests are under way, or happen to be cheap."""
    chance = random.Random(seed)
    left = defaultdict(lambda: chance.expovariate(1 / 0.04))

    def readers(count, share):
        def load(sample):
            for source in CROWD[:count]:
                cpu, done = share * STEP / count, 0
                left[source] -= cpu
                while left[source] <= 0:
                    left[source], done = left[source] + left.default_factory(), done + 1
                serve(sample, source, cpu, done)
                hold(sample, source, connections=1, open_requests=1)

        return load

    server = Server()
    server.run(STEP, readers(1, 0.01))
    assert not server.run(5, readers(regulars, 0.9), cpu=90)
    assert not server.run(1, readers(regulars + newcomers, 0.2), cpu=100)
