"""The facts about this machine that are compiled into a program."""

import time
from pathlib import Path

_CLOCK_MONOTONIC_COARSE = 6


def possible_cpus() -> int:
    ranges = Path("/sys/devices/system/cpu/possible").read_text()
    return int(ranges.replace(",", "-").split("-")[-1]) + 1


def tick_ns() -> int:
    return round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * 1e9)
