"""An honest crowd fills a link, or a server, that a bystander shares."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from threading import Timer
from typing import Any

from levee_lab.crowds import clients, site
from levee_lab.crowds.workload import (
    ACCESS_BITS,
    BYSTANDER,
    CROWD_RATE,
    LINK_QUEUE_SECONDS,
    PREFIX,
    TIMEOUT,
    Workload,
    fivefold_step,
)
from levee_lab.errors import LabError
from levee_lab.host import Host, python
from levee_lab.network import ROUTER_TO_CLIENT, SERVER_INTERFACE
from levee_lab.protection import Table
from levee_lab.results import Figure
from levee_lab.scenario import Options, Scenario, Setup, Stage
from levee_lab.visitors import REFUSED, Request, Schedule, Visitors
from levee_lab.waiting import wait_until

LINK_LIMITED, SERVER_LIMITED = "link-limited", "server-limited"
SUMMARY = "An honest crowd, five times the usual load, comes to one of two servers on a link."

_CROWD_RATES = range(10, 2001)
_LIFT_SECONDS = 15
_RESULTS = "requests.json"


def _tc(host: Host, *commands: str) -> None:
    host.run("tc", "-batch", "-", stdin="\n".join(commands) + "\n")


def _uplink(stage: Stage) -> tuple[Host, str]:
    """Where replies leave for the router, the same with and without Levee."""
    tap = stage.network.taps["outside"]
    return tap, next(name for name in tap.node.intfNames() if name != "lo")


def _slow_the_clients(router: Host) -> None:
    device = f"dev {ROUTER_TO_CLIENT}"
    commands = [f"qdisc add {device} root handle 1: htb"]
    for number, (address, bits) in enumerate(ACCESS_BITS.items(), 1):
        if bits:
            commands += (
                f"class add {device} parent 1: classid 1:{number} htb rate {bits:.0f} quantum 1514",
                f"filter add {device} parent 1: prio 1 protocol ip"
                f" u32 match ip dst {address} flowid 1:{number}",
            )
    _tc(router, *commands)


@contextmanager
def _site(workload: Workload, stage: Stage) -> Iterator[None]:
    server, seconds_a_request = stage.network.server, 0.0
    server.ip(f"address add {BYSTANDER}/24 dev {SERVER_INTERFACE}")
    _slow_the_clients(stage.network.router)
    if stage.options.variant == SERVER_LIMITED:
        seconds_a_request = 1 / workload.requests_a_second
    else:
        tap, device = _uplink(stage)
        shape = f"rate {workload.link_bits:.0f} burst 8k latency {LINK_QUEUE_SECONDS}s"
        _tc(tap, f"qdisc add dev {device} root tbf {shape}")
    with server.running_module(site.__name__, seconds_a_request):
        yield


def _setup(admission: bool | Table, stage: Stage) -> Setup:
    return Setup([{**stage.options.web_service(), "address": PREFIX, "admission": admission}])


@contextmanager
def _audience(workload: Workload, stage: Stage, _: Schedule) -> Iterator[Visitors]:
    visits = stage.work_dir / "visits.json"
    visits.write_text(json.dumps(workload.visits))
    command = python(clients.__name__, visits, stage.work_dir / _RESULTS)
    with stage.network.client.running(*command) as process:
        yield Visitors(process)


class Crowd:
    """The crowd comes by the audience's schedule; this only measures."""

    def __init__(self, workload: Workload, stage: Stage) -> None:
        self._workload, self._stage = workload, stage
        self._seconds = workload.crowd_until - workload.crowd_from
        self._carried: list[tuple[float, int]] = []
        self._timer = Timer(self._seconds, self._read_link)
        stage.cleanup.callback(self._timer.cancel)

    def start(self, seconds: float) -> None:
        self._began = time.time()
        self._read_link()
        self._timer.start()

    def finish(self) -> list[Figure]:
        self._timer.join()
        workload, start, end = self._workload, self._workload.crowd_from, self._workload.crowd_until
        crowd: list[Request] = []
        bystanders: list[Request] = []
        finished = delivered = 0
        results = json.loads((self._stage.work_dir / _RESULTS).read_text())
        for visit, fields in zip(workload.visits, results, strict=True):
            request = Request(**fields)
            if visit.server != BYSTANDER and not request.failure:
                is_in_time = start <= request.due + request.seconds < end
                finished, delivered = finished + is_in_time, delivered + is_in_time * visit.size
            if start <= request.due <= end:
                (bystanders if visit.server == BYSTANDER else crowd).append(request)

        served = [request.seconds for request in crowd if not request.failure]
        refused = [each.due + each.seconds for each in crowd if each.failure == REFUSED]
        lost = len(crowd) - len(served) - len(refused)
        waits = [TIMEOUT if request.failure else request.seconds for request in bystanders]
        turned_away = sum(request.failure == REFUSED for request in bystanders)
        goodput, detected = finished / self._seconds, min(refused) - start if refused else None
        return [
            Figure("served", "In the crowd: served", len(served)),
            Figure("refused", "In the crowd: refused", len(refused)),
            Figure("failed", "In the crowd: timed out or failed", lost),
            Figure("crowd_p50_ms", "In the crowd: latency, median", _ms(served), "{:,.1f} ms"),
            Figure("goodput", "In the crowd: served a second", goodput),
            Figure("served_mb", "In the crowd: whole responses", delivered / 1e6, "{:,.1f} MB"),
            Figure("in_use", "In the crowd: capacity in use", self._in_use(goodput), "{:.1%}"),
            Figure("bystander_p50_ms", "Bystander: latency, median", _ms(waits), "{:,.1f} ms"),
            Figure("bystander_refused", "Bystander: refused", turned_away),
            Figure("detected_after_s", "First refusal after", detected, "{:.1f} s"),
            Figure("lifted_after_s", "Limit lifted after", self._lifted_after(), "{:.1f} s"),
        ]

    def _read_link(self) -> None:
        tap, device = _uplink(self._stage)
        counters = Path(f"/proc/{tap.node.pid}/net/dev").read_text().partition(f"{device}:")[2]
        self._carried.append((time.time(), 8 * int(counters.split()[8])))

    def _in_use(self, goodput: float) -> float:
        if self._stage.options.variant == SERVER_LIMITED:
            return goodput / self._workload.requests_a_second
        (began, before), (ended, after) = self._carried
        return (after - before) / (ended - began) / self._workload.link_bits

    def _lifted_after(self) -> float | None:
        """From the crowd's end. None if there was no limit by then, or if it stays."""
        if (levee := self._stage.levee) is None:
            return None

        def admission() -> Any:
            return levee.service(levee.first_service)["defences"]["admission"]

        with suppress(LabError):
            wait_until(lambda: not admission()["alarm"], "the limit to be lifted", _LIFT_SECONDS)
            after: float = admission()["since"] - self._began - self._seconds
            return after if after > 0 else None
        return None


