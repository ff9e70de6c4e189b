import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from xdp.wires import Wires, private_network


@pytest.fixture
def wires() -> Iterator[Wires]:
    with private_network(), ExitStack() as stack:
        yield Wires(stack)


@pytest.fixture
def one_cpu() -> Iterator[None]:
    """Frames that are sent from one CPU cannot overtake each other."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    yield
    os.sched_setaffinity(0, cpus)


@pytest.fixture
def state_dir() -> Iterator[Path]:
    """Short enough for a socket, and with characters that mean something in a gRPC address."""
    with TemporaryDirectory() as directory:
        yield Path(directory, "a b%20?#")
