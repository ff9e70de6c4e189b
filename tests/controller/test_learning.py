"""The policies for stations and for the whitelist, with no switch."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from levee.p4runtime.pipeline import Key
from levee.switch.stations import Stations
from levee.switch.whitelist import IDLE_SECONDS, Whitelist
from levee.switch.wiring import Wiring

OUT, OTHER_OUT, IN, OTHER_IN = 1, 2, 3, 4
FIXED = 0x020000000099
WIRING = Wiring({OUT: False, OTHER_OUT: False, IN: True, OTHER_IN: True}, {(0, FIXED): IN})
MAC = 0x020000000001


def port_of(stations: Stations, mac: int) -> int | None:
    action = stations.rows()["destinations"].get((0, mac))
    return action[1][0] if action else None


def test_forged_addresses_fill_only_their_own_port() -> None:
    stations = Stations(WIRING, capacity=41)
    for forged in range(1000):
        stations.seen((0, 0x060000000000 + forged, OUT))
    stations.seen((0, MAC, OTHER_OUT))
    assert (len(stations), stations.full_ports) == (11, [OUT])
    assert port_of(stations, MAC) == OTHER_OUT


def test_a_station_moves_anywhere_but_from_inside_to_outside() -> None:
    stations = Stations(WIRING, capacity=41)
    for port, expected in ((OUT, OUT), (OTHER_OUT, OTHER_OUT), (IN, IN), (OUT, IN), (4, OTHER_IN)):
        stations.seen((0, MAC, port))
        assert port_of(stations, MAC) == expected
        assert sum(key[1] == MAC for key in stations.rows()["sources"]) == 1


def test_a_silent_server_ages_out_but_keeps_its_address_from_outsiders() -> None:
    stations = Stations(WIRING, capacity=41)
    stations.seen((0, MAC, IN))
    stations.forget((0, MAC, IN))
    stations = stations.rewired(WIRING)
    stations.seen((0, MAC, OUT))
    assert port_of(stations, MAC) is None


def test_configuring_a_learnt_station_pins_it() -> None:
    stations = Stations(WIRING, capacity=41)
    stations.seen((0, MAC, OUT))
    stations = stations.rewired(Wiring(WIRING.inside, {(0, MAC): IN}))
    assert (port_of(stations, MAC), len(stations)) == (IN, 0)


macs = st.sampled_from([FIXED, 0, 0x010000000001, *range(MAC, MAC + 8)])


@given(st.lists(st.tuples(st.booleans(), macs, st.integers(1, 5)), max_size=60))
def test_stations_keep_their_promises(steps: list[tuple[bool, int, int]]) -> None:
    stations = Stations(WIRING, capacity=9)
    spoke_inside = set()
    for ages_out, mac, port in steps:
        (stations.forget if ages_out else stations.seen)((0, mac, port))
        if not ages_out and port in (IN, OTHER_IN):
            spoke_inside.add(mac)
        learnt = [key for key in stations.rows()["sources"] if key[1] != FIXED]
        assert port_of(stations, FIXED) == IN
        assert all(port_of(stations, each) not in (OUT, OTHER_OUT) for each in spoke_inside)
        assert all(load <= 2 for load in Counter(key[2] for key in learnt).values())
        assert all(MAC <= key[1] < MAC + 8 and key[2] != 5 for key in learnt)


def proof(low: int, high: int = 0, ports: int = 0) -> Key:
    return 1, high, low, 0, ports


def test_one_ipv6_network_pays_with_its_own_entries() -> None:
    whitelist = Whitelist(capacity=64)
    whitelist.admit(proof(7))
    for host in range(1000):
        whitelist.admit(proof(host, high=0x20010DB8))
    assert set(whitelist) == {proof(7), *(proof(host, 0x20010DB8) for host in range(996, 1000))}


def test_a_full_whitelist_evicts_nobody() -> None:
    whitelist = Whitelist(capacity=32)
    for source in range(40):
        whitelist.admit(proof(source))
    assert set(whitelist) == {proof(source) for source in range(32)}
    assert (whitelist.is_full, whitelist.refused) == (True, 8)


def test_an_idle_entry_gets_a_second_chance() -> None:
    whitelist = Whitelist(capacity=32)
    unused, used = proof(1), proof(2)
    for each in (unused, used):
        whitelist.admit(each)
        whitelist.idle(each, now=1000)
    assert len(whitelist) == 2
    whitelist.idle(unused, now=1002)
    whitelist.idle(used, now=1001 + IDLE_SECONDS)
    assert list(whitelist) == [used]


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(0, 4)), max_size=150))
def test_the_whitelist_stays_within_its_bounds(steps: list[tuple[bool, int, int]]) -> None:
    whitelist = Whitelist(capacity=32)
    for now, (idles, source, ports) in enumerate(steps):
        others = {each for each in whitelist if each[2] != source}
        if idles:
            whitelist.idle(proof(source, ports=ports), now)
        else:
            whitelist.admit(proof(source, ports=ports))
        assert others <= set(whitelist)
        assert len(whitelist) == len(list(whitelist)) <= 32
        assert sum(each[2] == source for each in whitelist) <= 2
