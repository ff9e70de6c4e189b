"""The shipped program loads on Debian 12's Linux 6.1, and treats packets there as it does here."""

import re
import sys
from pathlib import Path

import pytest

from levee import pipeline
from levee_xdp.device import build
from xdp import guest

TESTS = ("tests/packets/test_cases.py", "tests/xdp/test_output.py")
OPTIONS = ("-p", "xdp.prebuilt", "-p", "no:cacheprovider", "-q", "--color=no", "--maxfail=5")


def test_the_packet_cases_pass_on_linux_6_1(tmp_path: Path) -> None:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: guest.POSSIBLE_CPUS)
        patch.setattr("levee_xdp.storage.machine.tick_ns", lambda: guest.TICK_NS)
        build(pipeline.load("xdp").config, tmp_path / "objects")

    command = ["env", f"PREBUILT_OBJECTS={tmp_path / 'objects'}", sys.executable, "-m", "pytest"]
    console = guest.run([*command, *OPTIONS, "-m", "not bmv2", *TESTS], tmp_path, seconds=1200)
    assert "exit status 0" in console, console
    assert re.search(r"^\d+ passed(, \d+ deselected)? in ", console, re.MULTILINE), console
