"""Bit fields at every alignment are read and written as in one big-endian integer."""

import re
from random import Random

from levee_xdp.lowering import memory, values
from lowering.host import print_words, printed

SIZE = 40
BITS = 8 * SIZE
WIDTHS = (*range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 56, 57, 63, 64, 65, 72, 128, 129, 256)
FIELDS = [(8 * (width % 5) + bit, width) for width in WIDTHS for bit in range(8)]


def filled(number):
    return f"static volatile u8 start[] = {{{', '.join(map(str, number.to_bytes(SIZE)))}}};"


def test_loads(tmp_path):
    contents = Random(1).getrandbits(BITS)
    loads = [print_words(memory.load("(u8 *)start", *field).words(field[1])) for field in FIELDS]
    lines = printed([filled(contents), *loads], tmp_path)
    for line, (offset, width) in zip(lines, FIELDS, strict=True):
        assert int(line, 16) == (contents >> BITS - offset - width) % 2**width, (offset, width)


def test_stores_change_their_own_bits_only(tmp_path):
    random = Random(2)
    contents = random.getrandbits(BITS)
    statements, expected = [filled(contents), f"u8 bytes[{SIZE}];"], []
    for offset, width in FIELDS:
        number, below = random.getrandbits(width), BITS - offset - width
        value = values.Value(width, values.constant(number).make_word)
        statements += [
            f"__builtin_memcpy(bytes, (u8 *)start, {SIZE});",
            *memory.store("bytes", offset, width, value),
            f'for (int i = 0; i < {SIZE}; i++) printf("%02x", bytes[i]); puts("");',
        ]
        expected.append(contents & ~(2**width - 1 << below) | number << below)
    assert [int(line, 16) for line in printed(statements, tmp_path)] == expected


def test_no_access_goes_past_the_fields_own_bytes():
    """The verifier knows only that the header itself lies within the packet."""
    for offset, width in FIELDS:
        loaded = memory.load("at", offset, width).words(width)
        stored = memory.store("at", offset, width, values.Value(width, lambda _: "value"))
        for code in (loaded, stored):
            accesses = re.findall(r"_(\d+)\(at \+ (\d+)", " ".join(code))
            touched = {int(at) + n for bits, at in accesses for n in range(int(bits) // 8)}
            assert touched == {bit // 8 for bit in range(offset, offset + width)}
