"""The shipped program loads on Debian 12's Linux 6.1, and treats packets there as it does here."""

import re
import sys
from pathlib import Path

import pytest

from levee.p4runtime import pipeline
from levee_xdp.build import Build
from xdp import guest, probe
from xdp.test_output import SOURCE

TESTS = (
    "tests/packets/test_cases.py",
    "tests/xdp/test_output.py",
    "tests/offload/in_guest.py",
    "tests/xdp/in_guest.py",
)
# The guest is spared the import of plugins, and of hypothesis in the top conftest.py.
OPTIONS = (
    *("-o", "addopts=--import-mode=importlib", "--disable-plugin-autoload", "--noconftest"),
    *("-p", "no:cacheprovider", "-p", "packets.conftest", "-p", "xdp.conftest"),
    *("-q", "--color=no", "--maxfail=5"),
)
# Emulation is slow, so each case wears two of its dresses: plain IPv4, and IPv6 under two tags.
CHOICE = ("-m", "not bmv2", "-k", "not xdp-ipv4-vlan and (not xdp-ipv6 or xdp-ipv6-qinq)")


def test_the_packet_cases_pass_on_linux_6_1(tmp_path: Path) -> None:
    # The guest can read this machine's cache, but not add to it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: guest.POSSIBLE_CPUS)
        patch.setattr("levee_xdp.storage.machine.tick_ns", lambda: guest.TICK_NS)
        build = Build(pipeline.load("xdp").config)
        shipped = build.object_file()
        build.object_file(for_host=True)
        probe.build(probe.pipeline(), SOURCE)
        patch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: guest.MANY_CPUS)
        Build(pipeline.load("xdp").config).object_file()

    command = ["env", f"LEVEE_CACHE={shipped.parent}", sys.executable, "-m", "pytest"]
    console = guest.run([*command, *OPTIONS, *CHOICE, *TESTS], tmp_path, seconds=1200)
    assert "exit status 0" in console, console
    assert re.search(r"^\d+ passed(, \d+ deselected)? in ", console, re.MULTILINE), console
