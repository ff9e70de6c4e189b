"""Runs frames through the XDP switch's program without sending them, on one CPU or two at once."""

import ctypes
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

DROP, BACK, ONWARD = 1, 3, 4  # XDP_DROP, XDP_TX and XDP_REDIRECT
ROOM = 256

_NUMBERS = [(name, np.uint32) for name in ("ifindex", "size", "size_out", "verdict")]
_RUN = np.dtype([*_NUMBERS, ("in", np.uint8, ROOM), ("out", np.uint8, 2 * ROOM)])


@cache
def _runner():
    with TemporaryDirectory() as directory:
        library, source = Path(directory, "runs.so"), Path(__file__).with_suffix(".c")
        flags = ["-O1", "-shared", "-fPIC", f"-DROOM={ROOM}"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        run_all = ctypes.CDLL(str(library)).run_all
    run_all.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_long, *[ctypes.c_void_p] * 2]
    return run_all


def batch(frames):
    runs = np.zeros(len(frames), _RUN)
    runs["size"] = [len(frame) for frame in frames]
    padded = b"".join(frame.ljust(ROOM, b"\0") for frame in frames)
    runs["in"] = np.frombuffer(padded, np.uint8).reshape(-1, ROOM)
    return runs


def inputs(runs):
    return [row[:size].tobytes() for row, size in zip(runs["in"], runs["size"], strict=True)]


def outputs(runs):
    """A packet that has a twin comes out in a form that only the switch's egress can read."""
    return [row[:size].tobytes() for row, size in zip(runs["out"], runs["size_out"], strict=True)]


def run(switch, port, runs, turns=None):
    own, other = turns or [ctypes.c_long()] * 2
    with switch.in_network():
        runs["ifindex"] = socket.if_nametoindex(f"p{port}")
        counters = ctypes.byref(own), ctypes.byref(other)
        error = _runner()(switch.program.descriptor.fd, runs.ctypes.data, len(runs), *counters)
    assert not error, os.strerror(error)
    return runs


def race(switch, first, second):
    """Each side is a port and its frames. The two Nth frames start together, on different CPUs."""
    assert len(first[1]) == len(second[1])
    cpus, turns = sorted(os.sched_getaffinity(0)), [ctypes.c_long(), ctypes.c_long()]
    _runner()

    def side(cpu, port, runs, turns):
        try:
            os.sched_setaffinity(0, {cpu})
            return run(switch, port, runs, turns)
        finally:
            turns[0].value = len(runs)  # A side that fails must not leave the other waiting.

    with ThreadPoolExecutor(2) as pool:
        one = pool.submit(side, cpus[0], first[0], batch(first[1]), turns)
        two = pool.submit(side, cpus[-1], second[0], batch(second[1]), turns[::-1])
        return one.result(), two.result()
