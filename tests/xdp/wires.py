"""Veth pairs in a private network namespace: port N is `pN`, and its host is `hN`."""

import ctypes
import socket
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pyroute2 import netns

ETHERTYPE = 0x88B5  # Set aside for experiments.
_CLONE_NEWNET = 0x40000000
_EVERY_PROTOCOL = 3
_IGNORE_OUTGOING = (263, 23)


def shell(command: str) -> str:
    return subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout


def mac(host: int) -> bytes:
    return bytes([2, 0, 0, 0, 0, host])


def frame(source: int, destination: int, payload: bytes) -> bytes:
    return mac(destination) + mac(source) + ETHERTYPE.to_bytes(2) + payload


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and what it starts, to a new namespace that has no link to any other."""
    with open("/proc/thread-self/ns/net") as home:
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
        try:
            # Otherwise the hosts would send frames of their own.
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
            yield
        finally:
            netns.setns(home.fileno())


class Wires:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._hosts: dict[int, socket.socket] = {}

    def add(self, port: int, mtu: int = 1500, native: bool = True) -> str:
        """A port without native XDP is a bridge device over its veth."""
        name, host = f"p{port}", f"h{port}"
        end = name if native else f"v{port}"
        shell(f"ip link add {end} mtu {mtu} type veth peer name {host} mtu {mtu}")
        shell(f"ip link set {host} address {mac(port).hex(':')} up")
        if not native:
            shell(f"ip link add {name} type bridge mcast_snooping 0")
            shell(f"ip link set {end} master {name} up")
        listener = self._stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
        listener.setsockopt(*_IGNORE_OUTGOING, 1)
        listener.bind((host, _EVERY_PROTOCOL))
        listener.settimeout(10)
        self._hosts[port] = listener
        return name

    def send(self, port: int, data: bytes) -> None:
        self._hosts[port].send(data)

    def receive(self, port: int) -> bytes:
        return self._hosts[port].recv(65536)
