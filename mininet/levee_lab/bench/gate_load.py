"""What the gate's rows share: its engine on a sealed host, a quick server, and `wrk`."""

import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from levee_lab import website, yard
from levee_lab.bench.results import NotMeasurableError, WrongOutcomeError
from levee_lab.bench.sites import Sites
from levee_lab.host import Host
from levee_lab.waiting import wait_until

CONNECTIONS = 32
UNLIMITED = {"pass_requests": 10**9, "pass_rate": 10**6}
"""A few passes share the load, which is more than one of them may send by default."""

_IN_TURN = """
local requests, turn = {}, 0
function init()
  for header in io.lines(FILE) do
    local name, value = header:match("(.-): (.*)")
    requests[#requests + 1] = wrk.format(nil, nil, {[name] = value})
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""
_UNTIL = """
local answered = 0
function response()
  answered = answered + 1
  if answered >= MOST then wrk.thread:stop() end
end
"""
_INSTANT = """
keepalive_requests 1000000000;
client_max_body_size 0;
large_client_header_buffers 4 16k;
return 200 'The site is up.';
"""


@dataclass(frozen=True)
class Run:
    requests: int
    refused: int
    per_second: float

    def checked(self, *, refused: bool) -> Self:
        if not self.requests or self.refused != (self.requests if refused else 0):
            raise WrongOutcomeError(f"{self.refused} of {self.requests} requests were refused")
        return self


def engine(sites: Sites, stack: ExitStack, options: Mapping[str, Any]) -> tuple[Host, yard.Yard]:
    host, folder = stack.enter_context(yard.sealed_host()), sites.folder()
    return host, stack.enter_context(yard.Yard(host, folder, yard.web_service(options, folder)))


def server(sites: Sites, stack: ExitStack, host: Host, more: str = "") -> int:
    """nginx, answering from memory, so that it keeps up with the engine. Returns its process."""
    folder = sites.folder()
    config = website.CONFIG.replace(f"{website.PORT} backlog", f"{yard.SERVER_PORTS[80]} backlog")
    config = config.replace("worker_connections 1000", "worker_connections 10000")
    (folder / "nginx.conf").write_text(config.replace("root html;", _INSTANT + more))
    command = ("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    nginx = stack.enter_context(host.running(*command))
    wait_until((folder / "nginx.pid").exists, "nginx")
    return nginx.pid


def cookies(gate: yard.Yard, count: int, *, secure: bool = False) -> list[str]:
    """Headers with passes for the first site."""
    site, expiry = gate.sites[0], time.time() + 600
    name = site.cookie(secure=secure)
    return [f"Cookie: {name}={site.passes.issue(expiry)}" for _ in range(count)]


def in_turn(sites: Sites, headers: Iterable[str], most: int | None = None) -> Path:
    """A script whose requests each have the next of these, and which may stop after so many."""
    file = sites.folder() / "headers"
    file.write_text("".join(f"{header}\n" for header in headers))
    ending = _UNTIL.replace("MOST", str(most)) if most else ""
    return script(sites, _IN_TURN.replace("FILE", json.dumps(str(file))) + ending)


def script(sites: Sites, source: str) -> Path:
    if not shutil.which("wrk"):
        raise NotMeasurableError("wrk is missing: apt-get install --no-install-recommends wrk")
    file = sites.folder() / "requests.lua"
    file.write_text(source)
    return file


def wrk(
    host: Host,
    script: Path,
    url: str,
    *arguments: str,
    connections: int = CONNECTIONS,
    cores: Collection[int] = (),
    seconds: int = 1,
) -> Run:
    output = host.run(
        *("taskset", "--cpu-list", ",".join(map(str, cores or os.sched_getaffinity(0)))),
        *("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(script), url),
        *("--", *arguments),
    )
    if "Socket errors" in output:
        raise WrongOutcomeError(f"connections failed:\n{output}")

    def figure(pattern: str) -> float:
        return float(found[1]) if (found := re.search(pattern, output)) else 0

    requests, refused = figure(r"(\d+) requests in"), figure(r"3xx responses: (\d+)")
    return Run(int(requests), int(refused), figure(r"Requests/sec: +([\d.]+)"))
