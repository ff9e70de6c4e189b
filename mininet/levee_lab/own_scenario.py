"""Makes a scenario of a user's file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from levee import config_file
from levee.state_dir import read_toml
from levee.text import printable
from levee_lab import browser, busy_site, visitors, website
from levee_lab.agents import staging
from levee_lab.bottleneck import PACKETS_PER_SECOND, Bottleneck
from levee_lab.errors import LabError
from levee_lab.mix import Kind, Mix, Wave
from levee_lab.protection import Levee, Table
from levee_lab.results import Figure, Span
from levee_lab.scenario import Scenario, Setup, Stage
from levee_lab.scenario_file import Lists, ScenarioFile, Site
from levee_lab.visitors import Schedule, visiting

MOST_BYTES = 256 * 1024


def load(file: Path) -> Scenario:
    if not file.is_file():
        raise LabError(f"{file}: no such scenario file")
    if file.stat().st_size > MOST_BYTES:
        raise LabError(f"{file}: too large; a scenario file has at most {MOST_BYTES // 1024} kB")
    if not (document := read_toml(file)):
        raise LabError(f"{file}: it is empty; describe an [[attack]] or the [clients]")
    described = config_file.validate(ScenarioFile, document, file)
    clients = described.clients
    schedule = Schedule(
        described.seconds,
        clients.rate,
        clients.addresses,
        clients.timeout,
        clients.crowd,
        clients.crowd_from,
    )
    waves = [
        Wave(each.kind, each.size, each.start, each.end or math.inf, each.bots, each.tactic)
        for each in described.attack
    ]
    has_hop = bool(described.site.last_hop) or any(w.kind is Kind.BOTNET_FLOOD for w in waves)
    module = browser if clients.browsers else visitors
    return Scenario(
        name=printable(file.stem),
        summary=described.summary,
        schedule=schedule,
        attack_at=0,
        prepare=partial(_Attacks, waves, schedule, described.lists),
        site=partial(_site, described.site, has_hop),
        setup=partial(_setup, document.get("service", {})),
        audience=lambda stage, planned: visiting(stage.network.client, planned, module.__name__),
        tapped=has_hop,
        spans=[Span(wave.kind, wave.start, wave.end) for wave in waves],
    )


@contextmanager
def _site(site: Site, has_hop: bool, stage: Stage) -> Iterator[None]:
    server = stage.network.server
    website.turn_off_syn_cookies(server)
    if has_hop:
        Bottleneck(stage.network, site.last_hop or PACKETS_PER_SECOND[stage.options.target])
    serving = {
        "nginx": partial(website.serving, server, stage.work_dir),
        "busy": partial(busy_site.serving, server),
        "shop": partial(staging.serving_shop, server, stage.work_dir),
    }
    with serving[site.kind]():
        yield


def _setup(service: Table, stage: Stage) -> Setup:
    """Levee reads the service's keys as the file has them."""
    tables = {} if service.get("agent", False) is False else staging.with_agent(stage).tables
    return Setup([{**service, **stage.options.web_service()}], tables)


class _Attacks:
    def __init__(self, waves: list[Wave], schedule: Schedule, lists: Lists, stage: Stage) -> None:
        self._waves, self._schedule, self._levee = waves, schedule, stage.levee
        if stage.levee:
            _fill_lists(stage.levee, lists)
        self._mix = Mix(stage, waves)
        self._mix.arm()

    def start(self, seconds: float) -> None:
        self._mix.start(seconds)

    def finish(self) -> list[Figure]:
        reached = zip(self._waves, self._mix.stop(), strict=True)
        blocked = self._levee.count_punished(self._schedule.sources()) if self._levee else None
        return [
            Figure("honest_blocked", "Honest clients banned or limited", blocked),
            *(
                Figure(f"attack_{number}_rate", f"Attack {number}, {wave.kind}, a second", rate)
                for number, (wave, rate) in enumerate(reached, 1)
                if rate is not None
            ),
        ]


def _fill_lists(levee: Levee, lists: Lists) -> None:
    for command, listed in (("block", lists.block), ("allow", lists.allow)):
        if listed and (done := levee.command(command, *map(str, listed))).returncode:
            raise LabError(f"`levee {command}` failed: {done.stderr.strip()}")
