"""The wall time of commands, and the CPU time of processes and functions."""

import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from levee_lab.bench.results import WrongOutcomeError
from levee_lab.bench.sites import Site
from levee_lab.host import Argument


def timed_output(command: Iterable[Argument], typed: bytes = b"") -> tuple[float, bytes]:
    """Only of a command that succeeds."""
    seconds, done = _run(command, typed)
    if done.returncode:
        raise WrongOutcomeError(f"{done.args} failed: {done.stdout[:500]!r} {done.stderr!r}")
    return seconds, done.stdout


def timed(site: Site, must_say: str, *arguments: str) -> float:
    """Errors show on stderr. The exit status will not do, as `status` gives 1 during a load."""
    seconds, done = _run([*site.invocation, *arguments], b"")
    if done.stderr or must_say.encode() not in done.stdout:
        raise WrongOutcomeError(f"levee {arguments[0]} said: {done.stdout[:500]!r} {done.stderr!r}")
    return seconds


def _run(
    command: Iterable[Argument], typed: bytes
) -> tuple[float, subprocess.CompletedProcess[bytes]]:
    began = time.monotonic()
    done = subprocess.run([*map(str, command)], input=typed, capture_output=True)
    return time.monotonic() - began, done


def cpu_seconds(*pids: int) -> float:
    """Of all their threads, and finer than the ticks of /proc/PID/stat."""
    threads = (file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9


def cpu_ms(job: Callable[[], object], times: int) -> float:
    """The mean of this thread's."""
    began = time.thread_time()
    for _ in range(times):
        job()
    return 1e3 * (time.thread_time() - began) / times
