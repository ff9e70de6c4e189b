"""Prints bulk speed under 2% loss each way, through a plain bridge and through Levee.

As root, in tests/:  python -m traffic.loss_speed [xdp|bmv2]
"""

import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from levee_lab.network import CLIENT_INTERFACE, ROUTER_TO_CLIENT, Network
from levee_lab.protection import Target
from traffic.rig import Rig, Service

PATHS = ("bridge", "direct", "spliced")
ROUNDS = 21
BYTES = {Target.XDP: 30_000_000, Target.BMV2: 3_000_000}


def lossy_service(stack: ExitStack, target: Target, path: str) -> Service:
    network = stack.enter_context(Network())
    rig = Rig(network, target, Path(stack.enter_context(TemporaryDirectory())))
    port = rig.declare(mode="always" if path == "spliced" else "auto")
    if path == "bridge":
        network.bridge()
    else:
        stack.enter_context(rig.levee)
    stack.enter_context(rig.cleanup)
    for host, interface in ((network.client, CLIENT_INTERFACE), (network.router, ROUTER_TO_CLIENT)):
        rig.filter(host, interface, "meta l4proto tcp numgen random mod 100 < 2 drop")
    return Service(rig, port)


def megabits_per_second(service: Service, size: int) -> float:
    connection = service.connect()
    return 2 * size * 8 / 1e6 / connection.exchange(size)


def main(target: Target) -> None:
    with ExitStack() as stack:
        services = [lossy_service(stack, target, path) for path in PATHS]
        rounds = [[megabits_per_second(s, BYTES[target]) for s in services] for _ in range(ROUNDS)]
    for name, speeds in zip(PATHS, zip(*rounds, strict=True), strict=True):
        median = statistics.median(speeds)
        print(f"{name}: median {median:.0f} Mbit/s, from {min(speeds):.0f} to {max(speeds):.0f}")


if __name__ == "__main__":
    main(Target(sys.argv[1] if sys.argv[1:] else "xdp"))
