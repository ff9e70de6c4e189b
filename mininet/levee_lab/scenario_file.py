"""What a scenario file may say. It holds no code, and no address outside the lab."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from levee import durations
from levee.addresses import prefixes
from levee.config import Service
from levee.config_types import Address, Many, Name, Table, Word
from levee_lab import flood, plan
from levee_lab.agents import attacks
from levee_lab.bots import Tactic
from levee_lab.mix import Kind
from levee_lab.scenario import Options
from levee_lab.scenarios.http_bots import MOST_REQUESTS_PER_SECOND

MOST_TIMEOUT = 10
# An attack may outlast the schedule by the timeout.
MOST_SECONDS = attacks.MAX_SECONDS - MOST_TIMEOUT
MOST_REQUESTS = 1000
MOST_ATTACKS = 12
MOST_LISTED = 1000
MOST_CONNECTIONS = 4000
SHORTEST_ATTACK = 0.5
MOST_RATES = {
    Kind.SYN_FLOOD: flood.MAX_RATE,
    Kind.BOTNET_FLOOD: flood.MAX_RATE,
    Kind.HTTP_BOTS: MOST_REQUESTS_PER_SECOND,
    Kind.COSTLY_REQUESTS: MOST_CONNECTIONS // attacks.MAX_SECONDS,
    Kind.FRAGMENTS: attacks.MAX_RATE,
}

# These name files, or ports that the lab's site and clients do not use.
_GATE_KEYS_LEFT_OUT = ("certificate", "key", "users", "auth_request", "ports", "tls_ports")


def _seconds(value: object) -> object:
    """A plain number, or a duration as in Levee's config."""
    if not isinstance(value, str):
        return value
    return 0 if re.fullmatch(r" *0+ *s *", value) else durations.parse(value)


def _in_the_lab(prefix: prefixes.Prefix) -> prefixes.Prefix:
    if not prefixes.Nesting(plan.RANGES).holding(prefix):
        ranges = ", ".join(map(str, plan.RANGES))
        raise ValueError(f"{prefixes.show(prefix)} is not the lab's; stay within {ranges}")
    return prefix


def _the_labs_service(table: object) -> object:
    if not isinstance(table, dict):
        raise ValueError("write it as one table, under a [service] line")
    fixed, gate = Options().web_service(), table.get("gate")
    if named := [key for key in fixed if key in table]:
        raise ValueError(f"the lab sets {named[0]} itself; remove it")
    if isinstance(gate, dict) and (named := [key for key in _GATE_KEYS_LEFT_OUT if key in gate]):
        raise ValueError(f"gate.{named[0]} has no use in the lab's plain HTTP; remove it")
    return {**table, **fixed}


def _prefixes_in(value: object) -> Iterator[prefixes.Prefix]:
    if isinstance(value, IPv4Network | IPv6Network):
        yield value
    elif isinstance(value, BaseModel | list | tuple):
        for part in value:
            yield from _prefixes_in(part)


def _all_in_the_lab(service: Service) -> Service:
    for prefix in _prefixes_in(service):
        _in_the_lab(prefix)
    return service


def _few_enough(items: object) -> object:
    if isinstance(items, list) and len(items) > MOST_LISTED:
        raise ValueError(f"has {len(items):,} entries; list at most {MOST_LISTED:,}")
    return items


Moment = Annotated[float, Field(strict=True, ge=0, le=MOST_SECONDS), BeforeValidator(_seconds)]
Count = Annotated[StrictInt, Field(ge=1)]
Listed = Annotated[
    Many[Annotated[Address, AfterValidator(_in_the_lab)]], BeforeValidator(_few_enough)
]


class Site(Table):
    kind: Word[Literal["nginx", "busy", "shop"]] = "nginx"
    last_hop: Annotated[StrictInt, Field(ge=100, le=flood.MAX_RATE)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value


class Clients(Table):
    rate: Count = 50
    addresses: Annotated[Count, Field(le=len(plan.VISITORS))] = 20
    timeout: Annotated[
        float, Field(strict=True, ge=0.1, le=MOST_TIMEOUT), BeforeValidator(_seconds)
    ] = 4
    browsers: StrictBool = True
    crowd: Annotated[StrictInt, Field(ge=0)] = 0
    crowd_from: Moment = 0

    @model_validator(mode="after")
    def _the_host_can_play_them(self) -> Self:
        if self.rate + self.crowd > MOST_REQUESTS:
            raise ValueError(f"rate and crowd are too high; together give at most {MOST_REQUESTS}")
        if self.crowd and self.addresses > (most := len(plan.VISITORS) // 2):
            raise ValueError(f"a crowd brings as many addresses again; give at most {most}")
        return self


class Attack(Table):
    kind: Word[Kind] = Field(examples=[f'kind = "syn-flood", or one of {", ".join([*Kind][1:])}'])
    rate: Count | None = None
    connections: Annotated[Count, Field(le=MOST_CONNECTIONS)] | None = None
    bots: Annotated[Count, Field(le=flood.BOTS)] = 100
    tactic: Word[Tactic] = Tactic.IGNORE
    start: Moment = 0
    end: Moment | None = None

    @property
    def size(self) -> int:
        return self.rate or self.connections or 0

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        size = "connections" if self.kind is Kind.SLOW_CONNECTIONS else "rate"
        own = {"bots", "tactic"} if self.kind is Kind.HTTP_BOTS else set()
        if strays := sorted(self.model_fields_set - {"kind", "start", "end", size, *own}):
            raise ValueError(f"{self.kind} takes no {strays[0]}; its size is set by {size}")
        if not self.size:
            raise ValueError(f"{self.kind} needs its size; add a line like {size} = 50")
        if self.rate and self.rate > (most := MOST_RATES[self.kind]):
            raise ValueError(f"the rate of {self.kind} is too high; give at most {most}")
        return self


class Lists(Table):
    block: Listed = Field(default_factory=list)
    allow: Listed = Field(default_factory=list)


class ScenarioFile(Table):
    summary: Name = "A scenario of your own."
    seconds: Annotated[
        float, Field(strict=True, ge=2, le=MOST_SECONDS), BeforeValidator(_seconds)
    ] = 10
    site: Site = Field(default_factory=Site)
    clients: Clients = Field(default_factory=Clients)
    attack: Many[Attack] = Field(default_factory=list)
    service: (
        Annotated[Service, BeforeValidator(_the_labs_service), AfterValidator(_all_in_the_lab)]
        | None
    ) = None
    lists: Lists = Field(default_factory=Lists)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(self.attack) > MOST_ATTACKS:
            raise ValueError(f"attack: too many; give at most {MOST_ATTACKS}")
        over = f"the scenario ends at {self.seconds:g} s; raise seconds"
        if self.clients.crowd and self.clients.crowd_from >= self.seconds:
            raise ValueError(f"clients.crowd_from: {over}")
        for number, attack in enumerate(self.attack, 1):
            end = self.seconds if attack.end is None else attack.end
            if end > self.seconds or attack.start >= self.seconds:
                raise ValueError(f"attack[{number}]: {over}")
            if end - attack.start < SHORTEST_ATTACK:
                raise ValueError(
                    f"attack[{number}]: let it end at least {SHORTEST_ATTACK} s after its start"
                )
            if attack.kind is Kind.COSTLY_REQUESTS and self.site.kind != "shop":
                raise ValueError(
                    f'attack[{number}]: only the shop has costly pages; set site = "shop"'
                )
        return self
