"""`levee doctor`: what is missing, and the command that fixes it."""

import os
import shlex
from contextlib import closing
from pathlib import Path
from shutil import disk_usage, which

from levee import config
from levee.errors import LeveeError
from levee.state_dir import StateDir
from levee.store.ledger import Ledger
from levee.switch import deployment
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
    return [
        *(needs.missing() if deployed.interfaces else []),
        *_missing_programs(deployed.config),
        *_examine_state(deployed.state),
    ]


def _missing_programs(settings: config.Config) -> list[tuple[str, str]]:
    wanted = []
    if any(service.gate for service in settings.service):
        wanted += [("the gate", "haproxy", "haproxy")]
        wanted += [("the gate", program, "util-linux") for program in ("nsenter", "setpriv")]
    if settings.offload and settings.offload.interface:
        wanted += [("the offload", "tc", "iproute2")]
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    return [
        (f"{user} needs {program}", f"apt-get install --no-install-recommends {package}")
        for user, program, package in wanted
        if not which(program, path=path)
    ]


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
