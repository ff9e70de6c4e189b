"""Checks a command's arguments with its real parser, and runs nothing."""

import importlib
import inspect
import os
import re
import shlex
import subprocess
from functools import cache

import typer

from docs.pages import CHECKOUT, Command
from levee_xdp import pipeline_build
from operation.test_help import every_command, parse

levee_commands = cache(every_command)


def options_of(command) -> set[str]:
    return {name for each in command.params for name in each.opts if name.startswith("-")}


def check(command: Command) -> None:
    match [word.removeprefix(".venv/bin/") for word in command.words]:
        case ["levee", *arguments]:
            parse(levee_commands(), shlex.join(["levee", *arguments]))
        case ["python", "-m", "levee_xdp.pipeline_build", *switches]:
            assert set(switches) <= set(pipeline_build.NAMES)
        case ["python", "-m", module, *arguments]:
            _program(module).make_context(module, arguments)
        case ["pytest", *arguments]:
            for path in (each for each in arguments if each.startswith("tests")):
                assert (CHECKOUT / path).exists(), path
        case ["tcpdump", *_, expression]:
            subprocess.run(["tcpdump", "-d", expression], capture_output=True, check=True)
        case ["make", *arguments]:
            # The make that runs these tests would pass its own ARGS on.
            environment = {"PATH": os.environ["PATH"]}
            dry_run = ["make", "--dry-run", "--assume-old=.venv/installed", *arguments]
            recipe = subprocess.check_output(dry_run, cwd=CHECKOUT, env=environment, text=True)
            for line in re.findall(r"\.venv/bin/(?:levee|python -m|pytest) .*", recipe):
                check(Command(line, None))
        case _:
            raise AssertionError(f"nothing can check `{command}`")


def _program(name: str):
    module = importlib.import_module(name)
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{name}.__main__")
    [entry] = re.findall(r"typer\.run\((\w+)\)", inspect.getsource(module))
    app = typer.Typer()
    app.command()(getattr(module, entry))
    return typer.main.get_command(app)
