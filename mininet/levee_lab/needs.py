"""What the lab needs from the machine."""

import os
import shutil

from levee_bmv2 import switch as bmv2
from levee_lab.errors import LabError
from levee_lab.protection import Target

DEBIAN_PACKAGES = {
    "cc": "gcc",
    "ethtool": "ethtool",
    "haproxy": "haproxy",
    "ifconfig": "net-tools",
    "ip": "iproute2",
    "mnexec": "mininet",
    "nft": "nftables",
    "nginx": "nginx",
    "tc": "iproute2",
    "tcpdump": "tcpdump",
}


def check_pipeline(target: Target) -> None:
    """In a checkout, a change to the P4 would otherwise seem to have no effect."""
    from levee_xdp.pipeline_build import STAMP, committed, source, stamp_of

    if not source(target).exists():
        return
    if (committed(target) / STAMP).read_text().strip() != stamp_of(target):
        raise LabError(
            f"the P4 has changed since it was compiled for {target}; "
            f"run `make pipeline ARGS={target}`, or undo the change"
        )


def check(target: Target) -> None:
    """Raises one error that names all that is missing, with the fixes."""
    if os.geteuid() != 0:
        raise LabError("the lab makes network namespaces, so it needs root: run it with sudo")
    problems = [
        f"{program} is missing: apt-get install --no-install-recommends {package}"
        for program, package in DEBIAN_PACKAGES.items()
        if shutil.which(program) is None
    ]
    if target is Target.XDP:
        from levee_xdp.needs import missing

        problems += [f"{what}: {fix}" for what, fix in missing()]
    elif not bmv2.installed():
        problems.append(f"{bmv2.PROGRAM} is missing: install BMv2, or use --target xdp")
    if problems:
        raise LabError("\n".join(problems))
