"""The unit, and telling systemd when Levee is ready."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from levee import state_dir
from levee.errors import LeveeError
from levee.text import is_one_line, printable

UNIT = "levee.service"

_LOOK_SECONDS = 0.1
_REVIEW_SECONDS = 5
_LONGEST_STATUS = 1000  # systemd ignores a whole message of over 4 kB.
_TEMPORARY = ("/tmp", "/var/tmp")

log = logging.getLogger(__name__)


def unit(config_file: Path, state: Path) -> str:
    """The shipped unit, for this Python and this config."""
    config_file = config_file.absolute()
    command = f"{_word(Path(sys.executable))} -Pm levee -c {_word(config_file).replace('$', '$$')}"
    text = (resources.files("levee") / UNIT).read_text().replace("=levee r", f"={command} r")
    if state != state_dir.DEFAULT:
        text = text.replace("StateDirectory=levee\n", f"ReadWritePaths={_word(state)}\n")
    needed = Path(sys.executable), config_file, state
    if any(path.is_relative_to(folder) for path in needed for folder in _TEMPORARY):
        text = text.replace("PrivateTmp=yes", f"ReadWritePaths={' '.join(_TEMPORARY)}")
    return text


def _word(path: Path) -> str:
    if not is_one_line(text := str(path)):
        raise LeveeError(f"a unit cannot name {text!r}; use a path without control characters")
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


@dataclass(frozen=True)
class Progress:
    is_up: bool
    problems: Sequence[str]


class Readiness:
    def __init__(self) -> None:
        # Taken out of the environment, since no child may speak for the service.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")

    async def announce(self, look: Callable[[], Progress]) -> None:
        """Says when Levee is up, and keeps what is amiss in `systemctl status`. Never returns."""
        said, is_up = None, False
        while self._address:
            progress = look()
            is_up |= progress.is_up
            status = printable("; ".join(progress.problems))[:_LONGEST_STATUS]
            if (message := "READY=1\n" * is_up + f"STATUS={status}") != said:
                self._send(said := message)
            await asyncio.sleep(_REVIEW_SECONDS if is_up else _LOOK_SECONDS)
        await asyncio.Future()

    def _send(self, message: str) -> None:
        is_abstract = self._address.startswith("@")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.settimeout(1)
            try:
                line.sendto(
                    message.encode(), "\0" + self._address[1:] if is_abstract else self._address
                )
            except OSError as error:
                log.error("cannot reach systemd at %s: %s", self._address, error)
