"""Plays a scenario twice, each time on a new network: through a bridge, then through Levee."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from levee_lab import website
from levee_lab.capture import capturing
from levee_lab.network import Network
from levee_lab.protection import Levee
from levee_lab.results import COLUMNS, Comparison, Half, Sample
from levee_lab.scenario import Options, Scenario, Stage
from levee_lab.visitors import visiting

SAMPLE_SECONDS = 0.25

# Takes what is happening, and the share of the half that is done.
Progress = Callable[[str, float], None]


def compare(
    scenario: Scenario, options: Options, scratch: Path, output: Path, progress: Progress
) -> Comparison:
    halves = []
    for name, column in zip(("unprotected", "protected"), COLUMNS, strict=True):
        progress(column, 0.0)
        with staged(options, scratch / name) as stage:
            levee = None
            if name == "protected":
                levee = protect(stage)
                for file in (levee.config, levee.log):
                    stage.cleanup.callback(shutil.copy, file, output)
            else:
                stage.network.bridge()
            if options.captures:
                stage.cleanup.enter_context(capturing(stage.network, output, name))
            halves.append(_play(scenario, stage, levee, partial(progress, column)))
    strategy = f", strategy {options.strategy}" if options.strategy else ""
    return Comparison(f"{scenario.name} on {options.target}{strategy}", scenario.summary, *halves)


@contextmanager
def staged(options: Options, work_dir: Path) -> Iterator[Stage]:
    """The network with its site up, and a switch that forwards nothing yet."""
    work_dir.mkdir()
    with ExitStack() as cleanup:
        network = cleanup.enter_context(Network())
        cleanup.enter_context(website.serving(network.server, work_dir))
        yield Stage(network, options, work_dir, cleanup)


def protect(stage: Stage) -> Levee:
    options = stage.options
    levee = Levee(stage.network.switch, options.target, [options.web_service()], stage.work_dir)
    return stage.cleanup.enter_context(levee)


def _play(
    scenario: Scenario, stage: Stage, levee: Levee | None, advance: Callable[[float], None]
) -> Half:
    schedule = scenario.schedule
    attack = scenario.prepare(stage)
    visitors = stage.cleanup.enter_context(visiting(stage.network.client, schedule))
    samples = []

    def elapsed() -> float:
        return time.time() - visitors.started

    def sample() -> None:
        if levee is not None:
            samples.append(Sample(elapsed(), levee.service("web")["outcomes"]))

    def watch_until(moment: float) -> None:
        while elapsed() < moment:
            sample()
            time.sleep(min(SAMPLE_SECONDS, max(0.0, moment - elapsed())))
            advance(min(1.0, elapsed() / schedule.seconds))

    watch_until(scenario.attack_at)
    attack_at = elapsed()
    # The attack outlasts the last request, which could otherwise just sit it out.
    attack.start(schedule.seconds + schedule.timeout - attack_at)
    watch_until(schedule.seconds)
    sample()
    requests = visitors.requests()
    return Half(requests, schedule.timeout, attack_at, attack.finish(), samples)
