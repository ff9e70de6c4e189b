"""Every test here runs once on each switch."""

from collections.abc import Iterator

import pytest

from levee_lab.network import Network
from levee_lab.protection import Target
from traffic.rig import Rig

TEN_MEGABYTES = 10_000_000


@pytest.fixture(
    scope="session", params=[Target.XDP, pytest.param(Target.BMV2, marks=pytest.mark.bmv2)]
)
def target(request: pytest.FixtureRequest) -> Target:
    return Target(request.param)


@pytest.fixture(scope="session")
def shared_rig(target: Target, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
    with Network(tapped=True) as network:
        rig = Rig(network, target, tmp_path_factory.mktemp(target))
        with rig.levee:
            yield rig


@pytest.fixture
def rig(shared_rig: Rig) -> Iterator[Rig]:
    with shared_rig.cleanup:
        yield shared_rig


@pytest.fixture
def idle_rig(
    request: pytest.FixtureRequest, target: Target, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Rig]:
    """A rig for one test, on which Levee has not started. An indirect parameter is its MTU."""
    with Network(mtu=getattr(request, "param", 1500)) as network:
        rig = Rig(network, target, tmp_path_factory.mktemp(target))
        with rig.cleanup:
            yield rig


@pytest.fixture
def bulk(request: pytest.FixtureRequest, target: Target) -> int:
    """Bytes for a transfer that many tests repeat. BMv2 needs seconds for 10 MB."""
    quick = target is Target.BMV2 and not request.config.getoption("--full-size")
    return 300_000 if quick else TEN_MEGABYTES
