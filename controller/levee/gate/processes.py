"""Starts HAProxy and the clerk, without root, for as long as the controller lives.

They get their config, keys and sockets as descriptors, so nothing secret is left on disk for them.
"""

import asyncio
import fcntl
import os
import pickle
import shutil
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from levee.errors import LeveeError
from levee.gate import haproxy_config, settings
from levee.gate.events import NOBODY, PIPE_BYTES
from levee.gate.filters import Deadlines
from levee.gate.site import Site

_LONGEST_TALLY = 1 << 26
_SPENT_CELLS = 1 << 22
# Speaking with a client's address takes CAP_NET_RAW, which HAProxy 2.6 would lose with its root.
_CAPABILITIES = "-all,+net_raw,+net_bind_service"
UNPRIVILEGED = (
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs"),
    *(f"--{kind}={_CAPABILITIES}" for kind in ("inh-caps", "ambient-caps", "bounding-set")),
    "--pdeathsig=KILL",
)


@dataclass(frozen=True)
class Office:
    """Descriptors that outlast both, so that either can be replaced alone and nothing is lost."""

    logs: int
    events: int
    """HAProxy's end of a pipe, and the clerk's."""
    door: int
    desk: int
    """The same for the socket that brings answers."""
    spent: int
    """The file of the challenges that have been answered."""


def open_office(life: AsyncExitStack, folder: Path) -> Office:
    events, logs = (_closing(life, end) for end in os.pipe())
    fcntl.fcntl(logs, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    os.set_blocking(logs, False)
    desk, door = _hidden_socket(life, life, folder, NOBODY)
    return Office(logs, events, door, desk, _closing(life, Deadlines.new_file(_SPENT_CELLS)))


async def start_clerk(life: AsyncExitStack, sites: Sequence[Site], office: Office) -> Process:
    descriptors = office.desk, office.events, office.spent
    process = await _spawn(
        life,
        [sys.executable, "-P", "-m", "levee.gate.clerk"],
        stdin=PIPE,
        stdout=PIPE,
        pass_fds=descriptors,
        limit=_LONGEST_TALLY,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert process.stdin
    process.stdin.write(pickle.dumps((sites, *descriptors)))
    return process


async def start_haproxy(
    life: AsyncExitStack, sites: Sequence[Site], office: Office, namespace: Path, folder: Path
) -> tuple[Process, Path]:
    """Also returns the socket for its commands."""
    with ExitStack() as lent:
        files = []

        @cache
        def share(content: bytes) -> str:
            files.append(file := _closing(lent, os.memfd_create("gate")))
            os.write(file, content)
            return _path(file)

        commands, handle = _hidden_socket(lent, life, folder, os.getuid())
        auth = {
            number: _tcp_listener(lent, site.gate.auth_request)
            for number, site in enumerate(sites)
            if site.gate.auth_request
        }
        plumbing = haproxy_config.Plumbing(commands, office.logs, _path(office.door), auth, share)
        config = share(haproxy_config.render(sites, plumbing).encode())
        process = await _spawn(
            life,
            ["nsenter", f"--net={namespace}", *UNPRIVILEGED, program(), "-db", "-f", config],
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=PIPE,
            pass_fds=(commands, office.logs, office.door, *auth.values(), *files),
            cwd="/",
        )
    return process, Path(_path(handle))


def program() -> str:
    if found := shutil.which("haproxy", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return found
    raise LeveeError("HAProxy is missing: apt-get install --no-install-recommends haproxy")


async def _spawn(life: AsyncExitStack, command: Sequence[str], **options: Any) -> Process:
    # In a session of its own, Ctrl-C reaches the controller only, which ends the steering first.
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True, **options)

    async def end() -> None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()

    life.push_async_callback(end)
    return process


def _path(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _closing(stack: ExitStack | AsyncExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor


def _hidden_socket(
    owner: ExitStack | AsyncExitStack, keeper: AsyncExitStack, folder: Path, user: int
) -> tuple[int, int]:
    """A listener, which `owner` closes, and the only handle to it, which `keeper` closes."""
    path = folder / "gate.sock"
    path.unlink(missing_ok=True)
    listener = owner.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    path.chmod(0o600)
    os.chown(path, user, -1)
    listener.listen()
    handle = _closing(keeper, os.open(path, os.O_PATH))
    path.unlink()
    return listener.fileno(), handle


def _tcp_listener(stack: ExitStack, endpoint: str) -> int:
    address = settings.endpoint(endpoint)
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        # For a moment it shares the port with the engine that it relieves.
        listener = socket.create_server(
            address, family=family, backlog=socket.SOMAXCONN, reuse_port=True
        )
    except OSError as error:
        fix = "give auth_request a free port at an address of this machine"
        raise LeveeError(f"cannot listen on {endpoint}: {error.strerror}; {fix}") from None
    return stack.enter_context(listener).fileno()
