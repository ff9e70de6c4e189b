"""Counts the answers to forged SYNs where they reach the router, whoever sent them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from levee_lab import plan
from levee_lab.network import ROUTER_TO_SERVER, Network

# Dropping the answers at once keeps their way back out of the figures.
_COUNTER = f"""
table netdev answers {{
    counter seen {{}}
    chain tally {{
        type filter hook ingress device {ROUTER_TO_SERVER} priority 0
        ip daddr {plan.FORGED_IPV4} tcp flags == syn | ack counter name seen drop
    }}
}}"""


@contextmanager
def counting_answers(network: Network) -> Iterator[Callable[[], int]]:
    """Gives a function that reads the count."""
    router = network.router
    router.ip(
        f"neighbour replace {plan.SERVER.ipv4} lladdr {plan.SERVER.mac} dev {ROUTER_TO_SERVER}"
    )
    router.nft(_COUNTER)
    try:
        yield partial(router.packets_counted, "answers", "seen")
    finally:
        router.nft("delete table netdev answers")
