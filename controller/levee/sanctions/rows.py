"""Sanctions as rows of the tables in p4src/sanctions.p4."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from finsy.proto import p4r

from levee.addresses import prefixes
from levee.p4runtime import externs, pipeline
from levee.p4runtime.pipeline import DELETE, Schema, UpdateType
from levee.sanctions.record import BAN, Key

ACTIONS = {"bans": "ban", "source_limits": "limit_source", "service_limits": "limit_service"}
"""By table."""

_SOURCE, _UNTIL = b"\xfe" * 8, b"\xfd" * 6
_LEAST_BURST = 20

Place = tuple[str, pipeline.Key]
"""A table, and a key of it."""


class Row(NamedTuple):
    until: int
    meter: int | None = None
    rate: int | None = None
    """What the meter is known to be set to."""


def place_of(key: Key, number: int, schema: Schema) -> Place:
    source = (0, int.from_bytes(key.prefix[:4]))
    if prefixes.version(key.prefix) == 6:
        source = (1, int.from_bytes(key.prefix[:8]))
    if key.kind == BAN:
        return "bans", (number, *source)
    kind = schema.enums["Kind"][key.kind]
    return key.table, (number, kind, *source) if key.prefix else (number, kind, key.port)


def banned_prefix(is_ipv6: int, source: int) -> bytes:
    return source.to_bytes(8) + bytes(8) + b"\x40" if is_ipv6 else source.to_bytes(4) + b"\x20"


def request(schema: Schema, changes: Iterable[tuple[UpdateType, Place, Row]]) -> p4r.WriteRequest:
    parts: list[bytes] = []
    for kind, (table, key), row in changes:
        if table == "bans":  # They come by the thousand, so they are spliced into ready-made bytes.
            ban = _ban(schema, kind, *key[:2])
            parts += ban[0], key[2].to_bytes(8), ban[1]
            if kind != DELETE:
                parts += row.until.to_bytes(6), ban[2]
        else:
            action = None if kind == DELETE else (ACTIONS[table], (row.until, row.meter or 0))
            parts.append(_serialized(schema.update(kind, table, key, action)))
    return p4r.WriteRequest.FromString(b"".join(parts))


def set_meter(meter_id: int, index: int, rate: int) -> p4r.Update:
    """A burst is a tenth of a second's worth."""
    burst = max(rate // 10, _LEAST_BURST) if rate else 1
    return externs.set_meter(meter_id, index, rate, burst)


@cache
def _ban(schema: Schema, kind: UpdateType, number: int, is_ipv6: int) -> list[bytes]:
    """A request for one ban, cut where its source and its time go."""
    action = None if kind == DELETE else ("ban", (int.from_bytes(_UNTIL),))
    update = schema.update(kind, "bans", (number, is_ipv6, int.from_bytes(_SOURCE)), action)
    before, after = _serialized(update).split(_SOURCE)
    return [before, *after.split(_UNTIL)]


def _serialized(update: p4r.Update) -> bytes:
    return p4r.WriteRequest(updates=[update]).SerializeToString()
