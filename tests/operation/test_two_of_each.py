"""Two switches side by side between the router and the server, and two controllers for them."""

import signal
import sys
from contextlib import ExitStack, suppress

import pytest

from controller import puppet
from controller.bench import Bench, service
from levee.control_client import ask
from levee.errors import LeveeError
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee_bmv2.switch import Bmv2Switch
from levee_lab import plan
from levee_lab.network import INSIDE, OUTSIDE, ROUTER_TO_SERVER, Network
from levee_lab.protection import START_SECONDS, Target
from levee_lab.waiting import wait_until

ONE, TWO, THREE, BANNED, ALL_BY_SECOND = plan.VISITORS[:5]
SYNS_BY_FIRST = f"""
table ip split {{
    chain choose {{
        type filter hook prerouting priority 0
        ip saddr != {ALL_BY_SECOND} tcp flags == syn meta mark set 1
    }}
}}"""


class Controller(Bench):
    def ask(self, command, **arguments):
        return ask(StateDir(self.state), command, **arguments)

    def why(self, address):
        return verdicts.why(StateDir(self.state), address)

    def wait_for(self, condition, what):
        def is_met():
            assert self.process.poll() is None, self.log.read_text()
            with suppress(LeveeError):
                return condition(self.ask("status"))

        wait_until(is_met, what, START_SECONDS)

    def wait_until_protected(self):
        self.wait_for(lambda status: status["protected"], "protection")

    def wait_until_standing_by(self):
        def stands_by(status):
            said = ["stands by" in each for each in status["problems"]]
            return said == [True, True] and status["standing_by"]

        self.wait_for(stands_by, "it to stand by")


class Pair:
    """SYNs cross the first switch, and all else the second."""

    def __init__(self, network, target, folder, cleanup):
        self.network, self.target, self.folder, self.cleanup = network, target, folder, cleanup
        router, server, gateway = network.router, network.server, plan.SERVER_GATEWAY.ipv4
        router_end, outside = network.connect(router, network.switch)
        server_end, inside = network.connect(server, network.switch)
        router.nft(SYNS_BY_FIRST)
        router.ip(
            f"address add {gateway}/32 dev {router_end}",
            f"route add {plan.SERVER.ipv4} dev {router_end}",
            f"route add {plan.SERVER.ipv4} dev {ROUTER_TO_SERVER} table 1",
            "rule add fwmark 1 table 1",
        )
        self.way_back = f"route replace default via {gateway} dev {server_end} onlink"
        server.ip(self.way_back)
        self.addresses = [self._switch(OUTSIDE, INSIDE), self._switch(outside, inside)]

    def _switch(self, outside, inside):
        host, folder = self.network.switch, self.folder / outside
        if self.target is Target.BMV2:
            with host.entered():
                switch = Bmv2Switch({1: outside, 2: inside}, folder)
                return self.cleanup.enter_context(switch).address
        running = host.running(sys.executable, "-Pm", "levee_xdp", folder, outside, inside)
        return self.cleanup.enter_context(running).stdout.readline().strip()

    def controller(self, name):
        (folder := self.folder / name).mkdir()
        controller = Controller(self.network, self.target, folder, self.cleanup)
        switches = (
            f'[[switch]]\naddress = "{each}"\ntarget = "{self.target}"\noutside = 1\ninside = 2\n'
            for each in self.addresses
        )
        controller.config.write_text(
            f'state_dir = "state"\n{"".join(switches)}{service(floods=True)}'
        )
        self.cleanup.callback(lambda: print(name, controller.log.read_text()))
        return controller


@pytest.fixture(params=[Target.XDP, pytest.param(Target.BMV2, marks=pytest.mark.bmv2)])
def pair(request, tmp_path_factory):
    with Network() as network, ExitStack() as cleanup:
        yield Pair(network, request.param, tmp_path_factory.mktemp("p"), cleanup)


def test_a_cookie_of_one_switch_opens_a_splice_on_the_other(pair):
    controller = pair.controller("a")
    controller.start()
    connection = controller.connect(ONE)
    connection.exchange(100_000)
    assert connection.spliced

    # Now only the second switch knows of the server's smaller MSS.
    pair.network.server.ip(f"{pair.way_back} advmss 1000")
    with pytest.raises(ConnectionResetError):
        controller.dial(ALL_BY_SECOND).recv(1)
    assert controller.connect(TWO).spliced

    controller.levee("block", THREE)
    with pytest.raises(TimeoutError):
        controller.dial(THREE, patience=0.3)
    assert len(controller.table("blocked4", pair.addresses[1])) == 1


def test_a_standby_waits_and_then_takes_over_all_that_was_in_force(pair):
    first, second = pair.controller("a"), pair.controller("b")
    first.launch(puppet.PRELUDE, standby__SILENCE_SECONDS=5)
    first.wait_until_protected()
    keys = first.table("keys", pair.addresses[0])
    first.levee("block", ONE, TWO)
    connection = first.connect(ALL_BY_SECOND)

    second.launch(puppet.PRELUDE)
    second.wait_until_standing_by()
    wait_until(lambda: second.why(TWO)["verdict"] == "blocked", "the standby's copy", 30)
    assert "edit the lists there" in second.levee("block", THREE, status=1)
    assert "stands by" not in first.log.read_text()
    first.levee("unblock", TWO)
    first.levee("block", ONE, "--for", "1h", "--reason", "scraper")
    assert puppet.tell(first, "impose", BANNED, seconds=600) == [None]
    grounds = first.why(ONE)

    first.kill()
    second.wait_until_protected()
    assert second.why(ONE) == grounds
    assert second.why(TWO)["verdict"] == "none"
    wait_until(lambda: second.why(BANNED)["verdict"] == "blocked", "the ban")
    second.levee("unblock", ONE)
    second.levee("block", THREE)

    # The first comes back with a stale ledger, and takes over when the second only falls silent.
    first.launch(puppet.PRELUDE, standby__SILENCE_SECONDS=5)
    first.wait_until_standing_by()
    wait_until(lambda: first.why(THREE)["verdict"] == "blocked", "the standby's copy", 30)
    assert second.ask("status")["protected"]
    second.process.send_signal(signal.SIGSTOP)
    first.wait_until_protected()
    second.process.send_signal(signal.SIGCONT)
    second.wait_until_standing_by()
    assert first.ask("status")["protected"]
    assert not first.ask("status")["standing_by"]
    assert first.why(ONE)["verdict"] == "none"
    for address in pair.addresses:
        assert first.table("keys", address) == keys
    assert len(first.table("blocked4", pair.addresses[1])) == 1
    connection.exchange()

    # The lists also reach a controller that never saw the other at work.
    second.kill()
    first.levee("block", TWO, "--reason", "late")
    first.kill()
    second.launch(puppet.PRELUDE)
    second.wait_until_protected()
    assert second.why(TWO)["reason"] == "late"
