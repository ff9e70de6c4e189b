"""The flow table when it is full, or when someone tries to fill it."""

from collections import defaultdict
from dataclasses import replace
from random import Random

import pytest

from packets import dry_runs
from packets.case import new_place
from packets.frames import INSIDE, OUTSIDE
from packets.splices import carries, challenged, connect, syn_of
from packets.wire import ACK, FIN, RST, SYN

WAYS = 4
HOUR = 3_600_000

both_versions = pytest.mark.parametrize("dress", ["ipv4", "ipv6"])


def begin(switch, dress, buckets=1, budget=0, **choices):
    place = new_place(dress)
    switch.begin(place.start)
    switch.set_limits(budget, buckets - 1)
    return place, switch.protect(place.server, **choices)


def admitted(switch, syns):
    return [splice for syn in syns if (splice := connect(switch, syn))]


def from_sources(place, sources):
    return [syn_of(place, source) for source in sources]


@both_versions
def test_a_full_table_refuses_new_flows_and_evicts_none(switch, dress):
    place, service = begin(switch, dress, buckets=4)
    before = switch.tally([service])
    live = admitted(switch, from_sources(place, range(60)))
    switch.set_time(place.start + 23 * HOUR)
    assert not admitted(switch, from_sources(place, range(60, 80)))

    counted = switch.tally([service]) - before
    assert len(live) == counted[service, "splice_opened"] == 4 * WAYS
    assert counted[service, "table_full"] == 80 - len(live)
    assert all(carries(switch, splice) for splice in live)


def test_a_full_table_still_passes_direct_flows(switch):
    place, service = begin(switch, "ipv4")
    live = admitted(switch, from_sources(place, range(WAYS)))
    switch.choose(service, mode="auto")
    before = switch.tally([service])
    syn = syn_of(place, WAYS)
    syn_ack = syn.answer(SYN | ACK, seq=5000)
    for port, segment in ((OUTSIDE, syn), (INSIDE, syn_ack), (OUTSIDE, syn_ack.answer())):
        frame = segment.frame()
        assert switch.exchange(port, frame) == {OUTSIDE + INSIDE - port: [frame]}
    assert (switch.tally([service]) - before)[service, "untracked"] == 1
    assert all(carries(switch, splice) for splice in live)


@pytest.mark.parametrize(
    ("client_flags", "server_flags", "is_freed"),
    [
        pytest.param(ACK | FIN, ACK | FIN, True, id="both FINs"),
        pytest.param(RST, None, True, id="the client's RST"),
        pytest.param(None, RST, True, id="the server's RST"),
        pytest.param(ACK | FIN, ACK, False, id="one FIN"),
        pytest.param(RST, ACK, False, id="a RST that the server ignored"),
    ],
)
def test_a_closed_flow_frees_its_slot(switch, client_flags, server_flags, is_freed):
    place, _ = begin(switch, "ipv4")
    ending, *others = admitted(switch, from_sources(place, range(WAYS)))
    if client_flags:
        switch.exchange(OUTSIDE, ending.upload(client_flags, b"")[0])
    if server_flags:
        switch.exchange(INSIDE, ending.download(server_flags, b"")[0])
    switch.set_time(place.start + 10_000)
    newcomers = admitted(switch, from_sources(place, (10, 11)))
    assert len(newcomers) == is_freed
    assert all(carries(switch, splice) for splice in others + (newcomers or [ending]))


def test_idle_flows_free_their_slots_and_busy_ones_keep_them(switch):
    place, service = begin(switch, "ipv6")
    before = switch.tally([service])
    busy, *idle = admitted(switch, from_sources(place, range(WAYS)))
    switch.set_time(place.start + 20 * HOUR)
    assert carries(switch, busy)
    switch.set_time(place.start + 30 * HOUR)
    newcomers = admitted(switch, from_sources(place, range(10, 20)))
    assert len(newcomers) == len(idle)
    assert all(carries(switch, splice) for splice in [busy, *newcomers])
    assert (switch.tally([service]) - before)[service, "splice_closed"] >= len(idle)


