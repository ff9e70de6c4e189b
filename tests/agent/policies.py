"""Policies with the shipped defaults, and what came of them."""

from agent import sites
from levee.addresses import prefixes
from levee.agent.messages import Policy
from levee.agent.settings import Agent


def policy(**changes):
    service = {"address": [sites.SERVER, sites.SERVER6], "ports": [sites.PORT]}
    return Policy.model_validate(Agent().model_dump(mode="json") | service | changes)


def asked(reports):
    return [(r.traffic, r.source and prefixes.show(r.source)) for r in reports if r.request]
