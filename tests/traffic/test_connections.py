"""The ways in which ordinary connections open, idle and end."""

import socket
from collections.abc import Callable

import pytest

from levee_lab.waiting import wait_until
from traffic.rig import Rig
from traffic.tcp import PROMPTLY, Connection, abort, info, receive, statistic, vanish

BOTH_VERSIONS = pytest.mark.parametrize("version", [4, 6])
PEACE_AND_ENGAGED = pytest.mark.parametrize("mode", ["auto", "always"])


@BOTH_VERSIONS
def test_first_data_waits_for_no_retransmission(rig: Rig, version: int) -> None:
    service = rig.service(version)
    probes = statistic(rig.network.client, "TcpExtTCPWinProbe")
    client = service.client()
    client.connect(service.address)
    client.sendall(b"request")
    assert receive(service.accept(), 7) == b"request"
    assert info(client).bytes_retransmitted == 0
    assert statistic(rig.network.client, "TcpExtTCPWinProbe") == probes


@BOTH_VERSIONS
def test_a_server_that_speaks_first_is_heard_at_once(rig: Rig, version: int) -> None:
    service = rig.service(version)
    client = service.client()
    client.settimeout(PROMPTLY)
    connection = service.connect(client)
    connection.server.sendall(b"220 ready\r\n")
    assert receive(client, 11) == b"220 ready\r\n"
    assert info(connection.server).bytes_retransmitted == 0
    assert connection.spliced


@PEACE_AND_ENGAGED
def test_a_client_that_asks_for_ecn_connects(rig: Rig, mode: str) -> None:
    rig.tune(rig.network.client, {"ipv4.tcp_ecn": 1, "ipv4.tcp_ecn_fallback": 0})
    connection = rig.service(mode=mode).connect()
    connection.exchange()
    assert info(connection.client).ecn == info(connection.server).ecn
    assert info(connection.client).ecn or connection.spliced


@PEACE_AND_ENGAGED
def test_fast_open_data_arrives_exactly_once(rig: Rig, mode: str) -> None:
    # Both ends do without Fast Open cookies, so that the very first SYN carries data.
    rig.tune(rig.network.client, {"ipv4.tcp_fastopen": 0x5})
    rig.tune(rig.network.server, {"ipv4.tcp_fastopen": 0x202})
    service = rig.service(mode=mode)
    service.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_FASTOPEN, 8)
    client = service.client()
    assert client.sendto(b"early", socket.MSG_FASTOPEN, service.address) == 5
    connection = Connection(client, service.accept())
    assert receive(connection.server, 5) == b"early"
    connection.exchange()
    assert info(client).syn_data_acked == (mode == "auto")
    connection.finish()


def test_a_multipath_client_falls_back_to_plain_tcp(rig: Rig) -> None:
    service = rig.service()
    with rig.network.client.socket(protocol=socket.IPPROTO_MPTCP) as client:
        client.settimeout(PROMPTLY)
        client.connect(service.address)
        Connection(client, service.accept()).exchange(1000)


def test_a_server_that_defers_accepting_gets_the_request(rig: Rig) -> None:
    service = rig.service()
    service.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 5)
    service.listener.settimeout(PROMPTLY)
    client = service.client()
    client.connect(service.address)
    client.sendall(b"request")
    assert receive(service.accept(), 7) == b"request"


def test_a_client_that_closes_its_half_at_once_gets_its_answer(rig: Rig) -> None:
    service = rig.service()
    client = service.client()
    client.connect(service.address)
    client.shutdown(socket.SHUT_WR)
    server = service.accept()
    assert server.recv(1) == b""
    server.sendall(bytes(30_000))
    assert receive(client, 30_000) == bytes(30_000)


def test_a_slow_reader_closes_the_window_and_opens_it_again(rig: Rig) -> None:
    service = rig.service()
    service.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection = service.connect()
    probes = statistic(rig.network.client, "TcpExtTCPWinProbe")
    connection.client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200_000)
    connection.client.sendall(bytes(50_000))
    wait_until(lambda: statistic(rig.network.client, "TcpExtTCPWinProbe") > probes, "a probe")
    assert receive(connection.server, 50_000) == bytes(50_000)


