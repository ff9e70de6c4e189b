"""Flood detection and admission, at a usual size and at ten times it."""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np
import psutil

from levee.crowds import samples
from levee.crowds.hot_spots import HotSpots
from levee.crowds.loop import ControlLoop
from levee.floods.detector import Detector
from levee.floods.features import WINDOW_SECONDS, Observation, Source, Talker
from levee.floods.settings import Floods
from levee_lab import plan
from levee_lab.bench import flood_rows
from levee_lab.bench.results import Result, WrongOutcomeError
from levee_lab.bench.scale.growth import growth
from levee_lab.bench.sites import Sites
from levee_lab.bench.timers import cpu_ms
from levee_lab.crowds.access_log import MOST_PLAYED, replay
from levee_lab.waiting import wait_until

_SERVICES = 25
_REPORTS_A_WINDOW = 500
_BOT_PACKETS = 40
_SERVICE_RATE = 500  # Unanswered packets a second: a busy service, far from a flood.
_WATCHED_SECONDS = 3
_LINE = '192.0.2.1 - - [%s +0000] "GET /index.html HTTP/1.1" 200 2326 "-" "Mozilla/5.0 (X11)"\n'


def run(sites: Sites) -> Iterator[Result]:
    yield growth("A step of flood detection", "banned sources", 1500, _flood_step, "ms of CPU")
    yield growth(
        "A step of admission", "services of 15 servers", _SERVICES, _crowd_step, "ms of CPU"
    )
    yield growth(
        "The controller with floods and admission",
        "busy services",
        _SERVICES,
        partial(_controller_share, sites),
        "% of a core",
    )
    yield growth("Reading a log to replay", "lines", 100_000, partial(_replay, sites), "ms of CPU")


def _flood_step(bots: int) -> float:
    """Bots join until all are banned. The last ones are timed, with their share of a review."""
    detector, windows = Detector("web", Floods(action="block")), count()
    first = int(plan.FORGED_IPV4[0])

    def step() -> None:
        window = next(windows)
        seen, size = Observation(window, WINDOW_SECONDS), 100 * _BOT_PACKETS
        seen.packets["udp", "again"] = _REPORTS_A_WINDOW * _BOT_PACKETS
        start = first + window // 3 * _REPORTS_A_WINDOW
        seen.talkers = [
            Talker("udp", Source(0, number), window, _BOT_PACKETS, size)
            for number in range(start, start + _REPORTS_A_WINDOW)
        ]
        detector.step(seen, window * WINDOW_SECONDS)

    for _ in range(3 * (bots // _REPORTS_A_WINDOW - 2)):
        step()
    spent = cpu_ms(step, 6)
    if (banned := sum(bool(subject.source) for subject in detector.monitor.cases)) != bots:
        raise WrongOutcomeError(f"{banned:,} of {bots:,} bots were banned")
    return spent


def _crowd_step(services: int) -> float:
    """The switch's samples are shared, so in a step each service has about one."""
    names, ticks = [str(number) for number in range(services)], count(1)
    loop = ControlLoop({name: HotSpots({}, is_enforced=True) for name in names}, 0)

    def step() -> None:
        server = (tick := next(ticks)) % (samples.SEATS - 1)
        seen = samples.Observation(
            [samples.Arrival(server, str(server), 20, False)],
            [samples.Response(server, 20_000, 0.02, 0, True, 20)],
        )
        if any(loop.step(dict.fromkeys(names, seen), tick * samples.TICK_SECONDS).values()):
            raise WrongOutcomeError("a service was limited in peace")

    cpu_ms(step, samples.SEATS)
    return cpu_ms(step, samples.SEATS)


def _controller_share(sites: Sites, count: int) -> float:
    """On the XDP switch, which runs in the same process."""
    targets = [plan.FORGED_IPV4[number + 1] for number in range(count)]
    defences = {"ports": [80], "floods": True, "admission": True}
    frames = flood_rows.datagrams(np.array([[203, 0, 113, 10]] * count, np.uint8), 40000)
    frames[:, 30:34] = [list(each.packed) for each in targets]
    with sites.apart() as own:
        site = own.levee([{"name": f"s{at}", "address": str(at), **defences} for at in targets], 0)
        feeder, process, fed = site.feeder(frames), psutil.Process(site.process.pid), 0
        began, before = time.monotonic(), sum(process.cpu_times()[:2])
        while (elapsed := time.monotonic() - began) < _WATCHED_SECONDS:
            due = round(elapsed * _SERVICE_RATE) + 1 - fed
            feeder.run(due * count)
            fed += due
            time.sleep(WINDOW_SECONDS / 10)
        share = 100 * (sum(process.cpu_times()[:2]) - before) / elapsed

        def counted() -> int:
            totals: Counter[str] = Counter()
            for service in site.status()["services"]:
                if service["defences"]["floods"]["floods"]:
                    raise WrongOutcomeError(f"{service['name']} saw a flood in peace")
                totals.update(service["defences"]["floods"]["traffic"].get("udp", {}))
            return totals["suspect_packets"]

        wait_until(lambda: counted() > fed * count / 2, "the packets to be counted")
    return share


def _replay(sites: Sites, lines: int) -> float:
    log = sites.folder() / "access.log"
    with log.open("w") as file:
        for second in range(lines // 50):
            file.write(50 * (_LINE % time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(second))))

    def read() -> None:
        if f"{MOST_PLAYED:,} of the {lines:,} requests" not in (note := replay(log)[1]):
            raise WrongOutcomeError(note)

    return cpu_ms(read, 1)
