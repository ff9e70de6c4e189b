"""A million seeded, mutated frames against an engaged service."""

from dataclasses import replace
from ipaddress import ip_address, ip_network

import numpy as np
import pytest

from packets import dry_runs, wire
from packets.conversations import icmp_error
from packets.dry_runs import BACK, DROP, ONWARD, ROOM
from packets.frames import INSIDE, OUTSIDE, E, M, N, Place, S, T, W
from packets.reference import EPOCH
from packets.splices import challenged, connect, syn_of
from packets.wire import ACK, FIN, RST, SYN

MUTANTS = 1_000_000
SERVICE = 7
BUCKETS = 16
IN_A_ROW = 200
IPV4 = Place("198.18.0.1", "198.19.250.1", start=1000 * EPOCH)
IPV6 = Place("2001:db8:c::1", "2001:db8:7::1", start=1000 * EPOCH)
PLACES = (IPV4, IPV6, replace(IPV4, tags=2), replace(IPV6, tags=1), replace(IPV4, tags=7))
LAB = (ip_network("198.18.0.0/15"), ip_network("2001:db8::/32"))

# Lengths, kinds, flags and protocol numbers at which the parser turns.
_TELLING = np.frombuffer(
    bytes.fromhex("0001020304050608 0a1012202b2c3a3c 45464f50608186f0ff"), "u1"
)


def prepare(switch, place):
    """Engages a service with a flow in each phase. Gives the frames to mutate, and proven SYNs."""
    switch.begin(place.start)
    switch.set_limits(budget=2000, bucket_mask=BUCKETS - 1)
    switch.add_prefix("servers", place.server, "member", 1)
    always, cookie = switch.enums["Mode"]["always"], switch.enums["Strategy"]["cookie"]
    switch.insert("services", (1, 80), "protect", SERVICE, always, cookie, 0, 0)
    syn, called = syn_of(place), syn_of(place, 4).answer(SYN, options=M(1460))
    spliced = connect(switch, syn_of(place, 1))
    opening, answered = (challenged(switch, syn_of(place, source)) for source in (2, 3))
    switch.exchange(OUTSIDE, opening.ack().frame())
    switch.exchange(INSIDE, called.frame())

    with_sack = spliced.ack().but(options=T(112, spliced.stamp) + b"\5\x1a" + bytes(range(24)))
    outside = [
        syn.but(options=M(1460) + S + T(1, 0) + N + W(7)),
        syn.but(options=N * 12 + M(1300) + b"\x1e\4\1\1" + W(2) + N + N + S + E, payload=b"fast"),
        syn.but(options=b""),
        syn.but(extras=N * 12),
        syn.but(extras=N * 4, fragmented=True, payload=bytes(8)),
        syn.but(flags=SYN | FIN, ports=(40000, 81)),
        syn.but(flags=ACK, payload=b"stranger"),
        answered.ack(),
        opening.ack(),
        with_sack.but(payload=b"data"),
        spliced.ack().but(extras=N * 8),
        called.answer(SYN | ACK, options=M(1460) + N + W(3)),
    ]
    inside = [opening.syn_ack(), answered.syn_ack(), answered.syn.answer(RST | ACK)]
    download = spliced.download()[0]
    originals = [(OUTSIDE, icmp_error(spliced.syn, wire.read(download)))]
    originals += [(OUTSIDE, each.frame()) for each in outside]
    originals += [(INSIDE, frame) for frame in (download, *(each.frame() for each in inside))]
    return originals, {name_of(each.syn) for each in (spliced, opening, answered)}


def name_of(syn):
    return syn.source, syn.ports, syn.seq


def mutants(random, frame, count):
    runs = dry_runs.batch([frame]).repeat(count)
    data, rows, size = runs["in"], np.arange(count), len(frame)
    tcp = wire.locate(frame)[1] or 14
    # Half are changed only within the segment and get a right checksum, to go past its check.
    is_mended = rows % 2 == 0
    for share in (1, 0.6, 0.3, 0.1):
        chosen = rows[random.random(count) < share]
        at = random.integers(np.where(is_mended[chosen], tcp, 6), size)
        ways = (
            data[chosen, at] ^ 1 << random.integers(8, size=len(at)),
            random.choice(_TELLING, len(at)),
            random.integers(256, size=len(at)),
        )
        data[chosen, at] = np.choose(random.integers(3, size=len(at)), ways)

    def total(rows):
        return np.ascontiguousarray(rows[:, tcp:]).view(">u2").sum(axis=1, dtype=np.int64)

    data[is_mended, tcp + 16 : tcp + 18] = 0
    mended = (total(dry_runs.batch([frame])["in"]) - total(data[is_mended])) % 0xFFFF
    data[is_mended, tcp + 16 : tcp + 18] = mended.astype(">u2").view("u1").reshape(-1, 2)

    # Some lose or repeat a few bytes, which shifts all that follows, and some change length.
    shifted, columns = rows[1::8], np.arange(ROOM)
    starts = random.integers(12, size, (len(shifted), 1))
    steps = random.choice([-8, -4, -1, 1, 4, 8], (len(shifted), 1))
    sources = np.minimum(columns + (columns >= starts) * steps, ROOM - 1)
    data[shifted] = np.take_along_axis(data[shifted], sources, axis=1)
    runs["size"][3::8] = random.integers(14, size + 20, len(rows[3::8]))
    return runs


