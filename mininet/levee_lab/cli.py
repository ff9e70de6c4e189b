"""`levee lab`. What is slow to load is imported by the command that needs it."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from levee.cli_options import Json
from levee.errors import LeveeError
from levee_bmv2.switch import Bmv2Error
from levee_lab import needs, runner
from levee_lab.contest import rounds
from levee_lab.contest.contenders import CONTENDERS
from levee_lab.errors import LabError
from levee_lab.flood import MAX_RATE
from levee_lab.protection import STRATEGIES, Target
from levee_lab.scenario import Options, Scenario
from levee_lab.scenarios import SCENARIOS
from levee_lab.scenarios.everything import SCALES
from levee_lab.seal import SCRATCH, run_sealed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from levee_lab.report import Findings

app = typer.Typer(
    help="Attacks on a sealed Mininet network, with and without Levee.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
)

TargetOption = Annotated[Target, typer.Option(help="The switch that runs the P4 core.")]
Output = Annotated[
    Path | None, typer.Option(help="The folder for the results; else one in lab-results/.")
]


def _known_strategy(word: str) -> str:
    if word not in STRATEGIES:
        raise typer.BadParameter(f"no strategy {word!r}; choose from {', '.join(STRATEGIES)}")
    return word


StrategyOption = Annotated[
    str | None,
    typer.Option(parser=_known_strategy, metavar="NAME", help=f"One of {', '.join(STRATEGIES)}."),
]


@app.command("list")
def list_scenarios(as_json: Json = False) -> None:
    """List the scenarios."""
    if as_json:
        keys = "name", "summary", "variants"
        print(json.dumps([{key: getattr(s, key) for key in keys} for s in SCENARIOS.values()]))
        return
    width = max(map(len, SCENARIOS))
    for scenario in SCENARIOS.values():
        print(f"{scenario.name:{width}}  {scenario.summary}")
        for variant, summary in scenario.variants.items():
            print(f"{'':{width}}    --variant {variant}: {summary}")


@app.command()
def run(
    name: Annotated[
        str, typer.Argument(help="A scenario from `levee lab list`, or a FILE.toml of your own.")
    ],
    target: TargetOption = Target.XDP,
    strategy: StrategyOption = None,
    rate: Annotated[
        int | None, typer.Option(min=1, max=MAX_RATE, help="Attack packets or requests a second.")
    ] = None,
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", help="A variant from `levee lab list`.")
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, resolve_path=True, help="An access log for flash-crowd."
        ),
    ] = None,
    captures: Annotated[bool, typer.Option("--captures", help="Also write pcap files.")] = False,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Run a scenario without Levee and with it, and compare."""
    scenario = SCENARIOS.get(name) or _own_scenario(name, rate)
    if variant is not None and variant not in scenario.variants:
        choices = ", ".join(scenario.variants) or "none"
        raise typer.BadParameter(f"no variant {variant!r}; {name} has {choices}")
    if replay and not scenario.replays:
        raise typer.BadParameter(f"{name} replays no access log; leave --replay out")
    variant = variant or next(iter(scenario.variants), None)
    options = Options(target, strategy, rate, captures, variant, replay)
    try:
        scenario = scenario.tailor(options) if scenario.tailor else scenario
    except LabError as error:
        raise typer.BadParameter(str(error)) from None
    folder = _folder(output, scenario.name)

    def lab() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with _progress_bars() as progress:
            comparison = runner.compare(scenario, options, SCRATCH, folder, progress)
        if replay:
            typer.echo(scenario.summary, err=True)
        from levee_lab.plots import draw

        _present(comparison, draw(comparison), folder, as_json)

    _enter(lab, target)


