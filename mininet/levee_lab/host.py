"""A typed handle on one Mininet node."""

import json
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from levee_lab import linux
from levee_lab.errors import LabError

Argument = str | int | float | Path
Process = subprocess.Popen[str]


def python(module: str, *arguments: Argument) -> tuple[Argument, ...]:
    """The command that runs a module, whatever the working directory holds."""
    return sys.executable, "-P", "-m", module, *arguments


def next_line(process: Process, failure: str) -> str:
    """Of its output. If it has ended instead, the error is `failure` and what it said."""
    assert process.stdout is not None
    if line := process.stdout.readline():
        return str(line)
    raise LabError(f"{failure}: {process.communicate()[1].strip()}")


class Host:
    """Runs commands and opens sockets in a node's network namespace. No shell is involved."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.name: str = node.name

    @property
    def interfaces(self) -> list[str]:
        """The ends of its cables, in the order in which they were laid."""
        return [name for name in self.node.intfNames() if name != "lo"]

    def spawn(self, *command: Argument, **options: Any) -> Process:
        """Starts a process; `options` are Popen's. Output goes to pipes unless they say not."""
        options = {"stdin": subprocess.DEVNULL, "text": True} | options
        process: Process = self.node.popen([str(part) for part in command], **options)
        return process

    @contextmanager
    def running(self, *command: Argument, **options: Any) -> Iterator[Process]:
        """A process that lasts no longer than the context."""
        with self.spawn(*command, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def running_module(self, module: str, *arguments: Argument) -> Iterator[Process]:
        """Yields once the Python module has printed its first line. Its input is a pipe."""
        with self.running(*python(module, *arguments), stdin=subprocess.PIPE) as process:
            next_line(process, f"{module} did not start")
            yield process

    def run(self, *command: Argument, stdin: str = "") -> str:
        """Runs a command that must succeed, and returns its output."""
        with self.running(*command, stdin=subprocess.PIPE) as process:
            output, errors = process.communicate(stdin)
        if process.returncode != 0:
            line = shlex.join(map(str, command))
            raise LabError(f"`{line}` failed on {self.name}: {(errors or output).strip()}")
        return output

    def ip(self, *commands: str) -> None:
        self.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")

    def nft(self, rules: str) -> None:
        self.run("nft", "-f", "-", stdin=rules + "\n")

    def packets_counted(self, table: str, counter: str) -> int:
        """By a named counter in an nftables table of the netdev family."""
        listing = self.run("nft", "--json", "list", "counter", "netdev", table, counter)
        return int(json.loads(listing)["nftables"][-1]["counter"]["packets"])

    def sysctl(self, settings: Mapping[str, str | int]) -> dict[str, str]:
        """Sets keys below `net.`, such as `ipv4.tcp_sack`, and returns their old values."""
        previous = {}
        with self.entered():
            for key, value in settings.items():
                path = Path("/proc/sys/net", *key.split("."))
                previous[key] = path.read_text()
                path.write_text(str(value))
        return previous

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread into this host's network. Sockets made there stay there."""
        with (
            open("/proc/thread-self/ns/net") as home,
            open(f"/proc/{self.node.pid}/ns/net") as here,
        ):
            linux.call("setns", here.fileno(), linux.CLONE_NEWNET)
            try:
                yield
            finally:
                linux.call("setns", home.fileno(), linux.CLONE_NEWNET)

    def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)
