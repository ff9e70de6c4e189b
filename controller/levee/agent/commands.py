"""`levee agent`. Only `run` is for the server; the others are for the controller's machine."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from levee.cli_options import Json, log_to_stderr, seconds_in
from levee.errors import LeveeError
from levee.state_dir import StateDir

SERVER_CONFIG = Path("/etc/levee-agent/agent.toml")

app = typer.Typer(
    help="Account each client's cost on a server, and block the costly ones.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
)

AgentName = Annotated[str, typer.Argument(help="The agent's name, such as its server's.")]


@app.command()
def enrol(
    context: typer.Context,
    name: AgentName,
    service: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A service that it watches, if several have agent on."),
    ] = None,
    controller: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Where it finds the controller; else `listen`."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="The folder to write; else NAME.")] = None,
) -> None:
    """Make the config and the credentials for one server."""
    from levee import config_file
    from levee.agent import enrolment
    from levee.agent.settings import Endpoint

    config = config_file.load(context.obj)
    watched = [each.name for each in config.service if each.agent]
    if not watched:
        raise LeveeError(f"{context.obj}: no service has an agent; add agent = true to one")
    if not set(service or watched) <= set(watched) or (not service and len(watched) > 1):
        raise LeveeError(f"--service: choose from those with agent on: {', '.join(watched)}")
    try:
        address = Endpoint.parse(controller) if controller else config.agents.listen
    except ValueError as error:
        raise LeveeError(f"--controller: {error}") from None
    if address.host in ("0.0.0.0", "::"):
        raise LeveeError("the controller listens on every address; name one with --controller")
    folder = output or Path(name)
    state = StateDir(config.state_dir)
    enrolment.enrol(state, name, service or watched, address, folder, insist=bool(controller))
    print(f"Move {folder} to the server as {SERVER_CONFIG.parent}, and there: levee agent run")
    if config.agents.listen.host == "127.0.0.1":
        fix = 'for another, add an [agents] table with listen = "ADDRESS", and enrol again'
        print(f"warning: only this machine can reach the controller; {fix}", file=sys.stderr)


@app.command()
def revoke(context: typer.Context, name: AgentName) -> None:
    """Stop trusting an agent."""
    from levee.agent.credentials import Roll

    Roll(StateDir.find(context.obj)).revoke(name)
    print(f"{name} is revoked")


@app.command()
def run(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help=f"The agent's config; else -c's, or {SERVER_CONFIG}.")
    ] = None,
) -> None:
    """Watch this server's services, in the foreground."""
    import asyncio

    log_to_stderr()
    from levee.agent import daemon, server_config

    chosen_by = context.find_root().get_parameter_source("file")
    file = file or (context.obj if chosen_by and chosen_by.name == "COMMANDLINE" else SERVER_CONFIG)
    asyncio.run(daemon.run(server_config.load(file)))


@app.command()
def costs(
    context: typer.Context,
    address: Annotated[str | None, typer.Argument(help="Only this client.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 10m or 2d.")] = None,
    as_json: Json = False,
) -> None:
    """Export the log of costs, as CSV."""
    from levee.addresses import prefixes
    from levee.agent import cost_log
    from levee.agent.costs import client_of, prefix_of

    start = time.time() - seconds_in("--since", since) if since else 0
    try:
        typed = prefixes.parse(address) if address else None
    except ValueError as error:
        raise LeveeError(str(error)) from None
    client = typed and prefix_of(client_of(typed.network_address.packed))
    if typed and client and typed.prefixlen < client.prefixlen:
        raise LeveeError(f"{address} holds many clients; give one address, or none")
    log = cost_log.CostLog(StateDir.find(context.obj))
    rows = log.read(prefixes.show(client) if client else None, start)
    (cost_log.write_json if as_json else cost_log.write_csv)(rows, sys.stdout)
