"""Feature extraction: the banks, the sketch of sources, and the credit that answers buy."""

import struct
from dataclasses import replace
from ipaddress import ip_address

import pytest
from finsy.proto import p4r
from scapy.layers.inet import ICMP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest

from levee.floods.channels import PATH_MTU_PORT
from levee.p4runtime.pipeline import MODIFY
from packets import dry_runs
from packets.case import new_place
from packets.cases_sanctions import FRAGMENT, SSH, STRANGER, ban, limit, source_key, udp, watch
from packets.frames import CLIENT_MAC, INSIDE, OUTSIDE, Other, TooBig, server
from packets.talks import DIRECT, SYN

WINDOW, LEAST = 1000, 3
LARGE = Other(lambda place: place.network(True) / UDP(sport=4000, dport=9) / bytes(1200))
SCP = Other(lambda place: SSH.build(place) / bytes(1400))
ANSWER = Other(lambda place: place.network(False) / UDP(sport=9, dport=4000) / b"ok", False)
PING = Other(lambda p: p.network(True) / (ICMP() if p.is_ipv4 else ICMPv6EchoRequest()))
PONG = Other(lambda p: p.network(False) / (ICMP(type=0) if p.is_ipv4 else ICMPv6EchoReply()), False)


def ssh_reply(flags):
    return Other(lambda p: p.network(False) / TCP(sport=22, dport=40000, flags=flags), False)


class Watched:
    """A service with `floods`."""

    def __init__(self, switch, dress):
        self.switch, self.place = switch, new_place(dress)
        switch.begin(self.place.start)
        self.service = switch.protect(self.place.server, mode="auto")
        self.impose(watch)
        switch.insert("tally_windows", (self.service,), "set_window", WINDOW, LEAST, 1)
        self._before = [self._bank(0), self._bank(1)]

    def swap(self, window, trust_answers=1):
        action = "set_window", (window, LEAST, trust_answers)
        self.switch.write(
            self.switch.schema.update(MODIFY, "tally_windows", (self.service,), action)
        )

    def impose(self, *sanctions):
        for sanction in sanctions:
            sanction(self.switch, self.place, self.service)

    def send(self, item, times=1, place=None):
        """Returns how many passed."""
        port, frame = OUTSIDE if item.from_client else INSIDE, item.frame(place or self.place)
        return sum(bool(self.switch.exchange(port, frame)) for _ in range(times))

    def neighbour(self):
        step = 1 if self.place.is_ipv4 else 1 << 80
        return replace(self.place, client=str(ip_address(self.place.client) + step))

    def counts(self, bank=0, unit="packet_count"):
        now, before = self._bank(bank), self._before[bank]
        counts = {cell: getattr(now[cell], unit) - getattr(before[cell], unit) for cell in now}
        return {cell: n for cell, n in counts.items() if n and not cell.startswith("suspect")}

    def _bank(self, bank):
        counter, enums = self.switch.schema.counters["tallies"], self.switch.enums
        first = (2 * self.service + bank) * counter.size // 512
        cells = {
            f"{channel} {standing}": {"index": first + 4 * high + low}
            for channel, high in enums["Channel"].items()
            for standing, low in enums["Standing"].items()
        }
        wanted = [
            {"counter_entry": {"counter_id": counter.preamble.id, "index": index}}
            for index in cells.values()
        ]
        replies = self.switch._stub.Read(p4r.ReadRequest(device_id=1, entities=wanted))
        found = [entity.counter_entry.data for reply in replies for entity in reply.entities]
        return dict(zip(cells, found, strict=True))


@pytest.fixture(params=["ipv4", "ipv6-qinq"])
def watched(switch, request):
    return Watched(switch, request.param)


def test_each_kind_of_traffic_has_its_channel(watched):
    too_big = TooBig(server("A", 1, 2))
    for item in (udp(4000), udp(700), udp(123), PING, too_big, FRAGMENT, STRANGER, SYN, SSH):
        assert watched.send(item) == 1
    once = ("udp", "ntp", "icmp", "path_mtu", "fragment", "tcp", "tcp_knock")
    twice = {"udp again": 1, "tcp_knock again": 1}
    assert watched.counts() == {f"{channel} first": 1 for channel in once} | twice


def test_a_closed_bank_stands_still(watched):
    watched.send(udp(4000), 2)
    watched.swap(WINDOW + 1)
    watched.send(LARGE)
    assert watched.counts(0) == {"udp first": 1, "udp again": 1}
    assert watched.counts(1, "byte_count") == {"udp first": len(LARGE.frame(watched.place))}


def test_a_heavy_source_reports_the_last_window_once(watched):
    light, size = watched.neighbour(), len(LARGE.frame(watched.place))
    who = watched.service, watched.switch.enums["Channel"]["udp"], *source_key(watched.place)
    # BMv2 sends one digest for a packet, and that of an unknown station would win.
    station = 10 if watched.place.tags else 0, int(CLIENT_MAC.replace(":", ""), 16), OUTSIDE
    watched.switch.insert("sources", station, "known")
    with watched.switch.digests("talker_t", watched.service) as next_report:
        for window, packets in ((WINDOW, 5), (WINDOW + 1, LEAST), (WINDOW + 2, 1)):
            watched.swap(window)
            watched.send(LARGE, LEAST - 1, light)
            watched.send(LARGE, packets)
        assert next_report() == (*who, WINDOW, 5, 5 * size)
        assert next_report() == (*who, WINDOW + 1, LEAST, LEAST * size)


