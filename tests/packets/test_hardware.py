"""Tofino's stages and its multi-pass hash, run on BMv2."""

import time
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from packets import cases_hardware, hardware, wire
from packets.case import DRESSES, new_place, run
from packets.frames import INSIDE, KEY, OUTSIDE, Place
from packets.hardware import TICK, halfsiphash
from packets.reference import EPOCH
from packets.splices import syn_of
from packets.switches import THIRD

# From the author's reference code: the key is the bytes 0 to 7, and each message the bytes from 0
# up to its length.
PUBLISHED = {0: 0x5B9F35A9, 3: 0x04E7FE8A, 4: 0x89466E2A, 11: 0x50300808, 15: 0x972BFE74}
SYNS_PER_TICK = 1024

ROWS = [
    pytest.param(case, dress, id=f"{dress}-{case.name}")
    for cases, dresses in (
        (cases_hardware.SHARED, ("ipv4", "ipv6-qinq")),
        (cases_hardware.OWN, ("ipv4-vlan", "ipv6")),
    )
    for case in cases
    for dress in dresses
    if case.only in (None, DRESSES[dress][0])
]


@pytest.fixture(scope="module")
def model():
    with TemporaryDirectory() as directory, hardware.running(Path(directory)) as started:
        yield started


def protected(model, dress, wired=True, **choices):
    place = new_place(dress)
    model.begin(place.start, wired)
    return place, model.protect(place.server, **{"strategy": "auth_cookie"} | choices)


def answer_to(model, syn):
    (frame,) = model.exchange(OUTSIDE, syn.frame())[OUTSIDE]
    return wire.read(frame).answer()


def passes(model, segment):
    return INSIDE in model.exchange(OUTSIDE, segment.frame())


@pytest.mark.parametrize("length", PUBLISHED)
def test_the_reference_hash_gives_the_published_vectors(length):
    assert halfsiphash(bytes(range(8)), bytes(range(length))) == PUBLISHED[length]


