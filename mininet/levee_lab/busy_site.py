"""A site whose every page costs CPU time, served by one worker in the order of arrival."""

import selectors
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from levee_lab import website
from levee_lab.host import Host
from levee_lab.linux import raise_file_limit

CPU_SECONDS = 0.002


@contextmanager
def serving(server: Host, cpu_seconds: float = CPU_SECONDS) -> Iterator[None]:
    with server.running_module(__name__, cpu_seconds):
        yield


class _Connection(BaseHTTPRequestHandler):
    """The base class would serve one connection to its end."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1
    timeout = 1

    def __init__(self, connection: socket.socket, cpu_seconds: float) -> None:
        self._cpu_seconds = cpu_seconds
        self.request = connection
        self.setup()

    def do_GET(self) -> None:
        done = time.thread_time() + self._cpu_seconds
        while time.thread_time() < done:
            pass
        self.send_response(200)
        self.send_header("Content-Length", str(len(website.PAGE)))
        self.end_headers()
        self.wfile.write(website.PAGE)

    def log_message(self, format: str, *args: object) -> None:
        pass

    def serve_one(self) -> bool:
        """Whether the connection stays open."""
        with suppress(OSError):
            self.handle_one_request()
            return not self.close_connection
        return False


def _serve(cpu_seconds: float) -> None:
    raise_file_limit()
    listener = socket.create_server(("", website.PORT), backlog=website.BACKLOG)
    listener.setblocking(False)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    print("listening", flush=True)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                with suppress(BlockingIOError):
                    for _ in range(website.BACKLOG):
                        connection = listener.accept()[0]
                        handler = _Connection(connection, cpu_seconds)
                        selector.register(connection, selectors.EVENT_READ, handler)
            elif not key.data.serve_one():
                selector.unregister(key.fileobj)
                with suppress(OSError):
                    key.data.finish()
                key.data.request.close()


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
