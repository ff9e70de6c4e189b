"""The other scenarios' attacks and an honest crowd, all at once, against every defence."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from levee.floods.settings import Floods
from levee_lab import browser, website
from levee_lab.agents import staging
from levee_lab.bottleneck import Bottleneck
from levee_lab.errors import LabError
from levee_lab.mix import Kind, Mix, Wave
from levee_lab.protection import Levee, Target
from levee_lab.results import Figure
from levee_lab.scenario import Options, Scenario, Setup, Stage
from levee_lab.visitors import Schedule, visiting

# Each is enough to take the site down, and together they fit two cores.
SYNS_PER_SECOND = 20_000
DATAGRAMS_PER_SECOND = 30_000
LAST_HOP_PACKETS_PER_SECOND = 10_000
BOTS, REQUESTS_PER_BOT = 400, 5
SLOW_CONNECTIONS = 64
SCALES = 0.1, 5

ATTACK_AT = 3.0
SCHEDULE = Schedule(seconds=10, per_second=25, crowd=50, crowd_from=ATTACK_AT)
DEFENCES = {"floods": True, "gate": True, "admission": True, "agent": True}

# The floods would otherwise keep some slow connections out, and the rest might not fill the pool.
_SLOW_LEAD = 0.1
_RECOVERY_SECONDS = 25
_POLL_SECONDS = 0.2
_NEWCOMERS = Schedule(seconds=0.4)


class Onslaught(Mix):
    """The attacks, with all rates and the last hop's at `scale` times the above."""

    def __init__(self, stage: Stage, scale: float) -> None:
        bots = round(BOTS * scale)
        waves = [
            Wave(Kind.SYN_FLOOD, round(SYNS_PER_SECOND * scale), _SLOW_LEAD),
            Wave(Kind.BOTNET_FLOOD, round(DATAGRAMS_PER_SECOND * scale), _SLOW_LEAD),
            Wave(Kind.HTTP_BOTS, bots * REQUESTS_PER_BOT, _SLOW_LEAD, bots=bots),
            Wave(Kind.SLOW_CONNECTIONS, SLOW_CONNECTIONS),
        ]
        super().__init__(stage, waves)
        # A limit leaves a flood its floor, which the hop must carry at any scale.
        hop = max(round(LAST_HOP_PACKETS_PER_SECOND * scale), 2 * Floods().floor)
        Bottleneck(stage.network, hop)


def unsettled(service: Mapping[str, Any]) -> list[str]:
    """What is not back to normal, from a service's status. The agent's bans serve a fixed term."""
    defences = service["defences"]
    busy = {name: found["active"] for name, found in defences.items()}
    # The lab's server shares its CPUs with whatever else the machine does.
    busy["agent"] = any({*a["pressure"]} - {"cpu"} for a in defences["agent"]["agents"].values())
    return [name for name, is_busy in (busy | {"cookies": service["engaged"]}).items() if is_busy]


class Everything:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._onslaught = Onslaught(stage, _scale(stage.options))
        self._onslaught.arm()

    def start(self, seconds: float) -> None:
        self._onslaught.start(seconds)

    def finish(self) -> list[Figure]:
        levee = self._stage.levee
        found = levee.service(levee.first_service)["defences"] if levee else {}
        syn_rate, flood_rate, *_ = self._onslaught.stop()
        blocked = normal_after = is_normal = None
        if levee:
            normal_after = _await_normal(levee)
            is_normal = normal_after is not None and self._serves_newcomers()
            blocked = levee.count_punished(SCHEDULE.sources())

        def count(defence: str, key: str) -> int | None:
            return found[defence][key] if found else None

        return [
            Figure("honest_blocked", "Honest clients blocked", blocked),
            Figure("syn_rate", "Forged SYNs a second", round(syn_rate or 0)),
            Figure("flood_rate", "UDP packets a second", round(flood_rate or 0)),
            Figure("bots_banned", "Banned by the gate", count("gate", "banned")),
            Figure("agent_banned", "Banned by the agent", count("agent", "banned")),
            Figure("back_to_normal", "Back to normal (1 is yes)", is_normal),
            Figure("normal_after_s", "Back to normal after", normal_after, "{:.1f} s"),
        ]

    def _serves_newcomers(self) -> bool:
        """These cannot answer a challenge."""
        with visiting(self._stage.network.client, _NEWCOMERS) as newcomers:
            return not any(request.failure for request in newcomers.requests())


def _await_normal(levee: Levee) -> float | None:
    ended = time.monotonic()
    while unsettled(levee.service(levee.first_service)):
        if time.monotonic() > ended + _RECOVERY_SECONDS:
            return None
        time.sleep(_POLL_SECONDS)
    return time.monotonic() - ended


def _scale(options: Options) -> float:
    return (options.rate or SYNS_PER_SECOND) / SYNS_PER_SECOND


@contextmanager
def _site(stage: Stage) -> Iterator[None]:
    website.turn_off_syn_cookies(stage.network.server)
    with staging.serving_shop(stage.network.server, stage.work_dir):
        yield


def _setup(stage: Stage) -> Setup:
    setup = staging.with_agent(stage)
    return replace(setup, services=[{**setup.services[0], **DEFENCES}])


def _tailor(options: Options) -> Scenario:
    if options.target is Target.BMV2:
        raise LabError("BMv2 cannot carry all these attacks at once; use XDP")
    least, most = (round(scale * SYNS_PER_SECOND) for scale in SCALES)
    if options.rate and not least <= options.rate <= most:
        raise LabError(f"this --rate is in SYNs a second, from {least:,} to {most:,}")
    return SCENARIO


SCENARIO = Scenario(
    name="everything",
    summary="SYN and UDP floods, HTTP bots, slow connections and an honest crowd come at once.",
    schedule=SCHEDULE,
    attack_at=ATTACK_AT,
    prepare=Everything,
    site=_site,
    setup=_setup,
    audience=lambda stage, schedule: visiting(stage.network.client, schedule, browser.__name__),
    tapped=True,
    tailor=_tailor,
)
