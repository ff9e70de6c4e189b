"""What a config file may say. `levee.config_file` loads it and words the errors."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    model_validator,
)

from levee import state_dir
from levee.addresses import prefixes
from levee.agent.settings import Agent, AgentLink
from levee.config_types import Address, LocalPath, Many, Name, Some, Switched, Table, Word
from levee.crowds.settings import Admission
from levee.feeds.settings import Feed
from levee.floods.settings import Floods
from levee.gate.detour_settings import Cables
from levee.gate.settings import Gate
from levee.watch.settings import Metrics, Notify

HOST = "host"
MAX_PORT = 31
MAX_SERVICES = 255
MAX_OFFLOADED = 4096
DEFENCES = ("floods", "gate", "admission", "agent")
FORGEABLE = ("auth-full", "auth-wrong", "auth-ttl")

_LAST_PORTS = {"tofino": 511, "tofino2": 511, "nfp": 15, "netfpga": 4}
# A Unix socket's path holds 107 bytes, and the switch's socket lies in the state directory.
_LONGEST_STATE_DIR = 107 - len("/p4runtime.sock")


def _mac(value: object) -> int:
    digits = re.sub(r"[:.-]", "", str(value).strip())
    if not isinstance(value, str) or not re.fullmatch(r"[0-9a-fA-F]{12}", digits):
        raise ValueError(f'{value!r} is not a MAC address; write it like "02:00:00:00:00:01"')
    if not is_unicast(int(digits, 16)):
        raise ValueError(f"{value!r} is a group or zero address; give one machine's MAC address")
    return int(digits, 16)


def _show_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")


def is_unicast(mac: int) -> bool:
    return mac != 0 and not mac >> 40 & 1


def _tcp_ports(value: object) -> tuple[int, ...]:
    ports: set[int] = set()
    for item in value if isinstance(value, list) else [value]:
        span = re.fullmatch(r" *([0-9]{1,5}) *(?:- *([0-9]{1,5}) *)?", str(item))
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if not 1 <= first <= last <= 65535:
            raise ValueError(
                f"{item!r} is not a TCP port; list numbers from 1 to 65535 or ranges, "
                'like [80, 443, "8000-8010"]'
            )
        ports.update(range(first, last + 1))
    if not ports:
        raise ValueError("is empty; list at least one TCP port, like [80, 443]")
    return tuple(sorted(ports))


def _interface(name: str) -> str:
    if not re.fullmatch(r"[\w.@+-]{1,15}", name, re.ASCII):
        raise ValueError(f'{name!r} is not the name of an interface; write it like "wan0"')
    return name


def _short_enough(path: Path) -> Path:
    if len(bytes(path)) > _LONGEST_STATE_DIR:
        raise ValueError(f"is too long for a socket; use at most {_LONGEST_STATE_DIR} bytes")
    return path


def _repeated(items: Iterable[Hashable]) -> list[Any]:
    return [item for item, count in Counter(items).items() if count > 1]


Port = TypeVar("Port")

Mac = Annotated[int, PlainValidator(_mac), PlainSerializer(_show_mac)]
PortName = Annotated[Name, AfterValidator(lambda name: HOST if name.lower() == HOST else name)]
PortNumber = Annotated[StrictInt, Field(ge=1)]


class Service(Table):
    name: Name
    address: Some[Address]
    ports: Annotated[tuple[int, ...], BeforeValidator(_tcp_ports)]
    mode: Word[Literal["auto", "always", "observe"]] = "auto"
    strategy: Word[Literal["cookie", "auth-cookie", "auth-full", "auth-wrong", "auth-ttl"]] = (
        "cookie"
    )
    whitelist: Word[Literal["source", "subnet", "flow"]] = "source"
    bloom: StrictBool = False
    floods: Switched[Floods] = None
    gate: Switched[Gate] = None
    admission: Switched[Admission] = None
    agent: Switched[Agent] = None

    @property
    def stands_guard(self) -> bool:
        """Its bans and limits also hold for what comes to its addresses and is for no service."""
        return bool(self.floods or self.agent)

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.strategy in FORGEABLE:
            found.append(
                f"service {self.name}: forged packets can pass {self.strategy}; "
                "cookie and auth-cookie stop them"
            )
        if self.whitelist == "flow" and self.strategy in ("auth-cookie", "auth-full"):
            found.append(
                f"service {self.name}: {self.strategy} resets a client's first connection, so "
                'whitelist = "flow" admits only clients that retry from the same port'
            )
        return found


class Station(Table, Generic[Port]):
    mac: Mac
    port: Port
    vlan: Annotated[StrictInt, Field(ge=0, le=4094)] = 0


class Rewrite(Table, Generic[Port]):
    port: Port
    source: Mac = 0
    destination: Mac = 0


class Switch(Table, Generic[Port]):
    outside: Some[Port]
    inside: Some[Port]
    station: Many[Station[Port]] = Field(default_factory=list)
    rewrite: Many[Rewrite[Port]] = Field(default_factory=list)
    pipeline: LocalPath | None = None

    @property
    def ports(self) -> list[Port]:
        return [*self.outside, *self.inside]

    @model_validator(mode="after")
    def _ports_agree(self) -> Self:
        if twice := _repeated(self.ports):
            raise ValueError(f"{twice[0]!r} is listed twice; put it once in outside or in inside")
        if len(self.ports) > MAX_PORT:
            raise ValueError(f"outside and inside list too many ports; use at most {MAX_PORT}")
        used = {
            "station": [s.port for s in self.station],
            "rewrite": [r.port for r in self.rewrite],
        }
        for key, ports in used.items():
            if unknown := [port for port in ports if port not in self.ports]:
                raise ValueError(f"a {key} has port {unknown[0]!r}; use one of {self.ports}")
        if twice := _repeated(used["rewrite"]):
            raise ValueError(f"port {twice[0]!r} has two rewrite tables; merge them")
        if twice := _repeated(f"{_show_mac(s.mac)} in VLAN {s.vlan}" for s in self.station):
            raise ValueError(f"station {twice[0]} is listed twice; remove one")
        return self


class BuiltInSwitch(Switch[PortName]):
    """Ports are interface names."""

    @property
    def target(self) -> str:
        return "xdp"

    @property
    def protects_host(self) -> bool:
        return HOST in self.inside

    @model_validator(mode="after")
    def _host_is_alone(self) -> Self:
        if HOST in self.outside or (self.protects_host and len(self.ports) > 2):
            raise ValueError(
                'to protect this machine, write inside = "host" alone, and one interface as outside'
            )
        return self


class RemoteSwitch(Switch[PortNumber]):
    address: Name
    target: Word[Literal["bmv2", "xdp", "tofino", "tofino2", "nfp", "netfpga"]]
    device_id: Annotated[StrictInt, Field(ge=0, lt=2**63)] = 1
    ca: LocalPath | None = None
    certificate: LocalPath | None = None
    key: LocalPath | None = None
    plaintext: StrictBool = False
    gate: Cables | None = None

    @model_validator(mode="after")
    def _gate_has_its_own_ports(self) -> Self:
        for cable in (self.gate.front, self.gate.back) if self.gate else ():
            if cable.port in self.ports:
                raise ValueError(f"port {cable.port} is the gate's; take it out of the other lists")
        return self

    @model_validator(mode="after")
    def _ports_exist(self) -> Self:
        if (port := max(self.ports)) > (last := _LAST_PORTS.get(self.target, MAX_PORT)):
            raise ValueError(f"{self.target} has no port {port}; use 1 to {last}")
        return self

    @model_validator(mode="after")
    def _link_is_private(self) -> Self:
        given = {"ca": self.ca, "certificate": self.certificate, "key": self.key}
        absent = [key for key, file in given.items() if file is None]
        if 0 < len(absent) < len(given):
            raise ValueError(
                f"mutual TLS needs ca, certificate and key; add {' and '.join(absent)}"
            )
        if not _is_local(self.address) and absent and not self.plaintext:
            raise ValueError(
                f"cookie keys would travel to {self.address} in the clear; set ca, certificate "
                "and key, or plaintext = true on a link that you trust"
            )
        return self


def _is_local(address: str) -> bool:
    if address.startswith("unix:"):
        return True
    parts = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):([0-9]{1,5})", address)
    if not parts or not 1 <= int(parts[2]) <= 65535:
        raise ValueError(f'address {address!r} is not HOST:PORT; write it like "127.0.0.1:9559"')
    try:
        return ip_address(parts[1].strip("[]")).is_loopback
    except ValueError:
        return parts[1] == "localhost"


class Offload(Table):
    interface: Annotated[str, AfterValidator(_interface)] | None = None
    hardware: StrictBool = True
    switch: RemoteSwitch | None = None
    all_destinations: StrictBool = False
    size: Annotated[StrictInt, Field(ge=1, le=MAX_OFFLOADED)] = 512
    capacity: Annotated[StrictInt, Field(ge=1)] = 1_000_000

    @model_validator(mode="after")
    def _is_one_tier(self) -> Self:
        if (self.interface is None) == (self.switch is None):
            raise ValueError('give either interface = "wan0" or an [offload.switch] table')
        return self


class Common(Table):
    state_dir: Annotated[LocalPath, AfterValidator(_short_enough)] = state_dir.DEFAULT
    service: Many[Service] = Field(default_factory=list)
    feed: Many[Feed] = Field(default_factory=list)
    offload: Offload | None = None
    agents: AgentLink = Field(default_factory=AgentLink)
    metrics: Switched[Metrics] = None
    notify: Notify | None = None

    @property
    def warnings(self) -> list[str]:
        if not self.service:
            return ["no [[service]] is configured, so only the block list protects anything"]
        return [warning for service in self.service for warning in service.warnings]

    @model_validator(mode="after")
    def _services_differ(self) -> Self:
        if len(self.service) > MAX_SERVICES:
            raise ValueError(f"service: too many; merge some, to at most {MAX_SERVICES}")
        if twice := _repeated(service.name for service in self.service):
            raise ValueError(f"service: two have the name {twice[0]!r}; rename one")
        _refuse_shared_ports(self.service)
        return self


def _refuse_shared_ports(services: Sequence[Service]) -> None:
    sharing: defaultdict[prefixes.Prefix, list[int]] = defaultdict(list)
    for index, service in enumerate(services):
        for address in dict.fromkeys(service.address):
            sharing[address].append(index)
    # Addresses that have the same services need one look between them.
    groups = {tuple(group): address for address, group in sharing.items() if len(group) > 1}
    for group, address in groups.items():
        owners: dict[int, str] = {}
        for service in (services[index] for index in group):
            if ports := owners.keys() & service.ports:
                raise ValueError(
                    f"service: {owners[min(ports)]!r} and {service.name!r} both have address "
                    f"{prefixes.show(address)} and port {min(ports)}; "
                    "remove it from the ports of one"
                )
            owners |= dict.fromkeys(service.ports, service.name)


class BuiltInConfig(Common):
    switch: BuiltInSwitch


class RemoteConfig(Common):
    switch: Some[RemoteSwitch]

    @model_validator(mode="after")
    def _switches_differ(self) -> Self:
        if twice := _repeated((switch.address, switch.device_id) for switch in self.switch):
            raise ValueError(f"switch: address {twice[0][0]} is listed twice; remove one")
        tier = self.offload and self.offload.switch
        if tier and (tier.address, tier.device_id) in (
            (s.address, s.device_id) for s in self.switch
        ):
            raise ValueError("offload.switch: it is also a [[switch]]; list it in one place")
        return self


Config = BuiltInConfig | RemoteConfig
