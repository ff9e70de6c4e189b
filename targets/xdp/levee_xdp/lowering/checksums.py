"""Lowers the csum16 hash: the Internet checksum over a list of fields."""

from itertools import groupby

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.headers import Field, Header, Home, Json
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value

# In ones' complement a value counts by its position modulo 16 bits, and swapping the bytes of a
# sum is a shift by eight. So `sum` takes values, and `swapped` takes bytes as they lie.


def _terms(value: Value, width: int, position: int) -> list[str]:
    """Adds a value that starts `position` bits into the list."""
    up = -(position + width) % 16
    return [
        f"sum += {values.shifted(value, -low).words(min(32, width - low))[0]} << {up};"
        for low in range(0, width, 32)
    ]


def _in_place(fields: list[Field], position: int) -> list[str] | None:
    """Sums adjacent fields straight from the packet, if they cover whole 16-bit words."""
    first, width = fields[0].offset, sum(field.width for field in fields)
    adjacent = all(a.offset + a.width == b.offset for a, b in zip(fields, fields[1:], strict=False))
    if not adjacent or first % 8 or width % 16 or position % 16:
        return None
    return [
        f"swapped += RAW(u{min(32, width - at)}, at_{fields[0].header.symbol} + {(first + at) // 8});"
        for at in range(0, width, 32)
    ]


def _fields(scope: Scope, header: Header, fields: list[Field], position: int) -> list[str]:
    # Loading in other sizes than were just stored would stall the processor.
    untouched = header.home is Home.PACKET and header not in scope.edited
    lines = _in_place(fields, position) if untouched else None
    if lines is None:
        lines = []
        for field in fields:
            lines += _terms(scope.load(field), field.width, position)
            position += field.width
    return [f"if ({scope.is_valid(header)}) {{", *lines, "}"]


def checksum(scope: Scope, calculation: Json) -> tuple[list[str], Value]:
    """Statements, then the result that they leave. Fields of invalid headers are left out."""
    if calculation["algo"] != "csum16":
        raise Unsupported(f"the hash algorithm {calculation['algo']}")

    def header_of(item: Json) -> Header | None:
        if item["type"] not in ("field", "hexstr"):
            raise Unsupported(f"checksums over a {item['type']}")
        return scope.headers[item["value"][0]] if item["type"] == "field" else None

    lines, position = ["u64 sum = 0, swapped = 0;"], 0
    groups = [(header, list(items)) for header, items in groupby(calculation["input"], header_of)]
    for header, items in groups:
        if header is None:
            for item in items:
                lines += _terms(scope.value(item), item["bitwidth"], position)
                position += item["bitwidth"]
        elif header.home is Home.RUN:
            if header.longest > 40:
                raise Unsupported("checksums over varbit fields of more than 40 bytes")
            if position % 16 or len(items) != header.capacity or items is not groups[-1][1]:
                raise Unsupported("checksums in which varbit fields are not whole and last")
            start, size = scope.start(header), scope.size(header)
            lines.append(f"if ({size}) swapped += (u32)sum_bytes(ctx, {start}, {size});")
        else:
            fields = [scope.field(item["value"]) for item in items]
            width = sum(field.width for field in fields)
            if width % 16 and header.home is not Home.METADATA and items is not groups[-1][1]:
                raise Unsupported("checksums over part of a 16-bit word of a header")
            lines += _fields(scope, header, fields, position)
            position += width
    return lines, values.narrow("complement(sum + (swapped << 8))", 16)
