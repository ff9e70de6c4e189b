"""Plays a scenario twice, each time on a new network: through a bridge, then through Levee."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from levee_lab.capture import capturing
from levee_lab.errors import LabError
from levee_lab.network import Network
from levee_lab.protection import Levee
from levee_lab.results import COLUMNS, Comparison, Half, Sample, Span
from levee_lab.scenario import Options, Scenario, Stage

SAMPLE_SECONDS = 0.25

# Takes what is happening, and the share of it that is done.
Progress = Callable[[str, float], None]


def compare(
    scenario: Scenario, options: Options, scratch: Path, output: Path, progress: Progress
) -> Comparison:
    _spare_a_real_config(output / "levee.toml", scratch)
    halves = []
    for name, column in zip(("unprotected", "protected"), COLUMNS, strict=True):
        progress(column, 0.0)
        with staged(scenario, options, scratch / name) as stage:
            if name == "protected":
                levee = protect(scenario, stage)
                for file in (levee.config, levee.log):
                    stage.cleanup.callback(shutil.copy, file, output)
            else:
                stage.network.bridge()
            if options.captures:
                stage.cleanup.enter_context(capturing(stage.network, output, name))
            halves.append(play(scenario, stage, partial(progress, column)))
    strategy = f", strategy {options.strategy}" if options.strategy else ""
    variant = f" ({options.variant})" if options.variant else ""
    title = f"{scenario.name}{variant} on {options.target}{strategy}"
    return Comparison(title, scenario.summary, *halves)


def _spare_a_real_config(file: Path, scratch: Path) -> None:
    """Only one that an earlier run left may be replaced."""
    if file.exists() and f'"{scratch}/protected/state"' not in file.read_text(errors="replace"):
        raise LabError(f"the results would replace {file}; choose another --output")


@contextmanager
def empty_stage(options: Options, work_dir: Path, *, tapped: bool = False) -> Iterator[Stage]:
    """The network alone, with a switch that forwards nothing yet."""
    work_dir.mkdir()
    with ExitStack() as cleanup:
        yield Stage(cleanup.enter_context(Network(tapped=tapped)), options, work_dir, cleanup)


@contextmanager
def staged(scenario: Scenario, options: Options, work_dir: Path) -> Iterator[Stage]:
    """The same with the scenario's site up."""
    with empty_stage(options, work_dir, tapped=scenario.tapped) as stage:
        stage.cleanup.enter_context(scenario.site(stage))
        yield stage


def protect(scenario: Scenario, stage: Stage) -> Levee:
    setup, switch = scenario.setup(stage), stage.network.switch
    levee = Levee(switch, stage.options.target, setup.services, stage.work_dir, setup.tables)
    stage.levee = stage.cleanup.enter_context(levee)
    return levee


def play(scenario: Scenario, stage: Stage, advance: Callable[[float], None]) -> Half:
    schedule = scenario.schedule
    attack = scenario.prepare(stage)
    visitors = stage.cleanup.enter_context(scenario.audience(stage, schedule))
    samples = []

    def elapsed() -> float:
        return time.time() - visitors.started

    def sample() -> None:
        if levee := stage.levee:
            samples.append(Sample(elapsed(), levee.verdicts()))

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
    requests = stage.requests = visitors.requests()
    spans = scenario.spans
    if spans is None:
        spans = [Span("attack", attack_at, scenario.attack_until or math.inf)]
    counting = scenario.counted_from, scenario.latency_of_served
    return Half(requests, schedule.timeout, spans, attack.finish(), samples, *counting)
