"""Waiting on a condition."""

import time
from collections.abc import Callable

from levee_lab.errors import LabError


def wait_until(condition: Callable[[], object], what: str, seconds: float = 10.0) -> None:
    """Polls `condition` until it holds; `what` completes "waited for ..." if it never does."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds:g} s for {what}")
        time.sleep(0.02)
