"""The commands that prepare a machine: `init`, `check`, `doctor` and `unit`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from levee.cli_options import DEFAULT_CONFIG, Json
from levee.errors import LeveeError
from levee.state_dir import StateDir

app = typer.Typer()


@app.command()
def init(
    context: typer.Context,
    outside: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The clients' interface; else the default route's."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, if any.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Print it instead.")] = False,
) -> None:
    """Write a config for this machine's listening ports."""
    from levee import first_config, survey

    machine = survey.look(outside)
    text = first_config.compose(machine)
    if only_print:
        print(text, end="")
        return
    backup = first_config.save(context.obj, text, force)
    print(f"wrote {context.obj}" + (f"; the old one is now {backup}" if backup else ""))
    for name, ports in first_config.services(machine).items():
        print(f"  {name}: {machine.interface}, TCP {', '.join(map(str, ports))}")
    print(f"Read it, and then start with: {_levee(context)} run")


@app.command()
def check(context: typer.Context, as_json: Json = False) -> None:
    """Check the config, and show what a reload would change."""
    from levee import changes
    from levee.switch import deployment

    deployed = deployment.resolve(context.obj)
    for warning in deployed.config.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    preview = changes.preview(deployed, StateDir.find(context.obj))
    if as_json:
        print(json.dumps(deployed.config.model_dump(mode="json") | preview.as_json()))
    else:
        print("\n".join([f"{context.obj} is good", *preview.lines()]))


@app.command()
def doctor(context: typer.Context, as_json: Json = False) -> None:
    """Name whatever is missing, and the command that fixes it."""
    from levee.doctor import examine

    is_named = context.obj != DEFAULT_CONFIG or DEFAULT_CONFIG.exists()
    found = examine(context.obj if is_named else None)
    if as_json:
        print(json.dumps([{"problem": problem, "fix": fix} for problem, fix in found]))
    else:
        print(
            "\n".join(f"{problem}\n  fix: {fix}" for problem, fix in found) or "nothing is missing"
        )
    raise typer.Exit(1 if found else 0)


@app.command()
def unit(
    context: typer.Context,
    install: Annotated[bool, typer.Option("--install", help="Write it for systemd.")] = False,
    folder: Annotated[Path, typer.Option(help="Where --install writes.")] = Path(
        "/etc/systemd/system"
    ),
) -> None:
    """Print the systemd unit for this config, or install it."""
    from levee import config_file, systemd

    state_dir = config_file.load(context.obj).state_dir
    text = systemd.unit(context.obj, state_dir)
    if not install:
        print(text, end="")
        return
    try:
        state_dir.mkdir(0o700, parents=True, exist_ok=True)
        (file := folder / systemd.UNIT).write_text(text)
    except OSError as error:
        fix = "use sudo" if isinstance(error, PermissionError) else "correct the path"
        raise LeveeError(f"{error.filename}: {error.strerror}; {fix}") from None
    print(f"wrote {file}\nStart it now and at every boot with: systemctl enable --now levee")


def _levee(context: typer.Context) -> str:
    return "levee" if context.obj == DEFAULT_CONFIG else f"levee -c {shlex.quote(str(context.obj))}"
