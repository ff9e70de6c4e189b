"""The gate in `levee run`, on the lab's network."""

import json
import os
import signal
import ssl
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from websocket import create_connection

from gate.origin import Origin
from gate.visitor import HOME_ADDRESS, Visitor, certify, connect
from levee_lab import bots, browser, plan
from levee_lab.network import Network
from levee_lab.protection import Levee, Target
from levee_lab.waiting import wait_until

PATIENCE = 60
HTTPS = f"https://{plan.SERVER.ipv4}"
TLS = {"certificate": "cert.pem", "key": "key.pem"}


def web(mode="auto", **gate):
    options = {"always": True, "difficulty": 4} | gate
    service = {"name": "web", "address": plan.SERVER.ipv4, "ports": [80, 443]}
    return [service | {"mode": mode, "gate": options}]


class Live:
    def __init__(self, network, origin, levee):
        self.network, self.origin, self.levee = network, origin, levee

    def reload(self, services):
        before = self.levee.config.read_text()
        self.levee.configure(services)
        if self.levee.config.read_text() == before:
            return
        result = self.levee.command("reload")
        assert result.returncode == 0, result.stderr
        wait_until(lambda: self.levee.status()["protected"], "the gate to start", PATIENCE)

    def gate(self):
        return self.levee.service("web")["defences"]["gate"]

    def processes(self):
        return self.levee.status()["gate"]["processes"]

    def get(self, cookie="", **where):
        try:
            with Visitor(**where) as visitor:
                return visitor.get("/", headers={"cookie": cookie}, timeout=2).status_code
        except httpx.TransportError:
            return None

    def challenges(self, **where):
        wait_until(lambda: self.get(**where) == 503, "a challenge", PATIENCE)

    def earn(self):
        self.challenges()
        with Visitor() as visitor:
            return visitor.earn()


@pytest.fixture(scope="module")
def shared(folder):
    with (
        Network() as network,
        Origin(network.server, folder, {80: 80, 443: 443}) as origin,
        Levee(network.switch, Target.XDP, web(), folder) as levee,
    ):
        yield Live(network, origin, levee)


@pytest.fixture
def live(shared):
    with shared.network.client.entered():
        yield shared


def test_a_tls_port_without_a_certificate_is_left_alone(live):
    live.reload(web())
    live.challenges()

    def warned():
        assert live.get(site=HTTPS) == 200
        return any("port 443 speaks TLS" in text for text in live.levee.status()["warnings"])

    wait_until(warned, "the warning", PATIENCE)
    assert (live.get(site=HTTPS), live.get()) == (200, 503)
    assert "HAProxy" not in live.levee.log.read_text()


def test_a_dead_haproxy_is_replaced_alone_and_one_that_keeps_dying_lets_traffic_by(live):
    cookie, before = live.earn(), live.processes()
    with Visitor() as visitor:
        answer = browser.solved(*visitor.puzzle())
    os.kill(before["haproxy"], signal.SIGKILL)
    wait_until(lambda: live.processes() != before, "a successor", PATIENCE)
    assert live.processes()["clerk"] == before["clerk"]
    live.challenges()
    with Visitor() as visitor:
        assert visitor.get(answer).status_code == 303
    assert any("was restarted" in text for text in live.levee.status()["warnings"])

    def says_so():
        status = live.levee.status()
        if haproxy := status["gate"]["processes"].get("haproxy"):
            with suppress(ProcessLookupError):
                os.kill(haproxy, signal.SIGKILL)
        return any("straight to the servers" in text for text in status["problems"])

    wait_until(says_so, "status to say so", PATIENCE)
    wait_until(lambda: live.get() == 200, "direct traffic", PATIENCE)
    live.challenges()
    assert live.get(cookie) == 200


