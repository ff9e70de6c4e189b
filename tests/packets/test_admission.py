"""The meter on new connections and the measuring of responses, on both switches."""

from collections import Counter
from contextlib import contextmanager
from ipaddress import ip_address

import pytest

from packets import wire
from packets.case import new_place
from packets.frames import INSIDE, OUTSIDE, M
from packets.splices import carries, challenged, connect, syn_of
from packets.wire import ACK, FIN, RST, SYN

SEAT = 3
INTERVAL_MS = 10
FIRST = 2**32 - 3000  # The server's numbers wrap within a response.


class Site:
    """A service with `admission` over two servers; the clock stands still unless it is set."""

    def __init__(self, switch, dress, **choices):
        self.switch, self.place = switch, new_place(dress)
        switch.begin(self.place.start)
        switch.set_limits(budget=32)
        prefix = f"{self.place.server}/{16 if self.place.is_ipv4 else 64}"
        self.service = switch.protect(prefix, **{"mode": "auto"} | choices)
        switch.insert("defences", (self.service,), "defend", 0, 1, 0)
        switch.insert("admissions", (self.service, 0, 0), "police", 1, 0, 0, 0, 0)
        self._counted = Counter(switch.counts(self.service))

    def at(self, milliseconds):
        self.switch.set_time(self.place.start + milliseconds)

    def limit(self, tokens, server=None, room=2, until=5000):
        """The meter gains no token in a test's time. Without a server, it covers all."""
        self.switch.set_meter("admission_rates", self.service * 16 + SEAT, 0, tokens)
        interval = INTERVAL_MS << 16
        row = 1, self.place.start + until, SEAT, interval, room * interval
        for key in [(0, 1), (1 << 31, 1)] if server is None else [(server, 32)]:
            self.switch.insert("admissions", (self.service, *key), "police", *row)

    def syn(self, source=0, port=40000):
        return syn_of(self.place, source, port)

    def passes(self, segment, port=OUTSIDE):
        frame = segment.frame()
        return self.switch.exchange(port, frame) == {OUTSIDE + INSIDE - port: [frame]}

    def direct(self, syn):
        """The client's ACK of a handshake that went through untouched."""
        syn_ack = syn.answer(SYN | ACK, seq=FIRST, options=syn.options.replace(M(1400), M(1460)))
        ack = syn_ack.answer()
        assert self.passes(syn)
        assert self.passes(syn_ack, INSIDE)
        assert self.passes(ack)
        return ack

    def say(self, last, at, size=0, flags=ACK):
        """The other end's answer to `last`, sent at that time."""
        self.at(at)
        segment = last.answer(flags, payload=bytes(size))
        assert self.passes(segment, INSIDE if segment.ports[0] == 80 else OUTSIDE)
        return segment

    @contextmanager
    def reports(self, digest):
        """BMv2 sends one digest a packet, and that of an unknown station would win."""
        vlan = 10 if self.place.tags else 0
        self.switch.insert("sources", (vlan, int.from_bytes(wire.CLIENT_MAC), OUTSIDE), "known")
        with self.switch.digests(digest, self.service) as next_report:
            yield next_report

    def outcomes(self):
        return Counter(self.switch.counts(self.service)) - self._counted


@pytest.fixture(params=["ipv4", "ipv6-qinq"])
def site(switch, request):
    return Site(switch, request.param)


@pytest.fixture
def ipv4(switch):
    return Site(switch, "ipv4")


def admitted(site, sources):
    return [connect(site.switch, site.syn(*source)) is not None for source in sources]


def test_a_valid_ack_takes_a_token_or_is_reset(site):
    site.limit(tokens=3)
    assert admitted(site, [(n,) for n in range(5)]) == [True] * 3 + [False] * 2
    assert site.outcomes() == {"challenged": 5, "opened": 3, "joined": 3, "refused": 2}


def test_forged_syns_and_acks_take_no_token(ipv4):
    ipv4.limit(tokens=1)
    for source in range(1, 9):
        splice = challenged(ipv4.switch, ipv4.syn(source))
        ipv4.switch.exchange(OUTSIDE, splice.but(cookie=splice.cookie ^ 256).ack().frame())
    assert admitted(ipv4, [(20,), (21,)]) == [True, False]


