"""Reads and writes big-endian bit fields in place, touching only the bytes that hold them."""

from collections.abc import Iterator

from levee_xdp.lowering import values
from levee_xdp.lowering.values import WORD, Value


def _accesses(first: int, count: int) -> Iterator[tuple[int, int]]:
    """Covers `count` bytes from `first` with the fewest machine accesses: (offset, bytes)."""
    while count:
        size = min(8, 1 << (count.bit_length() - 1))
        yield first, size
        first, count = first + size, count - size


def _span(offset: int, width: int) -> tuple[int, int, int]:
    """The field's first byte, its bytes, and the bits that follow it in the last one."""
    after = -(offset + width) % 8
    return offset // 8, (offset % 8 + width + after) // 8, after


def _bytes(base: str, first: int, count: int) -> Value:
    return values.joined(
        [
            (values.narrow(f"load_{size * 8}({base} + {at})", size * 8), size * 8)
            for at, size in _accesses(first, count)
        ]
    )


def load(base: str, offset: int, width: int) -> Value:
    def word(index: int) -> str:
        bits = min(WORD, width - index * WORD)
        first, count, after = _span(offset + width - index * WORD - bits, bits)
        return values.shifted(_bytes(base, first, count), -after).words(bits)[0]

    return Value(width, word)


def store(base: str, offset: int, width: int, value: Value) -> list[str]:
    """`value` must already fit the field, and must not read the bytes that are written."""
    first, count, after = _span(offset, width)
    lines = []
    for at, size in _accesses(first, count):
        below = (first + count - at - size) * 8
        full = (1 << size * 8) - 1
        kept = ~(((1 << width) - 1) << after >> below) & full
        piece = values.shifted(value, after - below).word(0)
        if kept:
            piece = f"{piece} | (load_{size * 8}({base} + {at}) & {kept:#x}ULL)"
        lines.append(f"store_{size * 8}({base} + {at}, {piece});")
    return lines
