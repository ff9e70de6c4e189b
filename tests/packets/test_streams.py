"""A seeded stream of random packets and table states: sound on XDP, and the same on BMv2."""

import os

import pytest

from packets import streams, wire

SEED = int(os.environ.get("LEVEE_STREAM_SEED", 1))
EPISODES = 60
COMPOSED = {
    "challenged",
    "opened",
    "joined",
    "admitted",
    "probed",
    "reset",
    "table_full",
    "cut_off",
}
UNTOUCHED = {"forwarded", "syn_passed", "would_challenge", "unknown_passed"}


@pytest.fixture(scope="module")
def calls(xdp):
    return streams.record(xdp, SEED, EPISODES)


@pytest.fixture(scope="module")
def exchanges(calls):
    return [call for call in calls if call.method == "exchange"]


def outputs(call):
    return [frame for frames in call.result.values() for frame in frames]


def test_the_stream_reaches_nearly_every_outcome_and_event(xdp, calls):
    first, *_, last = (call.result for call in calls if call.method == "tally")
    missed = {*xdp.enums["Outcome"], *xdp.enums["Event"]} - {name for _, name in last - first}
    assert len(missed) <= 1, missed


def test_each_packet_has_one_outcome_which_says_whether_it_was_dropped(xdp, exchanges):
    numbers = xdp.enums["Outcome"]
    for call in exchanges:
        assert len(call.outcomes) == 1, call
        assert (numbers[call.outcomes[0]] >= numbers["blocked"]) == (not call.result), call


def test_composed_frames_are_whole_and_keep_their_tags(exchanges):
    for call in exchanges:
        if COMPOSED.intersection(call.outcomes):
            for frame in outputs(call):
                segment = wire.read(frame)
                assert wire.checksum_errors(frame) == (0, 0), call
                assert len(frame) == len(segment.but(payload=b"").frame()), call
                assert segment.tags == wire.read(call.arguments[1]).tags, call


def test_translation_keeps_the_payload_and_neither_makes_nor_hides_damage(exchanges):
    for call in exchanges:
        sent = call.arguments[1]
        if call.outcomes == ["spliced"] and wire.read(sent):
            for frame in outputs(call):
                assert wire.checksum_errors(frame) == wire.checksum_errors(sent), call
                assert wire.read(frame).payload == wire.read(sent).payload, call


def test_what_passes_is_unchanged_and_so_is_all_unprotected_traffic(exchanges):
    for call in exchanges:
        if call.unprotected:
            assert call.outcomes in (["forwarded"], ["same_port"], ["no_port"]), call
        if UNTOUCHED.intersection(call.outcomes):
            start = 12 if call.rewritten else 0
            assert {frame[start:] for frame in outputs(call)} == {call.arguments[1][start:]}, call
    assert sum(call.unprotected for call in exchanges) > 100


@pytest.mark.bmv2
def test_bmv2_gives_the_same_bytes_and_counters(calls, bmv2):
    previous = None
    with bmv2.afresh():
        for number, call in enumerate(calls):
            expected = call.result
            if call.method == "exchange":
                port, frame = call.arguments
                if len(expected) == 3:  # BMv2 makes a twin of each flooded copy.
                    expected = expected | {port: expected[port] * 2}
                if calls[number + 1].method == "tally":
                    result = bmv2.exchange(port, frame)
                else:
                    result = bmv2.exchange_expecting(port, frame, expected)
            else:
                result = getattr(bmv2, call.method)(*call.arguments)
            if call.method == "tally":
                result[0, "forwarded"] += bmv2.markers_spared
                tallies, previous = previous or (result, expected), (result, expected)
                result, expected = result - tallies[0], expected - tallies[1]
            assert result == expected, f"call {number}, {call}, gave {streams.shown(result)}"
