"""The benchmark's harness accepts a time only with the right outcome."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from levee_lab.bench import addresses, frames, harness, peers
from levee_lab.bench.feeder import Feeder, Subject
from levee_lab.bench.frames import Bytes, Clients, Parsed
from levee_lab.bench.harness import ANSWERED, Counters, Trial
from levee_lab.bench.results import Result, WrongOutcomeError, at_least, at_most
from levee_lab.network import Network

COUNT = 50
ROUNDS = 2
# Each trial is run once more, to warm up.
FED = COUNT * (ROUNDS + 1)


@pytest.fixture(scope="module")
def floor() -> Iterator[Subject]:
    with Network() as network:
        yield Subject(peers.floor_program(), network.switch, ifindex=0)


def syns(layout: str = "Linux") -> Bytes:
    return frames.syns(addresses.senders(COUNT), 80, layout)


def trial(given: Bytes, subject: Subject, counters: Counters | None = None) -> Trial:
    return Trial("SYN", Feeder(given, subject), ANSWERED, counters, COUNT)


def counting(**growth: int) -> Counters:
    return iter([{}, growth]).__next__


def test_answered_and_counted_syns_are_timed(floor: Subject) -> None:
    (samples,) = harness.costs([trial(syns(), floor, counting(challenged=FED))], ROUNDS)
    assert len(samples) == ROUNDS


def test_every_frame_is_fed_afresh(floor: Subject) -> None:
    assert harness.fits(ANSWERED, syns(), Feeder(syns(), floor).outputs())


def test_a_wrong_verdict_is_rejected(floor: Subject) -> None:
    with pytest.raises(WrongOutcomeError, match="PASS, not TX"):
        harness.costs([trial(syns("Apple"), floor)], ROUNDS)


def test_a_wrong_frame_is_rejected(floor: Subject) -> None:
    # The floor takes every SYN to be 74 bytes long, so its checksum leaves this data out.
    clients = addresses.senders(COUNT)
    layout = frames.SYN_LAYOUTS["Linux"]
    with_data = frames.Segments(clients, 80, frames.SYN, layout, clients.seqs, payload=b"data")
    with pytest.raises(WrongOutcomeError, match="a wrong frame"):
        harness.costs([trial(with_data.frames(), floor)], ROUNDS)


@pytest.mark.parametrize("growth", [{"challenged": FED - 1, "blocked": 1}, {"challenged": FED + 1}])
def test_counters_that_disagree_are_rejected(floor: Subject, growth: dict[str, int]) -> None:
    with pytest.raises(WrongOutcomeError, match=f"{FED} frames should count as challenged"):
        harness.costs([trial(syns(), floor, counting(**growth))], ROUNDS)


@pytest.mark.parametrize("layout", frames.SYN_LAYOUTS)
@pytest.mark.parametrize("tags", [0, 1, 2])
@pytest.mark.parametrize("version", [4, 6])
def test_scapy_agrees_with_the_frames(layout: str, tags: int, version: int) -> None:
    clients = addresses.senders(5) if version == 4 else Clients.at(addresses.ipv6_addresses(5))
    built = frames.syns(clients, 80, layout, tags)
    assert np.array_equal(Parsed(built).seq, clients.seqs)
    for row, seq in zip(built, clients.seqs, strict=True):
        packet = Ether(row.tobytes())
        assert (packet[TCP].seq, packet[TCP].options[0]) == (seq, ("MSS", 1460))
        packet[TCP].chksum = None
        if IPv6 not in packet:
            packet[IP].chksum = None
        assert bytes(packet) == row.tobytes()


def test_the_median_decides_whether_a_target_is_met() -> None:
    result = Result("work", [1.0, 2.0, 9.0], "floors", at_most(2))
    assert result.status == "met"
    assert replace(result, goal=at_least(3)).status == "missed"
