"""The gate's rows. They run its engine on the loopback of a sealed host, with no switch."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from levee.gate import haproxy_config, processes
from levee.gate.filters import SATURATED, CountingFilter
from levee_lab import yard
from levee_lab.bench import gate_load
from levee_lab.bench.results import (
    Result,
    WrongOutcomeError,
    at_least,
    at_most,
    ratios,
    typical,
)
from levee_lab.bench.sites import Sites
from levee_lab.host import Host
from levee_lab.waiting import wait_until

_BARE_ADDRESS = "192.0.2.11"
_PASSES = 1000
_BOTS = 100_000
_ADDRESSES = 1_000_000
_WARM_UP_ADDRESSES = 100_000
_LONGEST_RUN_SECONDS = 120

_EACH_FROM_ITS_OWN = """
local turn
function init(arguments) turn = tonumber(arguments[1]) end
function request()
  turn = turn + 1
  local address = string.format("2001:db8:%x:%x::1", math.floor(turn / 65536), turn % 65536)
  return wrk.format(nil, nil, {["X-Forwarded-For"] = address})
end
"""


def speed(sites: Sites) -> Iterator[Result]:
    with ExitStack() as stack:
        host, gate = gate_load.engine(sites, stack, gate_load.UNLIMITED)
        # The engine gets a core to itself, so that it is what limits the rate.
        own_core, *others = sorted(os.sched_getaffinity(0), reverse=True)
        for pid in (gate.engine.haproxy.pid, _bare_engine(sites, stack, host)):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, [own_core])
        os.sched_setaffinity(gate_load.server(sites, stack, host), others or [own_core])
        passes = gate_load.cookies(gate, _PASSES)
        holding, lacking = (gate_load.in_turn(sites, each) for each in (passes, ["Cookie: a=b"]))

        def rate(address: str, script: Path, *, refused: bool = False) -> float:
            run = gate_load.wrk(host, script, f"http://{address}/", cores=others or [own_core])
            return run.checked(refused=refused).per_second

        bare, holders, challenges = [], [], []
        for _ in range(sites.settings.rounds(7)):
            bare.append(rate(_BARE_ADDRESS, holding))
            holders.append(rate(yard.ADDRESS, holding))
            challenges.append(rate(yard.ADDRESS, lacking, refused=True))
    detail = f"{typical(holders)} a second; bare HAProxy {typical(bare)}"
    yield Result("Pass holders", ratios(holders, bare), "of the bare engine", at_least(0.7), detail)
    detail = f"{typical(challenges)} a second"
    yield Result(
        "Challenges", ratios(challenges, bare), "of the bare engine", at_least(0.5), detail
    )


def memory(sites: Sites) -> Iterator[Result]:
    """The addresses are those that a trusted proxy forwards, so that no packet needs forging."""
    with ExitStack() as stack:
        host, gate = gate_load.engine(sites, stack, {"proxies": "192.0.2.0/24"})
        script, url = gate_load.script(sites, _EACH_FROM_ITS_OWN), f"http://{yard.ADDRESS}/"
        watched = [psutil.Process(p.pid) for p in (gate.engine.haproxy, gate.engine.clerk)]
        sent, deadline = 0, time.monotonic() + _LONGEST_RUN_SECONDS

        def megabytes_after(challenges: int) -> float:
            nonlocal sent
            while gate.tallies[0].challenges < challenges:
                if time.monotonic() > deadline:
                    raise WrongOutcomeError(f"only {gate.tallies[0].challenges} were challenged")
                sent += gate_load.wrk(host, script, url, str(sent)).requests
                sent += 2 * gate_load.CONNECTIONS  # Those that were under way when it stopped.
            return float(sum(process.memory_info().rss for process in watched)) / 1e6

        before = megabytes_after(_WARM_UP_ADDRESSES)
        after = megabytes_after(gate.tallies[0].challenges + _ADDRESSES)
    detail = f"HAProxy and the clerk hold {after:.0f} MB; the goal allows for the allocator"
    yield Result("Challenging a million addresses", [after - before], "MB more", at_most(5), detail)


def false_bans(sites: Sites) -> Iterator[Result]:
    """How many other addresses find all their cells saturated."""
    shares = []
    for seed in range(sites.settings.rounds(4)):
        numbers = np.random.default_rng(seed).choice(1 << 32, _BOTS + _ADDRESSES, replace=False)
        sources = [number.to_bytes(4) for number in numbers.tolist()]
        counters = CountingFilter()
        if not all(counters.add(sources[:_BOTS], [SATURATED] * _BOTS)):
            raise WrongOutcomeError("not every bot is saturated")
        shares.append(100 * sum(counters.add(sources[_BOTS:], [1] * _ADDRESSES)) / _ADDRESSES)
    yield Result(f"False bans among {_BOTS:,} bots", shares, "%", at_most(0.1))


def _bare_engine(sites: Sites, stack: ExitStack, host: Host) -> int:
    """The same HAProxy with the same limits and transparency, and no rule."""
    folder = sites.folder()
    commands = stack.enter_context(socket.socket(socket.AF_UNIX))
    commands.bind(str(folder / "bare.sock"))
    commands.listen()
    lines = [
        *haproxy_config.preamble(commands.fileno()),
        "listen bare",
        f"    bind {_BARE_ADDRESS}:80 transparent",
        f"    server http {haproxy_config.ORIGIN}",
    ]
    config = os.memfd_create("bare")
    stack.callback(os.close, config)
    os.write(config, "".join(f"{line}\n" for line in lines).encode())
    command = (*processes.UNPRIVILEGED, processes.program(), "-f", f"/proc/self/fd/{config}")
    shared = (commands.fileno(), config)
    haproxy = stack.enter_context(host.running(*command, pass_fds=shared))
    wait_until(lambda: host.run("ss", "-Hlnt", "src", _BARE_ADDRESS), "the bare engine")
    return haproxy.pid
