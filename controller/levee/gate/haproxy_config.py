"""Writes HAProxy's config: where it listens, its limits and its tables."""

import os
import resource
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from levee.errors import LeveeError
from levee.gate.events import Event
from levee.gate.holders import VOUCH_SECONDS
from levee.gate.rules import (
    HASTE_SECONDS,
    RATE_SECONDS,
    REPORT,
    Rules,
    Share,
    Variable,
    listed,
    origins,
    pass_table,
)
from levee.gate.site import Protocol, Site

HEADER_SECONDS = 10
SILENCE_SECONDS = 60
"""A client may be silent for so long. It is also all the time that a TLS handshake gets."""
OPEN_SLOTS = 64
"""Requests at the server at once, until the pacer knows better."""
ORIGIN = "0.0.0.0 source 0.0.0.0 usesrc clientip"
"""The address that the client asked for, from the client's own."""
_DESCRIPTORS = 65536
_CONNECTIONS_A_SOURCE = 1024
_CONNECTIONS_A_SOURCE_IF_HALF_FULL = 8
_TABLE_ENTRIES = "128k"
_LOOPBACK = ("127.0.0.0/8", "::1")


@dataclass(frozen=True)
class Plumbing:
    """Descriptors that HAProxy inherits."""

    commands: int
    events: int
    clerk: str
    """The path of its socket."""
    auth_listeners: Mapping[int, int]
    """By the site's number."""
    share: Share


def backend(number: int) -> str:
    return f"site{number}"


def auth_backend(number: int) -> str:
    return f"verdicts{number}"


