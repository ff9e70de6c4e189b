"""The `levee` command.

Commands import what they need when they run: gRPC, the config models and the lab take longer to
load than `status`, `block` and `why` take in all.
"""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup

from levee import examples, setup_cli
from levee.agent import commands as agent_commands
from levee.cli_options import DEFAULT_CONFIG, Json, log_to_stderr, seconds_in
from levee.control_client import NotRunningError, ask
from levee.errors import LeveeError
from levee.gate import commands as gate_commands
from levee.lists import cli as list_cli
from levee.state_dir import StateDir
from levee.watch import commands as watch_commands

_LONGEST_SUMMARY = 200


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        examples.attach(self, "levee")
        for command in self.commands.values():  # The list would otherwise cut them off.
            command.short_help = command.get_short_help_str(limit=_LONGEST_SUMMARY)

    def resolve_command(self, context: Any, arguments: list[str]) -> Any:
        """The lab's commands take the place of its entry in the help only once it is named."""
        if arguments[0] == "lab":
            from levee_lab.cli import app as lab_app

            self.commands["lab"] = typer.main.get_command(lab_app)
            examples.attach(self.commands["lab"], "levee lab")
        return super().resolve_command(context, arguments)


app = typer.Typer(
    cls=_Commands,
    help="Keeps servers reachable under attack and overload.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They can print local variables, keys among them.
    rich_markup_mode=None,
)

app.add_typer(setup_cli.app)
app.add_typer(list_cli.app)
app.add_typer(watch_commands.app)
app.add_typer(gate_commands.app, name="gate")
app.add_typer(agent_commands.app, name="agent")


@app.callback()
def _choose_config(
    context: typer.Context,
    file: Annotated[
        Path, typer.Option("-c", "--config", envvar="LEVEE_CONFIG", help="The config file.")
    ] = DEFAULT_CONFIG,
) -> None:
    context.obj = file


@app.command()
def run(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON, an object a line.")] = False,
) -> None:
    """Run the switch and the controller in the foreground."""
    import asyncio

    log_to_stderr(as_json)
    from levee import controller

    asyncio.run(controller.run(context.obj))


@app.command()
def stop(
    context: typer.Context,
    drain: Annotated[
        bool, typer.Option("--drain", help="First let spliced connections finish.")
    ] = False,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="The longest drain.")] = "5m",
) -> None:
    """Take Levee off the wire, whether or not its controller runs."""
    patience = seconds_in("--timeout", timeout)
    seconds = patience if drain else None
    try:
        ask(StateDir.find(context.obj), "stop", drain=seconds)
    except NotRunningError:
        import asyncio

        log_to_stderr()
        from levee import stopping
        from levee.offload import clearing
        from levee.switch import deployment

        async def tell(note: str) -> None:
            if note:
                print(note, file=sys.stderr)

        asyncio.run(stopping.stop_alone(context.obj, seconds, tell))
        try:
            deployed = deployment.resolve(context.obj)
        except LeveeError:  # A stop must work whatever the file says now.
            pass
        else:
            asyncio.run(clearing.clear(deployed))
    print("Levee is off the wire")


@app.command()
def reload(context: typer.Context) -> None:
    """Apply the config file again. A bad file keeps the old config."""
    for warning in ask(StateDir.find(context.obj), "reload"):
        print(f"warning: {warning}", file=sys.stderr)
    print("reloaded")


@app.command()
def status(context: typer.Context, as_json: Json = False) -> None:
    """Show each service and switch. Exits 0 only once all is protected as configured."""
    try:
        report = ask(StateDir.find(context.obj), "status")
    except NotRunningError as error:
        report = {
            "running": False,
            "protected": False,
            "standing_by": False,
            "problems": [str(error)],
            "warnings": ["the data plane may still be on the wire; `levee stop` takes it off"],
            "services": [],
            "switches": [],
        }
    if as_json:
        print(json.dumps(report))
    else:
        from levee import status_text

        status_text.show(report)
    raise typer.Exit(0 if report["protected"] else 1)


@app.command()
def shell(
    context: typer.Context,
    python: Annotated[Path, typer.Option(help="A Python that has p4runtime-shell.")] = Path(
        ".venv-shell/bin/python"
    ),
    switch: Annotated[int, typer.Option(min=1, help="Which switch of the config.")] = 1,
) -> None:
    """Open p4runtime-shell on the running switch."""
    from levee.shell import open_shell

    open_shell(context.obj, python, switch)


@app.command()
def lab() -> None:
    """Attacks on a sealed Mininet network, with and without Levee."""


def main() -> None:
    cast("io.TextIOWrapper", sys.stdout).reconfigure(errors="backslashreplace")
    try:
        app(prog_name="levee")
    except LeveeError as error:
        from levee import logs

        logs.die(error)
