"""One service's sentry, between doubles of the probes, the switch and the arbiter."""

import asyncio
from ipaddress import ip_address
from pathlib import Path
from unittest.mock import AsyncMock, Mock

from levee.gate import site
from levee.gate.blacklist import Blacklist
from levee.gate.detour import Server
from levee.gate.events import Tally
from levee.gate.sentry import Sentry
from levee_lab import yard

BOT = {ip_address("198.18.0.1").packed.hex(): 30.0}


def gated(**options):
    return site.load(yard.web_service(options or True, Path("/")), b"secret")


def arbiter():
    return Mock(submit=AsyncMock(return_value={}), standing=Mock(return_value={}))


def sentry(servers=(), **options):
    watch = Mock(orders=Mock(return_value={}), speaks=Mock(return_value="http"))
    return Sentry(gated(**options), Mock(arbiter=arbiter()), Mock(ways={"web": servers}), watch)


def test_leniency_ends_with_the_first_sign_of_bots():
    for tally, is_lenient in (Tally(), True), (Tally(botnet=True), False), (Tally(bots=BOT), False):
        asyncio.run((one := sentry()).hear(tally))
        assert one.is_lenient == is_lenient
    assert not sentry(always=True).is_lenient


def test_a_gate_that_steers_no_server_does_not_claim_to_challenge():
    server = Server("web", ip_address(yard.ADDRESS), 80)
    assert sentry([server], always=True).finding(is_up=True).details["challenging"]
    idle = sentry(always=True).finding(is_up=True)
    assert (idle.details["challenging"], "no server" in idle.summary) == (False, True)


def test_a_service_without_bans_does_not_keep_listing_those_of_others():
    blacklist = Blacklist(gated(), double := arbiter())

    async def live():
        for _ in range(3):
            await blacklist.shed(1)
        assert double.standing.call_count == 1
        await blacklist.ban(BOT)
        await blacklist.shed(1)
        assert double.standing.call_count == 2

    asyncio.run(live())
