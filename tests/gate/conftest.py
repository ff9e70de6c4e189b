"""Each test runs inside a sealed host, where a small site stands behind the gate's engine."""

import pytest

from gate.origin import Origin
from gate.visitor import certify
from levee_lab import yard


@pytest.fixture(scope="module")
def host():
    with yard.sealed_host() as host:
        # So that a client that reads nothing stalls after some replies, and not after thousands.
        host.sysctl({"ipv4.tcp_wmem": "4096 16384 65536"})
        yield host


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    certify(folder)
    return folder


@pytest.fixture(scope="module")
def shared_origin(host, folder):
    with Origin(host, folder) as origin:
        yield origin


@pytest.fixture
def origin(shared_origin, host):
    shared_origin.seen.clear()
    with host.entered():
        yield shared_origin
