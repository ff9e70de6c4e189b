"""A second switch as the tier, under a running controller."""

import socket
from contextlib import ExitStack

import pytest

from controller import puppet
from controller.bench import PORT, Bench, service
from levee_bmv2.switch import Bmv2Switch
from levee_lab import plan, tier
from levee_lab.network import Network
from levee_lab.protection import Target
from levee_lab.waiting import wait_until

HEAVY, MIDDLING, LIGHT, HONEST = plan.VISITORS[:4]


class Tiered(Bench):
    def begin(self, kind, more="", **constants):
        tap = self.network.taps["outside"]
        tap.ip("link delete bridge0")
        self.tier_running = self.cleanup.enter_context(ExitStack())
        if kind == "xdp":
            self.tier = self.tier_running.enter_context(tier.switching(tap, self.folder / "tier"))
        else:
            # The controller reaches BMv2 on loopback, so the tap's cables end beside it.
            ports = dict(enumerate((n for n in tap.node.intfNames() if n != "lo"), 1))
            tap.ip(*(f"link set {n} netns {self.network.switch.node.pid}" for n in ports.values()))
            self.network.switch.ip(*(f"link set {name} up" for name in ports.values()))
            with self.network.switch.entered():
                self.tier = self.tier_running.enter_context(Bmv2Switch(ports, self.folder)).address
        table = f'address = "{self.tier}"\ntarget = "{kind}"\noutside = 1\ninside = 2\n'
        offload = f"[offload]\nsize = 2\n{more}\n[offload.switch]\n{table}"
        self.configure(service(floods=True) + service(name="other", port=82) + offload)
        self.launch(puppet.PRELUDE, **constants)
        self.wait_until_protected()
        self.sink = self.cleanup.enter_context(
            self.network.server.socket(socket.AF_INET, socket.SOCK_DGRAM)
        )
        self.sink.bind((plan.SERVER.ipv4, PORT))
        self.sink.setblocking(False)
        wait_until(lambda: self.send({HONEST: 1}) or self.arrived(), "a path through the tier")
        self.connect(HONEST)
        self.arrived()

    def send(self, counts):
        for source, count in counts.items():
            with self.network.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                sender.bind((source, 0))
                for _ in range(count):
                    sender.sendto(b"x", (plan.SERVER.ipv4, PORT))

    def arrived(self):
        sources = set()
        while True:
            try:
                sources.add(self.sink.recvfrom(10)[1][0])
            except BlockingIOError:
                return sources

    def send_until(self, counts, **wanted):
        def reached():
            self.send(counts)
            offload = self.report()["offload"]
            return all(offload[key] >= least for key, least in wanted.items())

        wait_until(reached, f"a tier with {wanted}", 30)

    def held(self, table):
        keys = (key[-1] if table == "bans" else key[0] for key in self.table(table, self.tier))
        return {socket.inet_ntoa(key.to_bytes(4)) for key in keys}


@pytest.fixture
def bench(tmp_path_factory):
    with Network(tapped=True) as network, ExitStack() as cleanup:
        bench = Tiered(network, Target.XDP, tmp_path_factory.mktemp("t"), cleanup)
        yield bench
    print(log := bench.log.read_text())
    assert "Traceback" not in log


@pytest.mark.parametrize("kind", ["xdp", pytest.param("bmv2", marks=pytest.mark.bmv2)])
def test_the_heaviest_bans_move_to_the_tier_and_nothing_slips(bench, kind):
    bench.begin(kind)
    puppet.tell(bench, "impose", HEAVY, MIDDLING, LIGHT, seconds=600)
    bench.send_until({HEAVY: 20, MIDDLING: 10, LIGHT: 1}, held=2, dropped=100)
    assert bench.held("bans") == {HEAVY, MIDDLING}
    bench.send_until({HEAVY: 20, LIGHT: 20}, changes=4)
    assert bench.held("bans") == {HEAVY, LIGHT}
    assert len(bench.table("bans")) == 3, "the switch keeps them all"

    [before] = puppet.tell(bench, "hits", HEAVY)
    bench.send({HEAVY: 7})
    wait_until(lambda: puppet.tell(bench, "hits", HEAVY) == [before + 7], "the tier's hits")
    bench.connect(HEAVY, 82)
    assert bench.arrived() == set()

    bench.levee("allow", LIGHT)
    assert LIGHT not in bench.held("bans")
    bench.connect(LIGHT)
    bench.process.terminate()
    bench.process.wait()
    assert bench.held("bans") == set()


def test_the_switch_drops_all_when_the_tier_fails_and_says_so(bench):
    bench.begin("xdp", bans___FEW=0)  # As with a botnet too large to read in every round.
    puppet.tell(bench, "impose", *plan.VISITORS[4:20], HEAVY, seconds=600)
    bench.send_until({HEAVY: 5}, held=1)
    assert bench.held("bans") == {HEAVY}
    bench.tier_running.close()
    tap = bench.network.taps["outside"]
    ports = [name for name in tap.node.intfNames() if name != "lo"]
    tap.ip(
        "link add bypass type bridge",
        *(f"link set {port} master bypass xdp off" for port in ports),
        "link set bypass up",
    )
    bench.send({HEAVY: 50})
    bench.connect(HONEST)
    assert bench.arrived() == set()
    wait_until(lambda: "drops all by itself" in str(bench.report()["warnings"]), "the warning")
    assert bench.report()["protected"]


def test_busy_entries_of_the_block_list_move_too_and_leave_at_once(bench):
    bench.begin("xdp", "all_destinations = true")
    bench.levee("block", HEAVY, LIGHT, "198.51.100.128/25")
    puppet.tell(bench, "impose", MIDDLING, seconds=600)
    bench.send_until({HEAVY: 100, MIDDLING: 20, LIGHT: 1}, held=2)
    wait_until(
        lambda: (
            bench.send({HEAVY: 100, MIDDLING: 20}) or bench.held("blocked4") == {HEAVY, MIDDLING}
        ),
        "the two heaviest",
    )
    assert bench.arrived() == set()
    bench.levee("unblock", HEAVY)
    assert HEAVY not in bench.held("blocked4")

    bench.kill()
    bench.levee("stop")
    assert bench.held("blocked4") == set()
