"""The handshakes that the cases start from: a Linux client, a Windows client, and a direct one."""

from dataclasses import replace

from packets.case import SAME, Step
from packets.frames import ETHERNET_MSS, E, M, N, S, T, W, client, cookie, server

X, Y = 1000, 0xFFFFFF00  # The client's and the server's first numbers; the server's soon wrap.
LEVEE = 255  # The hop limit of what Levee sends back.


def stamp(mss, first_seq=X):
    return 4 << 16 | first_seq % 2 << 16 | mss


def stamps(value, echo, padding=0):
    return N + N + T(value, echo) + E * padding


def syn_ack(seq, options, ack=X + 1):
    return server("SA", seq, ack, window=0, options=options, ttl=LEVEE)


def reset_to_client(seq, padding=0):
    return server("R", seq, window=0, options=E * padding, ttl=LEVEE)


def reset_to_server(seq, padding=0):
    return client("R", seq, window=0, options=E * padding, ttl=LEVEE)


def from_port(port):
    return lambda place: replace(place, ports=(port, place.ports[1]))


COOKIE, STAMP = cookie(X, 1460, 7, True, True), stamp(1460)
SYN = client("S", X, window=64240, options=M(1460) + S + T(111, 0) + N + W(7))
SYN_ACK = syn_ack(COOKIE, ETHERNET_MSS + S + T(STAMP, 111) + N + W(9))
ACK = client("A", X + 1, COOKIE + 1, options=stamps(112, STAMP))
SERVER_SYN = client("S", X, window=500 << 7, options=M(1460) + S + T(112, 0) + N + W(7))
PROBE = server("A", COOKIE, X + 1, window=0, options=stamps(STAMP, 112, 8), ttl=LEVEE)
SERVER_SYN_ACK = server(
    "SA", Y, X + 1, window=65160, options=ETHERNET_MSS + S + T(9000, 112) + N + W(10)
)
SERVER_ACK = client("A", X + 1, Y + 1, options=stamps(112, 9000, 8), ttl=LEVEE)
WINDOW_UPDATE = server("A", COOKIE + 1, X + 1, window=65160 >> 9, options=stamps(STAMP, 112, 8))

CHALLENGE = Step(SYN, SYN_ACK, "challenged")
OPEN = Step(ACK, [SERVER_SYN, PROBE], "opened")
JOIN = Step(SERVER_SYN_ACK, [SERVER_ACK, WINDOW_UPDATE], "joined")
SPLICE = (CHALLENGE, OPEN, JOIN)


def upload(flags="A", sent=0, got=0, sack=(b"", b""), **rest):
    """A client's segment on the spliced flow, and what the server must see of it."""
    outer = client(flags, X + 1 + sent, COOKIE + 1 + got, options=stamps(113, STAMP + 1) + sack[0])
    inner = client(flags, X + 1 + sent, Y + 1 + got, options=stamps(113, 9001) + sack[1])
    return Step(outer.but(**rest), inner.but(**rest), "spliced")


def download(flags="A", sent=0, got=0, window=(64, 128), **rest):
    inner = server(flags, Y + 1 + sent, X + 1 + got, window=window[0], options=stamps(9001, 113))
    outer = inner.but(seq=COOKIE + 1 + sent, window=window[1], options=stamps(STAMP + 1, 113))
    return Step(inner.but(**rest), outer.but(**rest), "spliced")


WINDOWS_COOKIE = cookie(X, 1460, 8, True)
WINDOWS_SYN = client("S", X, options=M(1460) + N + W(8) + N + N + S)
WINDOWS_SYN_ACK = syn_ack(WINDOWS_COOKIE, ETHERNET_MSS + N + N + S + N + W(9))
WINDOWS_ACK = client("A", X + 1, WINDOWS_COOKIE + 1)
WINDOWS_OPENING = [
    client("S", X, window=65535, options=ETHERNET_MSS + N + N + S + N + W(8)),
    server("A", WINDOWS_COOKIE, X + 1, window=0, options=E * 12, ttl=LEVEE),
]
WINDOWS_OPEN = (
    Step(WINDOWS_SYN, WINDOWS_SYN_ACK, "challenged"),
    Step(WINDOWS_ACK, WINDOWS_OPENING, "opened"),
)

DIRECT_ACK = client("A", X + 1, Y + 1)
HALF_OPEN = (Step(SYN, SAME, "syn_passed"), Step(SERVER_SYN_ACK, SAME, "forwarded"))
DIRECT = (*HALF_OPEN, Step(DIRECT_ACK, SAME, "forwarded"))
FLOOD_SYN = WINDOWS_SYN.but(move=from_port(7))