@BOTH_VERSIONS
def test_a_stopped_service_resets_the_client_promptly(rig: Rig, version: int) -> None:
    service = rig.service(version)
    service.listener.close()
    client = service.client()
    client.settimeout(PROMPTLY)
    with pytest.raises(ConnectionError):  # noqa: PT012 (the RST may beat connect's return)
        client.connect(service.address)
        client.recv(1)


def server_closes(connection: Connection) -> None:
    Connection(connection.server, connection.client).finish()


def client_resets(connection: Connection) -> None:
    abort(connection.client)
    with pytest.raises(ConnectionResetError):
        connection.server.recv(1)


def server_resets(connection: Connection) -> None:
    client_resets(Connection(connection.server, connection.client))


@pytest.mark.parametrize(
    ("end", "timestamps"),
    [
        # Without timestamps Linux itself keeps the port of a client that closed first.
        (Connection.finish, 1),
        *((end, on) for end in (server_closes, client_resets, server_resets) for on in (1, 0)),
    ],
)
def test_a_source_port_can_be_reused_at_once(
    rig: Rig, end: Callable[[Connection], None], timestamps: int
) -> None:
    rig.tune(rig.network.client, {"ipv4.tcp_timestamps": timestamps})
    service = rig.service()
    own_end = f"{service.client_address}:7000"
    for _ in range(6):
        client = service.client(port=7000)
        client.settimeout(PROMPTLY)
        connection = service.connect(client)
        connection.exchange(3000)
        assert connection.spliced
        end(connection)
        wait_until(
            lambda: not rig.network.client.run("ss", "-Hnt", "state", "last-ack", "src", own_end),
            "the last ACK",
            PROMPTLY,
        )


def test_a_client_that_rebooted_can_use_its_port_again(rig: Rig) -> None:
    service = rig.service()
    old = service.connect(service.client(port=7000))
    old.exchange()
    # A segment still in flight would draw a RST, and so tell the server of the reboot.
    wait_until(old.quiet, "the last ACKs")
    vanish(old.client)
    service.connect(service.client(port=7000)).exchange()


@BOTH_VERSIONS
@pytest.mark.parametrize("from_protected_port", [False, True])
def test_the_server_can_open_connections(rig: Rig, version: int, from_protected_port: bool) -> None:
    service = rig.service(version)
    service.listener.close()
    outside = service.client()
    outside.listen()
    caller = service.open_socket(rig.network.server)
    caller.bind((service.address[0], service.port if from_protected_port else 0))
    caller.settimeout(PROMPTLY)
    caller.connect(outside.getsockname())
    caller.settimeout(outside.gettimeout())
    with outside.accept()[0] as called:
        called.settimeout(outside.gettimeout())
        connection = Connection(called, caller)
        connection.exchange(200_000)
        assert not connection.spliced
        connection.finish()


def test_keep_alives_of_either_end_are_answered(rig: Rig) -> None:
    service = rig.service()
    connections = [service.connect(), service.connect()]
    for connection in connections:
        connection.exchange(100)
    probers = [connections[0].client, connections[1].server]
    for prober in probers:
        # One unanswered probe ends the connection.
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            prober.setsockopt(socket.IPPROTO_TCP, option, 1)
        prober.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # The first segment may be a delayed ACK of the exchange.
    enough = {prober: info(prober).segments_in + 2 for prober in probers}
    wait_until(lambda: all(info(p).segments_in >= enough[p] for p in probers), "the answers")
    for connection in connections:
        connection.exchange()


@pytest.mark.parametrize("forgetful", ["client", "server"])
def test_an_end_that_forgot_the_connection_resets_the_other(rig: Rig, forgetful: str) -> None:
    connection = rig.service().connect()
    connection.exchange()
    ends = {"client": connection.client, "server": connection.server}
    vanish(ends.pop(forgetful))
    (survivor,) = ends.values()
    with pytest.raises(ConnectionError):  # noqa: PT012 (a late ACK may draw the RST first)
        survivor.sendall(b"anyone there?")
        survivor.recv(1)


def test_finished_connections_free_their_state(rig: Rig) -> None:
    service = rig.service()
    endings = (Connection.finish, server_closes, client_resets, server_resets)
    connections = [service.connect() for _ in endings]
    assert service.status()["spliced"] == len(endings)
    for connection, end in zip(connections, endings, strict=True):
        connection.exchange()
        end(connection)
    wait_until(lambda: service.status()["spliced"] == 0, "the splices to close")
