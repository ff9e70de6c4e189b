from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from packets.switches import running


def _started(target):
    with TemporaryDirectory() as directory, running(target, Path(directory)) as started:
        yield started


@pytest.fixture(scope="session")
def xdp():
    yield from _started("xdp")


@pytest.fixture(scope="session")
def bmv2():
    yield from _started("bmv2")


@pytest.fixture(scope="module", params=["xdp", pytest.param("bmv2", marks=pytest.mark.bmv2)])
def switch(request):
    return request.getfixturevalue(request.param)