@pytest.mark.parametrize("strategy", ["auth_cookie", "auth_full", "auth_wrong", "auth_ttl"])
def test_neither_strategy_nor_whitelist_gets_round_the_meter(switch, strategy):
    site = Site(switch, "ipv4", mode="always", strategy=strategy)
    client = int(ip_address(site.place.client))
    switch.insert("whitelist", (site.service, 0, client, 0, 0), "admit")
    assert site.passes(site.syn(port=1))
    site.limit(tokens=2)
    assert admitted(site, [(0, 2), (1, 2), (0, 3), (2, 2)]) == [True, True, False, False]


def test_what_follows_a_refusal_is_reset_too_though_tokens_are_back(site):
    site.limit(tokens=1)
    assert admitted(site, [(1,)]) == [True]
    splice = challenged(site.switch, site.syn())
    ack = splice.ack()
    for at, segment in enumerate([ack, ack, ack.but(payload=b"GET /"), ack.but(seq=ack.seq - 1)]):
        site.at(2000 * at)  # The last comes after the limit has lapsed.
        result = site.switch.exchange(OUTSIDE, segment.frame())
        assert list(result) == [OUTSIDE]
        assert [(r.flags, r.seq) for r in map(wire.read, result[OUTSIDE])] == [(RST, ack.ack)]
        site.switch.set_meter("admission_rates", site.service * 16 + SEAT, 0, 9)
    assert site.outcomes()["refused"] == 4


def test_a_repeated_ack_of_an_admitted_client_needs_no_second_token(ipv4):
    ipv4.limit(tokens=1)
    splice = challenged(ipv4.switch, ipv4.syn())
    for _ in range(2):
        assert INSIDE in ipv4.switch.exchange(OUTSIDE, splice.ack().frame())
    ipv4.switch.exchange(INSIDE, splice.syn_ack().frame())
    assert carries(ipv4.switch, splice)


def test_established_connections_are_untouched(site):
    direct = site.direct(site.syn(1))
    site.limit(tokens=1)
    spliced = connect(site.switch, site.syn(2))
    assert admitted(site, [(3,)]) == [False]
    site.switch.set_limits(budget=0)
    older_than_levee = site.syn(4).but(flags=ACK, ack=7, options=b"", payload=b"hello")
    assert site.passes(direct.but(payload=b"more"))
    assert site.passes(older_than_levee)
    assert carries(site.switch, spliced)


def test_a_greedy_client_leaves_the_tokens_to_others(site):
    site.limit(tokens=10)
    assert sum(admitted(site, [(0, port) for port in range(1, 16)])) == 6
    assert admitted(site, [(n,) for n in range(1, 6)]) == [True] * 4 + [False]


def test_a_busy_nat_gets_the_whole_rate_while_there_is_room(ipv4):
    ipv4.limit(tokens=100)
    for port in range(1, 21):
        ipv4.at(port * INTERVAL_MS)
        assert admitted(ipv4, [(0, port)]) == [True]


def test_a_busy_nat_keeps_its_share_when_there_is_none(ipv4):
    ipv4.limit(tokens=100, room=0)
    assert sum(admitted(ipv4, [(0, port) for port in range(1, 9)])) == 6
    ipv4.at(32 * INTERVAL_MS)
    assert admitted(ipv4, [(0, 10), (0, 11)]) == [True, False]


def test_an_allowed_source_is_never_refused(ipv4):
    ipv4.switch.add_prefix("allowed", ipv4.place.client)
    ipv4.limit(tokens=1)
    assert admitted(ipv4, [(1,), (0,), (2,)]) == [True, True, False]


def test_a_limit_lapses_by_the_clock(ipv4):
    ipv4.limit(tokens=1, until=5000)
    ipv4.at(4999)
    assert admitted(ipv4, [(1,), (2,)]) == [True, False]
    ipv4.at(5000)
    ipv4.direct(ipv4.syn(3))


def test_an_observed_service_is_never_limited(switch):
    site = Site(switch, "ipv4", mode="observe")
    site.limit(tokens=1)
    for source in range(3):
        site.direct(site.syn(source))


