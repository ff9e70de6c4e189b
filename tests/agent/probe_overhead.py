"""What the probes and the profiler cost nginx in the emulated guest, where wrk shares its CPU.

Run it by hand: PYTHONPATH=tests .venv/bin/python -m agent.probe_overhead
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent import sites
from levee.agent import probes
from levee.agent.profiler import Profiler
from xdp import guest

ROUNDS = 5
WRK = ("wrk", "-t1", "-c16", "-d3", f"http://{sites.SERVER}/")


def requests_a_second(profiler=None):
    with subprocess.Popen(WRK, stdout=subprocess.PIPE, text=True) as wrk:
        while wrk.poll() is None:
            time.sleep(0.25)
            if profiler:
                time.sleep(profiler.wake_probes(time.monotonic()))
                profiler.look(time.monotonic())
        return float(re.search(r"Requests/sec: +([\d.]+)", wrk.stdout.read())[1])


def watched(has_probes):
    attached = probes.Probes(sites.ADDRESSES, [sites.PORT]) if has_probes else None
    with Profiler(sites.ADDRESSES, [sites.PORT], attached) as profiler:
        profiler.look(time.monotonic())
        return requests_a_second(profiler)


def in_guest():
    sites.assign_addresses()
    lost = {False: [], True: []}
    with sites.nginx(Path("/run"), 10):
        for _ in range(ROUNDS):
            alone = requests_a_second()
            for has_probes, rounds in lost.items():
                rounds.append(100 * (1 - watched(has_probes) / alone))
    for has_probes, rounds in lost.items():
        print(f"Percent lost, probes {has_probes}, quartiles:", statistics.quantiles(rounds))


if __name__ == "__main__" and sys.argv[1:] == ["in-guest"]:
    in_guest()
elif __name__ == "__main__":
    probes.build()
    command = ["env", "PYTHONPATH=tests", sys.executable, "-m", "agent.probe_overhead", "in-guest"]
    with tempfile.TemporaryDirectory() as scratch:
        print(guest.run(command, Path(scratch), seconds=600))