def _ms(seconds: list[float]) -> float | None:
    return 1e3 * median(seconds) if seconds else None


def _tailor(options: Options) -> Scenario:
    if options.replay and options.rate:
        raise LabError("--replay takes its rate from the log; leave --rate out")
    if options.rate and options.rate not in _CROWD_RATES:
        least, most = _CROWD_RATES[0], _CROWD_RATES[-1]
        raise LabError(f"a crowd's --rate is in requests a second, from {least} to {most:,}")
    if options.replay:
        from levee_lab.crowds.access_log import replay  # numpy is slow to load.

        workload, summary = replay(options.replay)
        return replace(scenario_of(workload), summary=summary, counted_from=0)
    return scenario_of(fivefold_step(options.rate or CROWD_RATE))


def scenario_of(workload: Workload, admission: bool | Table = True) -> Scenario:
    return Scenario(
        name="flash-crowd",
        summary=SUMMARY,
        schedule=Schedule(workload.seconds, timeout=TIMEOUT),
        attack_at=workload.crowd_from,
        prepare=partial(Crowd, workload),
        site=partial(_site, workload),
        setup=partial(_setup, admission),
        audience=partial(_audience, workload),
        variants={
            LINK_LIMITED: "the link carries twice the usual load",
            SERVER_LIMITED: "the server answers twice the usual load",
        },
        replays=True,
        tapped=True,
        counted_from=workload.crowd_from,
        latency_of_served=True,
        attack_until=workload.crowd_until,
        tailor=_tailor,
    )


SCENARIO = _tailor(Options())
