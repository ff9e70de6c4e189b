"""The tables that hold one row each: the cookie keys, the clock, and the switch's limits."""

from levee.p4runtime.pipeline import Schema
from levee.p4runtime.tables import Tables
from levee.switch import whitelist
from levee.switch.keys import Clock, KeyRing, Keys, new_salt

TABLES = ("keys", "clock", "limits", "peers")

_UNKNOWN_BUDGET = 32


class Keyless:
    def __init__(self, clock: Clock, keys: KeyRing) -> None:
        self._clock, self._keys = clock, keys
        self._salt = new_salt()

    def inherit(self, found: Tables) -> None:
        """Carries on from what the switch holds, since its flows and cookies depend on that."""
        if clock := arguments(found, "clock"):
            self._clock.catch_up(clock[0])
        keys = arguments(found, "keys")
        self._keys.meet(Keys(*keys) if keys else None)
        if limits := arguments(found, "limits"):
            self._salt = limits[0] or self._salt

    def rows(self, schema: Schema, has_peers: bool) -> Tables:
        rows: Tables = {
            "keys": {(): ("set_keys", tuple(self._keys.keys))},
            "clock": {(): ("set_clock", (self._clock.now(), 1))},
        }
        if "limits" in schema.tables:
            bucket_mask = schema.registers["flow_tags"] - 1
            limits = self._salt, bucket_mask, _UNKNOWN_BUDGET, whitelist.IDLE_SECONDS * 1000
            rows["limits"] = {(): ("set_limits", limits)}
        if "peers" in schema.tables:
            rows["peers"] = {(): ("set_peers", (int(has_peers),))}
        return rows


def arguments(found: Tables, table: str) -> tuple[int, ...]:
    """Of such a table's action; empty if the switch has no such thing."""
    action, values = found[table].get((), ("", ()))
    return values if action == f"set_{table}" else ()
