"""What a probe makes of the servers that it may meet, on loopback."""

import asyncio
import math
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from unittest.mock import AsyncMock, Mock

import pytest

from levee.gate.detour import Server, Way
from levee.gate.probe_client import USUAL_PORTS, Ending, Probing, Reply, identify, request
from levee.gate.probe_memory import SUSPICION_SECONDS, WAY_SECONDS, Known, Memory
from levee.gate.probe_modes import Gauge
from levee.gate.probes import Probed, Watch
from levee.state_dir import StateDir
from levee.tasks import race

LOOPBACK = ip_address("127.0.0.1")
PROBING = Probing("/shop", "example.org", {"X-Secret": "1"}, (ip_address("127.0.0.8"),))
WAY = Way(1, (2, 3, 4, 0))
TLS_RECORD = b"\x16"


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "both.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout - -out -"
    pem.write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


@contextmanager
def serving(handle):
    def accept_all():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as end, suppress(OSError):
                    handle(end)

    with socket.create_server((str(LOOPBACK), 0)) as listener:
        thread = threading.Thread(target=accept_all)
        thread.start()
        try:
            yield Server("web", LOOPBACK, listener.getsockname()[1])
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def answer(end, status=200):
    asked = end.recv(4096)
    status = 400 if asked.startswith(TLS_RECORD) else status
    end.sendall(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % status)
    return asked


def test_a_probe_asks_what_it_is_told_to():
    heard = []
    with serving(lambda end: heard.append((end.getpeername()[0], answer(end)))) as server:
        reply = request(server, PROBING, "http", 20)
    assert (reply.ending, reply.status) == (Ending.ANSWERED, 200)
    [(source, asked)] = heard
    assert source == "127.0.0.8"
    assert {b"GET /shop HTTP/1.1", b"Host: example.org", b"X-Secret: 1"} <= {*asked.splitlines()}


def test_plain_http_is_known():
    with serving(answer) as server:
        assert identify(server, PROBING, 20)[0] == "http"


def test_tls_is_known_though_it_redirects_plain_requests(tls):
    def either(end):
        if end.recv(1, socket.MSG_PEEK) != TLS_RECORD:
            return answer(end, 302)
        with tls.wrap_socket(end, server_side=True) as secure:
            return answer(secure)

    with serving(either) as server:
        assert identify(server, PROBING, 20)[0] == "tls"


def test_ssh_is_neither():
    with serving(lambda end: end.sendall(b"SSH-2.0-server\r\n")) as server:
        protocol, reply = identify(server, PROBING, 20)
    assert (protocol, reply.ending) == (None, Ending.BROKEN)


def test_silence_and_a_closed_port_are_told_apart():
    with socket.create_server((str(LOOPBACK), 0)) as listener:
        server = Server("web", LOOPBACK, listener.getsockname()[1])
        assert request(server, PROBING, "http", 0.2).ending is Ending.SILENT
    assert request(server, PROBING, "http", 20).ending is Ending.REFUSED


@pytest.mark.parametrize(
    ("statuses", "is_overload"),
    [([200, 503, 503] * 5, False), ([200, *[503] * 4], True), ([503] * 9, False)],
    ids=["a limit on the probes", "a proxy that sheds load", "a page that never worked"],
)
def test_which_quick_errors_count_as_overload(statuses, is_overload):
    probed = Probed(Gauge())
    times = [probed.weigh(Reply(Ending.ANSWERED, 0.001, status)) for status in statuses]
    assert (math.inf in times) == is_overload


def watched(server, probing, state, until):
    """Runs a watch until it shows something. The switch reports `server`, if there is one."""
    detour = Mock(ways={"web": {}}, crowded=set(), learnt=asyncio.Queue(), write=AsyncMock())

    def learn(server, way):
        detour.ways["web"][server] = way
        detour.learnt.put_nowait(server)

    detour.learn = learn
    if server:
        learn(server, WAY)
    watch = Watch(detour, {"web": probing}, state)

    async def wait():
        async with asyncio.timeout(20):
            while not until(watch):
                await asyncio.sleep(0.01)

    asyncio.run(race(watch.run(), wait()))
    return watch


def test_a_saved_baseline_holds_only_for_its_own_page(tmp_path):
    state = StateDir(tmp_path)
    with serving(answer) as server:
        state.remember("baselines", {f"127.0.0.1 {server.port} example.org/shop": 900_000})

        def baseline(probing):
            watch = watched(server, probing, state, lambda watch: watch.load("web"))
            return watch.load("web").baseline

        assert baseline(PROBING) > 0.5
        assert baseline(replace(PROBING, path="/other")) <= 0.25


def test_a_restart_finds_a_server_whose_accept_queue_is_full(tmp_path):
    state, probing = StateDir(tmp_path), replace(PROBING, attack_above=0.02)
    with serving(answer) as server:
        watched(server, PROBING, state, lambda watch: watch.speaks(server))
    place = str(LOOPBACK), server.port
    with socket.create_server(place, backlog=0), socket.create_connection(place):
        assert request(server, PROBING, "http", 0.05).ending is Ending.UNREACHED
        watch = watched(None, probing, state, lambda watch: watch.orders("web"))
    assert watch.speaks(server) == "http"
    assert list(Memory(state).servers()) == [Known(server, WAY, "http", is_suspected=True)]


def test_a_restart_keeps_a_suspicion_and_notices_a_new_protocol(tmp_path):
    state = StateDir(tmp_path)
    with serving(answer) as server:
        Memory(state).save({}, [Known(server, WAY, "http", is_suspected=True)])
        assert watched(None, PROBING, state, lambda watch: watch.speaks(server)).orders("web")
        Memory(state).save({}, [Known(server, WAY, "tls", is_suspected=False)])
        watched(None, PROBING, state, lambda watch: watch.speaks(server) == "http")


@pytest.mark.parametrize(("age", "left"), [(SUSPICION_SECONDS, [False]), (WAY_SECONDS, [])])
def test_what_is_remembered_of_a_server_expires(tmp_path, monkeypatch, age, left):
    memory = Memory(StateDir(tmp_path))
    memory.save({}, [Known(Server("web", LOOPBACK, 80), WAY, "http", is_suspected=True)])
    later = time.time() + age
    monkeypatch.setattr(time, "time", lambda: later)
    assert [known.is_suspected for known in memory.servers()] == left


@pytest.mark.parametrize(
    ("handle", "advice"),
    [(lambda end: None, "hangs up"), (lambda end: answer(end, 404), "status 404")],
)
def test_probes_that_can_see_no_attack_draw_a_warning(tmp_path, monkeypatch, handle, advice):
    with serving(handle) as server:
        monkeypatch.setitem(USUAL_PORTS, server.port, "http")
        watch = watched(server, PROBING, StateDir(tmp_path), lambda watch: watch.warnings)
    [warning] = watch.warnings
    assert advice in warning