def test_a_dead_clerk_is_replaced_alone_and_each_solution_still_counts_once(live):
    live.challenges()
    before = live.processes()
    with Visitor() as visitor:
        spent, fresh = (browser.solved(*visitor.puzzle()) for _ in range(2))
        assert visitor.get(spent).status_code == 303
        os.kill(before["clerk"], signal.SIGKILL)
        wait_until(lambda: "clerk does not answer" in live.levee.log.read_text(), "it", PATIENCE)
        assert live.get() == 503
        assert [visitor.get(answer).status_code for answer in (fresh, spent)] == [303, 503]
    wait_until(lambda: live.processes()["clerk"] != before["clerk"], "its successor", PATIENCE)
    assert live.processes()["haproxy"] == before["haproxy"]
    assert any("because the clerk" in text for text in live.levee.status()["warnings"])


def test_passes_outlive_a_reload_and_the_controller_but_its_processes_do_not(live):
    cookie = live.earn()
    live.reload(web(**TLS))
    live.challenges(site=HTTPS)
    assert live.get(cookie, site=HTTPS) == 200
    assert live.origin.seen[-1].client == HOME_ADDRESS

    processes = [psutil.Process(pid) for pid in live.processes().values()]
    live.levee.kill()

    def ended(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    wait_until(lambda: all(map(ended, processes)), "them to end", PATIENCE)
    live.levee.start()
    live.challenges()
    assert live.get(cookie) == 200


@contextmanager
def talking(live):
    """A WebSocket outlasts the block, and so does the engine that carries it, but no longer."""
    cookie, server = live.earn(), plan.SERVER.ipv4
    first = psutil.Process(live.processes()["haproxy"])
    with connect(server=server) as line:
        talk = create_connection(f"ws://{server}/echo", socket=line, cookie=cookie)
        yield
        wait_until(lambda: live.processes()["haproxy"] != first.pid, "a successor", PATIENCE)
        talk.send("still there")
        assert talk.recv() == "STILL THERE"
    wait_until(lambda: not first.is_running(), "the first engine to end", PATIENCE)


def test_a_renewed_certificate_is_taken_up_and_cuts_no_connection(live, folder):
    def presented():
        try:
            return ssl.get_server_certificate((plan.SERVER.ipv4, 443), timeout=2)
        except OSError:
            return None

    live.reload(web(**TLS))
    live.challenges(site=HTTPS)
    with talking(live):
        certify(folder, "renewed.example")
        wait_until(lambda: presented() == (folder / "cert.pem").read_text(), "it", PATIENCE)


def test_a_reload_takes_effect_and_cuts_no_connection(live):
    with talking(live):
        live.reload(web(exempt_addresses=HOME_ADDRESS))
        assert live.get() == 200
        live.reload(web())
        assert live.get() == 503


def test_observe_mode_touches_nothing(live):
    live.reload(web("observe"))

    def watched():
        assert live.get() == 200
        return any(server["speaks"] for server in live.gate()["servers"])

    wait_until(watched, "the server to be probed", PATIENCE)
    assert live.get() == 200
    assert live.gate()["summary"] == "would challenge visitors"


def test_bots_are_banned_in_the_switch_and_rehabilitated_but_no_proxy_is(live):
    count, proxy, bot = 100, "198.18.0.1", "198.18.0.2"
    live.reload(web(proxies=proxy))
    cookie = live.earn()
    attacker = live.network.attacker
    live.network.let_bots_hear(count)
    with attacker.running_module(bots.__name__, "keep-alive", count, 10 * count) as botnet:
        print(PATIENCE, file=botnet.stdin, flush=True)
        wait_until(lambda: live.gate()["banned"] == count - 1, "the bans", PATIENCE)
        why = live.levee.command("why", bot, "--json").stdout
        assert (json.loads(why)["verdict"], "ignoring challenges" in why) == ("blocked", True)
        with attacker.entered():
            assert (live.get(source=bot), live.get(source=proxy)) == (None, 503)
        assert live.get(cookie) == 200
    wait_until(lambda: live.gate()["rehabilitated"] == count - 1, "rehabilitation", PATIENCE)
    with attacker.entered():
        assert live.get(source=bot) == 503
