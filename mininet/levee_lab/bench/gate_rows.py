"""The gate's rows. They run its engine on the loopback of a sealed host, with no switch."""

import os
import re
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from levee.gate import haproxy_config, processes
from levee.gate.filters import SATURATED, CountingFilter
from levee_lab import website, yard
from levee_lab.bench.results import (
    NotMeasurableError,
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
_CONNECTIONS = 32
_BOTS = 100_000
_ADDRESSES = 1_000_000
_WARM_UP_ADDRESSES = 100_000
_LONGEST_RUN_SECONDS = 120
# A thousand passes share the load, which is more than one of them may send by default.
_UNLIMITED = {"pass_requests": 10**9, "pass_rate": 10**6}

_IN_TURN = """
local requests, turn = {}, 0
function init(cookies)
  for _, cookie in ipairs(cookies) do
    requests[#requests + 1] = wrk.format(nil, nil, {Cookie = cookie})
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""
_EACH_FROM_ITS_OWN = """
local turn
function init(arguments) turn = tonumber(arguments[1]) end
function request()
  turn = turn + 1
  local address = string.format("2001:db8:%x:%x::1", math.floor(turn / 65536), turn % 65536)
  return wrk.format(nil, nil, {["X-Forwarded-For"] = address})
end
"""
_NGINX = website.CONFIG.replace(f"{website.PORT} backlog", f"{yard.SERVER_PORTS[80]} backlog")


@dataclass(frozen=True)
class _Run:
    requests: int
    refused: int
    per_second: float


def speed(sites: Sites) -> Iterator[Result]:
    with ExitStack() as stack:
        host, gate = _gate(sites, stack, _UNLIMITED)
        # The engine gets a core to itself, so that it is what limits the rate.
        own_core, *others = sorted(os.sched_getaffinity(0), reverse=True)
        for pid in (gate.engine.haproxy.pid, _bare_engine(sites, stack, host)):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, [own_core])
        os.sched_setaffinity(_server(sites, stack, host), others or [own_core])
        site = gate.sites[0]
        name = site.cookie(secure=False)
        passes = [f"{name}={site.passes.issue(time.time() + 600)}" for _ in range(_PASSES)]
        script = _script(sites, _IN_TURN)

        def rate(address: str, cookies: list[str], *, refused: bool = False) -> float:
            run = _wrk(host, script, address, cookies, others or [own_core])
            if run.refused != (run.requests if refused else 0):
                raise WrongOutcomeError(f"{run.refused} of {run.requests} requests were refused")
            return run.per_second

        bare, holders, challenges = [], [], []
        for _ in range(sites.settings.rounds(7)):
            bare.append(rate(_BARE_ADDRESS, passes))
            holders.append(rate(yard.ADDRESS, passes))
            challenges.append(rate(yard.ADDRESS, ["other=cookie"], refused=True))
    detail = f"{typical(holders)} a second; bare HAProxy {typical(bare)}"
    yield Result("Pass holders", ratios(holders, bare), "of the bare engine", at_least(0.7), detail)
    detail = f"{typical(challenges)} a second"
    yield Result(
        "Challenges", ratios(challenges, bare), "of the bare engine", at_least(0.5), detail
    )


def memory(sites: Sites) -> Iterator[Result]:
    """The addresses are those that a trusted proxy forwards, so that no packet needs forging."""
    with ExitStack() as stack:
        host, gate = _gate(sites, stack, {"proxies": "192.0.2.0/24"})
        script, cores = _script(sites, _EACH_FROM_ITS_OWN), sorted(os.sched_getaffinity(0))
        watched = [psutil.Process(p.pid) for p in (gate.engine.haproxy, gate.engine.clerk)]
        sent, deadline = 0, time.monotonic() + _LONGEST_RUN_SECONDS

        def megabytes_after(challenges: int) -> float:
            nonlocal sent
            while gate.tallies[0].challenges < challenges:
                if time.monotonic() > deadline:
                    raise WrongOutcomeError(f"only {gate.tallies[0].challenges} were challenged")
                sent += _wrk(host, script, yard.ADDRESS, [str(sent)], cores).requests
                sent += 2 * _CONNECTIONS  # Those that were under way when it stopped.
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


def _gate(sites: Sites, stack: ExitStack, options: Mapping[str, Any]) -> tuple[Host, yard.Yard]:
    host, folder = stack.enter_context(yard.sealed_host()), sites.folder()
    return host, stack.enter_context(yard.Yard(host, folder, yard.web_service(options, folder)))


def _server(sites: Sites, stack: ExitStack, host: Host) -> int:
    """nginx, answering from memory, so that it keeps up with the engine."""
    folder = sites.folder()
    instant = "keepalive_requests 1000000000; return 200 'The site is up.';"
    (folder / "nginx.conf").write_text(_NGINX.replace("root html;", instant))
    command = ("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    nginx = stack.enter_context(host.running(*command))
    wait_until((folder / "nginx.pid").exists, "nginx")
    return nginx.pid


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


def _script(sites: Sites, source: str) -> Path:
    if not shutil.which("wrk"):
        raise NotMeasurableError("wrk is missing: apt-get install --no-install-recommends wrk")
    script = sites.folder() / "requests.lua"
    script.write_text(source)
    return script


def _wrk(host: Host, script: Path, address: str, arguments: list[str], cores: list[int]) -> _Run:
    output = host.run(
        *("taskset", "--cpu-list", ",".join(map(str, cores))),
        *("wrk", "-t1", f"-c{_CONNECTIONS}", "-d1s", "-s", script, f"http://{address}/"),
        *("--", *arguments),
    )
    if "Socket errors" in output:
        raise WrongOutcomeError(f"connections failed:\n{output}")

    def figure(pattern: str) -> float:
        return float(found[1]) if (found := re.search(pattern, output)) else 0

    requests, refused = figure(r"(\d+) requests in"), figure(r"3xx responses: (\d+)")
    return _Run(int(requests), int(refused), figure(r"Requests/sec: +([\d.]+)"))
