"""What a packet case is made of, and how it runs."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from ipaddress import ip_address

from scapy.layers.l2 import Ether

from packets.frames import INSIDE, OUTSIDE, Place
from packets.reference import EPOCH

DRESSES = {"ipv4": (4, 0), "ipv6": (6, 0), "ipv4-vlan": (4, 1), "ipv6-qinq": (6, 2)}
SAME = object()

# Far enough apart for all state of the case before to have lapsed.
_STARTS = itertools.count(EPOCH * 50_000_000, EPOCH * 10_000)
_HOSTS = itertools.count(1)


@dataclass(frozen=True)
class Step:
    """`at` moves the clock, in milliseconds from the start of the case."""

    send: object
    expect: object
    counter: str
    at: int | None = None
    times: int = 1

    @property
    def expected(self):
        if self.expect is SAME:
            return [self.send]
        return self.expect if isinstance(self.expect, list) else [*filter(None, [self.expect])]


@dataclass
class Case:
    name: str
    steps: list
    service: dict = field(default_factory=dict)
    budget: int = 0
    only: int | None = None  # an IP version
    events: dict | None = None


def case(name, *steps, budget=0, only=None, events=None, **service):
    """A step may also be a function of the switch, the place and the service's number."""
    return Case(name, list(steps), service, budget, only, events)


def new_place(dress):
    version, tags = DRESSES[dress]
    number = next(_HOSTS)
    first = ("198.18.0.1", "198.19.0.0") if version == 4 else ("2001:db8:c::1", "2001:db8:5::")
    client = ip_address(first[0]) + (number % 256 << 8 if version == 4 else number << 64)
    return Place(str(client), str(ip_address(first[1]) + number), tags, start=next(_STARTS))


def _port(item):
    return OUTSIDE if item.from_client else INSIDE


def _shown(by_port):
    return {port: [Ether(each).command() for each in frames] for port, frames in by_port.items()}


def _outcomes(switch, service):
    # Service 0 also counts the markers, as forwarded.
    unprotected = Counter(switch.counts(0))
    del unprotected["forwarded"]
    return unprotected + Counter(switch.counts(service))


def run(switch, chosen, dress):
    place = new_place(dress)
    with switch.batched():
        switch.begin(place.start)
        switch.set_limits(chosen.budget)
        service = switch.protect(place.server, **chosen.service)
    events_before = None if chosen.events is None else Counter(switch.counts(service, "events"))
    counted = _outcomes(switch, service)
    last = max(number for number, step in enumerate(chosen.steps, 1) if not callable(step))

    for number, step in enumerate(chosen.steps, 1):
        if callable(step):
            step(switch, place, service)
            continue
        if step.at is not None:
            switch.set_time(place.start + step.at)
        wanted = {}
        for item in step.expected:
            wanted.setdefault(OUTSIDE + INSIDE - _port(item), []).append(item.frame(place))
        wanted = {port: sorted(frames) for port, frames in wanted.items()}
        sent = _port(step.send), step.send.frame(place)
        outputs = [switch.exchange_expecting(*sent, wanted) for _ in range(step.times - 1)]
        is_last = number == last
        outputs += [switch.exchange(*sent) if is_last else switch.exchange_expecting(*sent, wanted)]

        before, counted = counted, _outcomes(switch, service)
        expected_counts = {step.counter: step.times} if step.counter else {}
        assert counted - before == expected_counts, f"step {number}"
        for got in outputs:
            assert got == wanted, f"step {number}:\n{_shown(got)}\nis not\n{_shown(wanted)}"

    if chosen.events is not None:
        assert Counter(switch.counts(service, "events")) - events_before == chosen.events
