"""Lowers the csum16 hash: the Internet checksum over a list of fields."""

from itertools import groupby, pairwise

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.headers import Field, Home, Json
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value


class _Sum:
    """In ones' complement a value counts by its position modulo 16 bits, and swapping the bytes of
    a sum is a shift by eight. So the packet's bytes are added as they lie, and shifted once."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.position = 0
        self.plain: list[str] = []
        self.swapped: list[str] = []

    def add_value(self, value: Value, width: int) -> None:
        self.position += width
        # In parts small enough that all of them add up to less than 48 bits.
        step = 32 if self.position % 16 == 0 else 16
        for low in range(0, width, step):
            part = values.masked(values.shifted(value, -low), step)
            self.plain.append(values.shifted(part, -self.position % 16).scalar)

    def add_fields(self, fields: list[Field]) -> None:
        header, first = fields[0].header, fields[0].offset
        width = sum(field.width for field in fields)
        whole = header.home is Home.PACKET and not (first % 8 or width % 16 or self.position % 16)
        whole &= all(a.offset + a.width == b.offset for a, b in pairwise(fields))
        # Loading in other sizes than were just stored would stall the processor.
        if len(fields) > 1 and (not whole or header.name in self.scope.code.here.effects):
            for field in fields:
                self.add_fields([field])
        elif whole:
            base = f"{self.scope.pointer(header)} + {first // 8}"
            self.swapped += [
                f"(u64)RAW(u{min(32, width - at)}, {base} + {at // 8})"
                for at in range(0, width, 32)
            ]
            self.position += width
        else:
            self.add_value(self.scope.load(fields[0]), width)


def checksum(scope: Scope, calculation: Json, originals: dict[Field, Field]) -> Value:
    """`originals` undoes the copies that p4c makes of a hash's inputs."""
    if calculation["algo"] != "csum16":
        raise Unsupported(f"the hash algorithm {calculation['algo']}")
    if any(item["type"] != "field" for item in calculation["input"]):
        raise Unsupported("checksums over anything but fields")
    fields = [scope.target(item) for item in calculation["input"]]
    if any(field.header.home is not Home.METADATA for field in fields):
        # BMv2 would leave out the fields of invalid headers.
        raise Unsupported("checksums that name header fields directly")

    total = _Sum(scope)
    for _, group in groupby((originals.get(f, f) for f in fields), lambda field: field.header):
        total.add_fields(list(group))
    plain, swapped = (" + ".join(terms) or "0" for terms in (total.plain, total.swapped))
    return values.narrow(f"complement({plain} + (({swapped}) << 8))", 16)
