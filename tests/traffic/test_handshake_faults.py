"""A connection recovers when any one packet of its opening or closing is mishandled."""

import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import pytest
from scapy.layers.inet import TCP

from levee_lab import plan
from traffic.echo import ask, echoing
from traffic.relay import Fault, Leg, Mishap, Victim, relaying
from traffic.rig import Rig, Service
from traffic.tcp import receive

FIRST_CLIENT_PORT = 20_000
GREETINGS = {"client-first": b"", "server-first": b"220 ready\r\n"}


def is_syn(segment: TCP) -> bool:
    return bool(segment.flags.S)


def is_bare_ack(segment: TCP) -> bool:
    return segment.flags == "A" and not segment.payload


VICTIMS = {
    "client-syn": Victim(Leg.FROM_CLIENT, is_syn),
    "client-syn-ack": Victim(Leg.TO_CLIENT, is_syn),
    "client-ack": Victim(Leg.FROM_CLIENT, is_bare_ack),
    "probe": Victim(Leg.TO_CLIENT, lambda s: is_bare_ack(s) and s.window == 0),
    "probe-answer": Victim(Leg.FROM_CLIENT, is_bare_ack, skip=1),
    "server-syn": Victim(Leg.TO_SERVER, is_syn),
    "server-syn-ack": Victim(Leg.FROM_SERVER, is_syn),
    "server-ack": Victim(Leg.TO_SERVER, is_bare_ack),
    "window-update": Victim(Leg.TO_CLIENT, lambda s: is_bare_ack(s) and s.window > 0),
    "request": Victim(Leg.FROM_CLIENT, lambda s: bool(s.payload)),
    "answer": Victim(Leg.FROM_SERVER, lambda s: bool(s.payload)),
    "client-fin": Victim(Leg.FROM_CLIENT, lambda s: bool(s.flags.F)),
    "server-fin": Victim(Leg.FROM_SERVER, lambda s: bool(s.flags.F)),
}
# Levee follows the handshakes that it leaves alone, too.
VICTIMS_IN_PEACE = ("client-syn", "client-syn-ack", "client-ack", "server-syn-ack")


@dataclass(frozen=True)
class Case:
    mode: str
    victim: str
    mishap: Mishap
    speaker: str
    timestamps: bool

    def __str__(self) -> str:
        stamps = "timestamps" if self.timestamps else "plain"
        return f"{self.mode}-{self.victim}-{self.mishap}-{self.speaker}-{stamps}"


# No SYN cookie survives the loss of the last ACK of a client that then waits in silence.
HOPELESS = ("always", "client-ack", Mishap.LOST, "server-first")
CASES = [
    Case(*case)
    for mode, victims in (("always", tuple(VICTIMS)), ("auto", VICTIMS_IN_PEACE))
    for case in product([mode], victims, Mishap, GREETINGS, (True, False))
    if case[:4] != HOPELESS
]
Results = dict[Case, tuple[Fault, Future[None]]]


def converse(service: Service, port: int, greeting: bytes, fault: Fault) -> None:
    client = service.client(port, plan.VISITORS[port % len(plan.VISITORS)])
    client.connect(service.address)
    assert receive(client, len(greeting)) == greeting
    ask(client, b"one")
    fault.release()
    ask(client, b"two")
    ask(client, b"three")
    client.shutdown(socket.SHUT_WR)
    assert client.recv(1) == b""


@pytest.fixture(scope="module")
def results(shared_rig: Rig) -> Results:
    """Most cases wait for a retransmission, so they run side by side."""
    rig = shared_rig
    ports = {case: FIRST_CLIENT_PORT + number for number, case in enumerate(CASES)}
    faults = {ports[case]: Fault(VICTIMS[case.victim], case.mishap) for case in CASES}
    found: Results = {}
    with rig.cleanup as stack:
        services = {
            (mode, speaker): rig.service(mode=mode)
            for mode, speaker in product(("always", "auto"), GREETINGS)
        }
        for (_, speaker), service in services.items():
            stack.enter_context(echoing(service, GREETINGS[speaker]))
        stack.enter_context(relaying(rig, faults))
        for timestamps in (True, False):
            rig.tune(rig.network.client, {"ipv4.tcp_timestamps": int(timestamps)})
            with ThreadPoolExecutor(len(CASES)) as pool:
                for case in (case for case in CASES if case.timestamps == timestamps):
                    port, service = ports[case], services[case.mode, case.speaker]
                    arguments = (service, port, GREETINGS[case.speaker], faults[port])
                    found[case] = (faults[port], pool.submit(converse, *arguments))
                    # Spaced out, so that the relay's own queue reorders nothing.
                    time.sleep(0.02)
    return found


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_connection_recovers(results: Results, case: Case) -> None:
    fault, conversation = results[case]
    print(*fault.trace, sep="\n")
    conversation.result()
    assert fault.struck, "the packet that this case mishandles was never sent"
