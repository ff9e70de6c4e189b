"""Turns configured services into rows, starting from the rows that a switch already holds.

The switch is the record of which number a service has. So numbers survive reloads, restarts,
renames and a lost state directory, and every flow keeps its meaning.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network
from itertools import count
from typing import NamedTuple

from levee import config
from levee.addresses.prefixes import Nesting, Prefix
from levee.p4runtime.pipeline import Schema
from levee.p4runtime.tables import Tables

TABLES = ("services", "servers4", "servers6")


class Rule(NamedTuple):
    """The parameters of the action `protect`."""

    service: int
    mode: int
    strategy: int
    scope: int
    bloom: int

    def draining(self, schema: Schema) -> "Rule":
        """Splices as little as it can, yet still stops a flood and leaves clients be in peace."""
        mode, strategy = schema.enums["Mode"], schema.enums["Strategy"]
        if self.strategy != strategy.get("cookie") or self.mode == mode["observe"]:
            return self
        return self._replace(
            mode=mode["auto"],
            strategy=strategy["auth_cookie"],
            scope=schema.enums["Scope"]["source"],
        )


Rules = dict[Prefix, dict[int, Rule]]
"""By server prefix and TCP port."""


@dataclass(frozen=True)
class Plan:
    numbers: Mapping[str, int]
    """By service name."""
    rows: Tables


def plan(
    services: Sequence[config.Service], held: Tables, spliced: Collection[int], schema: Schema
) -> Plan:
    """`spliced` names the held services that may still have spliced connections.

    Their addresses and ports stay in observe mode when the config drops them, since the data
    plane translates only the flows of a service that it knows.
    """
    before = rules_of(held)
    numbers = _number(services, before)
    wanted: Rules = {}
    for service in services:
        rule = Rule(
            numbers[service.name],
            schema.enums["Mode"][service.mode],
            schema.enums["Strategy"][service.strategy.replace("-", "_")],
            schema.enums["Scope"][service.whitelist],
            int(service.bloom),
        )
        for prefix in service.address:
            wanted.setdefault(prefix, {}).update(dict.fromkeys(service.ports, rule))

    observe = schema.enums["Mode"]["observe"]
    with_retiring = {prefix: dict(ports) for prefix, ports in wanted.items()}
    nesting = Nesting(wanted)
    for prefix, ports in before.items():
        covered = _in_force(wanted, nesting.holding(prefix))
        for port, rule in ports.items():
            # Until it only observes, a rule can open a splice that the counters have yet to show.
            if port not in covered and (rule.service in spliced or rule.mode != observe):
                with_retiring.setdefault(prefix, {})[port] = rule._replace(mode=observe)

    rows = _rows(with_retiring, _groups(held))
    # Where both do not fit, what is configured comes first.
    return Plan(numbers, _rows(wanted, _groups(held)) if overflow(rows, schema) else rows)


def overflow(rows: Tables, schema: Schema) -> str | None:
    for name, entries in rows.items():
        if len(entries) > (size := schema.tables[name].size):
            return f"needs {len(entries):,} entries in the switch's {name} table of {size:,}"
    return None


def rules_of(held: Tables) -> Rules:
    by_group: dict[int, dict[int, Rule]] = {}
    for (group, port), (action, arguments) in held["services"].items():
        if action == "protect":
            by_group.setdefault(group, {})[port] = Rule(*arguments)
    return {prefix: by_group.get(group, {}) for prefix, group in _groups(held).items()}


def numbers_of(held: Tables) -> set[int]:
    return {rule.service for ports in rules_of(held).values() for rule in ports.values()}


def _groups(held: Tables) -> dict[Prefix, int]:
    return {
        network((key[0], key[1])): arguments[0]
        for table, network in (("servers4", IPv4Network), ("servers6", IPv6Network))
        for key, (action, arguments) in held[table].items()
        if action == "member"
    }


def _in_force(rules: Rules, widest_first: Iterable[Prefix]) -> dict[int, Rule]:
    """By port, the rule of the narrowest prefix that has one."""
    return {port: rule for prefix in widest_first for port, rule in rules[prefix].items()}


def _overlaps(
    services: Sequence[config.Service], before: Rules
) -> Iterator[tuple[config.Service, Prefix, Prefix]]:
    """Each service's prefix with each held prefix that is wider, equal or narrower."""
    owners: dict[Prefix, list[config.Service]] = {}
    for service in services:
        for prefix in service.address:
            owners.setdefault(prefix, []).append(service)
    held, wanted = Nesting(before), Nesting(owners)
    pairs = {(prefix, wider) for prefix in owners for wider in held.holding(prefix)}
    pairs |= {(wider, prefix) for prefix in before for wider in wanted.holding(prefix)}
    return ((service, *pair) for pair in pairs for service in owners[pair[0]])


def _number(services: Sequence[config.Service], before: Rules) -> dict[str, int]:
    """Each service takes the number that most of its addresses and ports have now."""
    claims: dict[tuple[str, int], tuple[int, int]] = {}
    for service, prefix, held_prefix in _overlaps(services, before):
        for port in before[held_prefix].keys() & service.ports:
            claim = service.name, before[held_prefix][port].service
            exact, near = claims.get(claim, (0, 0))
            claims[claim] = exact + (prefix == held_prefix), near + 1
    numbers: dict[str, int] = {}
    # Wider services choose first, because a nested prefix also holds copies of their rules.
    widths = {s.name: min(prefix.prefixlen for prefix in s.address) for s in services}
    for name, number in sorted(
        claims, key=lambda c: (not claims[c][0], widths[c[0]], -claims[c][0], -claims[c][1], c)
    ):
        if name not in numbers and number not in numbers.values():
            numbers[name] = number

    held = {rule.service for ports in before.values() for rule in ports.values()}
    free = sorted(
        set(range(1, config.MAX_SERVICES + 1)) - set(numbers.values()),
        key=lambda number: (number in held, number),
    )
    return {service.name: numbers.get(service.name) or free.pop(0) for service in services}


def _rows(rules: Rules, groups: Mapping[Prefix, int]) -> Tables:
    rows: Tables = {name: {} for name in TABLES}
    fresh = _unused(groups.values())
    taken: set[int] = set()
    nesting = Nesting(rules)
    for prefix in rules:
        group = groups.get(prefix, 0)
        if not group or group in taken:
            group = next(fresh)
        taken.add(group)
        key = int(prefix.network_address), prefix.prefixlen
        rows[f"servers{prefix.version}"][key] = "member", (group,)
        for port, rule in _in_force(rules, nesting.holding(prefix)).items():
            rows["services"][group, port] = "protect", tuple(rule)
    return rows


def _unused(numbers: Iterable[int]) -> Iterator[int]:
    used = set(numbers)
    return (number for number in count(1) if number not in used)
