"""Packet captures, by tcpdump."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from levee_lab.errors import LabError
from levee_lab.host import Argument, Host
from levee_lab.network import CLIENT_INTERFACE, ROUTER_TO_SERVER, SERVER_INTERFACE, Network

MAX_PACKETS = 100_000
SNAP_BYTES = 160


@contextmanager
def tcpdump(
    host: Host, interface: str, *arguments: Argument, to: IO[str] | None = None
) -> Iterator[None]:
    """Yields once tcpdump listens. It prints `to` a file, and ends after MAX_PACKETS at most."""
    command: list[Argument] = ["tcpdump", "-n", "-Z", "root", "--immediate-mode", "-i", interface]
    command += ["-B", 16384, "-s", SNAP_BYTES, "-c", MAX_PACKETS, *arguments]
    with host.running(*command, stdout=to) as process:
        assert process.stderr is not None
        said = ""
        while "listening on" not in said:
            line = process.stderr.readline()
            if not line:
                raise LabError(f"tcpdump did not start on {host.name}: {said.strip()}")
            said += line
        yield
        process.terminate()
        process.wait()


@contextmanager
def capturing(network: Network, folder: Path, prefix: str) -> Iterator[None]:
    """Writes PREFIX-client.pcap, PREFIX-outside.pcap and PREFIX-server.pcap."""
    with ExitStack() as stack:
        for place, host, interface in (
            ("client", network.client, CLIENT_INTERFACE),
            ("outside", network.router, ROUTER_TO_SERVER),
            ("server", network.server, SERVER_INTERFACE),
        ):
            stack.enter_context(tcpdump(host, interface, "-w", folder / f"{prefix}-{place}.pcap"))
        yield
