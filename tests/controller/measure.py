"""Measures the controller on the XDP switch: PYTHONPATH=tests python -m controller.measure."""

import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from controller.bench import PORT, Bench, service
from levee_lab import plan
from levee_lab.network import OUTSIDE, Network
from levee_lab.protection import Target
from levee_lab.waiting import wait_until

PREFIXES = 1_000_000
PER_COMMAND = 50_000
PROOFS = 5000
PROOFS_A_SECOND = 1000

# Runs in the controller's process, and notes when the switch confirms each whitelist entry.
STOPWATCH = """
import atexit, json, time
from levee.session import Session
confirmed, attempt = [], Session.attempt
async def timed(self, request):
    refused = await attempt(self, request)
    now = time.monotonic()
    for update in request.updates:
        if self.schema.table_of(update.entity.table_entry) == "whitelist":
            confirmed.append((self.schema.key_of(update.entity.table_entry), now))
    return refused
Session.attempt = timed
atexit.register(lambda: json.dump(confirmed, open({file!r}, "w")))
"""


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.monotonic()
    work(*arguments)
    return time.monotonic() - began


def digests(bench: Bench) -> None:
    """From just before connect(), so each figure also holds the client's handshake."""
    file = bench.folder / "confirmed.json"
    bench.launch(STOPWATCH.format(file=str(file)))
    bench.wait_until_protected()
    began = {}
    start = time.monotonic()
    with bench.network.client.entered():
        for index in range(PROOFS):
            source, port = plan.VISITORS[index % len(plan.VISITORS)], 20000 + index
            time.sleep(max(0, start + index / PROOFS_A_SECOND - time.monotonic()))
            with socket.socket() as client, suppress(ConnectionResetError):
                client.settimeout(5)
                client.bind((source, port))
                began[port] = time.monotonic()
                client.connect((plan.SERVER.ipv4, PORT))
    wait_until(lambda: bench.status()["switches"][0]["whitelist"]["entries"] == PROOFS, "entries")
    bench.process.terminate()
    bench.process.wait()
    delays = [1000 * (at - began[key[4] >> 16]) for key, at in json.loads(file.read_text())]
    cuts = statistics.quantiles(delays, n=100)
    print(f"proof to entry, {len(delays)} proofs: p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")


def commands(bench: Bench, when: str) -> None:
    for command in ("status", "block 203.0.113.99", "why 203.0.113.99"):
        runs = [seconds(lambda c: bench.levee(*c.split(), status=None), command) for _ in range(7)]
        print(f"{command} {when}: median {statistics.median(runs):.2f} s, worst {max(runs):.2f} s")


def memory(bench: Bench, when: str) -> None:
    lines = Path(f"/proc/{bench.process.pid}/status").read_text().splitlines()
    peak = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    print(f"peak memory {when}: {peak // 1024} MB")


def fill(bench: Bench) -> None:
    """These addresses only ever stand in a table; one prefix in ten is a /24."""
    picks = random.Random(1).sample(range(1 << 16, 190 << 16), PREFIXES)
    typed = [
        str(IPv4Address(pick << 8 | 7) if pick % 10 else IPv4Network((pick << 8, 24)))
        for pick in picks
    ]
    for first in range(0, PREFIXES, PER_COMMAND):
        command = [sys.executable, "-Pm", "levee", "-c", str(bench.config), "block"]
        subprocess.run(
            command + typed[first : first + PER_COMMAND], check=True, capture_output=True
        )


def lists(bench: Bench) -> None:
    def in_step() -> bool:
        time.sleep(0.5)
        return bool(bench.status()["switches"][0]["lists"] == "in step")

    def attached() -> bool:
        return "xdp" in bench.network.switch.run("ip", "link", "show", OUTSIDE)

    bench.levee("stop")
    print(f"run to protected, compiled before: {seconds(bench.start):.2f} s")
    print(f"blocking {PREFIXES:,} prefixes: {seconds(fill, bench):.0f} s")
    commands(bench, "with full lists")
    memory(bench, "after filling")

    bench.kill()
    print(f"restart to protected, with full lists: {seconds(bench.start):.2f} s")
    commands(bench, "while comparing")
    wait_until(in_step, "the comparison", 300)
    memory(bench, "after comparing")

    bench.levee("stop")
    began = time.monotonic()
    bench.launch()
    wait_until(attached, "the program")
    print(f"run to attached, with full lists to load: {time.monotonic() - began:.2f} s")
    commands(bench, "while loading")
    wait_until(in_step, "the load", 300)
    print(f"run to all lists loaded: {time.monotonic() - began:.0f} s")
    memory(bench, "after loading")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Network() as network, ExitStack() as cleanup:
        bench = Bench(network, Target.XDP, Path(folder, "run"), cleanup)
        bench.folder.mkdir()
        bench.configure(service(strategy="auth-cookie", whitelist="flow"))
        digests(bench)
        if sys.argv[1:] != ["digests"]:
            lists(bench)
