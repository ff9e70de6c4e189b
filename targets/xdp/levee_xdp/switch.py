"""The Linux switch: a P4Runtime server in front of an XDP program that outlives it."""

import fcntl
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Self

from levee_xdp import host, needs
from levee_xdp.attachment import Attachment
from levee_xdp.device import XdpDevice
from levee_xdp.errors import SwitchError
from levee_xdp.p4runtime.server import address_in, serve
from levee_xdp.storage.ports import NO_PORT

_DIRECTORY = "xdp"


class XdpSwitch:
    """Serves P4Runtime while it is entered, and picks up what an earlier one left attached."""

    def __init__(
        self, ports: Mapping[int, str], state_dir: Path, *, attaches_at_commit: bool = False
    ) -> None:
        self._ports = _checked(ports)
        self._attaches_at_commit = attaches_at_commit
        self._directory = state_dir.absolute() / _DIRECTORY
        self.address = address_in(state_dir)

    async def __aenter__(self) -> Self:
        if lacking := needs.missing():
            raise SwitchError("\n".join(f"{what}; run: {fix}" for what, fix in lacking))
        async with AsyncExitStack() as stack:
            with _worded("start the switch"):
                self._directory.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._directory.mkdir(0o700, exist_ok=True)
                stack.enter_context(_locked(self._directory))
                self._attachment = Attachment(self._directory)
                self._attachment.check(self._ports.values())
                self._device = XdpDevice(self._directory, self._attachment.label)
                self._device.has_host_port = host.HOST in self._ports.values()
                stack.callback(self._device.close)
                if running := self._attachment.running(self._ports.values()):
                    self._device.adopt(next(iter(running.values()))[0])
                if self._attaches_at_commit:
                    self._device.on_commit = self.attach
                    if self._device.pipeline:
                        self.attach()
                with _private_files():
                    await stack.enter_async_context(serve(self._device, self.address))
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    def attach(self) -> None:
        """Puts the current pipeline on the wire, atomically replacing any earlier one."""
        self._attach(self._ports)

    def set_ports(self, ports: Mapping[int, str]) -> None:
        """Takes effect at once if the pipeline is on the wire, and otherwise at `attach`."""
        ports = _checked(ports)
        self._attachment.check(ports.values())
        if self._device.pipeline and self._device.pipeline.wiring.ifindexes:
            self._attach(ports)
        self._ports = ports
        self._device.has_host_port = host.HOST in ports.values()

    def modes(self) -> dict[str, str]:
        """Says native or generic for each interface that is attached at this moment."""
        with _worded("query the interfaces"):
            running = self._attachment.running(self._ports.values())
        modes = {name: running[name][1].name for name in self._ports.values() if name in running}
        outside = next((name for name in self._ports.values() if name != host.HOST), "")
        is_wanted = host.HOST in self._ports.values() and outside in modes
        if is_wanted and host.is_attached(socket.if_nametoindex(outside)):
            modes[host.HOST] = "tc"
        return modes

    def _attach(self, ports: Mapping[int, str]) -> None:
        if self._device.pipeline is None:
            raise SwitchError("the switch has no pipeline to attach")
        with _worded("attach the switch"):
            self._attachment.attach(self._device.pipeline, ports)
            self._device.forget_other_configs()


def detach(state_dir: Path) -> None:
    """Takes the switch off the wire and restores its interfaces, with or without its process."""
    with _worded("detach the switch"):
        Attachment(state_dir / _DIRECTORY).release()


def _checked(ports: Mapping[int, str]) -> dict[int, str]:
    if len(set(ports.values())) < len(ports):
        raise SwitchError("an interface can be only one port")
    if not all(0 <= port < NO_PORT for port in ports):
        raise SwitchError(f"ports are numbered from 0 to {NO_PORT - 1}")
    return dict(ports)


@contextmanager
def _worded(purpose: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SwitchError(f"cannot {purpose}: {error}") from error


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """Tables have room for one writer only."""
    with (directory / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SwitchError(f"another switch is already using {directory.parent}") from None
        yield


@contextmanager
def _private_files() -> Iterator[None]:
    previous = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous)
