"""Examples and completion."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from levee.cli import app
from levee.examples import EXAMPLES


def every_command():
    root = typer.main.get_command(app)
    root.resolve_command(root.make_context("levee", ["lab"]), ["lab"])
    found = [("levee", root)]
    for path, command in found:
        found += [(f"{path} {n}", below) for n, below in getattr(command, "commands", {}).items()]
    return dict(found)


def test_every_commands_help_has_an_example_that_it_accepts():
    commands = every_command()
    assert commands.keys() == EXAMPLES.keys()
    for path, command in commands.items():
        shown = command.get_help(command.make_context(path, [], resilient_parsing=True))
        calls = re.findall(r"levee [^&>\n]*", shown.partition("Example")[2].replace(" 2>", ">"))
        assert any(f"{parse(commands, call)} ".startswith(f"{path} ") for call in calls), path


def test_the_list_of_commands_is_whole_and_agrees_with_their_help():
    root = typer.main.get_command(app)
    listed = " ".join(root.get_help(root.make_context("levee", [], resilient_parsing=True)).split())
    for path, command in every_command().items():
        if path.count(" ") == 1:
            assert f"{path.split()[1]} {command.help.split('. ')[0]}" in listed


def parse(commands, call):
    """The path of the command that takes these words. Nothing is run."""
    path, *words = shlex.split(call)
    while hasattr(command := commands[path], "commands"):
        context = command.make_context(path, words)
        name = next(word for word in words if word in command.commands)
        path, words = f"{path} {name}", context.args
    command.make_context(path, words)
    return path


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("levee un", ["unit", "unblock"]),
        ("levee -c levee.toml block --f", ["--for", "--force"]),
        ("levee agent r", ["revoke", "run"]),
        ("levee lab run syn-flood --target b", ["bmv2"]),
    ],
)
def test_bash_completes(typed, offered):
    script = """
        source <(_LEVEE_COMPLETE=source_bash levee)
        COMP_WORDS=($1)
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p levee | sed 's/.*-F //')
        echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script, "-", typed], env=environment, text=True)
    assert output.split() == offered
