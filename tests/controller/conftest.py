from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from controller.bench import Bench
from levee_lab.network import Network
from levee_lab.protection import Target


@pytest.fixture(params=[Target.XDP, pytest.param(Target.BMV2, marks=pytest.mark.bmv2)])
def target(request: pytest.FixtureRequest) -> Target:
    return Target(request.param)


@pytest.fixture
def bench(target: Target, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Bench]:
    with Network() as network, ExitStack() as cleanup:
        bench = Bench(network, target, tmp_path_factory.mktemp("c"), cleanup)
        yield bench
    log = bench.log.read_text() if bench.log.exists() else ""
    print(log)
    assert "Traceback" not in log
