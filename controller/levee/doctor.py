"""`levee doctor`: what is missing, and the command that fixes it."""

import shlex
from contextlib import closing
from pathlib import Path
from shutil import disk_usage

from levee import deployment
from levee.errors import LeveeError
from levee.ledger import Ledger
from levee.state_dir import StateDir
from levee_xdp import needs

_LEAST_FREE_BYTES = 10 << 20


def examine(file: Path | None) -> list[tuple[str, str]]:
    """Without a config file, only the machine is checked."""
    if file is None:
        return needs.missing()
    try:
        deployed = deployment.resolve(file)
    except LeveeError as error:
        return [*needs.missing(), (str(error), f"editor {shlex.quote(str(file))}")]
    return [*(needs.missing() if deployed.interfaces else []), *_examine_state(deployed.state)]


def _examine_state(state: StateDir) -> list[tuple[str, str]]:
    found = []
    directory, ledger = shlex.quote(str(state.path)), shlex.quote(str(state.ledger))
    try:
        if state.path.exists() and disk_usage(state.path).free < _LEAST_FREE_BYTES:
            found.append((f"the disk that holds {state.path} is full", f"df -h {directory}"))
        if state.ledger.exists():
            with closing(Ledger(state.ledger)) as opened:
                opened.verify()
    except PermissionError:
        found.append((f"{state.path} is for root only", "sudo levee doctor"))
    except LeveeError as error:
        found.append((str(error), f"mv {ledger} {ledger}.damaged && levee reload"))
    return found
