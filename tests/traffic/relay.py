"""Carries chosen connections across the taps by hand, and mishandles one packet of each."""

import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from threading import Event

from scapy.layers.inet import TCP
from scapy.layers.l2 import Ether

from traffic.rig import Rig

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33
# Long enough for a retransmitted SYN to overtake the held one.
LONGEST_HOLD = 1.5


class Leg(StrEnum):
    FROM_CLIENT = "client > levee"
    TO_CLIENT = "client < levee"
    TO_SERVER = "levee > server"
    FROM_SERVER = "levee < server"


class Mishap(StrEnum):
    LOST = "lost"
    DOUBLED = "doubled"
    OVERTAKEN = "overtaken"  # by the next packet on its leg
    REPLAYED = "replayed"  # delivered, and again once data has flowed


@dataclass(frozen=True)
class Victim:
    """The packet on `leg` that `matches` after `skip` others did."""

    leg: Leg
    matches: Callable[[TCP], bool]
    skip: int = 0


@dataclass
class Fault:
    victim: Victim
    mishap: Mishap
    trace: list[str] = field(default_factory=list)
    struck: bool = False
    _matched: int = 0
    _held: Callable[[], object] | None = None
    _held_since: float = 0.0

    def carry(self, leg: Leg, segment: TCP, deliver: Callable[[], object]) -> None:
        hit = False
        if leg is self.victim.leg and self.victim.matches(segment):
            hit = self._matched == self.victim.skip
            self._matched += 1
        self.trace.append(
            f"{time.monotonic() % 100:7.3f} {leg} {segment.flags!s:3} seq {segment.seq} "
            f"ack {segment.ack} win {segment.window} len {len(segment.payload)} "
            f"{segment.options} {self.mishap.upper() if hit else ''}"
        )
        if not hit:
            deliver()
            if leg is self.victim.leg and self.mishap is Mishap.OVERTAKEN:
                self.release()
            return
        self.struck = True
        for _ in range({Mishap.DOUBLED: 2, Mishap.REPLAYED: 1}.get(self.mishap, 0)):
            deliver()
        if self.mishap in (Mishap.OVERTAKEN, Mishap.REPLAYED):
            self._held, self._held_since = deliver, time.monotonic()

    def release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self.trace.append(f"{time.monotonic() % 100:7.3f} the held packet goes on")
            held()

    def release_if_overdue(self) -> None:
        if self.mishap is Mishap.OVERTAKEN and time.monotonic() > self._held_since + LONGEST_HOLD:
            self.release()


@contextmanager
def relaying(rig: Rig, faults: Mapping[int, Fault]) -> Iterator[None]:
    """`faults` is keyed by the client's port."""
    ports = ", ".join(map(str, faults))
    routes: dict[socket.socket, tuple[Leg, socket.socket]] = {}
    with ExitStack() as stack:
        for side, legs in (
            ("outside", (Leg.FROM_CLIENT, Leg.TO_CLIENT)),
            ("inside", (Leg.FROM_SERVER, Leg.TO_SERVER)),
        ):
            tap = rig.network.taps[side]
            ends = []
            for interface in tap.node.intfNames():
                # A packet socket sees a frame before this rule keeps it from the bridge.
                rule = f"tcp sport {{ {ports} }} drop; tcp dport {{ {ports} }} drop"
                rig.filter(tap, interface, rule)
                end = stack.enter_context(tap.socket(socket.AF_PACKET, socket.SOCK_RAW))
                end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 23)
                end.bind((interface, ETH_P_ALL))
                ends.append(end)
            routes |= {ends[0]: (legs[0], ends[1]), ends[1]: (legs[1], ends[0])}
        done = Event()
        relay = stack.enter_context(ThreadPoolExecutor(1)).submit(_relay, routes, faults, done)
        try:
            yield
        finally:
            done.set()
            relay.result()


def _relay(
    routes: Mapping[socket.socket, tuple[Leg, socket.socket]],
    faults: Mapping[int, Fault],
    done: Event,
) -> None:
    while not done.is_set():
        for end in select.select(list(routes), [], [], 0.02)[0]:
            frame, (_, _, kind, _, _) = end.recvfrom(65536)
            segment = Ether(frame).getlayer(TCP)
            if not isinstance(segment, TCP) or kind == socket.PACKET_OUTGOING:
                continue
            if fault := faults.get(segment.sport) or faults.get(segment.dport):
                leg, way_out = routes[end]
                fault.carry(leg, segment, partial(way_out.send, frame))
        for fault in faults.values():
            fault.release_if_overdue()
