"""Puts a program on interfaces, finds it there, and takes it off."""

import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from levee_xdp import drivers, host, libbpf
from levee_xdp.device import XdpPipeline
from levee_xdp.errors import SwitchError
from levee_xdp.libbpf import Descriptor, XdpMode
from levee_xdp.nic import Interfaces
from levee_xdp.program import Program
from levee_xdp.storage.region import kernel_name


class Attachment:
    """Touches only programs that carry its label, which comes from its directory's path."""

    def __init__(self, directory: Path) -> None:
        self.label = kernel_name("owner", str(directory.resolve()))
        self._interfaces = Interfaces(directory / "interfaces.json")

    def check(self, names: Iterable[str]) -> None:
        """Raises unless every interface exists and is free or already this switch's."""
        for name in set(names) - {host.HOST}:
            ifindex = _index(name)
            if (found := libbpf.attached(ifindex)) and not self._own(ifindex):
                option = "xdpdrv" if found[1] is XdpMode.native else "xdpgeneric"
                raise SwitchError(
                    f"{name} already runs another XDP program ({libbpf.program_name(found[0])}); "
                    f"stop its owner, or run: ip link set dev {name} {option} off"
                )

    def running(self, names: Iterable[str]) -> dict[str, tuple[Descriptor, XdpMode]]:
        """This switch's program on those interfaces, and on any that it used before."""
        found = {}
        for name in dict.fromkeys([*names, *self._interfaces.names]):
            with suppress(SwitchError):  # The interface is gone.
                if own := self._own(_index(name)):
                    found[name] = own
        return found

    def attach(self, program: XdpPipeline, ports: Mapping[int, str]) -> None:
        """A native port cannot redirect to a generic one, so all ports get the same mode."""
        host_port = next((port for port, name in ports.items() if name == host.HOST), None)
        ports = {port: name for port, name in ports.items() if port != host_port}
        names = list(ports.values())
        self.check(names)
        running, wired = self.running(names), (program.wiring.ifindexes, program.wiring.host_port)
        leaving = {_index(name): own for name, own in running.items() if name not in names}
        try:
            host_programs = {} if host_port is None else program.host_programs()
            allow_native = [self._interfaces.prepare(name, bool(host_programs)) for name in names]
            ifindexes = {port: _index(name) for port, name in ports.items()}
            # First, since the kernel changes no device's program while one above it has its own.
            for ifindex in leaving:
                self._detach(ifindex)
            program.wiring.connect(ifindexes, host_port)
            _attach_host_side(host_programs, list(ifindexes.values()))
            # Generic ports stay so, because a change of mode leaves a gap.
            is_generic = any(running[name][1] is XdpMode.generic for name in running.keys() & names)
            if is_generic or not all(allow_native) or not self._try_native(program, names):
                self._attach_generic(program, names)
        except (OSError, SwitchError) as error:
            self.release([name for name in self._interfaces.names if name not in running])
            program.wiring.connect(*wired)
            for ifindex, own in leaving.items():
                libbpf.attach(ifindex, *own)
            raise SwitchError(f"cannot attach to {', '.join(names)}: {error}") from error
        self.release([name for name in self._interfaces.names if name not in names])

    def release(self, names: Collection[str] | None = None) -> None:
        """Detaches from the named interfaces, or from all, and restores their settings."""
        self._interfaces.release(self._interfaces.names if names is None else names, self._leave)

    def _try_native(self, program: Program, names: Collection[str]) -> bool:
        try:
            for name in names:
                libbpf.attach(_index(name), program.descriptor, XdpMode.native)
        except OSError:
            return False
        return len(names) == 1 or all(map(drivers.can_switch, names))

    def _attach_generic(self, program: Program, names: Iterable[str]) -> None:
        for ifindex in map(_index, names):
            if (own := self._own(ifindex)) and own[1] is XdpMode.native:
                self._detach(ifindex)
            libbpf.attach(ifindex, program.descriptor, XdpMode.generic)

    def _leave(self, ifindex: int) -> None:
        self._detach(ifindex)
        host.detach(ifindex)

    def _detach(self, ifindex: int) -> None:
        if own := self._own(ifindex):
            libbpf.detach(ifindex, own[1])

    def _own(self, ifindex: int) -> tuple[Descriptor, XdpMode] | None:
        found = libbpf.attached(ifindex)
        return found if found and self.label in libbpf.program_maps(found[0]) else None


def _attach_host_side(programs: Mapping[str, Descriptor], ifindexes: Sequence[int]) -> None:
    for ifindex in ifindexes:
        if programs:
            host.attach(ifindex, host.TO_HOST, programs[host.TO_HOST])
        else:
            host.detach(ifindex)
    if programs:
        host.attach(ifindexes[0], host.FROM_HOST, programs[host.FROM_HOST])


def _index(name: str) -> int:
    try:
        return socket.if_nametoindex(name)
    except OSError:
        raise SwitchError(f"there is no interface {name!r}") from None
