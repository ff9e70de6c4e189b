"""A NIC's flow table as the tier, through tc flower."""

import asyncio
import json
import re
from asyncio.subprocess import PIPE
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby

from levee.addresses.prefixes import Prefix
from levee.config import Service
from levee.errors import LeveeError
from levee.intents import Ban
from levee.offload.tier import Rule

# Levee's own filters are those of these preferences.
_DISCOVERY, _PREFERENCE = 49000, {4: 49004, 6: 49006}
_PROTOCOL = {4: "ip", 6: "ipv6"}


class Flower:
    def __init__(self, interface: str, in_hardware: bool, services: Sequence[Service]) -> None:
        self.name = interface
        self._place = f"dev {interface} ingress"
        self._flower = "flower " + ("skip_sw" if in_hardware else "skip_hw")
        self._reach = {service.name: _reach(service, services) for service in services}
        self._handles: dict[Rule, list[int]] = {}
        self._unused = count(1)
        self._is_cleared = self._is_prepared = False

    async def run(self) -> None:
        await asyncio.Future()

    def takes(self, rule: Rule) -> bool:
        return any(self._matches(rule))

    async def hold(self, rules: Mapping[Rule, float]) -> set[Rule]:
        if not self._is_cleared:  # Of what an earlier run left.
            ours = (_DISCOVERY, *_PREFERENCE.values())
            await _batch(f"filter delete {self._place} pref {preference}" for preference in ours)
            self._handles, self._is_cleared, self._is_prepared = {}, True, False
        if rules and not self._is_prepared:
            await self._prepare()
        await self._remove(self._handles.keys() - rules.keys())
        additions = [
            (rule, next(self._unused), match)
            for rule in rules.keys() - self._handles.keys()
            for match in self._matches(rule)
        ]
        for rule, handle, _ in additions:
            self._handles.setdefault(rule, []).append(handle)
        self._is_cleared = False  # Nobody knows how much of a cancelled batch was done.
        refused = await _batch(
            f"filter add {self._filter(rule, handle)} {self._flower} {match} action drop"
            for rule, handle, match in additions
        )
        self._is_cleared = True
        await self._remove({additions[line][0] for line in refused})
        return set(self._handles)

    async def hits(self) -> Mapping[Rule, int]:
        if not self._handles:
            return {}
        output, _ = await _tc("-json", "-statistics", "filter", "show", *self._place.split())
        owners = {handle: rule for rule, handles in self._handles.items() for handle in handles}
        dropped: Counter[Rule] = Counter()
        for found in json.loads(output or "[]"):
            options = found.get("options", {})
            if found["pref"] in _PREFERENCE.values() and options.get("handle") in owners:
                dropped[owners[options["handle"]]] += options["actions"][0]["stats"]["packets"]
        if dropped.keys() != self._handles.keys():
            self._is_cleared = False  # Another program removed some.
        return dropped

    async def _prepare(self) -> None:
        await _batch([f"qdisc add dev {self.name} clsact"])  # It may have one already.
        # No block may keep neighbours apart.
        discovery = f"{self._flower} ip_proto icmpv6 ip_ttl 255 action pass"
        line = f"filter add {self._place} pref {_DISCOVERY} protocol ipv6 {discovery}"
        if errors := (await _tc(*line.split()))[1]:
            raise LeveeError(f"it takes no flower filters: {errors.splitlines()[0]}")
        self._is_prepared = True

    async def _remove(self, rules: Iterable[Rule]) -> None:
        await _batch(
            f"filter delete {self._filter(rule, handle)} flower"
            for rule in rules
            for handle in self._handles.pop(rule)
        )

    def _filter(self, rule: Rule, handle: int) -> str:
        version = (rule.source if isinstance(rule, Ban) else rule).version
        family = f"pref {_PREFERENCE[version]} protocol {_PROTOCOL[version]}"
        return f"{self._place} {family} handle {handle}"

    def _matches(self, rule: Rule) -> Iterator[str]:
        if not isinstance(rule, Ban):
            yield f"src_ip {rule}"
            return
        for address, ports in self._reach.get(rule.service, ()):
            if address.version == rule.source.version:
                yield f"src_ip {rule.source} dst_ip {address} {ports}"


def _reach(service: Service, services: Sequence[Service]) -> list[tuple[Prefix, str]]:
    """Where a ban of this service holds, as far as plain matches can say it."""
    runs = groupby(enumerate(service.ports), lambda pair: pair[1] - pair[0])
    spans = [[port for _, port in run] for _, run in runs]
    ports = [f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans]
    reach: list[tuple[Prefix, str]] = []
    for address in service.address:
        others = [
            other
            for other in services
            if other is not service and any(map(address.overlaps, other.address))
        ]
        if service.stands_guard and not others:
            reach.append((address, ""))
        elif all(set(other.ports).isdisjoint(service.ports) for other in others):
            reach += ((address, f"ip_proto tcp dst_port {each}") for each in ports)
    return reach


async def _batch(commands: Iterable[str]) -> list[int]:
    """Runs all, and returns the positions of those that failed."""
    script = "".join(f"{command}\n" for command in commands)
    _, errors = await _tc("-force", "-batch", "-", script=script) if script else ("", "")
    return [int(line) - 1 for line in re.findall(r"Command failed -:(\d+)", errors)]


async def _tc(*arguments: str, script: str = "") -> tuple[str, str]:
    try:
        process = await asyncio.create_subprocess_exec(
            "tc", *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
    except FileNotFoundError:
        raise LeveeError("tc is not installed; run: apt-get install iproute2") from None
    output, errors = await process.communicate(script.encode())
    return output.decode(), errors.decode()