def test_nothing_is_limited_where_replies_bypass_the_switch(ipv4):
    syn = ipv4.syn()
    assert ipv4.passes(syn)
    assert ipv4.passes(syn.answer(SYN | ACK, seq=FIRST).answer())
    ipv4.limit(tokens=1)
    for source in range(1, 4):
        syn = ipv4.syn(source)
        assert ipv4.passes(syn)
        assert ipv4.passes(syn.answer(SYN | ACK, seq=FIRST).answer())


def test_refused_handshakes_are_no_syn_flood(ipv4):
    ipv4.limit(tokens=1)
    assert sum(admitted(ipv4, [(n,) for n in range(70)])) == 1
    assert "flood_seen" not in ipv4.switch.counts(ipv4.service, "events")


def test_only_the_hot_spot_of_a_prefix_is_limited(site):
    with site.reports("arrival_t") as arrival:
        site.direct(site.syn())
        _, server, _, count, refused, is_ipv6, high, low = arrival()
    address = ip_address(site.place.server)
    assert (count, refused, is_ipv6, high << 64 | low) == (1, 0, address.version == 6, int(address))
    site.limit(tokens=1, server=server)
    assert admitted(site, [(1,), (2,)]) == [True, False]
    site.direct(site.syn(3).but(target=ip_address(int(address) ^ 1 << 14).packed))


def test_a_sample_stands_for_the_ended_handshakes_since_the_last(ipv4):
    with ipv4.reports("arrival_t") as arrival:
        for source in range(4):
            ipv4.direct(ipv4.syn(source))
            assert ipv4.passes(ipv4.syn(source, port=9))
        ipv4.at(1)
        ipv4.limit(tokens=1)
        assert admitted(ipv4, [(10,), (11,)]) == [True, False]
        assert [arrival()[3:5] for _ in range(3)] == [(1, 0), (4, 0), (1, 1)]


def test_a_response_is_timed_from_its_request_to_its_acknowledgement(site):
    with site.reports("response_t") as response:
        ack = site.direct(site.syn())
        site.at(100)
        request = ack.but(payload=b"GET /")
        assert site.passes(request)
        got = site.say(site.say(request, 120, size=5000), 130)
        got = site.say(site.say(got, 131, size=4000), 140)
        assert response()[3:] == (9000, 40, 0, 1, 1)

        # Neither the idle time before the next request nor that before the end counts.
        site.at(20_000)
        request = got.but(payload=b"GET /more")
        assert site.passes(request)
        got = site.say(site.say(request, 20_010, size=300), 20_015)
        assert response()[3:] == (9300, 55, 0, 1, 0)
        site.at(20_020)
        request = request.but(seq=request.end, ack=got.ack)
        assert site.passes(request)
        got = site.say(site.say(request, 20_030, size=100), 20_030)
        site.say(site.say(got, 80_030, size=24, flags=ACK | FIN), 80_030, flags=ACK | FIN)
        assert response()[3:] == (9400, 65, 60_000, 1, 0)


def test_the_window_slides_and_reports_come_to_an_end(ipv4):
    with ipv4.reports("response_t") as response:
        got = ipv4.direct(ipv4.syn())
        for step in range(1, 10):
            got = ipv4.say(ipv4.say(got, 500 * step, size=1000), 500 * step)
        gives_up = ipv4.direct(ipv4.syn(1)).but(payload=b"GET /")
        assert ipv4.passes(gives_up)
        assert ipv4.passes(gives_up.but(seq=gives_up.end, flags=ACK | FIN, payload=b""))
        reports = [response()[3:5] for _ in range(8)]
    assert reports == [(1000, 500), *[(2000, 1000)] * 6, (0, 0)]


def test_a_spliced_response_is_measured_and_an_ack_of_unsent_data_is_not(ipv4):
    ipv4.limit(tokens=1)
    with ipv4.reports("response_t") as response:
        splice = connect(ipv4.switch, ipv4.syn())
        ipv4.switch.exchange(OUTSIDE, splice.upload()[0])
        ipv4.switch.exchange(INSIDE, splice.download(payload=bytes(700))[0])
        ack = splice.ack()
        for at, gain, flags in ((5, 50_000, ACK), (30, 700, ACK | FIN)):
            ipv4.at(at)
            ipv4.switch.exchange(OUTSIDE, ack.but(ack=ack.ack + gain, flags=flags).frame())
        assert response()[3:] == (700, 30, 0, 1, 1)