@pytest.mark.parametrize(
    ("server_flags", "client_answers"), [(ACK | FIN, False), (ACK, False), (ACK, True)]
)
def test_a_client_that_vanishes_frees_its_slot_within_the_hour(
    switch, server_flags, client_answers
):
    place, _ = begin(switch, "ipv4")
    deserted, *others = admitted(switch, from_sources(place, range(WAYS)))
    for seconds in (0, 5):
        switch.set_time(place.start + 1000 * seconds)
        switch.exchange(INSIDE, deserted.download(server_flags, b"anyone?")[0])
    if client_answers:
        switch.exchange(OUTSIDE, deserted.upload(ACK, b"")[0])
    switch.set_time(place.start + HOUR)
    assert len(admitted(switch, from_sources(place, (10, 11)))) == (not client_answers)
    assert all(carries(switch, splice) for splice in others)


def test_flows_that_the_server_never_answers_free_their_slots(switch):
    place, _ = begin(switch, "ipv4")
    for syn in from_sources(place, range(WAYS)):
        assert INSIDE in switch.exchange(OUTSIDE, challenged(switch, syn).ack().frame())
    assert not connect(switch, syn_of(place, 10))
    switch.set_time(place.start + 120_000)
    assert len(admitted(switch, from_sources(place, range(11, 20)))) == WAYS


@both_versions
def test_one_source_neither_fills_the_table_nor_shuts_another_out(switch, dress):
    place, _ = begin(switch, dress, buckets=4)
    greedy = admitted(switch, [syn_of(place, port=2000 + n, host=n << 50) for n in range(60)])
    assert 0 < len(greedy) <= 4 * WAYS // 2
    for source in range(1, 13):
        switch.set_time(place.start + 10_000 * source)
        other = connect(switch, syn_of(place, source))
        assert other
        assert carries(switch, other, ACK | FIN)
    assert all(carries(switch, splice) for splice in greedy)


@pytest.mark.parametrize("mode", ["always", "auto"])
@pytest.mark.parametrize("flags", [ACK, RST, RST | ACK, SYN | ACK], ids=["A", "R", "RA", "SA"])
def test_floods_of_other_segments_make_no_state_and_end_no_flow(switch, flags, mode):
    place, service = begin(switch, "ipv4", budget=8)
    honest, random, passed = connect(switch, syn_of(place)), Random(flags), 0
    switch.choose(service, mode=mode)
    for syn in [*from_sources(place, range(10, 40)), *[honest.syn] * 10]:
        forged = syn.but(flags=flags, seq=random.getrandbits(32), ack=random.getrandbits(32))
        passed += INSIDE in switch.exchange(OUTSIDE, forged.frame())
    assert passed <= 8 if mode == "always" else passed == 30

    switch.choose(service, mode="always")
    assert len(admitted(switch, from_sources(place, range(1, 9)))) == WAYS - 1
    assert carries(switch, honest)


@pytest.fixture(scope="module")
def look_alikes(xdp):
    """A place, and pairs of its client's ports whose flows XDP is seen to give the same tag."""
    place, _ = begin(xdp, "ipv4")
    registers, by_tag = xdp.program.registers, defaultdict(list)
    for port in range(2000, 3000):
        registers["flow_tags"].write(range(1), 0)
        xdp.set_time(place.start + 120_000 * (port - 2000))  # The flow before has lapsed.
        call = syn_of(place, port=port).answer(SYN)
        dry_runs.run(xdp, INSIDE, dry_runs.batch([call.frame()]))
        by_tag[registers["flow_tags"].read(range(1))[0]].append(port)
    registers["flow_tags"].write(range(1), 0)
    assert 0 not in by_tag
    return place, [ports[:2] for ports in by_tag.values() if len(ports) > 1]


def test_flows_whose_short_hashes_collide_stay_apart(switch, look_alikes):
    named, pairs = look_alikes
    side_by_side = 0
    for ports in pairs[:8]:
        place = replace(named, start=new_place("ipv4").start)
        switch.begin(place.start)
        switch.set_limits(bucket_mask=1)
        switch.protect(place.server)
        first = connect(switch, syn_of(place, port=ports[0]))
        impostor = first.but(syn=first.syn.but(ports=(ports[1], 80)))
        assert not switch.exchange(OUTSIDE, impostor.upload(RST)[0])
        assert not switch.exchange(OUTSIDE, impostor.upload()[0])
        if second := connect(switch, syn_of(place, port=ports[1])):
            side_by_side += 1
            assert carries(switch, second, ACK | FIN)
        assert carries(switch, first)
    assert side_by_side
