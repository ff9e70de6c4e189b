"""Asks the kernel what an interface's driver can do in native XDP."""

from contextlib import closing
from enum import IntFlag

from pyroute2 import IPRoute
from pyroute2.netlink import NLM_F_REQUEST, genlmsg
from pyroute2.netlink.generic import GenericNetlinkSocket

from levee_xdp import namespaces
from levee_xdp.needs import kernel_version

# Above this MTU drivers spread a frame over several buffers.
_ONE_BUFFER_MTU = 3000
# This kernel began both to redirect such frames and to report abilities.
_MODERN = (6, 3)
_DEV_GET = 1


class Ability(IntFlag):
    REDIRECTS = 1 << 1
    TRANSMITS = 1 << 2
    TRANSMITS_SEVERAL_BUFFERS = 1 << 6


class _Device(genlmsg):  # type: ignore[misc]
    prefix = "NETDEV_A_DEV_"
    nla_map = (
        ("NETDEV_A_DEV_UNSPEC", "none"),
        ("NETDEV_A_DEV_IFINDEX", "uint32"),
        ("NETDEV_A_DEV_PAD", "none"),
        ("NETDEV_A_DEV_XDP_FEATURES", "uint64"),
    )


def can_switch(name: str) -> bool:
    """Whether native XDP can move frames between this interface and others.

    Ask once a program is attached: many drivers make their XDP queues only then.
    """

    def ask(netlink: IPRoute) -> bool:
        (link,) = netlink.link("get", ifname=name)
        is_jumbo = link.get("mtu") > _ONE_BUFFER_MTU
        if kernel_version() < _MODERN:
            return not is_jumbo
        # A veth's abilities follow its peer's settings, which nic.py makes, and its peer's state.
        if link.get(("linkinfo", "kind")) == "veth":
            return True
        needed = Ability.REDIRECTS | Ability.TRANSMITS
        if is_jumbo:
            needed |= Ability.TRANSMITS_SEVERAL_BUFFERS
        return needed in _abilities(link["index"])

    return bool(namespaces.run_in(namespaces.current(), ask))


def _abilities(ifindex: int) -> Ability:
    request = _Device()
    request["cmd"], request["version"] = _DEV_GET, 1
    request["attrs"] = [("NETDEV_A_DEV_IFINDEX", ifindex)]
    with closing(GenericNetlinkSocket()) as netlink:
        netlink.bind("netdev", _Device)
        (reply,) = netlink.nlm_request(request, netlink.prid, NLM_F_REQUEST)
    return Ability(reply.get("xdp_features"))
