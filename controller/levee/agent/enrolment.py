"""Makes the folder that a server needs to run an agent."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from levee.agent.credentials import Roll
from levee.agent.settings import Endpoint
from levee.errors import LeveeError
from levee.state_dir import StateDir

CONFIG = "agent.toml"

_CREDENTIALS = "agent.pem"
_KEY = rb"(?m)^((?:\xef\xbb\xbf)?[ \t]*controller[ \t]*=[ \t]*)"
_ANY_CONTROLLER = _KEY + rb"""["'][^"'\n]*["']"""
_LOCAL_CONTROLLER = _KEY + rb'"127\.0\.0\.1:[0-9]+"'
_SERVICE = """
[[service]]
name = {name}
# access_log = "/var/log/nginx/access.log"  # shows short requests where the kernel has no probes
"""


def enrol(
    state: StateDir,
    name: str,
    services: Sequence[str],
    controller: Endpoint,
    folder: Path,
    *,
    insist: bool = False,
) -> None:
    """A config that is in `folder` already stays, since it may have been edited.

    It gets the new `controller` if the caller insists, or if it had only this machine's loopback.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise LeveeError(f"{name!r} will not do; name the agent like a host, such as web-1")
    config = f'controller = "{controller}"\ncredentials = "{_CREDENTIALS}"\n'
    config += "".join(_SERVICE.format(name=json.dumps(s, ensure_ascii=False)) for s in services)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        file = folder / CONFIG
        if file.exists():
            outdated = _ANY_CONTROLLER if insist else _LOCAL_CONTROLLER
            text = re.sub(outdated, rf'\1"{controller}"'.encode(), file.read_bytes(), count=1)
        else:
            text = config.encode()
        file.write_bytes(text)
        Roll(state).enrol(name, services, folder / _CREDENTIALS)
    except OSError as error:
        raise LeveeError(f"cannot write {error.filename}: {error.strerror}") from None