@app.command()
def compare(
    target: TargetOption = Target.XDP,
    rates: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Forged SYNs a second, such as 0,5000,200k."),
    ] = None,
    contenders: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help=f"Some of {', '.join(CONTENDERS)}; else all."),
    ] = None,
    seconds: Annotated[
        int, typer.Option(min=1, max=60, help="How long clients come at each rate.")
    ] = rounds.SECONDS,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Compare Levee's strategies with Linux's own defences, under rising SYN floods."""
    try:
        rules = rounds.Rules.parse(target, contenders, rates, seconds)
    except LabError as error:
        raise typer.BadParameter(str(error)) from None
    folder = _folder(output, "compare")

    def lab() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with _progress_bars() as progress:
            contest = rounds.hold(rules, SCRATCH, progress)
        from levee_lab.contest.plot import draw

        _present(contest, draw(contest), folder, as_json)

    _enter(lab, target)


@app.command()
def soak(
    minutes: Annotated[float, typer.Option(min=2, max=1440)] = 30,
    scale: Annotated[
        float, typer.Option(min=SCALES[0], max=SCALES[1], help="Multiplies every rate.")
    ] = 1,
    seed: Annotated[int, typer.Option(help="Decides the rounds and the kills.")] = 1,
    output: Output = None,
) -> None:
    """Play `everything` again and again, and kill parts of Levee at random. Prints JSON."""
    from levee_lab.soak import rounds as soaking

    folder = _folder(output, "soak")

    def lab() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        typer.echo(f"Soaking for {minutes:g} minutes; see {folder}/journal.jsonl", err=True)
        found = soaking.soak(60 * minutes, scale, seed, SCRATCH, folder)
        print(json.dumps(found))
        if found["faults"]:
            raise LabError("; ".join(found["faults"]))

    _enter(lab, Target.XDP)


@app.command()
def shell(
    target: TargetOption = Target.XDP,
    strategy: StrategyOption = None,
    unprotected: Annotated[
        bool, typer.Option("--unprotected", help="A plain bridge in Levee's place.")
    ] = False,
) -> None:
    """Open Mininet's prompt on the lab's network."""
    from levee_lab.prompt import open_prompt

    options = Options(target, strategy)
    _enter(
        lambda: open_prompt(options, SCRATCH, protected=not unprotected), target, interactive=True
    )


def _own_scenario(name: str, rate: int | None) -> Scenario:
    from levee_lab import own_scenario

    if not (name.lower().endswith(".toml") or os.path.isfile(name)):
        raise typer.BadParameter(
            f"no scenario {name!r}; choose from {', '.join(SCENARIOS)}, or name a FILE.toml"
        )
    if rate:
        raise typer.BadParameter("a scenario file has its own rates; leave --rate out")
    with _explained():
        return own_scenario.load(Path(name))


def _present(findings: "Findings", figure: "Figure", folder: Path, as_json: bool) -> None:
    from rich.console import Console

    from levee_lab import report

    if as_json:
        print(json.dumps(findings.as_json()))
    else:
        Console().print(report.printable(findings))
    typer.echo(f"Report: {report.write(findings, figure, folder)}", err=as_json)


def _folder(output: Path | None, name: str) -> Path:
    folder = (output or Path("lab-results", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")).resolve()
    if folder.is_relative_to(SCRATCH):
        raise typer.BadParameter(f"the lab has a {SCRATCH} of its own; choose another --output")
    return folder


def _enter(lab: Callable[[], None], target: Target, *, interactive: bool = False) -> None:
    def status() -> int:
        try:
            with _explained():
                lab()
        except typer.Exit as ending:
            return ending.exit_code
        return 0

    with _explained():
        needs.check(target)
        needs.check_pipeline(target)
        raise typer.Exit(run_sealed(status, interactive=interactive))


@contextmanager
def _explained() -> Iterator[None]:
    """A failure becomes a message and an exit status."""
    try:
        yield
    except (LabError, LeveeError, Bmv2Error, OSError) as error:
        typer.echo(f"levee lab: {error}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def _progress_bars() -> Iterator[runner.Progress]:
    """Shows a bar for each part on a terminal, and a line as each begins elsewhere."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn())
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:

        def show(what: str, share: float) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(what, total=1.0)
                if not console.is_terminal:
                    console.print(f"{what}...", highlight=False)
            bars.update(tasks[what], completed=share)

        yield show
