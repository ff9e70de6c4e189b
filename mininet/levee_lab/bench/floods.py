"""Sends the lab's flood, and counts the answers where they reach the router."""

import json
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from levee_lab import plan, website
from levee_lab.bench.results import WrongOutcomeError
from levee_lab.flood import MAX_RATE, SynSource
from levee_lab.network import ROUTER_TO_SERVER, Network

# Dropping the answers at once keeps their way back out of the figures.
_COUNT_ANSWERS = f"""
table netdev bench {{
    counter answers {{}}
    chain tally {{
        type filter hook ingress device {ROUTER_TO_SERVER} priority 0
        ip daddr {plan.FORGED_IPV4} tcp flags == syn | ack counter name answers drop
    }}
}}"""
# A service in auto mode lets a flood's first SYNs through, and the last may still be on their way.
_LEAST_ANSWERED = 0.98


@dataclass(frozen=True)
class Volley:
    """The kernel handles a frame in its sender's thread, so that time covers the whole path."""

    sent: int
    answered: int
    sender_seconds: float

    def check(self, who: str) -> "Volley":
        check_answers(who, self.sent, self.answered)
        return self


def check_answers(who: str, sent: int, answered: int) -> None:
    if answered < _LEAST_ANSWERED * sent:
        raise WrongOutcomeError(f"{who} answered only {answered} of {sent} SYNs")


@contextmanager
def _counting(network: Network) -> Iterator[None]:
    network.router.ip(
        f"neighbour replace {plan.SERVER.ipv4} lladdr {plan.SERVER.mac} dev {ROUTER_TO_SERVER}"
    )
    network.router.nft(_COUNT_ANSWERS)
    try:
        yield
    finally:
        network.router.nft("delete table netdev bench")


def volley(
    source: SynSource,
    network: Network,
    seconds: float,
    port: int = website.PORT,
    rate: int = MAX_RATE,
) -> Volley:
    with _counting(network):
        before = _cpu_seconds_of_ended_children()
        with source.flooding(network.attacker, port=port, rate=rate, seconds=seconds) as flood:
            time.sleep(seconds)
            sent = flood.stop()
        spent = _cpu_seconds_of_ended_children() - before
        listing = network.router.run("nft", "--json", "list counter netdev bench answers")
    return Volley(sent.syns, json.loads(listing)["nftables"][-1]["counter"]["packets"], spent)


def _cpu_seconds_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
