"""The rows that tell a switch which defences each service has turned on."""

from collections.abc import Mapping, Sequence

from levee import config
from levee.p4runtime.pipeline import Schema
from levee.p4runtime.tables import Tables


def defended_rows(
    services: Sequence[config.Service], numbers: Mapping[str, int], schema: Schema
) -> Tables:
    rows: Tables = {"defences": {}, "guarded4": {}, "guarded6": {}}
    # Where services share an address, its other traffic goes to the first that looks for floods.
    for service in sorted(services, key=lambda each: not each.floods):
        number = numbers[service.name]
        choices = service.floods, service.admission, service.gate
        if any(choices) or service.agent:
            rows["defences"][number,] = "defend", tuple(int(bool(each)) for each in choices)
        for prefix in service.address if service.stands_guard else ():
            key = int(prefix.network_address), prefix.prefixlen
            rows[f"guarded{prefix.version}"].setdefault(key, ("guard", (number,)))
    return {name: entries for name, entries in rows.items() if name in schema.tables}
