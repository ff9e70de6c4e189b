"""Starts and stops BMv2's `simple_switch_grpc`."""

import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

PROGRAM = "simple_switch_grpc"
DEVICE_ID = 1
# BMv2's own default is every address, in plain text.
LOOPBACK = "127.0.0.1"
START_SECONDS = 30.0


class Bmv2Error(Exception):
    """BMv2 is missing or did not start."""


@dataclass(frozen=True)
class MutualTls:
    """PEM files: the authority that signs clients, and the switch's own identity."""

    ca: Path
    certificate: Path
    key: Path


def installed() -> bool:
    return shutil.which(PROGRAM) is not None


class Bmv2Switch:
    """A BMv2 with no pipeline, in the caller's network namespace; a context manager.

    `ports` maps port numbers to interfaces. The address survives `stop` and `start`, so a
    controller finds a restarted switch.
    """

    def __init__(
        self,
        ports: Mapping[int, str],
        work_dir: Path,
        *,
        grpc_port: int | None = None,
        tls: MutualTls | None = None,
    ) -> None:
        self.log = work_dir / "bmv2.log"
        self._ports = dict(ports)
        self._work_dir = work_dir
        self._grpc_port = grpc_port or _free_port()
        self._tls = tls
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def address(self) -> str:
        """The gRPC target."""
        return f"{LOOPBACK}:{self._grpc_port}"

    def start(self) -> None:
        """Returns once the P4Runtime server listens."""
        if not installed():
            raise Bmv2Error(f"{PROGRAM} is not on PATH; install BMv2, or use the xdp target")
        if self._listening():
            raise Bmv2Error(f"another program already listens on {self.address}")
        self._work_dir.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            # In a session of its own, it outlives a Ctrl-C that was meant for another command.
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_SECONDS
        while not self._listening():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise Bmv2Error(f"{PROGRAM} did not start:\n{self.log.read_text(errors='replace')}")
            time.sleep(0.02)

    def stop(self) -> None:
        if self._process is not None:
            # BMv2 keeps nothing that a gentler signal would save.
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _command(self) -> list[str]:
        command = [PROGRAM, "--no-p4", "--device-id", str(DEVICE_ID)]
        command += ["--log-console", "--log-level", "warn"]
        for number, interface in self._ports.items():
            command += ["--interface", f"{number}@{interface}"]
        command += ["--", "--grpc-server-addr", self.address]
        if self._tls is not None:
            command += ["--grpc-server-ssl", "--grpc-server-with-client-auth"]
            command += ["--grpc-server-cacert", str(self._tls.ca)]
            command += ["--grpc-server-cert", str(self._tls.certificate)]
            command += ["--grpc-server-key", str(self._tls.key)]
        return command

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self._grpc_port)) == 0


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
