"""Counts the forged IPv4 SYNs that reach the server, without asking Levee.

The server's firewall counts them all. Levee is engaged from the first SYN that it answers itself.
Each forged SYN carries its serial number, so those that the server saw divide exactly into
earlier and later ones, whatever queues lie between.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv4Address
from tempfile import TemporaryFile

from levee_lab import plan
from levee_lab.capture import tcpdump
from levee_lab.flood import serial_number
from levee_lab.network import ROUTER_TO_SERVER, SERVER_INTERFACE, Network

# Far more than a server's backlog. Any beyond these count as having come while engaged.
MAX_EARLY_SYNS = 20_000
COUNTER = """
table netdev witness {{
    counter forged {{}}
    chain arrivals {{
        type filter hook ingress device {interface} priority 0
        ip saddr {forged} tcp dport {port} tcp flags & (syn | ack) == syn counter name forged
    }}
}}"""
LINE = re.compile(
    r"(?P<time>[\d.]+) IP (?P<source>[\d.]+)\.(?P<source_port>\d+)"
    r" > (?P<destination>[\d.]+)\.(?P<destination_port>\d+):"
)


@dataclass
class Testimony:
    before_engaged: int = 0
    while_engaged: int = 0
    engaged_at: float | None = None  # seconds since the epoch


@contextmanager
def witnessing(network: Network, port: int) -> Iterator[Testimony]:
    """Watches one flood. The testimony is filled in when the context ends."""
    server, forged = network.server, plan.FORGED_IPV4
    server.nft(COUNTER.format(interface=SERVER_INTERFACE, forged=forged, port=port))
    syns = f"src net {forged} and dst port {port} and tcp[tcpflags] == tcp-syn"
    challenges = (
        f"dst net {forged} and src port {port} and tcp[tcpflags] & tcp-syn != 0"
        f" and ip[8] != {plan.SERVER_TTL}"
    )
    testimony = Testimony()
    with TemporaryFile("w+") as arrivals, TemporaryFile("w+") as answers:
        with (
            tcpdump(server, SERVER_INTERFACE, "-qtt", "-c", MAX_EARLY_SYNS, syns, to=arrivals),
            tcpdump(network.router, ROUTER_TO_SERVER, "-qtt", "-c", 1, challenges, to=answers),
        ):
            yield testimony
        arrivals.seek(0)
        answers.seek(0)
        seen, first_answer = LINE.finditer(arrivals.read()), LINE.match(answers.read())
    total = server.packets_counted("witness", "forged")
    server.nft("delete table netdev witness")
    if first_answer is None:
        testimony.before_engaged = total
        return
    first = _serial(first_answer, "destination")
    testimony.engaged_at = float(first_answer["time"])
    testimony.before_engaged = sum(_serial(line, "source") < first for line in seen)
    testimony.while_engaged = total - testimony.before_engaged


def _serial(line: re.Match[str], end: str) -> int:
    return serial_number(IPv4Address(line[end]), int(line[f"{end}_port"]))
