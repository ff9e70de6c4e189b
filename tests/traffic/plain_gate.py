"""`levee` with a gate that challenges nobody, and whose steering a test can force.

HAProxy marks each answer that it carries, so a client can tell which way it went.
"""

import asyncio
import os
import runpy

from levee.defence import Finding, Report
from levee.gate import defence
from levee.gate.detour import Detour
from levee.gate.probe_client import Probing
from levee.gate.probes import Watch
from levee.tasks import race

HAPROXY = """
global
    nbthread 1
    maxconn 500
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
frontend web
    bind 0.0.0.0:80 transparent
    bind [::]:80 v6only transparent
    http-response set-header X-Gate yes
    default_backend origin
backend origin
    source 0.0.0.0 usesrc clientip
    server origin 0.0.0.0
"""


class PlainGate:
    def __init__(self, post):
        self.post = post
        self.grace = self.watch = None
        self.is_automatic = False

    async def run(self):
        file = self.post.state.path / "plain.cfg"
        file.write_text(HAPROXY)
        async with Detour.open(self.post, ["web"]) as self.detour:
            engine = await asyncio.create_subprocess_exec(
                *("nsenter", f"--net={self.detour.namespace}"),
                *("setpriv", "--pdeathsig", "KILL", "haproxy", "-f", os.fspath(file)),
            )
            try:
                while not await asyncio.to_thread(self.listens, engine.pid):
                    await asyncio.sleep(0.02)
                self.watch = Watch(self.detour, {"web": Probing()}, self.post.state)
                await race(self.detour.run(), self.watch.run(), self.keep_steering())
            finally:
                engine.kill()
                await engine.wait()

    @staticmethod
    def listens(pid):
        with open(f"/proc/{pid}/net/tcp6") as sockets:
            return f":{80:04X} " in sockets.read()

    async def steer(self):
        servers = self.detour.ways["web"] if self.grace is not None else ()
        forced = dict.fromkeys(servers, self.grace)
        orders = self.watch.orders("web") if self.is_automatic else forced
        await self.detour.steer({each: grace for each, grace in orders.items() if each.port == 80})

    async def keep_steering(self):
        while True:
            await self.steer()
            await asyncio.sleep(0.1)

    def report(self):
        if not self.watch:
            return Report(problems=["is starting"])
        details = dict.fromkeys(("requests", "challenges", "banned", "passes"), 0)
        details |= {
            "servers": self.watch.details("web"),
            "challenging": False,
            "suspected": self.watch.is_suspected("web"),
        }
        finding = Finding(self.watch.is_suspected("web"), "", details)
        return Report({"web": finding}, warnings=self.watch.warnings)

    async def handle(self, request, tell):
        self.grace = request.get("grace", self.grace)
        self.is_automatic = request.get("automatic", self.is_automatic)
        await self.steer()
        return self.watch.details("web")


if __name__ == "__main__":
    defence.make = PlainGate
    runpy.run_module("levee", run_name="__main__")
