"""Real packets through `levee run`, on both switches. A low floor keeps them few."""

import json
import socket
import time
from contextlib import ExitStack, contextmanager, suppress
from select import select
from threading import Event, Thread

import pytest

from levee.lists import verdicts
from levee.state_dir import StateDir
from levee_lab import plan
from levee_lab.network import Network
from levee_lab.protection import Levee, Target
from levee_lab.waiting import wait_until

pytestmark = pytest.mark.alone

FLOOR, RATE, LONGEST_SECONDS = 100, 400, 30
OBSERVED, BLOCKING = "192.0.2.11", plan.SERVER.ipv6


def service(name, address, mode="auto", **floods):
    floods = {"floor": FLOOR, "source_floor": 40} | floods
    return {"name": name, "address": address, "ports": [80], "mode": mode, "floods": floods}


@pytest.fixture(params=[Target.XDP, pytest.param(Target.BMV2, marks=pytest.mark.bmv2)])
def site(request, tmp_path):
    services = [
        service("limiting", plan.SERVER.ipv4),
        service("blocking", BLOCKING, action="block"),
        service("observing", OBSERVED, mode="observe"),
    ]
    with Network() as network, Levee(network.switch, request.param, services, tmp_path) as levee:
        network.server.ip(f"address add {OBSERVED}/24 dev server-eth0")
        yield network, levee


class Stream:
    """UDP at RATE to a port of the server, which answers every `answer_each` packets, or none."""

    def __init__(self, sender, receiver, answer_each):
        self.sent = self.received = 0
        self._ends, self._answer_each = (sender, receiver), answer_each

    def flow(self, done):
        sender, receiver = self._ends
        began = time.monotonic()
        while not done.wait(0.01) and (elapsed := time.monotonic() - began) < LONGEST_SECONDS:
            for _ in range(min(50, int(elapsed * RATE) - self.sent)):
                sender.sendto(bytes(1200), receiver.getsockname())
                self.sent += 1
            self.drain()
        while select([receiver], [], [], 0.2)[0]:
            self.drain()

    def drain(self):
        with suppress(BlockingIOError):
            while True:
                _, peer = self._ends[1].recvfrom(1, socket.MSG_DONTWAIT)
                if self._answer_each and self.received % self._answer_each == 0:
                    self._ends[1].sendto(b"ack", peer)
                self.received += 1


@contextmanager
def streaming(host, server, address, answer_each=0):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with (
        host.socket(family, socket.SOCK_DGRAM) as sender,
        server.socket(family, socket.SOCK_DGRAM) as receiver,
    ):
        receiver.setsockopt(socket.SOL_SOCKET, 33, 1 << 23)  # SO_RCVBUFFORCE
        receiver.bind((address, 0))
        stream, done = Stream(sender, receiver, answer_each), Event()
        thread = Thread(target=stream.flow, args=(done,))
        thread.start()
        try:
            yield stream
        finally:
            done.set()
            thread.join()


def states(levee, address):
    actions = verdicts.why(StateDir(levee.state_dir), address)["automatic"]
    return {each["service"]: each["state"] for each in actions if each["prefix"]}


def share_passed(stream, packets=200):
    sent, received = stream.sent, stream.received
    wait_until(lambda: stream.sent > sent + packets, "more packets")
    return (stream.received - received) / (stream.sent - sent)


def upload(host, server, size):
    with server.socket() as listener, host.socket() as client:
        listener.bind((plan.SERVER.ipv4, 80))
        listener.listen()
        client.settimeout(10)
        client.connect(listener.getsockname())
        with listener.accept()[0] as served:
            for _ in range(size // 20_000):
                client.sendall(bytes(20_000))
                assert len(served.recv(20_000, socket.MSG_WAITALL)) == 20_000


def test_floods_are_met_as_each_service_chose_and_honest_traffic_is_not(site):
    network, levee = site
    attacker, server = network.attacker, network.server
    in_force = {"limiting": "enforced", "observing": "observed"}
    with ExitStack() as floods:
        with streaming(network.client, server, plan.SERVER.ipv4, answer_each=10) as quic:
            limited, banned, observed = (
                floods.enter_context(streaming(attacker, server, address))
                for address in (plan.SERVER.ipv4, BLOCKING, OBSERVED)
            )
            wait_until(lambda: states(levee, plan.ATTACKER.ipv4) == in_force, "the limit")
            wait_until(lambda: states(levee, plan.ATTACKER.ipv6), "the ban")
            upload(attacker, server, 200_000)
            assert 0 < share_passed(limited) < 0.25
            assert share_passed(banned, 100) == 0
            assert share_passed(observed) > 0.8
            assert levee.service("blocking")["defences"]["floods"]["blocked_sources"] == 1
            wait_until(lambda: quic.sent > 2 * RATE, "two seconds of the upload")
        assert quic.received == quic.sent
        assert not states(levee, plan.CLIENT.ipv4)

        answer = json.loads(levee.command("why", plan.ATTACKER.ipv6, "--json").stdout)
        assert (answer["verdict"], answer["prefix"]) == ("blocked", "2001:db8:a::/64")
        assert answer["automatic"][0]["evidence"]["source_pps"] == pytest.approx(RATE, rel=0.5)

        if levee.target is Target.BMV2:
            return  # The rest is the controller's alone.
        levee.kill()
        levee.start()
        assert levee.service("limiting")["defences"]["floods"]["limited_sources"] == 1
    wait_until(lambda: states(levee, plan.ATTACKER.ipv6) == {"blocking": "lifted"}, "the release")
    wait_until(lambda: states(levee, plan.ATTACKER.ipv4)["limiting"] == "lifted", "the release")
