"""The commands that edit and show the lists."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from levee.cli_options import Json
from levee.control_client import ask
from levee.lists import commands, verdicts
from levee.state_dir import StateDir

_SCREENFUL = 100

app = typer.Typer()

Targets = Annotated[
    list[str], typer.Argument(metavar="ADDRESS...", help="Addresses, prefixes or ranges.")
]
Lasts = Annotated[
    str | None,
    typer.Option("--for", metavar="TIME", help="Lapse after this long, such as 90s, 10m or 7d."),
]
Reason = Annotated[str, typer.Option(help="A note that `levee why` shows.")]
Within = Annotated[
    list[str] | None, typer.Argument(metavar="[ADDRESS]...", help="Only entries that touch these.")
]
FromSource = Annotated[
    str | None, typer.Option(help="Only those of the operator, or of one import, feed or defence.")
]


@app.command()
def block(
    context: typer.Context,
    targets: Targets,
    lasts: Lasts = None,
    reason: Reason = "",
    force: Annotated[
        bool, typer.Option("--force", help="Even an address that is logged in over SSH.")
    ] = False,
) -> None:
    """Drop packets from these sources."""
    print(commands.add(StateDir.find(context.obj), "blocked", targets, lasts, reason, force))


@app.command()
def unblock(context: typer.Context, targets: Targets) -> None:
    """Remove entries from the block list, and lift automatic bans and limits."""
    print(commands.remove(StateDir.find(context.obj), "blocked", targets))


@app.command()
def allow(
    context: typer.Context, targets: Targets, lasts: Lasts = None, reason: Reason = ""
) -> None:
    """Exempt these sources from every block."""
    print(commands.add(StateDir.find(context.obj), "allowed", targets, lasts, reason))


@app.command()
def disallow(context: typer.Context, targets: Targets) -> None:
    """Remove entries from the allow list."""
    print(commands.remove(StateDir.find(context.obj), "allowed", targets))


@app.command()
def why(context: typer.Context, address: str, as_json: Json = False) -> None:
    """Explain an address's verdict: reason, source, expiry and evidence."""
    answer = verdicts.why(StateDir.find(context.obj), address)
    print(json.dumps(answer) if as_json else verdicts.show(answer))


@app.command("list")
def show_list(
    context: typer.Context,
    within: Within = None,
    source: FromSource = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"At most this many; {_SCREENFUL} unless --json.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every entry.")] = False,
    busiest: Annotated[bool, typer.Option("--busiest", help="Most hits first.")] = False,
    as_json: Json = False,
) -> None:
    """Show the entries in force, with their hits."""
    from levee.lists import listing, output

    packed = commands.read_targets(within) if within else []
    is_cut = not (limit or everything or as_json)
    choice = listing.Choice(packed, source, _SCREENFUL + 1 if is_cut else limit, busiest)
    found = listing.entries(StateDir.find(context.obj), choice)
    if as_json:
        return output.write_json(found, sys.stdout)
    for count, line in enumerate(output.show(found)):
        print("... and more, which --all shows" if is_cut and count > _SCREENFUL else line)


@app.command()
def export(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="Standard output if left out.")] = None,
    source: FromSource = None,
    as_json: Json = False,
) -> None:
    """Write every entry as CSV, which `levee import` reads again."""
    from levee.lists import listing, output

    found = listing.entries(StateDir.find(context.obj), listing.Choice(source=source))
    write = output.write_json if as_json else output.write_csv
    if file is None or file == Path("-"):
        return write(found, sys.stdout)
    with output.replacing(file) as opened:
        write(found, opened)


@app.command("import")
def import_list(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A list in any usual form, or - for standard input.")],
    name: Annotated[str | None, typer.Option(help="Replace the import of this name.")] = None,
    lasts: Lasts = None,
    reason: Reason = "",
    as_allowed: Annotated[bool, typer.Option("--allow", help="Allow these sources.")] = False,
    keep_local: Annotated[
        bool, typer.Option("--keep-local", help="Also block private, reserved and own networks.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Change nothing if a line cannot be read.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take this import out again.")] = False,
    as_json: Json = False,
) -> None:
    """Block all that a file lists. Importing it again replaces what it listed before."""
    from levee.lists import importing

    state = StateDir.find(context.obj)
    if remove:
        outcome = importing.remove(state, file)
    else:
        commands.check_text("--name", name or "")
        commands.check_text("--reason", reason)
        verdict, seconds = "allowed" if as_allowed else "blocked", commands.read_time(lasts)
        options = importing.Options(name, verdict, reason, seconds, keep_local, strict)
        outcome = importing.run(state, file, options)
    for fault in outcome["faults"]:
        print(f"{file}: {fault}", file=sys.stderr)
    print(json.dumps(outcome) if as_json else importing.show(outcome))


@app.command()
def refresh(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[FEED]...")] = None,
) -> None:
    """Fetch the feeds now."""
    print("\n".join(ask(StateDir.find(context.obj), "feeds", names=names or [])))


@app.command()
def sources(context: typer.Context, as_json: Json = False) -> None:
    """Show each import and feed, and how many entries it has."""
    from levee.lists import listing, output

    found = listing.describe_sources(StateDir.find(context.obj))
    print(json.dumps(found) if as_json else "\n".join(output.show_sources(found)))
