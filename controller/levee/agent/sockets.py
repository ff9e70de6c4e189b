"""Lists and closes one service's TCP sockets, in this network namespace, with sock_diag.

The messages are unpacked here because pyroute2 takes too long over thousands of sockets a second.
"""

import os
import socket
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

from levee.addresses.prefixes import Prefix
from levee.agent.costs import Client, client_of

_NETLINK_SOCK_DIAG = 4
_ERROR, _DONE = 2, 3
_LIST_BOTH_FAMILIES, _DESTROY = 18, 21
_REQUEST, _ACK, _DUMP = 1, 4, 0x300
_FILTER, _TCP_INFO = 1, 2
_PORT_AT_LEAST, _PORT_AT_MOST = 2, 3
_ESTABLISHED, _FIN_WAIT1, _CLOSE_WAIT, _LISTEN = 1, 4, 8, 10
_STATES = sum(1 << state for state in (_ESTABLISHED, _FIN_WAIT1, _CLOSE_WAIT, _LISTEN))

_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_MESSAGE = struct.Struct("=BB2x48s4xII4xI")
_INFO = struct.Struct("=44xI4xI64xQQ16xI")


class Socket(NamedTuple):
    family: int
    identity: bytes
    """The kernel's name for it: both ends, and a number that is never used again."""
    client: Client
    inode: int
    """0 before the server has accepted it, and after the server has closed it."""
    state: int
    unread: int
    unacknowledged: int
    ms_since_sending: int
    ms_since_receiving: int
    delivered: int
    received: int
    data_segments: int

    @property
    def is_listener(self) -> bool:
        return self.state == _LISTEN

    @property
    def is_queued(self) -> bool:
        return not self.inode and self.state != _FIN_WAIT1


class Sockets:
    def __init__(self, addresses: Sequence[Prefix], ports: Sequence[int]) -> None:
        self._addresses = addresses
        self._ports = frozenset(ports)
        # Each test goes on to the next if it holds, and else jumps past the end.
        tests = struct.pack("=BBH2xH", _PORT_AT_LEAST, 8, 20, min(ports))
        tests += struct.pack("=BBH2xH", _PORT_AT_MOST, 8, 12, max(ports))
        self._query = struct.pack("=3xB48xI4x", 1 << _TCP_INFO - 1, _STATES)
        self._query += _ATTRIBUTE.pack(_ATTRIBUTE.size + len(tests), _FILTER) + tests
        self._is_ours = lru_cache(1024)(self._has_address)

    def __iter__(self) -> Iterator[Socket]:
        """The service's listeners, and then the connections to them."""
        listening = set()
        for data, start, end in _exchange(_LIST_BOTH_FAMILIES, _DUMP, self._query):
            family, state, identity, unread, unsent, inode = _MESSAGE.unpack_from(data, start)
            size = 4 if family == socket.AF_INET else 16
            port, local = int.from_bytes(identity[:2]), identity[4 : 4 + size]
            if (
                state == _LISTEN
                and port in self._ports
                and (not any(local) or self._is_ours(local))
            ):
                listening.add(port)
            elif port not in listening or not self._is_ours(local):
                continue
            client = client_of(identity[20 : 20 + size])
            info = _find_info(data, start + _MESSAGE.size, end)
            yield Socket(family, identity, client, inode, state, unread, unsent, *info)

    def close(self, client: Client) -> int:
        """Resets a client's connections, and returns how many."""
        return destroy(each for each in self if each.client == client and not each.is_listener)

    def _has_address(self, packed: bytes) -> bool:
        address = ip_address(packed)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return any(address in prefix for prefix in self._addresses)


def destroy(sockets: Iterable[Socket]) -> int:
    """Resets them, and returns how many were still there."""
    closed = 0
    for each in sockets:
        request = struct.pack("=BB6x", each.family, socket.IPPROTO_TCP) + each.identity
        with suppress(FileNotFoundError):
            list(_exchange(_DESTROY, _ACK, request))
            closed += 1
    return closed


def _exchange(kind: int, flags: int, request: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each reply, as a buffer with the start and end of its payload."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        header = _HEADER.pack(_HEADER.size + len(request), kind, _REQUEST | flags, 0, 0)
        kernel.send(header + request)
        while True:
            data, start = kernel.recv(1 << 15), 0
            while start < len(data):
                length, reply, *_ = _HEADER.unpack_from(data, start)
                if reply in (_ERROR, _DONE):
                    if error := -struct.unpack_from("=i", data, start + _HEADER.size)[0]:
                        raise OSError(error, os.strerror(error))
                    return
                yield data, start + _HEADER.size, start + length
                start += length + 3 & ~3


def _find_info(data: bytes, start: int, end: int) -> tuple[int, ...]:
    while start < end:
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        if kind == _TCP_INFO:
            return _INFO.unpack_from(data, start + _ATTRIBUTE.size)
        start += length + 3 & ~3
    return (0,) * 5
