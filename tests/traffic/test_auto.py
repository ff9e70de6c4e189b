"""Mode auto engages in a flood and not before; mode observe never does."""

import time

import pytest

from levee_lab import plan
from levee_lab.network import ROUTER_TO_CLIENT
from levee_lab.waiting import wait_until
from levee_lab.witness import witnessing
from traffic.echo import echoing
from traffic.rig import Rig
from traffic.tcp import PATIENCE, info, receive


@pytest.mark.parametrize("version", [4, 6])
def test_handshakes_are_untouched_in_peace(rig: Rig, version: int) -> None:
    service = rig.service(version, mode="auto")
    for _ in range(150):
        connection = service.connect()
        connection.exchange(100)
        assert not connection.spliced
        assert info(connection.client).peer_scale == info(connection.server).own_scale
        connection.finish()
    assert not service.status()["engaged"]
    assert service.count("challenged") == 0


@pytest.mark.alone
def test_it_engages_within_100_ms_and_then_lets_nothing_forged_by(rig: Rig) -> None:
    service = rig.service(mode="auto")
    with witnessing(rig.network, service.port) as testimony, service.flooded(2000) as flood:
        wait_until(lambda: service.count("challenged") > 1000, "the flood")
    assert testimony.engaged_at is not None
    assert testimony.engaged_at - flood.started < 0.1
    assert testimony.before_engaged > 0
    assert testimony.while_engaged == 0


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.alone
def test_half_open_connections_that_got_in_are_cleared_within_3_s(rig: Rig, version: int) -> None:
    service = rig.service(version, mode="auto")
    with service.flooded() as flood:
        wait_until(service.half_open, "forged SYNs in the backlog")
        service.wait_until_engaged()
        wait_until(lambda: not service.half_open(), "a clear backlog")
        assert time.time() - flood.started < 3


@pytest.mark.alone
def test_a_backlog_that_the_flood_filled_takes_clients_again(rig: Rig) -> None:
    service = rig.service(mode="auto")
    service.listener.listen(8)
    with service.flooded():
        service.wait_until_engaged()
        assert service.half_open() >= 8
        client = service.client()
        client.connect(service.address)
        client.sendall(b"request")
        service.listener.settimeout(4)
        assert service.accept().recv(7) == b"request"


@pytest.mark.parametrize("strategy", ["cookie", "auth-cookie"])
def test_a_flash_crowd_is_served(rig: Rig, strategy: str) -> None:
    service = rig.service(mode="auto", strategy=strategy)
    clients = [service.client(address=visitor) for visitor in plan.VISITORS[:180]]
    # A slow link holds the answers back, so the SYNs all come first, as from far-off clients.
    router = rig.network.router
    slow_link = ("dev", ROUTER_TO_CLIENT, "root")
    router.run(
        "tc", "qdisc", "add", *slow_link, "tbf", "rate", "400kbit", "burst", 1600, "limit", 10**6
    )
    rig.cleanup.callback(router.run, "tc", "qdisc", "delete", *slow_link)
    with echoing(service):
        for client in clients:
            client.setblocking(False)
            client.connect_ex(service.address)
        for client in clients:
            client.settimeout(PATIENCE)
            client.sendall(b"request")
        for client in clients:
            assert receive(client, 7) == b"request"


def test_observe_only_counts(rig: Rig) -> None:
    service = rig.service(mode="observe")
    service.listener.listen(4096)
    rig.tune(rig.network.server, {"ipv4.tcp_max_syn_backlog": 8192})
    with witnessing(rig.network, service.port) as testimony, service.flooded(500) as flood:
        wait_until(lambda: service.count("would_challenge") > 50, "the alarm")
        connection = service.connect()
        sent = flood.stop()
        connection.exchange()
    assert not connection.spliced
    assert testimony.engaged_at is None
    assert testimony.before_engaged == service.half_open() == sent.syns
    assert not service.status()["engaged"]
