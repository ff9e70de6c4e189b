"""What a switch as the tier is told to hold."""

import asyncio
from ipaddress import ip_network
from types import SimpleNamespace

from levee.intents import Ban
from levee.offload.remote import Remote
from levee.p4runtime import pipeline
from levee.p4runtime.session import Session
from levee.switch.deployment import Site
from levee.switch.keys import Clock
from levee.switch.wiring import Wiring


class EmptySwitch(Session):
    def __init__(self, schema):
        self.schema, self.written = schema, []

    async def read(self, *_):
        yield []

    async def attempt(self, request):
        self.written += request.updates
        return {}


def test_two_bans_that_share_an_entry_do_not_pass_for_a_full_tier(monkeypatch):
    compiled, source = pipeline.load("xdp"), ip_network("192.0.2.1")
    switch = EmptySwitch(compiled.schema)
    site = Site("tier", object(), compiled, Wiring({1: False, 2: True}), [])
    tier = Remote(
        site, SimpleNamespace(clock=Clock(), keys=None, lists=None), all_destinations=True
    )
    monkeypatch.setattr(tier, "_link", lambda: asyncio.sleep(0, switch))
    rules = {Ban("web", source): 60, Ban("mail", source): 60}
    assert asyncio.run(tier.hold(rules)) == rules.keys()
    assert len(switch.written) == 1
