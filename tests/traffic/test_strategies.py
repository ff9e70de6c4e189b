"""Each strategy lets real clients in and keeps forged SYNs out."""

import pytest

from levee_lab import plan
from levee_lab.waiting import wait_until
from levee_lab.witness import witnessing
from traffic.rig import Rig, Service
from traffic.tcp import PROMPTLY, Connection

RESETTING = ("auth-cookie", "auth-full")
AUTHENTICATING = (*RESETTING, "auth-wrong", "auth-ttl")


def first_contact(service: Service, strategy: str, port: int = 0) -> Connection:
    """Connects as a client that has not proved itself yet."""
    if strategy in RESETTING:
        client = service.client(port)
        with pytest.raises(ConnectionError):
            service.connect(client)
        client.close()
    return service.connect(service.client(port))


def challenges(service: Service) -> int:
    return service.count("challenged")


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("strategy", ["cookie", *AUTHENTICATING])
def test_a_client_is_served_in_a_flood(rig: Rig, strategy: str, version: int) -> None:
    service = rig.service(version, strategy=strategy)
    with service.flooded():
        wait_until(lambda: challenges(service) > 200, "the flood")
        connection = first_contact(service, strategy)
        connection.exchange(100_000)
        assert connection.spliced == (strategy == "cookie")
        connection.finish()
        assert service.half_open() == 0


@pytest.mark.parametrize("strategy", ["cookie", *AUTHENTICATING])
def test_no_forged_syn_reaches_the_server(rig: Rig, strategy: str) -> None:
    service = rig.service(strategy=strategy)
    with witnessing(rig.network, service.port) as testimony, service.flooded():
        wait_until(lambda: challenges(service) > 300, "the flood")
    assert testimony.engaged_at is not None
    assert (testimony.before_engaged, testimony.while_engaged) == (0, 0)


@pytest.mark.parametrize("bloom", [False, True], ids=["table", "bloom"])
@pytest.mark.parametrize("strategy", AUTHENTICATING)
def test_a_proven_source_is_not_challenged_again(rig: Rig, strategy: str, bloom: bool) -> None:
    service = rig.service(strategy=strategy, bloom=bloom)
    first_contact(service, strategy).exchange()
    before = challenges(service)
    client = service.client()
    client.settimeout(PROMPTLY)
    service.connect(client).exchange()
    assert challenges(service) == before

    service.client_address = plan.CLIENT.ipv4
    first_contact(service, strategy).exchange()
    assert challenges(service) > before


def test_a_proof_becomes_a_whitelist_entry(rig: Rig) -> None:
    def entries() -> int:
        return int(rig.levee.status()["switches"][0]["whitelist"]["entries"])

    service = rig.service(strategy="auth-cookie")
    before = entries()
    first_contact(service, "auth-cookie")
    wait_until(lambda: entries() > before, "the controller's entry")


def test_one_proof_admits_a_subnet(rig: Rig) -> None:
    service = rig.service(strategy="auth-cookie", whitelist="subnet")
    first_contact(service, "auth-cookie").exchange()
    service.connect(service.client(address=plan.CLIENT.ipv4)).exchange()
    assert challenges(service) == 1


@pytest.mark.parametrize("strategy", ["auth-cookie", "auth-wrong"])
def test_a_flow_whitelist_admits_one_port(rig: Rig, strategy: str) -> None:
    service = rig.service(strategy=strategy, whitelist="flow")
    for proofs, port in enumerate((7000, 7001), start=1):
        first_contact(service, strategy, port).exchange()
        assert challenges(service) == proofs


def test_a_busy_proven_client_is_never_refused(rig: Rig) -> None:
    service = rig.service(strategy="auth-cookie")
    first_contact(service, "auth-cookie")
    for connection in [service.connect() for _ in range(60)]:
        connection.exchange(100)


@pytest.mark.parametrize("version", [4, 6])
def test_a_blocked_client_is_shut_out_until_unblocked(rig: Rig, version: int) -> None:
    service = rig.service(version)
    assert rig.levee.command("block", service.client_address).returncode == 0
    try:
        client = service.client()
        client.settimeout(0.3)
        with client, pytest.raises(TimeoutError):
            client.connect(service.address)
    finally:
        assert rig.levee.command("unblock", service.client_address).returncode == 0
    service.connect().exchange()
