"""Debian's xdp-filter, as a peer for the block list."""

import re
import shutil
from ipaddress import IPv4Address

from levee_lab.bench import kernel
from levee_lab.bench.feeder import Feeder
from levee_lab.bench.frames import Bytes
from levee_lab.bench.harness import Expected, Trial
from levee_lab.bench.results import NotMeasurableError
from levee_lab.bench.sites import Sites, attached
from levee_lab.errors import LabError
from levee_lab.network import OUTSIDE
from levee_xdp import libbpf

CAPACITY = 10_000


def trial(sites: Sites, sources: Bytes, frames: Bytes) -> Trial:
    """Blocks the sources on a switch of its own, with no feature but the IPv4 filter."""
    if shutil.which("xdp-filter") is None:
        raise NotMeasurableError("xdp-filter is missing: apt-get install xdp-tools")
    switch = sites.network().switch
    first, *others = (source.tobytes() for source in sources)
    try:
        # It pins its maps. Each host of the lab has mounts of its own.
        switch.run("mount", "--no-mtab", "-t", "bpf", "bpf", "/sys/fs/bpf")
        load = ("xdp-filter", "load", "--mode", "native", "--features", "ipv4", OUTSIDE)
        # Without libxdp's dispatcher it is at its fastest, and its maps are the attached program's.
        switch.run("env", "LIBXDP_SKIP_DISPATCHER=1", *load)
    except LabError as error:
        raise NotMeasurableError(str(error)) from None
    switch.run("xdp-filter", "ip", "--mode", "src", str(IPv4Address(first)))

    subject = attached(switch, OUTSIDE, multi_buffer=False)
    listed = libbpf.program_maps(subject.program)["filter_ipv4"]
    # Its command takes one address at a time, which would take minutes.
    kernel.copy_entry(listed, first, others)

    def counters() -> dict[str, int]:
        counts = re.findall(r"(XDP_\w+) +(\d+) pkts", switch.run("xdp-filter", "status"))
        return {verdict: int(count) for verdict, count in counts}

    feeder = Feeder(frames, subject)
    return Trial("xdp-filter", feeder, Expected("XDP_DROP", kernel.Verdict.DROP), counters)
