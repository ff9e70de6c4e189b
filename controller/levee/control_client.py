"""The command line's end of the control socket. Light imports keep the commands quick."""

import json
import socket
import sys
from typing import Any

from levee.errors import LeveeError
from levee.state_dir import StateDir


class NotRunningError(LeveeError):
    pass


def ask(state: StateDir, command: str, **arguments: object) -> Any:
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(str(state.control_socket))
        except PermissionError:
            raise LeveeError(f"{state.control_socket} is for root only; use sudo") from None
        except OSError:
            raise NotRunningError(
                f"no controller runs in {state.path}; start one with `levee run`"
            ) from None
        try:
            line.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            for message in map(json.loads, line.makefile("rb")):
                if "error" in message:
                    raise LeveeError(message["error"])
                if "result" in message:
                    return message["result"]
                if message["note"]:
                    print(message["note"], file=sys.stderr)
        except (ConnectionError, json.JSONDecodeError):
            pass
    raise NotRunningError("the controller ended before it answered; see its log")