def saved_flows(xdp):
    """Mutants soon end the flows that they aim at. This gives a function that puts them back."""
    sizes, saved = xdp.schema.registers, []
    for name, register in xdp.program.registers.items():
        ways = [range(at, at + BUCKETS) for at in range(0, sizes[name], sizes["flow_tags"])]
        whole = [range(sizes[name])] if name in ("profiles", "flows_begun") else []
        for rows in ways if name.startswith("flow_") else whole:
            saved.append((register, rows, 0))
            cells = zip(rows, register.read(rows), strict=True)
            saved += [(register, range(row, row + 1), value) for row, value in cells if value]

    def restore():
        for register, rows, value in saved:
            register.write(rows, value)

    return restore


def syns_for(server, frames):
    for frame in frames:
        _, at, source, target = wire.locate(frame)
        if at and target == server and frame[at + 13] & (SYN | ACK) == SYN:
            ports = int.from_bytes(frame[at : at + 2]), int.from_bytes(frame[at + 2 : at + 4])
            if ports[1] == 80:
                yield frame, (source, ports, int.from_bytes(frame[at + 4 : at + 8]))


@pytest.mark.parametrize("place", PLACES, ids=lambda place: f"{place.server}-{place.tags}-tags")
def test_no_mutant_aborts_goes_uncounted_or_gets_a_syn_through(xdp, place):
    random, numbers = np.random.default_rng(PLACES.index(place)), xdp.enums["Outcome"]
    reached = set()
    with xdp.afresh():
        originals, proven = prepare(xdp, place)
        restore = saved_flows(xdp)
        for port, original in originals:
            count = -(-MUTANTS // (len(PLACES) * len(originals)))
            before = xdp.outcome_totals((0, SERVICE))
            runs = mutants(random, original, count)
            for start in range(0, count, IN_A_ROW):
                restore()
                dry_runs.run(xdp, port, runs[start : start + IN_A_ROW])
            counted = xdp.outcome_totals((0, SERVICE)) - before
            reached |= set(counted)

            assert set(np.unique(runs["verdict"])) <= {DROP, BACK, ONWARD}
            assert counted.total() == count
            drops = sum(n for name, n in counted.items() if numbers[name] >= numbers["blocked"])
            assert (runs["verdict"] == DROP).sum() == drops
            if port == OUTSIDE:
                passed = dry_runs.outputs(runs[runs["verdict"] == ONWARD])
                for frame, name in syns_for(wire.packed(place.server), passed):
                    assert name in proven, frame.hex()
    assert reached >= {"challenged", "opened", "joined", "spliced", "malformed", "bad_checksum"}


def may_be_sent(frame):
    """It is long enough for the kernel to carry, and has only the lab's addresses."""
    addresses = filter(None, wire.locate(frame)[2:])
    return len(frame) >= 34 and all(
        any(ip_address(address) in network for network in LAB) for address in addresses
    )


@pytest.mark.bmv2
def test_a_sample_gives_the_same_result_on_bmv2(xdp, bmv2):
    random = np.random.default_rng(0)
    with xdp.afresh(), bmv2.afresh():
        for place in PLACES[1:3]:
            originals, _ = prepare(xdp, place)
            prepare(bmv2, place)
            before = xdp.tally((0, SERVICE)), bmv2.tally((0, SERVICE))
            for port, original in originals:
                for frame in filter(may_be_sent, dry_runs.inputs(mutants(random, original, 60))):
                    assert xdp.exchange(port, frame) == bmv2.exchange(port, frame), frame.hex()
            assert xdp.tally((0, SERVICE)) - before[0] == bmv2.tally((0, SERVICE)) - before[1]