def test_an_answer_buys_its_receiver_a_way_past_the_limit(watched):
    watched.impose(limit("udp", 1, port=0))
    assert watched.send(udp(4000), 2) == 1
    watched.send(ANSWER)
    assert watched.send(udp(4000), place=watched.neighbour()) == 0
    assert watched.send(udp(4000), 5) == 4
    watched.send(ANSWER)
    assert watched.send(LARGE, 10) == 10
    watched.switch.set_time(watched.place.start + 6000)
    watched.send(LARGE)
    expected = {"udp first": 2, "udp again": 3, "udp spared": 14, "udp_answer first": 2}
    assert watched.counts() == expected


@pytest.mark.parametrize(
    ("answer", "bulk", "channel", "bought"),
    [(ANSWER, LARGE, "udp", 256), (ssh_reply("A"), SCP, "tcp_knock", 1024)],
)
def test_one_answer_covers_a_long_run_of_bulk_data(xdp, answer, bulk, channel, bought):
    watched = Watched(xdp, "ipv4")
    watched.send(answer)
    # The length in the IP header is what counts, and a dry run has no room for more.
    frame = bulk.frame(watched.place)[: dry_runs.ROOM]
    dry_runs.run(xdp, OUTSIDE, dry_runs.batch([frame] * (bought + 1)))
    assert watched.counts().items() >= {f"{channel} spared": bought, f"{channel} first": 1}.items()


def test_answers_buy_nothing_where_they_are_not_trusted(watched):
    watched.swap(WINDOW, trust_answers=0)
    watched.send(ANSWER)
    watched.send(LARGE)
    assert "udp spared" not in watched.counts()


def test_what_any_packet_draws_is_no_answer(watched):
    for item in (PONG, ssh_reply("R"), ssh_reply("SA"), PING, udp(4000), SSH):
        watched.send(item)
    assert [cell for cell in watched.counts() if "spared" in cell] == ["tcp_answer spared"]
    for item in (ssh_reply("A"), SSH, udp(4000)):
        watched.send(item)
    assert watched.counts().items() >= {"tcp_knock spared": 1, "udp again": 1}.items()


def test_known_flows_and_allowed_sources_are_spared(watched):
    for step in DIRECT:
        watched.send(step.send)
    watched.send(DIRECT[-1].send, 6)
    watched.switch.add_prefix("allowed", watched.place.client)
    watched.send(PING)
    outside = {cell: n for cell, n in watched.counts().items() if "answer" not in cell}
    assert outside == {"tcp_knock first": 1, "tcp spared": 7, "icmp spared": 1}


@pytest.mark.parametrize("sanction", [ban, limit("udp", 1)])
def test_a_source_under_a_sanction_leaves_the_sketch(watched, sanction):
    watched.impose(sanction)
    watched.send(udp(4000), 3)
    assert watched.counts() == {"udp restrained": 3}


def test_no_low_port_escapes_the_shared_limit(watched):
    watched.impose(limit("udp", 1, port=0))
    assert [watched.send(udp(port)) for port in (4000, 700, 701, 123)] == [1, 0, 0, 1]


def test_path_mtu_messages_have_a_limit_of_their_own(watched):
    too_big = TooBig(server("A", 1, 2))
    watched.impose(limit("icmp", 1, port=0))
    assert (watched.send(PING, 2), watched.send(too_big, 2)) == (1, 2)
    key = watched.service, watched.switch.enums["Kind"]["icmp"], PATH_MTU_PORT
    watched.switch.insert("service_limits", key, "limit_service", watched.place.start + 1000, 0)
    assert watched.send(too_big) == 0


@pytest.mark.alone
def test_two_cpus_count_exactly_and_forged_sources_accuse_nobody(xdp):
    watched, heavy, forged = Watched(xdp, "ipv4"), 20, 20_000
    template, first = udp(4000).frame(watched.place), int(ip_address("198.18.0.0"))

    def frames(numbers):
        return [template[:26] + struct.pack(">I", first + n) + template[30:] for n in numbers]

    def mixed(start):
        return frames(n // 10 % heavy if n % 10 == 0 else start + n for n in range(forged))

    with xdp.digests("talker_t") as next_report:
        results = dry_runs.race(xdp, (OUTSIDE, mixed(heavy)), (OUTSIDE, mixed(heavy + forged)))
        watched.swap(WINDOW + 1)
        # The heavy sources come last, so a report on any other would be among the first.
        dry_runs.run(xdp, OUTSIDE, dry_runs.batch(frames(range(2 * forged + heavy))[::-1]))
        reports = {r[3] - first: r[5] for r in (next_report() for _ in range(heavy))}
    assert all((runs["verdict"] == dry_runs.ONWARD).all() for runs in results)
    assert sum(watched.counts().values()) == 2 * forged
    sent = 2 * forged // 10 // heavy
    assert reports.keys() == set(range(heavy))
    assert all(sent / 3 < packets <= sent for packets in reports.values())
