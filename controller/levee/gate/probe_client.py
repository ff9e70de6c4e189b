"""One timed request. It blocks, so that a busy event loop cannot make a server look slow."""

import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from levee.gate.detour import Server
from levee.gate.site import Protocol

# Set aside as a dummy (RFC 7600) and for discarding (RFC 6666), so no host has them.
SOURCES: list[IPv4Address | IPv6Address] = [IPv4Address("192.0.0.8"), IPv6Address("100::8")]
USUAL_PORTS: dict[int, Protocol] = {80: "http", 8080: "http", 443: "tls", 8443: "tls"}
_LONGEST_BODY = 1 << 18
_HELLO_SECONDS = 0.5
_ANSWER_SECONDS = 5
_BIND_ADDRESS_NO_PORT = 24

# Only the time matters, and nothing secret is trusted to the peer's name.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE


@dataclass(frozen=True)
class Probing:
    """How a service's servers are probed and judged."""

    path: str = "/"
    host: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    sources: tuple[IPv4Address | IPv6Address, ...] = ()
    normal_below: float | None = None
    attack_above: float | None = None
    grace: float = 30.0

    def source(self, server: Server) -> IPv4Address | IPv6Address:
        version = server.address.version
        return next(each for each in (*self.sources, *SOURCES) if each.version == version)


class Ending(Enum):
    UNREACHED = auto()
    REFUSED = auto()
    SILENT = auto()
    BROKEN = auto()
    """It hung up, or speaks something else."""
    ANSWERED = auto()


class Reply(NamedTuple):
    ending: Ending
    seconds: float
    status: int | None = None
    has_tls: bool = False


def request(server: Server, probing: Probing, protocol: Protocol, patience: float) -> Reply:
    """Call it in the gate's namespace."""
    started = time.monotonic()

    def left() -> float:
        return max(started + patience - time.monotonic(), 0.001)

    address, on_timeout, has_tls = str(server.address), Ending.UNREACHED, False
    family = socket.AF_INET if server.address.version == 4 else socket.AF_INET6
    try:
        with ExitStack() as stack:
            end = stack.enter_context(socket.socket(family))
            end.setsockopt(socket.IPPROTO_IP, _BIND_ADDRESS_NO_PORT, 1)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            end.bind((str(probing.source(server)), 0))
            end.settimeout(patience)
            end.connect((address, server.port))
            on_timeout = Ending.SILENT
            if protocol == "tls":
                end.settimeout(left())
                end = stack.enter_context(_TLS.wrap_socket(end, server_hostname=probing.host))
                has_tls = True
            end.settimeout(left())
            http = HTTPConnection(address, server.port)
            http.sock = end
            headers = {"User-Agent": "levee-probe", "Connection": "close", **probing.headers}
            if probing.host:
                headers["Host"] = probing.host
            http.request("GET", probing.path, headers=headers)
            response = stack.enter_context(closing(http.getresponse()))
            reply = Reply(Ending.ANSWERED, time.monotonic() - started, response.status, has_tls)
            with suppress(OSError, HTTPException):  # A server logs an error if it is cut short.
                response.read(_LONGEST_BODY)
            return reply
    except TimeoutError:
        ending = on_timeout
    except ConnectionRefusedError:
        ending = Ending.REFUSED
    except (OSError, HTTPException):
        ending = Ending.BROKEN if on_timeout is Ending.SILENT else Ending.UNREACHED
    return Reply(ending, time.monotonic() - started, has_tls=has_tls)


def identify(server: Server, probing: Probing, patience: float) -> tuple[Protocol | None, Reply]:
    """TLS comes first, since many TLS servers also answer plain HTTP, with an error."""
    secure = request(server, probing, "tls", _HELLO_SECONDS)
    usual = USUAL_PORTS.get(server.port)
    if not usual:  # Only an answer can tell, however slow an attack has made it.
        patience = max(patience, _ANSWER_SECONDS)
    if secure.has_tls and (secure.ending is Ending.ANSWERED or usual == "tls"):
        return "tls", secure
    if secure.has_tls:
        secure = request(server, probing, "tls", patience)
        return "tls" if secure.ending is Ending.ANSWERED else None, secure
    if secure.ending in (Ending.UNREACHED, Ending.REFUSED):
        return None, secure
    if secure.ending is Ending.SILENT and usual:  # It may be overloaded already.
        return usual, secure
    plain = request(server, probing, "http", patience)
    if plain.ending is Ending.ANSWERED and plain.status != HTTPStatus.BAD_REQUEST:
        return "http" if usual != "tls" or secure.ending is Ending.BROKEN else None, plain
    return "http" if usual == "http" and plain.ending is not Ending.BROKEN else None, plain
