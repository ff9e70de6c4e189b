"""Networks on which something else does Levee's job."""

import socket

from levee_lab import plan, website
from levee_lab.bench import kernel
from levee_lab.bench.results import NotMeasurableError
from levee_lab.bench.sites import Sites
from levee_lab.errors import LabError
from levee_lab.host import Host
from levee_lab.network import INSIDE, OUTSIDE, Network
from levee_xdp import libbpf
from levee_xdp.libbpf import Descriptor

# With `timestamp`, recent kernels reject SYNPROXY's ACK to the server and some connections stall.
_SYNPROXY = f"""
table ip proxy {{
    chain untrack {{
        type filter hook prerouting priority raw
        tcp dport {website.PORT} tcp flags syn notrack
    }}
    chain answer {{
        type filter hook input priority filter
        tcp dport {website.PORT} ct state invalid,untracked synproxy mss 1460
        ct state invalid drop
    }}
}}"""


def floor_program() -> Descriptor:
    return libbpf.load(kernel.build("floor"), {}, ["least_proxy"], [])["least_proxy"]


def floor_at_the_switch(sites: Sites) -> Network:
    """Shows what the lab's veth cables allow any XDP program."""
    network, program = sites.network(), floor_program()
    with network.switch.entered():
        libbpf.attach(socket.if_nametoindex(OUTSIDE), program, libbpf.XdpMode.native)
    return network


def bare_redirect(sites: Sites) -> Network:
    network = sites.network()
    with network.switch.entered():
        outside, inside = map(socket.if_nametoindex, (OUTSIDE, INSIDE))
        built = kernel.build("wire", OUTSIDE=outside, INSIDE=inside)
        program = libbpf.load(built, {}, ["wire"], [])["wire"]
        for ifindex in (outside, inside):
            libbpf.attach(ifindex, program, libbpf.XdpMode.native)
    return network


def server_at_the_switch(sites: Sites) -> Network:
    """The site moves to the switch's host, so that a SYN travels no further than to Levee."""
    network = sites.network()
    network.switch.ip(
        f"link set {OUTSIDE} address {plan.SERVER.mac}",
        f"address add {plan.SERVER.ipv4}/24 dev {OUTSIDE}",
        f"route add default via {plan.SERVER_GATEWAY.ipv4}",
    )
    sites.serve(network.switch)
    return network


def server_behind_a_bridge(sites: Sites) -> Network:
    network = sites.network()
    network.bridge()
    sites.serve(network.server)
    return network


def turn_on_syn_cookies(server: Host) -> None:
    server.sysctl({"ipv4.tcp_syncookies": 2})  # Always, and not only when the backlog is full.


def turn_on_synproxy(server: Host) -> None:
    try:
        server.nft(_SYNPROXY)
    except LabError as error:
        raise NotMeasurableError(str(error)) from None
    server.sysctl(
        {
            "ipv4.tcp_syncookies": 1,
            "netfilter.nf_conntrack_tcp_loose": 0,
            # A connection hangs if its port still has an entry from an earlier one.
            "netfilter.nf_conntrack_tcp_timeout_time_wait": 0,
        }
    )