def preamble(commands: int) -> Iterator[str]:
    """All that does not depend on the sites."""
    # The tables have one lock each, so more threads gain little.
    threads = max(1, min(4, len(os.sched_getaffinity(0)) // 2))
    yield from _section(
        "global",
        f"nbthread {threads}",
        f"fd-hard-limit {_DESCRIPTORS}",
        "tune.pattern.cache-size 0",  # Headers seldom repeat, so it costs more than it saves.
        "ssl-load-extra-files none",
        "ssl-default-bind-options ssl-min-ver TLSv1.2",
        f"stats socket fd@{commands} level admin",
    )
    yield from _section(
        "defaults",
        "mode http",
        f"timeout http-request {HEADER_SECONDS}s",
        "timeout http-keep-alive 30s",
        f"timeout client {SILENCE_SECONDS}s",
        "timeout connect 5s",
        "timeout queue 10s",
        "timeout server 10m",
        "timeout tunnel 1h",
        "timeout client-fin 10s",
        # As without the gate, a connection at the server belongs to one of the client's.
        "http-reuse never",
    )


def render(sites: Sequence[Site], plumbing: Plumbing) -> str:
    rules = [Rules(number, site, plumbing.share) for number, site in enumerate(sites)]
    lines = [*preamble(plumbing.commands)]
    variables = [variable.of(number) for number in range(len(sites)) for variable in Variable]
    lines += _section("global", *(f"set-var {variable} int(0)" for variable in variables))
    lines += _table("sources", "ipv6", "1s", "conn_cur")
    expiry, rate = f"{RATE_SECONDS}s", f"http_req_rate({RATE_SECONDS}s)"
    lines += _table("strangers", "ipv6", expiry, f"{rate},gpc0,gpc0_rate({HASTE_SECONDS}s)")
    lines += _table("usual", "integer", expiry, rate)
    for number, site in enumerate(sites):
        lines += _backends(number, site, rules[number], plumbing)
    for index, (numbers, binds) in enumerate(_binds(sites, plumbing.share).items()):
        lines += _section(f"frontend steered{index}", *binds, *_logging(plumbing))
        lines += _steered(numbers, sites, plumbing.share)
    for number, listener in plumbing.auth_listeners.items():
        site = sites[number]
        askers = [*_LOOPBACK, *site.service.address, *site.gate.proxies]
        lines += _section(
            f"frontend auth{number}",
            f"bind fd@{listener}",
            *_logging(plumbing),
            "error-log-format -",
            # Else nginx would fail a URL with raw UTF-8, even in normal mode.
            "option accept-invalid-http-request",
            f"tcp-request connection reject unless {{ src {listed(askers, plumbing.share)} }}",
            f"default_backend {auth_backend(number)}",
        )
    return "\n".join(lines) + "\n"


def _section(header: str, *lines: str) -> list[str]:
    return [header, *_indented(lines)]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _table(name: str, key: str, expiry: str, columns: str) -> list[str]:
    table = f"stick-table type {key} size {_TABLE_ENTRIES} expire {expiry} store {columns}"
    return _section(f"backend {name}", table)


def _logging(plumbing: Plumbing) -> list[str]:
    return [f"log fd@{plumbing.events} format raw local0", f"log-format '{REPORT}'"]


def _backends(number: int, site: Site, rules: Rules, plumbing: Plumbing) -> Iterator[str]:
    columns = (
        f"http_req_cnt,http_req_rate({RATE_SECONDS}s),"
        f"gpt0,gpc0_rate({VOUCH_SECONDS}s),gpc1_rate({HASTE_SECONDS}s)"
    )
    yield from _table(pass_table(number), "string len 56", f"{site.gate.pass_lasts:.0f}s", columns)
    clerk = f"server clerk unix@{plumbing.clerk} maxconn 4"
    yield from _section(f"backend {backend(number)}", *rules.for_steered(), f"{clerk} weight 0")
    for narrow, slots in ((False, OPEN_SLOTS), (True, 1)):
        for protocol, name in origins(site, narrow=narrow).items():
            # Only a rule leads to a server without weight.
            line = f"server {name} {ORIGIN} maxconn {slots} weight {int(name == 'http')}"
            # The server is the next station on the wire, and holds the same certificate.
            yield from _indented([line + " ssl verify none sni ssl_fc_sni" * (protocol == "tls")])
    if site.gate.auth_request:
        yield from _section(f"backend {auth_backend(number)}", *rules.for_auth_request(), clerk)


def _binds(sites: Sequence[Site], share: Share) -> dict[tuple[int, ...], list[str]]:
    """The `bind` lines, by the sites that share them. A prefix has to listen on every address."""
    users: dict[tuple[str, int], dict[int, Protocol]] = defaultdict(dict)
    for number, site in enumerate(sites):
        for prefix in site.service.address:
            host = str(prefix.network_address) if prefix.num_addresses == 1 else ""
            for port, protocol in site.ports.items():
                users[f"ipv{prefix.version}@{host}", port][number] = protocol
    binds = defaultdict(list)
    for (address, port), protocols in users.items():
        line = f"bind {address}:{port} transparent" + (" v6only" if "ipv6" in address else "")
        if len(set(protocols.values())) > 1:
            names = " and ".join(sites[number].service.name for number in protocols)
            raise LeveeError(f"{names} share port {port}; give a certificate to all or to none")
        if "tls" in protocols.values():
            pems = " ".join(f"crt {share(sites[number].pem)}" for number in protocols)
            line += f" ssl {pems} alpn h2,http/1.1"
        binds[tuple(protocols)].append(line)
    return binds


def _steered(numbers: Sequence[int], sites: Sequence[Site], share: Share) -> list[str]:
    trusted = [
        p for n in numbers for p in (*sites[n].gate.proxies, *sites[n].gate.exempt_addresses)
    ]
    connections = min(_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]) // 2
    lines = [
        f"error-log-format '{Event.ATTEMPT} {backend(numbers[0])} %ci -'",
        "tcp-request connection track-sc2 src,ipmask(32,64) table sources",
        f"acl trusted src {listed(trusted, share)}",
        f"acl half_full fe_conn gt {connections // 2}",
        f"acl many sc2_conn_cur gt {_CONNECTIONS_A_SOURCE_IF_HALF_FULL}",
        f"acl too_many sc2_conn_cur gt {_CONNECTIONS_A_SOURCE}",
        "tcp-request connection reject if too_many !trusted || many half_full !trusted",
    ]
    if len(numbers) > 1:
        owners = [(prefix, n) for n in numbers for prefix in sites[n].service.address]
        for prefix, number in sorted(owners, key=lambda owner: -owner[0].prefixlen):
            lines.append(f"use_backend {backend(number)} if {{ dst {prefix} }}")
    return _indented([*lines, f"default_backend {backend(numbers[0])}"])