@pytest.mark.bmv2
class TestOnBmv2:
    @pytest.mark.parametrize(("case", "dress"), ROWS)
    def test_case(self, model, case, dress):
        run(model, case, dress)

    def test_the_passes_give_the_published_vector(self, model):
        """The source, the flow's hash and the epoch are chosen to spell the bytes 0 to 10."""
        place = Place("302:100:706:504::1", "2001:db8:5::1")
        client, server = wire.packed(place.client), wire.packed(place.server)
        ports = next(
            (port, 80)
            for port in range(2**16)
            if hardware.flow_hash(client, server, (port, 80)) == 0x0908
        )
        model.begin(new_place("ipv6").start // (256 * EPOCH) * 256 * EPOCH + 10 * EPOCH)
        model.protect(place.server, strategy="auth_cookie")
        assert KEY[:8] == bytes(range(8))
        cookie = answer_to(model, wire.Tcp(client, server, ports)).ack - 1
        assert cookie ^ hardware.token(client, ports) == PUBLISHED[11] & ~0xFF

    @pytest.mark.parametrize("dress", ["ipv4", "ipv6-qinq"])
    @pytest.mark.parametrize(("strategy", "trips"), [("auth_cookie", 2), ("auth_full", 0)])
    def test_only_challenges_and_their_answers_go_round(self, model, dress, strategy, trips):
        place, _ = protected(model, dress, strategy=strategy)
        syn, start = syn_of(place), model.recirculations()
        answer = answer_to(model, syn)
        assert model.recirculations() == start + trips
        assert not passes(model, answer)
        assert model.recirculations() == start + 2 * trips
        assert passes(model, syn)
        assert passes(model, answer.but(ack=answer.ack ^ 4))
        assert model.recirculations() == start + 2 * trips

    def test_a_reply_keeps_the_length_of_its_frame(self, model):
        place, _ = protected(model, "ipv4")
        syn = syn_of(place).but(payload=b"GET /").frame()
        model.trims = False
        try:
            (reply,) = model.exchange(OUTSIDE, syn)[OUTSIDE]
        finally:
            model.trims = True
        assert reply[54:] == syn[54:]
        assert wire.read(reply).payload == b""
        assert wire.checksum_errors(reply) == (0, 0)

    @pytest.mark.parametrize("dress", ["ipv4-vlan", "ipv6"])
    @pytest.mark.parametrize("scope", ["source", "subnet", "flow"])
    def test_a_proof_is_reported_as_the_entry_that_admits_it(self, model, dress, scope):
        place, service = protected(model, dress, scope=scope)
        syn = syn_of(place, host=5)
        with model.digests("proof_t", service) as next_digest:
            assert not passes(model, answer_to(model, syn))
            proof = next_digest()
        model.set_time(place.start + 60_000)
        assert not passes(model, syn)
        model.insert("whitelist", proof, "admit")
        neighbour = syn.but(source=(ip_address(syn.source) + 1).packed)
        tried = (syn, syn.but(ports=(40001, 80)), neighbour, syn_of(place, 256))
        expected = [True, scope != "flow", scope == "subnet", False]
        assert [passes(model, each) for each in tried] == expected

    def test_a_proven_source_cannot_flood(self, model):
        place, service = protected(model, "ipv4")
        syn = syn_of(place)
        assert not passes(model, answer_to(model, syn))
        for _ in range(SYNS_PER_TICK // 16):
            for _ in range(16):
                model.send(OUTSIDE, syn.frame())
            for _ in range(16):
                model.receive(INSIDE)
        before = model.tally([service])
        assert not passes(model, syn)
        assert model.tally([service]) - before == {(service, "limited"): 1}
        model.add_prefix("allowed", place.client)
        assert passes(model, syn)
        model.delete(*model._rows[-1])
        model.set_time(place.start + TICK)
        assert passes(model, syn)

    def test_the_lists_count_their_hits(self, model):
        place, _ = protected(model, "ipv6")
        model.add_prefix("blocked", place.client)
        syn = syn_of(place)
        assert model.exchange(OUTSIDE, syn.frame()) == {}
        assert model.exchange(INSIDE, syn.answer().frame()) == {OUTSIDE: [syn.answer().frame()]}
        assert model.hits("blocked6") == [1]

    @pytest.mark.parametrize("known", [False, True])
    def test_what_went_round_in_vain_is_switched_like_any_frame(self, model, known):
        place, _ = protected(model, "ipv4", wired=False)
        answer = answer_to(model, syn_of(place))
        sent = answer.but(ack=answer.ack ^ 1 << 20)
        expected = {INSIDE: [sent.frame()], THIRD: [sent.frame()]}
        if known:
            router = bytes.fromhex("020000000a0a")
            model.insert("destinations", (0, int.from_bytes(wire.SERVER_MAC)), "send", THIRD)
            model.insert("rewrites", (THIRD,), "rewrite", int.from_bytes(router), 0)
            expected = {THIRD: [sent.but(macs=(router, wire.SERVER_MAC)).frame()]}
        start = model.recirculations()
        assert model.exchange(OUTSIDE, sent.frame()) == expected
        assert model.recirculations() == start + 2

    def test_a_new_station_is_reported(self, model):
        with model.afresh():  # The markers of other tests have spent this tick's reports.
            place, _ = protected(model, "ipv4-vlan", wired=False)
            syn = syn_of(place).but(macs=(bytes.fromhex("020000000c0c"), wire.SERVER_MAC))
            with model.digests("station_t") as next_digest:
                model.exchange(OUTSIDE, syn.frame())
                while (station := next_digest())[1] != 0x020000000C0C:
                    pass
        assert station == (10, 0x020000000C0C, OUTSIDE)

    def test_time_runs_on_without_a_controller(self, model):
        with model.afresh():
            place, _ = protected(model, "ipv4")
            syn = syn_of(place)
            model.set_time(place.start + EPOCH - TICK, running=True)
            first, deadline = answer_to(model, syn).ack, time.monotonic() + 20
            while answer_to(model, syn).ack == first:
                assert time.monotonic() < deadline, "the epoch never ended"
                time.sleep(0.1)
            assert not passes(
                model, syn.but(flags=wire.ACK, seq=syn.seq + 1, ack=first, options=b"")
            )
