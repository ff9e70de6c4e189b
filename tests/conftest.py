"""Skips the tests that need p4c or BMv2 where those are missing, and says so at the end."""

import shutil
import signal
from collections import Counter

import pytest
from hypothesis import settings

from levee_bmv2.switch import PROGRAM

# The only reasons for which a test may skip: marker -> the program that it needs.
OPTIONAL_PROGRAMS = {"bmv2": PROGRAM, "p4c": "p4c-bm2-ss"}

# A shell starts background jobs with Ctrl-C ignored, which the tested programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--full-size",
        action="store_true",
        help="send 10 MB in BMv2's bulk transfers too, and compile the lesson for both switches",
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for marker, program in OPTIONAL_PROGRAMS.items():
        if shutil.which(program) is None:
            for item in items:
                if item.get_closest_marker(marker):
                    item.add_marker(pytest.mark.skip(reason=f"{program} is not installed"))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    terminalreporter.section("skipped tests")
    for reason, count in reasons.items():
        terminalreporter.line(f"{count} skipped: {reason}")
    if not reasons:
        terminalreporter.line("None.")
