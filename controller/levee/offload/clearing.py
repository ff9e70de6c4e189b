"""Empties the tier when no controller runs."""

from dataclasses import replace

from levee import stopping
from levee.offload.flower import Flower
from levee.switch.deployment import Deployment


async def clear(deployed: Deployment) -> None:
    settings = deployed.config.offload
    if deployed.tier:
        await stopping.take_off(replace(deployed, sites=[deployed.tier], interfaces={}))
    elif settings and settings.interface:
        await Flower(settings.interface, settings.hardware, []).hold({})
