"""Times the lab itself, with its usual 20 clients and 50 requests a second, and with ten times."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from levee_lab import plots, report
from levee_lab.bench.results import Result, WrongOutcomeError, at_most
from levee_lab.bench.scale.growth import growth
from levee_lab.bench.sites import Sites
from levee_lab.bench.timers import timed_output
from levee_lab.host import Argument, python
from levee_lab.results import Comparison, Half, Sample, Span
from levee_lab.visitors import Request, Schedule

_CLIENTS = 20
_SECONDS = 2
_SCENARIO = """
seconds = {seconds}
clients = {{ rate = {rate}, addresses = {addresses} }}
lists.block = {blocked}
"""


def run(sites: Sites) -> Iterator[Result]:
    listings = [_timed("list", expected="syn-flood") for _ in range(sites.settings.rounds(8))]
    yield Result("levee lab list", listings, "s", at_most(0.3))
    for what, options in (("a bridge", ["--unprotected"]), ("Levee", [])):
        seconds = _timed("shell", *options, expected="mininet>")
        yield Result(f"levee lab shell with {what}, in and out", [seconds], "s")
    # The inner lab cannot see this one's scratch space.
    with TemporaryDirectory() as folder:
        for work, measure in (
            ("levee lab run, beyond its schedule", _run),
            ("Its report, for a schedule of 10 s", _report),
        ):
            yield growth(work, "clients", _CLIENTS, partial(measure, Path(folder)), "s")


def _timed(*arguments: Argument, expected: str) -> float:
    seconds, output = timed_output(python("levee", "lab", *arguments))
    if expected.encode() not in output:
        raise WrongOutcomeError(f"levee lab {arguments[0]} said: {output!r}")
    return seconds


def _run(folder: Path, clients: int) -> float:
    scale = clients // _CLIENTS
    blocked = [f"198.18.{n // 128}.{n % 128 * 2}" for n in range(100 * scale)]
    file, rate = folder / "scale.toml", 50 * scale
    sizes = {"seconds": _SECONDS, "rate": rate, "addresses": clients, "blocked": blocked}
    file.write_text(_SCENARIO.format(**sizes))
    seconds = _timed("run", file, "--output", folder, expected="Report")
    for half in json.loads((folder / "results.json").read_text()).values():
        if (half["requests"], half["success"]) != (rate * _SECONDS, 1):
            raise WrongOutcomeError(f"not every request was served: {half}")
    return seconds - 2 * _SECONDS


def _report(folder: Path, clients: int) -> float:
    scale = clients // _CLIENTS
    visits = Schedule(seconds=10, per_second=50 * scale).visits()
    requests = [Request(due, 0.001 * (1 + due), None) for due, _ in visits]
    samples = [Sample(n / 4, {"forwarded": n * 100 * scale}) for n in range(41)]
    half = Half(requests, 4, [Span("attack", 2)], [], samples)
    comparison, began = Comparison("Scale", "", half, half), time.monotonic()
    page = report.write(comparison, plots.draw(comparison), folder)
    if f"<td>{len(requests):,}" not in page.read_text():
        raise WrongOutcomeError("the report lacks the number of requests")
    return time.monotonic() - began
