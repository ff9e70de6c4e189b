"""Reloads, crashes, upgrades and stops, under a connection that must live through them."""

import signal
import time

import pytest

from controller.bench import PORT, UNPROTECTED_PORT, Bench, service
from levee.state_dir import StateDir
from levee.switch.keys import Keys
from levee_lab import plan
from levee_lab.flood import SynSource
from levee_lab.network import OUTSIDE
from levee_lab.protection import Target
from levee_lab.waiting import wait_until
from levee_lab.witness import witnessing

ONE, TWO = plan.VISITORS[:2]
only_xdp = pytest.mark.parametrize("target", [Target.XDP])


def is_attached(bench: Bench, interface: str = OUTSIDE) -> bool:
    return "xdp" in bench.network.switch.run("ip", "link", "show", interface)


def test_reloads(bench: Bench) -> None:
    bench.configure(service())
    bench.start()
    connection = bench.connect()
    assert connection.spliced

    bench.configure(service(name="mail", port=25, strategy="auth-ttl") + service(name="renamed"))
    assert "forged packets can pass auth-ttl" in bench.levee("reload")
    assert [(s["name"], s["spliced"]) for s in bench.status()["services"]] == [
        ("mail", 0),
        ("renamed", 1),
    ]

    bench.config.write_text("[switch")
    assert "the old config stays in force" in bench.levee("reload", status=1)
    assert "the last reload failed" in bench.levee("status")
    connection.exchange()

    bench.configure(service(name="mail", port=25))
    bench.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(bench.status()["services"]) == 1, "the reload")
    bench.wait_until_protected()
    assert not bench.connect().spliced
    bench.levee("reload")
    connection.exchange()
    connection.finish()
    wait_until(lambda: all(port != PORT for _, port in bench.table("services")), "retirement", 15)


def test_a_crash_loses_nothing(bench: Bench) -> None:
    bench.configure(service() + service(name="auth", port=25, strategy="auth-cookie"))
    bench.start()
    assert "already runs" in bench.levee("run", status=1)
    connection = bench.connect()
    with pytest.raises(ConnectionResetError):
        bench.dial(plan.CLIENT.ipv4, 25).recv(1)
    wait_until(lambda: bench.table("whitelist"), "the whitelist entry")
    bench.levee("block", ONE, "--for", "1h")
    kept = {name: bench.table(name) for name in ("keys", "limits", "services", "whitelist")}
    why, clock = bench.why(ONE), bench.table("clock")[()]
    bench.levee("block", TWO, "--for", "1s")

    bench.kill()
    connection.exchange()
    assert bench.connect().spliced
    assert bench.is_blocked(ONE)
    assert "no controller runs" in bench.levee("status", status=1)
    assert "no controller runs" in bench.levee("unblock", ONE, status=1)
    wait_until(lambda: bench.why(TWO)["verdict"] == "none", "the short block to lapse")

    bench.configure(service(name="auth", port=25, strategy="auth-cookie") + service())
    bench.start()
    connection.exchange()
    assert {name: bench.table(name) for name in kept} == kept
    assert bench.table("clock")[()] > clock
    assert bench.why(ONE) == why
    assert (bench.is_blocked(ONE), bench.is_blocked(TWO)) == (True, False)

    bench.process.terminate()
    assert bench.process.wait() == 0
    connection.exchange()
    log = bench.log.read_text()
    assert "stays on the wire" in log
    assert not any(f"{half}" in log or f"{half:x}" in log for half in kept["keys"][()][:4])


def test_an_upgrade_keeps_the_lists_and_on_xdp_the_flows(bench: Bench) -> None:
    services = service(name="gone", port=25) + service()
    bench.configure(services)
    bench.start()
    connection = bench.connect()
    bench.levee("block", ONE)
    kept = {name: bench.table(name) for name in ("keys", "limits")}
    bench.kill()

    bench.configure(service(), bench.small_whitelist())
    bench.start()
    assert bench.log.read_text().count("loading the pipeline") == 2
    assert {name: bench.table(name) for name in kept} == kept
    assert {row[0] for (_, port), row in bench.table("services").items() if port == PORT} == {2}
    assert bench.is_blocked(ONE)
    if bench.target is Target.XDP:
        connection.exchange()
    assert bench.connect().spliced


def assert_off_the_wire(bench: Bench) -> None:
    if bench.target is Target.XDP:
        assert not is_attached(bench)
        bench.network.bridge()
    assert not bench.connect(ONE).spliced


