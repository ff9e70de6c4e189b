"""A config resolved against this machine and the pipelines, before anything touches the wire."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from finsy import GRPCCredentialsTLS

from levee import config, config_file
from levee.errors import LeveeError
from levee.p4runtime import pipeline
from levee.p4runtime.pipeline import Pipeline
from levee.p4runtime.session import Endpoint
from levee.state_dir import StateDir
from levee.switch import abilities, builtin, services
from levee.switch.abilities import Abilities
from levee.switch.wiring import Wiring

BUILT_IN = "built-in"


@dataclass(frozen=True)
class Site:
    """One switch, and all that the config wants of it."""

    name: str
    endpoint: Endpoint | None
    """None for the built-in switch, which has an address only once it runs."""
    pipeline: Pipeline
    wiring: Wiring
    services: list[config.Service]


@dataclass(frozen=True)
class Deployment:
    config: config.Config
    state: StateDir
    sites: list[Site]
    interfaces: Mapping[str, int]
    """Port numbers of the built-in switch; empty with remote switches."""
    tier: Site | None


def resolve(file: Path) -> Deployment:
    loaded = config_file.load(file)
    state = StateDir(loaded.state_dir)
    interfaces: dict[str, int] = {}
    if isinstance(loaded, config.BuiltInConfig):
        interfaces = builtin.number_ports(loaded.switch, state, file)
        wiring = Wiring.of(loaded.switch, interfaces)
        sites = [Site(BUILT_IN, None, _pipeline(file, loaded.switch), wiring, loaded.service)]
    else:
        sites = [_remote_site(file, switch, loaded.service) for switch in loaded.switch]
    able = [Abilities.of(site.pipeline.schema) for site in sites]
    chosen = [abilities.with_defaults(service, able) for service in loaded.service]
    loaded = loaded.model_copy(update={"service": chosen})
    sites = [replace(site, services=chosen) for site in sites]
    for site, offered in zip(sites, able, strict=True):
        _check_abilities(file, site, offered)
        _check_fit(file, site)
    return Deployment(loaded, state, sites, interfaces, _tier(file, loaded))


def _remote_site(file: Path, switch: config.RemoteSwitch, wanted: list[config.Service]) -> Site:
    return Site(
        switch.address + (f"/{switch.device_id}" if switch.device_id != 1 else ""),
        Endpoint(switch.address, switch.device_id, _credentials(file, switch)),
        _pipeline(file, switch),
        Wiring.of(switch, {port: port for port in switch.ports}),
        wanted,
    )


def _tier(file: Path, loaded: config.Config) -> Site | None:
    """It knows the services only so that it can tell which packets a ban is for."""
    if not (loaded.offload and loaded.offload.switch):
        return None
    site = _remote_site(file, loaded.offload.switch, [])
    if "bans" in site.pipeline.schema.tables:
        site.services.extend(each.model_copy(update={"mode": "observe"}) for each in loaded.service)
    _check_fit(file, site)
    return site


def _pipeline(file: Path, switch: config.BuiltInSwitch | config.RemoteSwitch) -> Pipeline:
    try:
        loaded = pipeline.load(switch.target, switch.pipeline)
    except LeveeError as error:
        raise LeveeError(f"{file}: switch.pipeline: {error}") from None
    if absent := abilities.lacking(loaded.schema):
        raise LeveeError(
            f"{file}: switch.pipeline: it lacks {absent[0]!r}; compile it from Levee's P4 source"
        )
    return loaded


def _credentials(file: Path, switch: config.RemoteSwitch) -> GRPCCredentialsTLS | None:
    if not (switch.ca and switch.certificate and switch.key):
        return None
    # gRPC would report a bad file only as a handshake that keeps failing.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        key, fix = "ca", f"make {switch.ca} a readable PEM certificate"
        context.load_verify_locations(switch.ca)
        key = "certificate"
        fix = f"make {switch.certificate} a PEM certificate and {switch.key} its unencrypted key"
        context.load_cert_chain(switch.certificate, switch.key, password="")
    except OSError as error:
        raise LeveeError(f"{file}: switch.{key}: {error.strerror}; {fix}") from None
    return GRPCCredentialsTLS(cacert=switch.ca, cert=switch.certificate, private_key=switch.key)


def _check_abilities(file: Path, site: Site, offered: Abilities) -> None:
    if refusals := [
        f"{file}: service[{number}].{key}: the pipeline of switch {site.name} lacks {what}; {fix}"
        for number, service in enumerate(site.services, 1)
        for key, what, fix in offered.refusals(service)
    ]:
        raise LeveeError("\n".join(refusals))


def _check_fit(file: Path, site: Site) -> None:
    schema = site.pipeline.schema
    rows = services.plan(site.services, {name: {} for name in services.TABLES}, (), schema).rows
    if too_many := services.overflow(rows, schema):
        raise LeveeError(f"{file}: service: {too_many}; list fewer ports or addresses")
    if len(site.wiring.stations) > (most := schema.tables["sources"].size // 2):
        raise LeveeError(f"{file}: switch.station: too many; list at most {most}")
