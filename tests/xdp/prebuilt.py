"""A pytest plugin for the guest, where clang is slow: all share one cache, which the host began."""

import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

from levee_xdp import compiler


def pytest_load_initial_conftests() -> None:
    shared = Path(mkdtemp(), "objects")
    shutil.copytree(os.environ["PREBUILT_OBJECTS"], shared)
    compile_source = compiler.compile_source
    compiler.compile_source = lambda source, cache: compile_source(source, shared)
