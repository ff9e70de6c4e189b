"""Decides which MAC address is behind which port. Pure: the caller writes the rows."""

from collections import OrderedDict

from levee.config import is_unicast
from levee.p4runtime.pipeline import Key
from levee.p4runtime.tables import Tables
from levee.switch.wiring import Station, Wiring

IDLE_SECONDS = 300


class Stations:
    """Each port has an equal share of the table, so forged addresses use up only their own port's.

    A station that is not learnt is flooded to, and so stays reachable.
    """

    def __init__(self, wiring: Wiring, capacity: int) -> None:
        self.wiring = wiring
        self._capacity = capacity
        self._share = (capacity - len(wiring.stations)) // len(wiring.inside)
        self._ports: dict[Station, int] = {}
        self._load = dict.fromkeys(wiring.inside, 0)
        # A silent server must not lose its address to a forger outside once it has aged out.
        self._once_inside: OrderedDict[Station, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._ports)

    @property
    def full_ports(self) -> list[int]:
        return [port for port, load in self._load.items() if load >= self._share]

    def rewired(self, wiring: Wiring) -> "Stations":
        """What still holds of this under another config."""
        after = Stations(wiring, self._capacity)
        if wiring.inside == self.wiring.inside:
            after._once_inside = self._once_inside
        for station, port in self._ports.items():
            after.seen((*station, port))
        return after

    def seen(self, sighting: Key) -> None:
        vlan, mac, port = sighting
        station = vlan, mac
        inside = self.wiring.inside
        current = self._ports.get(station)
        if port == current or port not in inside:
            return
        if station in self.wiring.stations or not is_unicast(mac):
            return
        if not inside[port] and (
            station in self._once_inside or (current is not None and inside[current])
        ):
            return
        if current is not None:
            self.forget((vlan, mac, current))
        if self._load[port] < self._share:
            self._ports[station] = port
            self._load[port] += 1
        elif inside[port]:
            self._reserve(station)

    def forget(self, sighting: Key) -> None:
        vlan, mac, port = sighting
        if self._ports.get((vlan, mac)) == port:
            del self._ports[vlan, mac]
            self._load[port] -= 1
            if self.wiring.inside[port]:
                self._reserve((vlan, mac))

    def rows(self, only: set[Station] | None = None) -> Tables:
        stations = self._ports.keys() | self.wiring.stations.keys() if only is None else only
        ports = {s: self.wiring.stations.get(s) or self._ports.get(s) for s in stations}
        return {
            "destinations": {s: ("send", (port,)) for s, port in ports.items() if port},
            "sources": {(*s, port): ("known", ()) for s, port in ports.items() if port},
        }

    def _reserve(self, station: Station) -> None:
        self._once_inside[station] = None
        self._once_inside.move_to_end(station)
        if len(self._once_inside) > self._capacity:
            self._once_inside.popitem(last=False)
