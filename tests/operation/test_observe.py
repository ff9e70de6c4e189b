"""Every defence at once, each set so that it would act at once, on a service that only observes."""

import socket
from contextlib import ExitStack

from levee.lists import verdicts
from levee.state_dir import StateDir
from levee.watch import history
from levee_lab import plan, website
from levee_lab.agents import staging
from levee_lab.flood import SynSource
from levee_lab.network import Network
from levee_lab.protection import Levee, Target
from levee_lab.waiting import wait_until
from traffic.tcp import statistic

PATIENCE = 60
HOARDER = plan.VISITORS[-1]
WEB = {"name": "web", "address": plan.SERVER.ipv4, "ports": [website.PORT], "mode": "observe"}
DEFENCES = {
    "floods": {"floor": 100, "source_floor": 10, "action": "block"},
    "gate": {"always": True},
    "admission": {"fixed_rate": 1},
    "agent": {"window": "1s", "connections": {"limit": 5, "on": 2, "off": 1}},
}


def test_a_flood_is_reported_and_nothing_is_touched(tmp_path):
    with Network() as network, ExitStack() as stack:
        stack.enter_context(website.serving(network.server, tmp_path))
        agent = staging.enrol(network, tmp_path, None)
        stack.enter_context(staging.running_agent(network.server, agent))
        levee = Levee(network.switch, Target.XDP, [WEB | DEFENCES], tmp_path, staging.LINK)
        stack.enter_context(levee)
        state = StateDir(levee.state_dir)

        def judged(address):
            actions = verdicts.why(state, address)["automatic"]
            return {(each["defence"], each["state"]) for each in actions if each["prefix"]}

        # Far above the admitted rate, with no pass for the gate, and never finishing a request.
        hoard = [stack.enter_context(network.client.socket()) for _ in range(60)]
        for client in hoard:
            client.settimeout(PATIENCE)
            client.bind((HOARDER, 0))
            client.connect((plan.SERVER.ipv4, website.PORT))
            client.sendall(b"GET / HTTP/1.0\r\n")
        wait_until(lambda: judged(HOARDER), "the agent's verdict", PATIENCE)
        assert judged(HOARDER) == {("agent", "observed")}

        flooder, sent = stack.enter_context(network.attacker.socket(kind=socket.SOCK_DGRAM)), 0

        def flood_is_judged():
            nonlocal sent
            for _ in range(50):
                flooder.sendto(bytes(100), (plan.SERVER.ipv4, 9))
            sent += 50
            return judged(plan.ATTACKER.ipv4)

        wait_until(flood_is_judged, "the flood's verdict", PATIENCE)
        assert flood_is_judged() == {("floods", "observed")}
        wait_until(lambda: statistic(network.server, "UdpNoPorts") == sent, "every datagram")

        def kinds():
            return {(each["kind"], each["observed"]) for each in history.find(state, 100, 0, None)}

        syns = {"port": website.PORT, "rate": 2000, "seconds": PATIENCE}
        with SynSource(tmp_path).flooding(network.attacker, **syns):
            wait_until(lambda: {("syn", True), ("floods", True)} <= kinds(), "the events", PATIENCE)
        for client in hoard:
            client.sendall(b"\r\n")
            assert client.makefile("rb").read().endswith(website.PAGE)

        web = levee.service("web")
        assert web["defences"].keys() == DEFENCES.keys()
        met = {name for name, count in web["outcomes"].items() if count}
        assert "would_challenge" in met
        assert met <= {"forwarded", "syn_passed", "would_challenge", "unknown_passed"}
