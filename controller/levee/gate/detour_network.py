"""The gate's network namespace, in which every address is local.

It has no name, so it ends with the last process that uses it, and takes its interfaces along.
"""

import os
import secrets
import socket
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError, netns

from levee.addresses.prefixes import Prefix
from levee.errors import LeveeError
from levee_xdp import namespaces

SOURCE_PORTS = range(1, 1024)
"""By these the switch tells the server's replies to the gate from those to a client."""

_FEWEST_SOURCE_PORTS = 256
_LEGS = ("front", "back")
_FRONT_TABLE, _BACK_TABLE, _LOCAL_TABLE = 1, 2, 255
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
# Nobody has these: the switch writes the real neighbour's address on each frame.
_NEIGHBOURS = {4: "169.254.0.1", 6: "fe80::1"}
_NEIGHBOUR_MAC = "02:00:00:00:00:01"
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}

_SYSCTLS = {
    4: {
        "ipv4/conf/all/accept_local": "1",
        "ipv4/conf/all/rp_filter": "0",
        "ipv4/conf/default/rp_filter": "0",
        "ipv4/ip_unprivileged_port_start": "0",
        "ipv4/ip_local_port_range": f"{SOURCE_PORTS[0]} {SOURCE_PORTS[-1]}",
        # So few ports cannot wait, and a million clients must leave nothing behind.
        "ipv4/tcp_max_tw_buckets": "0",
        "ipv4/tcp_no_metrics_save": "1",
        "ipv4/tcp_rmem": "4096 131072 6291456",  # Within GATE_REACH in steering.p4.
        "core/somaxconn": "65535",
    },
    6: {
        "ipv6/ip_nonlocal_bind": "1",
        "ipv6/conf/lo/disable_ipv6": "0",
        "ipv6/conf/default/disable_ipv6": "0",
        "ipv6/conf/default/addr_gen_mode": "1",  # No address, and so no chatter.
        "ipv6/conf/default/accept_ra": "0",
    },
}


@dataclass(frozen=True)
class Plan:
    interfaces: Sequence[str]
    """This machine's ends of the front and the back."""
    like: Collection[str]
    """The built-in switch's ports, if `interfaces` are to be made as veths with their MTU."""
    servers: Collection[Prefix]
    ports: Collection[int]
    """Of the services."""


@dataclass(frozen=True)
class Network:
    descriptor: int
    mac: int

    @property
    def path(self) -> Path:
        return Path(f"/proc/{os.getpid()}/fd/{self.descriptor}")

    def enter(self) -> None:
        """Moves the calling thread there."""
        netns.setns(self.descriptor)


@contextmanager
def laid(plan: Plan) -> Iterator[Network]:
    if len(set(SOURCE_PORTS).difference(plan.ports)) < _FEWEST_SOURCE_PORTS:
        raise LeveeError(
            "needs ports below 1024 for itself; give the web ports a service of their own"
        )
    with ExitStack() as undo:
        try:
            descriptor = namespaces.create()
            undo.callback(os.close, descriptor)
            # A new address each time, since an earlier gate's namespace may linger on its cables.
            network = Network(descriptor, 0x02 << 40 | secrets.randbits(40))
            there = partial(namespaces.run_in, os.fstat(descriptor).st_ino)
            there(lambda _: _tune(plan))
            undo.callback(there, partial(namespaces.delete_links, _LEGS))
            namespaces.run_in(namespaces.current(), partial(_add_legs, plan, network))
            there(partial(_route, plan))
        except (OSError, NetlinkError) as error:
            raise LeveeError(f"cannot make its network: {error}") from None
        yield network


def _versions(plan: Plan) -> tuple[int, ...]:
    return (4, 6) if any(prefix.version == 6 for prefix in plan.servers) else (4,)


def _tune(plan: Plan) -> None:
    for version in _versions(plan):
        for key, value in _SYSCTLS[version].items():
            Path("/proc/sys/net", key).write_text(value)
    reserved = ",".join(str(port) for port in plan.ports if port in SOURCE_PORTS)
    Path("/proc/sys/net/ipv4/ip_local_reserved_ports").write_text(reserved + "\n")


def _add_legs(plan: Plan, network: Network, netlink: IPRoute) -> None:
    if plan.like:
        namespaces.delete_links(plan.interfaces, netlink)
    for leg, name in zip(_LEGS, plan.interfaces, strict=True):
        mac = network.mac.to_bytes(6).hex(":")
        inner = {"ifname": leg, "address": mac, "net_ns_fd": network.descriptor}
        if plan.like:
            mtu = min(netlink.link("get", ifname=port)[0].get("mtu") for port in plan.like)
            netlink.link("add", ifname=name, kind="veth", mtu=mtu, peer=inner | {"mtu": mtu})
            if (ipv6 := Path("/proc/sys/net/ipv6/conf", name)).exists():
                (ipv6 / "disable_ipv6").write_text("1")
        elif found := netlink.link_lookup(ifname=name):
            netlink.link("add", kind="macvlan", link=found[0], macvlan_mode="private", **inner)
        else:
            raise LeveeError(f"switch.gate: there is no interface {name!r}; name one that exists")
        netlink.link("set", ifname=name, state="up")


def _route(plan: Plan, netlink: IPRoute) -> None:
    """What is sent to a server leaves by the back, and all else by the front.

    The ports only settle it for a client within a service's prefix. They cannot do all the work,
    since IPv4 looks a route up without them to record its MTU.
    """
    for name in ("lo", *_LEGS):
        netlink.link("set", ifname=name, state="up")
    for version in _versions(plan):
        family, neighbour = _FAMILIES[version], _NEIGHBOURS[version]
        route = partial(netlink.route, "add", family=family, dst=_EVERYWHERE[version])
        rule = partial(netlink.rule, family=family, action="to_tbl")
        for leg, table in zip(_LEGS, (_FRONT_TABLE, _BACK_TABLE), strict=True):
            index = socket.if_nametoindex(leg)
            netlink.neigh(
                "add", ifindex=index, dst=neighbour, lladdr=_NEIGHBOUR_MAC, state="permanent"
            )
            route(table=table, oif=index, gateway=neighbour, flags=["onlink"])
        for span in _spans(plan.ports):
            rule("add", priority=1, iifname="lo", sport_range=span, table=_FRONT_TABLE)
        for prefix in {each for each in plan.servers if each.version == version}:
            to = {"dst": str(prefix.network_address), "dst_len": prefix.prefixlen}
            rule("add", priority=2, iifname="lo", table=_BACK_TABLE, **to)
        rule("add", priority=3, iifname="lo", table=_FRONT_TABLE)
        rule("del", priority=0, table=_LOCAL_TABLE)
        rule("add", priority=4, table=_LOCAL_TABLE)
        route(table=_LOCAL_TABLE, oif=socket.if_nametoindex("lo"), type="local", scope="host")


def _spans(ports: Collection[int]) -> Iterator[str]:
    # The kernel's rules cannot name port 65535.
    numbered = enumerate(sorted(set(ports) - {65535}))
    for _, run in groupby(numbered, key=lambda pair: pair[1] - pair[0]):
        span = [port for _, port in run]
        yield f"{span[0]}:{span[-1]}"