@pytest.mark.parametrize("controller", ["running", "dead"])
def test_stop_warns_of_what_it_cuts(bench: Bench, controller: str) -> None:
    bench.configure(service())
    bench.start()
    bench.connect()
    bench.connect()
    bench.connect(port=UNPROTECTED_PORT)
    bench.levee("block", ONE)
    if controller == "dead":
        bench.kill()
    assert "cutting up to 2 spliced connections" in bench.levee("stop")
    assert bench.process.wait(5) == (0 if controller == "running" else -signal.SIGKILL)
    assert "cutting" not in bench.levee("stop")
    assert_off_the_wire(bench)


@pytest.mark.parametrize("controller", ["running", "dead"])
def test_stop_drains(bench: Bench, controller: str) -> None:
    bench.configure(service())
    bench.start()
    connection = bench.connect()
    if controller == "dead":
        bench.kill()

    abandoned = bench.spawn("stop", "--drain")
    assert abandoned.stderr is not None
    assert "draining: 1 spliced connection left" in abandoned.stderr.readline()
    abandoned.send_signal(signal.SIGINT)
    abandoned.wait()
    if controller == "running":
        bench.wait_until_protected()
    again = bench.connect()
    assert again.spliced
    again.finish()

    stop = bench.spawn("stop", "--drain")
    assert stop.stderr is not None
    assert "draining" in stop.stderr.readline()
    assert not bench.connect().spliced
    connection.exchange()
    assert stop.poll() is None
    connection.finish()
    assert "cutting" not in stop.communicate(timeout=15)[1]
    assert stop.returncode == 0
    assert_off_the_wire(bench)


def test_a_drain_still_stops_a_flood(bench: Bench) -> None:
    bench.configure(service(mode="always", whitelist="flow"))
    bench.start()
    connection = bench.connect()
    stop = bench.spawn("stop", "--drain")
    assert stop.stderr is not None
    assert "draining" in stop.stderr.readline()
    assert "`levee stop` is waiting" in bench.levee("status", status=1)

    def count(outcome: str) -> int:
        return int(bench.status()["services"][0]["outcomes"][outcome])

    flood = SynSource(bench.folder).flooding(
        bench.network.attacker, port=PORT, rate=1000, seconds=30, version=4
    )
    with witnessing(bench.network, PORT) as testimony, flood:
        wait_until(lambda: count("challenged") > 2000, "the flood to last")
    assert testimony.engaged_at is not None
    assert testimony.while_engaged == 0
    with pytest.raises(ConnectionResetError):
        bench.dial(ONE).recv(1)
    assert not bench.connect(ONE).spliced
    connection.exchange()
    connection.finish()
    assert "cutting" not in stop.communicate(timeout=15)[1]


@only_xdp
def test_keys_rotate_after_the_wall_clock_was_set_back(bench: Bench) -> None:
    next_year = int(time.time() + 365 * 86400) * 1000
    bench.state.mkdir()
    StateDir(bench.state).remember("keys", Keys(1, 2, 3, 4, next_year)._asdict())
    bench.configure(service())
    bench.start(keys__ROTATION_MS=2000, controller__NOTICE_MS=0)
    wait_until(lambda: bench.table("keys")[()][:2] == [3, 4], "a rotation")


@only_xdp
def test_a_wrong_config_changes_nothing_on_the_wire(bench: Bench) -> None:
    bench.configure(service(mode="on"))
    assert "service[1].mode" in bench.levee("run", status=1)
    assert not is_attached(bench)
    assert not bench.state.exists()


@only_xdp
def test_the_program_follows_the_config_and_returns_if_taken_off(bench: Bench) -> None:
    bench.configure(service())
    bench.start()
    assert set(bench.status()["switches"][0]["interfaces"].values()) == {"native"}
    bench.network.switch.ip(f"link set {OUTSIDE} xdp off")
    wait_until(lambda: is_attached(bench), "the program to return")
    connection = bench.connect()
    assert connection.spliced

    bench.plug_in("third")
    third = bench.interfaces[3]
    for ports in (3, 2):
        bench.configure(service())
        bench.levee("reload")
        connection.exchange()
        assert (
            len(bench.table("ports")) == len(bench.status()["switches"][0]["interfaces"]) == ports
        )
        assert is_attached(bench, third) == (ports == 3)
        bench.interfaces.pop(3, None)


def test_keys_rotate_and_time_passes(bench: Bench) -> None:
    bench.configure(service())
    bench.start(keys__ROTATION_MS=2000)
    connection = bench.connect()
    first = bench.table("keys")[()]
    wait_until(lambda: bench.table("keys")[()] != first, "a rotation", 20)
    assert bench.table("keys")[()][:2] == first[2:4]
    assert bench.table("clock")[()][0] >= first[4] + 2000
    connection.exchange()
    assert bench.connect().spliced
