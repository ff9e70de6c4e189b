"""What the commands have in common."""

import os
from pathlib import Path
from typing import Annotated

import typer

from levee import durations
from levee.errors import LeveeError

DEFAULT_CONFIG = Path("/etc/levee.toml")

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def seconds_in(option: str, typed: str) -> float:
    try:
        return durations.parse(typed)
    except ValueError as error:
        raise LeveeError(f"{option}: {error}") from None


def log_to_stderr(as_json: bool = False) -> None:
    from levee import logs

    logs.to_stderr(as_json or os.environ.get("LEVEE_LOG", "").lower() == "json")
