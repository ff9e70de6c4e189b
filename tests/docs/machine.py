"""The machine that the manual's examples are typed on.

It is the lab's server, with the interfaces that the examples name. It has processes of its own, and
what it writes to /etc, /var/lib, /usr/local/bin, /run or the checkout goes to memory.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from docs.pages import CHECKOUT
from levee_lab import plan
from levee_lab.network import SERVER_INTERFACE, Network

SECONDS = 180

_BOOT = r"""
mount -t tmpfs none /run
for folder in /etc /var/lib /usr/local/bin "$1"; do
    layer=$(mktemp -dp /run)
    mkdir "$layer/upper" "$layer/work"
    mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" none "$folder"
done
rm -rf /etc/levee.toml /etc/levee-agent /var/lib/levee /var/lib/levee-agent /usr/local/bin/levee
printf '#!/bin/sh\nexec "$@"\n' | install /dev/stdin /usr/local/bin/sudo
exec "$2" -Sc '
import signal, socket
listeners = [socket.create_server(("", port)) for port in (80, 443)]
print("up", flush=True)
signal.pause()'
"""
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/run",
    "LANG": "C.UTF-8",
    **{name: os.environ[name] for name in ("LEVEE_CACHE",) if name in os.environ},
}


class Machine:
    def __init__(self, network: Network, pid: int, cleanup: ExitStack) -> None:
        self.network = network
        self.started: list[subprocess.Popen[str]] = []
        self._proc = Path(f"/proc/{pid}")
        self._cleanup = cleanup

    def path(self, name: str) -> Path:
        """Where the tests find one of its files."""
        return self._proc / "root" / (CHECKOUT / name).relative_to("/")

    def start(self, line: str) -> subprocess.Popen[str]:
        """In a terminal of its own, which stays open."""
        spaces = {"net": "net", "mount": "mnt", "pid": "pid_for_children"}
        enter = [f"--{kind}={self._proc}/ns/{name}" for kind, name in spaces.items()]
        script = f"cd {shlex.quote(str(CHECKOUT))}\n{line}"
        process = subprocess.Popen(
            ["nsenter", *enter, "bash", "-eo", "pipefail", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_ENVIRONMENT,
            text=True,
            process_group=0,
        )
        self.started.append(self._cleanup.enter_context(process))
        return process

    def run(self, line: str) -> str:
        process = self.start(line)
        output = process.communicate(timeout=SECONDS)[0]
        assert process.returncode == 0, f"`{line}` exited {process.returncode}:\n{output}"
        return output


@contextmanager
def booted() -> Iterator[Machine]:
    with Network() as network, ExitStack() as cleanup:
        network.bridge()
        network.server.ip(
            f"link set {SERVER_INTERFACE} down",
            f"link set {SERVER_INTERFACE} name eth0 up",
            f"route add default via {plan.SERVER_GATEWAY.ipv4}",
            *(f"link add {name} type veth peer {name}-peer" for name in ("wan0", "lan0", "nf0")),
        )
        seal = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
        boot = (*seal, "sh", "-ec", _BOOT, "boot", CHECKOUT, sys.executable)
        with network.server.running(*boot) as first:
            assert first.stdout.readline() == "up\n", first.stderr.read()
            yield Machine(network, first.pid, cleanup)
