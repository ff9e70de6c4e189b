"""What the XDP switch needs from the machine."""

import ctypes
import os
import platform
import re
from pathlib import Path

from levee_xdp.compiler import find_clang
from levee_xdp.libbpf import LIBRARY

_OLDEST_KERNEL = (6, 1)


def missing() -> list[tuple[str, str]]:
    """Each thing that is missing, with the command that fixes it."""
    checks = [
        (os.geteuid() == 0, "the XDP switch needs root", "sudo -s"),
        (
            kernel_version() >= _OLDEST_KERNEL,
            f"Linux {platform.release()} is older than 6.1",
            "apt-get install linux-image-generic && reboot",
        ),
        (find_clang(), "clang-19 is not installed", "apt-get install clang-19"),
        (_has_libbpf(), "libbpf 1.1 or later is not installed", "apt-get install libbpf-dev"),
        (
            Path("/usr/include/linux/bpf.h").exists(),
            "the kernel's headers are not installed",
            "apt-get install linux-libc-dev",
        ),
    ]
    return [(what, fix) for is_met, what, fix in checks if not is_met]


def kernel_version() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", platform.release())[:2])


def _has_libbpf() -> bool:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return False
    is_recent: bool = library.libbpf_minor_version() >= 1
    return is_recent and Path("/usr/include/bpf/bpf_helpers.h").exists()
