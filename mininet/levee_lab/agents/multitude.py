"""A million clients, each from a /64 of its own, ask the lab's server for a page on loopback."""

import socket
import struct
import time
from collections import deque
from ipaddress import IPv6Network

from levee_lab import linux, plan, website

SOURCES = IPv6Network("2001:db8:100::/44")
CLIENTS = 1_000_000
KEPT_OPEN = 18_000
"""The last of them, which is more than the agent follows."""

_MOST_SECONDS = 600
_IP_FREEBIND = 15
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def _visit(number: int) -> socket.socket:
    line = socket.socket(socket.AF_INET6)
    line.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    line.bind((f"2001:db8:{0x100 + (number >> 16):x}:{number & 0xFFFF:x}::1", 0))
    line.connect((plan.SERVER.ipv6, website.PORT))
    line.send(b"HEAD / HTTP/1.1\r\nHost: lab\r\n\r\n")
    return line


if __name__ == "__main__":
    linux.raise_file_limit()
    deadline, served = time.monotonic() + _MOST_SECONDS, 0
    kept: deque[socket.socket] = deque()
    for number in range(CLIENTS):
        kept.append(line := _visit(number))
        served += line.recv(1000).startswith(b"HTTP/1.1 200")
        if len(kept) > KEPT_OPEN:
            kept.popleft().close()
        if time.monotonic() > deadline:
            break
    print(served)
