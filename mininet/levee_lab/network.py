"""The Mininet network that all scenarios share.

    client ---+
              router --- (outside) s1 (inside) --- server
    attacker -+

Every node, the switch too, has a network namespace of its own, and no cable leads out.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from levee_lab import plan
from levee_lab.host import Host
from levee_lab.plan import Station

OUTSIDE = "s1-eth1"
INSIDE = "s1-eth2"
SERVER_INTERFACE = "server-eth0"
CLIENT_INTERFACE = "client-eth0"
ROUTER_TO_CLIENT = "router-eth0"
ROUTER_TO_ATTACKER = "router-eth1"
ROUTER_TO_SERVER = "router-eth2"
NARROW_MTU = 100

SWALLOW_ANSWERS = f"""
table netdev forged {{
    chain swallow {{
        type filter hook ingress device {plan.ATTACKER_INTERFACE} priority 0
        ip daddr {plan.FORGED_IPV4} drop
        ip6 daddr {plan.FORGED_IPV6} drop
    }}
}}"""


class Network:
    """A context manager. `s1` forwards nothing until it is bridged or runs Levee.

    `tapped` puts a plain bridge into the cable on each side of `s1`, as a place for faults.
    """

    def __init__(self, *, mtu: int = 1500, tapped: bool = False) -> None:
        self._mtu = mtu
        self._tapped = tapped
        self.taps: dict[str, Host] = {}

    def __enter__(self) -> Self:
        from mininet.net import Mininet  # It loads for longer than `levee lab list` may take.

        # Mininet's one-time setup would raise the machine's sysctls, and never lower them.
        Mininet.inited = True
        self.mininet = Mininet(controller=None, build=False)
        with ExitStack() as undo:
            undo.callback(self.__exit__)
            self._lay_cables()
            self._assign_addresses()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # A namespace takes its interfaces with it.
        for node in self.mininet.values():
            node.terminate()

    def add_host(self, name: str) -> Host:
        host = Host(self.mininet.addHost(name, ip=None))
        host.sysctl(
            {
                "ipv6.conf.default.accept_dad": 0,
                "ipv4.conf.all.rp_filter": 0,
                "ipv4.conf.default.rp_filter": 0,
            }
        )
        host.ip("link set lo up")
        return host

    def connect(self, one: Host, other: Host) -> tuple[str, str]:
        """Lays a cable that carries whole, checksummed frames; returns the names of its ends."""
        link = self.mininet.addLink(one.node, other.node)
        ends = (link.intf1.name, link.intf2.name)
        for host, peer, end in ((one, other, ends[0]), (other, one, ends[1])):
            # A veth takes frames from its peer's XDP program only while it has GRO on.
            gro = "on" if peer is self.switch else "off"
            host.run("ethtool", "-K", end, "tx", "off", "tso", "off", "gso", "off", "gro", gro)
            host.ip(f"link set {end} mtu {self._mtu}")
        return ends

    def bridge(self) -> None:
        """Makes `s1` a plain Linux bridge."""
        _bridge(self.switch)

    def unbridge(self) -> None:
        self.switch.ip("link delete bridge0")

    def let_bots_hear(self, count: int) -> None:
        """The first `count` hosts of the forged IPv4 range get their answers after all."""
        bots = f"{plan.FORGED_IPV4[1]}-{plan.FORGED_IPV4[count]}"
        self.attacker.nft(f"insert rule netdev forged swallow ip daddr {bots} accept")

    def fragment_requests(self) -> None:
        """The router lets handshakes through whole, and cuts even a short request in two."""
        self.client.sysctl({"ipv4.ip_no_pmtu_disc": 1})
        self.router.ip(f"route add {plan.SERVER.ipv4} dev {ROUTER_TO_SERVER} mtu lock {NARROW_MTU}")

    def _add_switch(self, name: str) -> Host:
        from mininet.node import Switch

        switch = Host(self.mininet.addSwitch(name, cls=Switch, inNamespace=True))
        # A switch sends nothing of its own.
        switch.sysctl({"ipv6.conf.default.disable_ipv6": 1})
        switch.ip("link set lo up")
        return switch

    def _lay_cables(self) -> None:
        self.client = self.add_host("client")
        self.attacker = self.add_host("attacker")
        self.router = self.add_host("router")
        self.server = self.add_host("server")
        self.switch = self._add_switch("s1")
        self.connect(self.client, self.router)
        self.connect(self.attacker, self.router)
        for side, neighbour, name in (
            ("outside", self.router, "s2"),
            ("inside", self.server, "s3"),
        ):
            if self._tapped:
                tap = self.taps[side] = self._add_switch(name)
                self.connect(neighbour, tap)
                self.connect(tap, self.switch)
                _bridge(tap)
            else:
                self.connect(neighbour, self.switch)

    def _assign_addresses(self) -> None:
        self.router.sysctl({"ipv4.ip_forward": 1, "ipv6.conf.all.forwarding": 1})
        # A router has no sockets to look for, and one core carries the whole flood.
        self.router.sysctl({"ipv4.ip_early_demux": 0})
        for host, station, router_end, gateway in (
            (self.client, plan.CLIENT, ROUTER_TO_CLIENT, plan.CLIENT_GATEWAY),
            (self.attacker, plan.ATTACKER, ROUTER_TO_ATTACKER, plan.ATTACKER_GATEWAY),
            (self.server, plan.SERVER, ROUTER_TO_SERVER, plan.SERVER_GATEWAY),
        ):
            _assign(self.router, router_end, gateway)
            _assign(host, host.node.defaultIntf().name, station)
            host.ip(*(f"route add default via {via}" for via in (gateway.ipv4, gateway.ipv6)))
        self.client.ip(*(f"address add {a}/24 dev {CLIENT_INTERFACE}" for a in plan.VISITORS))
        self.server.sysctl({"ipv4.ip_default_ttl": plan.SERVER_TTL})
        self.attacker.nft(SWALLOW_ANSWERS)
        for forged in (plan.FORGED_IPV4, plan.FORGED_IPV6):
            self.attacker.ip(f"route add local {forged} dev lo")
            self.router.ip(f"route add {forged} via {plan.ATTACKER.address(forged.version)}")


def _assign(host: Host, interface: str, station: Station) -> None:
    # Through Mininet, so that its prompt knows the host by name.
    host.node.setMAC(station.mac, interface)
    host.node.setIP(station.ipv4, 24, interface)
    host.ip(f"address add {station.ipv6}/64 dev {interface} nodad")


def leave_bridged_packets_alone(switch: Host) -> None:
    """Where br_netfilter is loaded, a bridge would otherwise inspect every IP packet."""
    if Path("/proc/sys/net/bridge").exists():
        switch.sysctl(
            {f"bridge.bridge-nf-call-{tables}": 0 for tables in ("iptables", "ip6tables")}
        )


def _bridge(switch: Host) -> None:
    leave_bridged_packets_alone(switch)
    switch.ip(
        "link add bridge0 type bridge mcast_snooping 0",
        *(f"link set {port} master bridge0" for port in switch.interfaces),
        "link set bridge0 up",
    )
