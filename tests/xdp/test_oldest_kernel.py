"""The shipped program loads on Debian 12's Linux 6.1, and treats packets there as it does here."""

import re
import sys
from pathlib import Path

from xdp import guest

TESTS = ("tests/packets/test_cases.py", "tests/xdp/test_output.py")


def test_the_packet_cases_pass_on_linux_6_1(tmp_path: Path) -> None:
    options = ("-p", "no:cacheprovider", "-q", "--color=no", "--tb=short", "--maxfail=5")
    command = [sys.executable, "-m", "pytest", *options, "-m", "not bmv2", *TESTS]
    console = guest.run(command, tmp_path, seconds=1200)
    assert "exit status 0" in console, console
    assert re.search(r"^\d+ passed(, \d+ deselected)? in ", console, re.MULTILINE), console
