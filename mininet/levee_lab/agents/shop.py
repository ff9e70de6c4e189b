"""A small site that starts a process for each request, from a pool of fixed size.

`/report?ms=N` computes for N ms first, and `/export?mb=N` fills N MB and holds them for a while.
A report is given up once its connection is reset. `/feed` is a slow download without end.
"""

import itertools
import os
import signal
import socket
import socketserver
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from levee_lab import linux

WORKERS = 32
BACKLOG = 128
MOST_MS = 2000
MOST_MB = 200
FEED_HEAD = b"HTTP/1.0 200 OK\r\n\r\n"

_EXPORT_SECONDS = 5
_PATIENCE_SECONDS = 60
_FEED_BYTES, _FEED_SECONDS = 1000, 0.25


def feed_bytes(offset: int, count: int) -> bytes:
    """Their period is prime, so that a lost or repeated segment shows."""
    return bytes(position % 251 for position in range(offset, offset + count))


class Shop(socketserver.TCPServer):
    address_family = socket.AF_INET6
    allow_reuse_address = True
    request_queue_size = BACKLOG

    def __init__(self, port: int, folder: Path) -> None:
        super().__init__(("::", port), Visit)
        self.page = (folder / "index.html").read_bytes()
        self.log = os.open(folder / "access.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def handle_error(self, *_: object) -> None:
        """Clients that hang up are the lab's daily bread."""


class ForkingShop(socketserver.ForkingMixIn, Shop):
    max_children = WORKERS


class UnpooledShop(ForkingShop):
    max_children = 1000


class ThreadingShop(socketserver.ThreadingMixIn, Shop):
    """The same with a thread for each request, and no pool."""

    daemon_threads = True


class Visit(socketserver.StreamRequestHandler):
    server: Shop
    timeout = _PATIENCE_SECONDS

    def handle(self) -> None:
        linux.call("prctl", linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        if target == "/feed":
            return self._feed()
        asked = dict(parse_qsl(urlsplit(target).query))
        until = time.thread_time() + min(int(asked.get("ms", 0)), MOST_MS) / 1000
        while time.thread_time() < until:
            sum(range(10_000))
            if self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                return
        if export := b"x" * (min(int(asked.get("mb", 0)), MOST_MB) * 10**6):
            time.sleep(_EXPORT_SECONDS)
        del export
        page = self.server.page
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(page), page))
        os.write(self.server.log, f'{self.client_address[0]} - - "GET {target}" 200\n'.encode())

    def _feed(self) -> None:
        self.wfile.write(FEED_HEAD)
        for offset in itertools.count(step=_FEED_BYTES):
            time.sleep(_FEED_SECONDS)
            self.wfile.write(feed_bytes(offset, _FEED_BYTES))


if __name__ == "__main__":
    # With one core to itself, it is as easy to exhaust on any machine.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    kinds = {"--threads": ThreadingShop, "--unpooled": UnpooledShop}
    kind = kinds.get(sys.argv[-1], ForkingShop)
    shop = kind(int(sys.argv[1]), Path(sys.argv[2]))
    print("listening", flush=True)
    shop.serve_forever()
