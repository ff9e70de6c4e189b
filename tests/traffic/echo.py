"""A server for tests that hold many connections at once."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from traffic.rig import Service
from traffic.tcp import receive

MAX_CONNECTIONS = 256


@contextmanager
def echoing(service: Service, greeting: bytes = b"") -> Iterator[None]:
    """Greets each client, then sends back whatever it sends. Clients judge the result."""
    accepted: list[socket.socket] = []

    def echo(end: socket.socket) -> None:
        with end, suppress(OSError):
            end.sendall(greeting)
            while data := end.recv(65536):
                end.sendall(data)

    def accept_all() -> None:
        with suppress(OSError):
            while True:
                accepted.append(service.listener.accept()[0])
                pool.submit(echo, accepted[-1])

    service.listener.settimeout(None)
    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        acceptor = pool.submit(accept_all)
        try:
            yield
        finally:
            service.listener.shutdown(socket.SHUT_RD)
            acceptor.result()
            for end in accepted:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)


def ask(client: socket.socket, message: bytes) -> None:
    client.sendall(message)
    assert receive(client, len(message)) == message
