"""A switch's ports by number, and the rows that connect them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from levee import config
from levee.p4runtime.tables import Tables

Port = TypeVar("Port")

Station = tuple[int, int]
"""A VLAN and a MAC address."""


@dataclass(frozen=True)
class Wiring:
    inside: Mapping[int, bool]
    """Every port, and whether it faces the servers."""
    stations: Mapping[Station, int] = field(default_factory=dict)
    rewrites: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, switch: config.Switch[Port], numbers: Mapping[Port, int]) -> "Wiring":
        return cls(
            {numbers[port]: port in switch.inside for port in switch.ports},
            {(each.vlan, each.mac): numbers[each.port] for each in switch.station},
            {numbers[each.port]: (each.source, each.destination) for each in switch.rewrite},
        )

    @property
    def flood_groups(self) -> dict[int, list[int]]:
        """Group p holds every port but p. Two ports are a wire and need none."""
        return {port: self._others(port) for port in self.inside if len(self.inside) > 2}

    @property
    def clone_sessions(self) -> dict[int, list[int]]:
        return {port: [port] for port in self.inside}

    def rows(self) -> Tables:
        return {
            "rewrites": {(port,): ("rewrite", macs) for port, macs in self.rewrites.items()},
            "ports": {
                (port,): ("bridge", (int(inside), port))
                if len(self.inside) > 2
                else ("wire", (int(inside), *self._others(port)))
                for port, inside in self.inside.items()
            },
        }

    def _others(self, port: int) -> list[int]:
        return sorted(self.inside.keys() - {port})
