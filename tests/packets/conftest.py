from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from packets.switches import running


@pytest.fixture(scope="module", params=["xdp", pytest.param("bmv2", marks=pytest.mark.bmv2)])
def switch(request):
    with TemporaryDirectory() as directory, running(request.param, Path(directory)) as started:
        yield started
