"""The built-in XDP switch: its interfaces, their port numbers, and being on the wire."""

import hashlib
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from levee import config
from levee.errors import LeveeError
from levee.p4runtime.session import Endpoint
from levee.state_dir import StateDir
from levee_xdp import namespaces
from levee_xdp import switch as xdp
from levee_xdp.errors import SwitchError
from levee_xdp.host import HOST


@contextmanager
def _worded() -> Iterator[None]:
    try:
        yield
    except SwitchError as error:
        raise LeveeError(str(error)) from None


def number_ports(switch: config.BuiltInSwitch, state: StateDir, file: Path) -> dict[str, int]:
    """An interface keeps its number while it stays in the config, since learnt state names it."""
    present = sorted(name for _, name in socket.if_nameindex())
    for key, names in (("outside", switch.outside), ("inside", switch.inside)):
        if absent := [name for name in names if name not in (*present, HOST)]:
            raise LeveeError(
                f"{file}: switch.{key}: there is no interface {absent[0]!r}; "
                f"name one of {', '.join(present)}"
            )
    before = state.recall("ports")
    free = [number for number in range(1, config.MAX_PORT + 1) if number not in before.values()]
    free += [number for name, number in before.items() if name not in switch.ports]
    return {name: before.get(name) or free.pop(0) for name in switch.ports}


def gate_ports(state: StateDir) -> dict[str, int]:
    """The gate's front and back, under names that no other Levee on this machine has."""
    owner = hashlib.sha256(bytes(state.path.resolve())).hexdigest()[:8]
    return {f"levee{owner}f": config.MAX_PORT + 1, f"levee{owner}b": config.MAX_PORT + 2}


class BuiltIn:
    def __init__(self, switch: xdp.XdpSwitch, numbers: Mapping[str, int], state: StateDir) -> None:
        self.endpoint = Endpoint(switch.address)
        self._switch = switch
        self._numbers = numbers
        self._plugged: Mapping[str, int] = {}
        self._state = state

    @classmethod
    @asynccontextmanager
    async def open(cls, numbers: Mapping[str, int], state: StateDir) -> AsyncIterator["BuiltIn"]:
        with _worded():
            async with xdp.XdpSwitch(_by_number(numbers), state.path) as switch:
                state.remember("ports", dict(numbers))
                yield cls(switch, numbers, state)

    def attach(self) -> None:
        with _worded():
            self._switch.attach()

    def modes(self) -> dict[str, str]:
        """native, generic, tc or detached, by interface."""
        with _worded():
            attached = self._switch.modes()
        return {name: attached.get(name, "detached") for name in self._numbers}

    @property
    def detached(self) -> list[str]:
        return [name for name, mode in self.modes().items() if mode == "detached"]

    def set_ports(self, numbers: Mapping[str, int]) -> None:
        if numbers != self._numbers:
            with _worded():
                self._switch.set_ports(_by_number({**numbers, **self._plugged}))
            self._numbers = numbers
            self._state.remember("ports", dict(numbers))

    @contextmanager
    def plugged(self, ports: Mapping[str, int]) -> Iterator[None]:
        """Adds interfaces that are in no config, and that the forwarder does not know."""
        with _worded():
            self._switch.set_ports(_by_number({**self._numbers, **ports}))
        self._plugged = ports
        try:
            yield
        finally:
            self._plugged = {}
            with _worded():
                self._switch.set_ports(_by_number(self._numbers))


def detach(state: StateDir) -> None:
    with _worded():
        xdp.detach(state.path)
    # After a crash, closing connections can keep the gate's namespace alive for a minute.
    namespaces.run_in(namespaces.current(), partial(namespaces.delete_links, gate_ports(state)))
    state.forget("ports")


def _by_number(numbers: Mapping[str, int]) -> dict[int, str]:
    return {number: name for name, number in numbers.items()}
