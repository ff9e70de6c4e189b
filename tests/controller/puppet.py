"""Stands in for the defences in `levee run`, and submits whatever a test tells it to."""

import asyncio
import sys
from ipaddress import ip_network
from pathlib import Path

from levee.defence import Report
from levee.intents import Ban, Impose, Lift, Limit

PRELUDE = (
    f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import puppet; puppet.install()"
)


def install():
    for package in ("floods", "crowds"):
        sys.modules[f"levee.{package}.defence"] = sys.modules[__name__]


def tell(bench, verb, *subjects, defence="floods", **terms):
    """A subject is an address to ban, or a limit's (kind, address, port)."""
    return bench.ask(defence, verb=verb, subjects=subjects, **terms)


def _subject(service, given):
    if isinstance(given, str):
        return Ban(service, ip_network(given))
    kind, source, port = given
    return Limit(service, kind, source and ip_network(source), port)


class Puppet:
    def __init__(self, post):
        self._arbiter = post.arbiter

    async def run(self):
        await asyncio.Future()

    def report(self):
        return Report()

    async def handle(self, request, tell):
        arbiter, defence = self._arbiter, request["command"]
        subjects = [_subject(request.get("service", "web"), each) for each in request["subjects"]]
        match request["verb"]:
            case "impose":
                terms = request.get("seconds", 60), "too fast", {"pps": 9}, request.get("rate", 0)
                intents = [Impose(each, *terms) for each in subjects]
                refusals = await arbiter.submit(defence, intents)
                return [refusals.get(each) for each in subjects]
            case "lift":
                await arbiter.submit(defence, [Lift(each, "calm again") for each in subjects])
            case "spare":
                arbiter.spare(defence, [each.source for each in subjects])
            case "hits":
                return list((await arbiter.hits(subjects)).values())
            case "standing":
                return sorted(str(each.source) for each in arbiter.standing(defence))


make = Puppet
