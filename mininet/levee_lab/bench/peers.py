"""Networks on which something else does Levee's job."""

import socket

from levee_lab import peers
from levee_lab.bench import kernel
from levee_lab.bench.results import NotMeasurableError
from levee_lab.bench.sites import Sites
from levee_lab.errors import LabError
from levee_lab.host import Host
from levee_lab.network import INSIDE, OUTSIDE, Network
from levee_xdp import libbpf
from levee_xdp.libbpf import Descriptor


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
    network = sites.network()
    peers.make_the_switch_the_server(network)
    sites.serve(network.switch)
    return network


def server_behind_a_bridge(sites: Sites) -> Network:
    network = sites.network()
    network.bridge()
    sites.serve(network.server)
    return network


def turn_on_synproxy(server: Host) -> None:
    try:
        peers.turn_on_synproxy(server)
    except LabError as error:
        raise NotMeasurableError(str(error)) from None
