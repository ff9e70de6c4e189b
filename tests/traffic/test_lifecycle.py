"""Established connections outlive whatever happens to Levee, or are reset; they never hang."""

import json
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from levee_lab.network import Network
from levee_lab.protection import Target
from levee_lab.waiting import wait_until
from levee_lab.witness import witnessing
from traffic.rig import Rig, Service
from traffic.tcp import PATIENCE, Connection


@contextmanager
def busy(*connections: Connection) -> Iterator[None]:
    """Keeps data flowing on these connections, from before the context until after it."""
    done = Event()

    def talk() -> None:
        while True:
            last_round = done.wait(0.05)
            for connection in connections:
                connection.exchange(2000)
            if last_round:
                return

    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        try:
            yield
        finally:
            done.set()
        talking.result()


def spliced_connection(service: Service) -> Connection:
    connection = service.connect()
    connection.exchange()
    assert connection.spliced
    return connection


def test_connections_older_than_levee_live_on(idle_rig: Rig) -> None:
    rig = idle_rig
    services = [Service(rig, rig.declare(mode=mode)) for mode in ("auto", "always")]
    rig.network.bridge()
    talking = [service.connect() for service in services]
    silent = {service: (service.connect(), service.connect()) for service in services}
    # XDP takes frames before the bridge does. BMv2 would double them, so it needs a gap.
    if rig.target is Target.BMV2:
        rig.network.unbridge()
    with busy(*talking):
        rig.cleanup.enter_context(rig.levee)
    for service, (one, other) in silent.items():
        with service.flooded(), busy(*talking):
            service.wait_until_engaged()
            for speaker, hearer in ((one.client, one.server), (other.server, other.client)):
                speaker.sendall(b"!")
                assert hearer.recv(1) == b"!"
            one.exchange(200_000)
            other.exchange(200_000)


def test_connections_outlive_engaging_and_standing_down(rig: Rig) -> None:
    service = rig.service(mode="auto")
    direct, idle_direct = service.connect(), service.connect()
    with busy(direct), service.flooded():
        service.wait_until_engaged()
        spliced, idle_spliced = spliced_connection(service), spliced_connection(service)
    flood_ended = time.monotonic()

    def stood_down() -> bool:
        time.sleep(0.25)
        newcomer = service.connect()
        newcomer.exchange(1)
        return not newcomer.spliced

    with busy(direct, spliced):
        wait_until(stood_down, "Levee to stand down", 20)
    # A pause in a flood is not its end.
    assert time.monotonic() - flood_ended > 5
    wait_until(lambda: not service.status()["engaged"], "status to say so")
    for connection in (direct, idle_direct, spliced, idle_spliced):
        connection.exchange(200_000)


def test_connections_outlive_reloads(rig: Rig) -> None:
    changed, removed = rig.service(), rig.service()
    tables = {table["ports"][0]: table for table in rig.tables}
    with busy(spliced_connection(changed), spliced_connection(removed)):
        tables[changed.port]["strategy"] = "auth-wrong"
        rig.tables.remove(tables[removed.port])
        rig.levee.configure(rig.tables)
        assert rig.levee.command("reload").returncode == 0
        assert changed.status()["strategy"] == "auth-wrong"
        assert not removed.connect().spliced

        rig.levee.config.write_text("this is not TOML")
        assert rig.levee.command("reload").returncode != 0
        assert changed.status()["strategy"] == "auth-wrong"

        tables[changed.port]["mode"] = "observe"
        rig.levee.configure(rig.tables)
        rig.levee.process.send_signal(signal.SIGHUP)
        wait_until(lambda: _mode(rig, changed) == "observe", "SIGHUP to take effect")


def _mode(rig: Rig, service: Service) -> str:
    name = f"port{service.port}"
    return next(str(s["mode"]) for s in rig.levee.status()["services"] if s["name"] == name)


def test_the_data_plane_stands_alone_until_the_controller_is_back(rig: Rig) -> None:
    always, auto = rig.service(), rig.service(mode="auto")
    authenticating = rig.service(strategy="auth-wrong")
    connections = [spliced_connection(always), auto.connect()]
    with busy(*connections):
        rig.levee.kill()
        try:
            assert rig.levee.command("status").returncode != 0
            with witnessing(rig.network, auto.port) as testimony, auto.flooded():
                wait_until(auto.half_open, "forged SYNs in the backlog")
                wait_until(lambda: not auto.half_open(), "a clear backlog")
                orphans = [spliced_connection(auto), authenticating.connect()]
        finally:
            rig.levee.start()
    assert testimony.engaged_at is not None
    assert testimony.while_engaged == 0
    assert json.loads(rig.levee.command("status", "--json").stdout)["protected"]
    for connection in (*connections, *orphans, spliced_connection(always)):
        connection.exchange(100_000)


def test_stop_can_drain_the_spliced_connections(idle_rig: Rig) -> None:
    rig = idle_rig
    service = Service(rig, rig.declare(mode="always"))
    if rig.target is Target.XDP:
        rig.network.bridge()  # A stopped BMv2 goes on forwarding; here the kernel takes over.
    with rig.levee:
        spliced = spliced_connection(service)
        with rig.levee.spawn("stop", "--drain") as stop:
            assert stop.stderr is not None
            assert "1 spliced connection" in stop.stderr.readline()
            direct = service.connect()
            spliced.exchange(200_000)
            assert not direct.spliced
            assert stop.poll() is None
            with busy(direct):
                spliced.finish()
                assert stop.wait(PATIENCE) == 0
                assert rig.levee.process.wait(PATIENCE) == 0
        assert not service.connect().spliced


def test_a_flow_that_the_switch_forgot_is_reset(idle_rig: Rig) -> None:
    rig = idle_rig
    service = Service(rig, rig.declare(mode="always"))
    with rig.levee as levee:
        # The two numberings differ at random, and a stack answers according to the sign.
        forgotten = [spliced_connection(service) for _ in range(16)]
        for connection in forgotten:
            wait_until(connection.quiet, "the last ACKs")
        if levee.bmv2 is None:
            assert "16 spliced connections" in levee.command("stop").stderr
            levee.process.wait(PATIENCE)
            levee.start()
        else:
            levee.bmv2.stop()
            wait_until(lambda: not levee.status()["protected"], "the link to drop")
            with rig.network.switch.entered():
                levee.bmv2.start()
            wait_until(lambda: levee.status()["protected"], "the switch to be restored", 30)
        spliced_connection(service)

        ends = [each.client for each in forgotten[:8]] + [each.server for each in forgotten[8:]]
        for end in ends:
            end.sendall(b"anyone there?")
        for end in ends:
            with pytest.raises(ConnectionResetError):
                end.recv(1)


def test_a_splice_outlives_a_start_that_cannot_use_the_saved_pipeline(tmp_path) -> None:
    with Network() as network:
        rig = Rig(network, Target.XDP, tmp_path)
        service = Service(rig, rig.declare(mode="always"))
        with rig.cleanup, rig.levee as levee:
            connection = service.connect()
            connection.exchange()
            levee.kill()
            [saved] = levee.state_dir.glob("xdp/*.config")
            saved.unlink()
            levee.start()
            connection.exchange()
            assert connection.spliced
