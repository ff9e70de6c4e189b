"""Keeps the filters and hints that tell an LPM lookup which prefix lengths to try.

They may say too much but never too little. So a prefix is marked before it is linked, a removal
leaves its marks, and the marks are worked out afresh once enough of them are stale.
"""

from mmap import mmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from levee_xdp.storage import table_shape as layout
from levee_xdp.storage.region import WORD_MASK
from levee_xdp.storage.table_shape import Band, TableShape

Words = NDArray[np.uint64]

_BANDS, _LONGEST = layout.BANDS_AT // 4, layout.LONGEST_AT // 4


class _Marks(NamedTuple):
    """What a prefix of one length marks. A lookup tests two bits of one word of the filter."""

    band: Band
    hint: int
    hints_at: int
    hints: int
    filter_at: int
    filter_words: int
    first: int
    second: int  # picked by a finer prefix than the first


class PrefixFilter:
    def __init__(self, shape: TableShape, memory: mmap) -> None:
        self._shape, self._memory = shape, memory
        self._u32, self._u64 = memoryview(memory).cast("I"), memoryview(memory).cast("Q")
        self._array = np.frombuffer(memory, np.uint64)
        self._secret = self._u64[layout.SECRETS_AT // 8]
        self._band_of = [
            band
            for band in shape.bands
            for _ in range(band.shortest, min(band.longest, shape.prefix_width) + 1)
        ]
        self._plans = [self._plan(length) for length in range(len(self._band_of))]

    def write_masks(self) -> None:
        """For each hint bit, the mask that turns a packet's key into the key of that length."""
        shape = self._shape
        for length in range(len(self._band_of)):
            kept = (1 << shape.length_shift) - (1 << shape.prefix_width - length)
            mask = kept | length << shape.length_shift
            at = shape.masks_at + self._slot(length) * shape.key_size
            self._memory[at : at + shape.key_size] = mask.to_bytes(shape.key_size, "little")

    def _slot(self, length: int) -> int:
        band = self._band_of[length]
        return band.index * 64 + ((_hint(band, length) * layout.DE_BRUIJN & WORD_MASK) >> 58)

    def _set_longest(self, length: int) -> None:
        self._u32[_LONGEST] = length << 8 | self._slot(length)

    def _plan(self, length: int) -> _Marks:
        shape, band = self._shape, self._band_of[length]
        hints, bits = (1 << max(each - length, 0) for each in (shape.hint_bits, shape.filter_bits))
        finer_bits = 1 << max(shape.filter_bits + layout.FINER_BITS - length, 0)
        return _Marks(
            band,
            _hint(band, length),
            self._hints_of(band),
            hints,
            self._filter_of(band),
            max(bits // 64, 1),
            (1 << min(bits, 64)) - 1,
            (1 << min(finer_bits, 64)) - 1,
        )

    def add(self, key: int, length: int) -> None:
        shape, words = self._shape, self._u64
        band, hint, hints_at, hints, filter_at, filter_words, first, second = self._plans[length]
        self._u32[_BANDS] |= 1 << band.index
        if length > self._u32[_LONGEST] >> 8:
            self._set_longest(length)

        cell = self._cell((key << 64 >> shape.prefix_width) & WORD_MASK, band, 64)
        at = hints_at + (cell >> 64 - shape.hint_bits)
        if hints == 1:
            words[at] |= hint
        else:
            self._array[at : at + hints] |= hint

        if shape.filter_bits:
            finer = cell >> 64 - layout.FINER_BITS - shape.filter_bits
            bit = finer >> layout.FINER_BITS
            at = filter_at + (bit >> 6)
            if filter_words == 1:
                words[at] |= first << (bit & 63) | second << (finer & 63)
            else:
                self._array[at : at + filter_words] = WORD_MASK

    def note_removal(self, length: int, remaining: int) -> bool:
        """Returns whether it is time to rebuild. A short prefix leaves more marks behind."""
        stale = self._u32[layout.STALE_AT // 4] + (1 << max(self._shape.hint_bits - length, 0))
        self._u32[layout.STALE_AT // 4] = stale
        return stale > remaining // 4 + self._shape.size // 256

    def rebuild(self, keys: Words) -> None:
        """Only clears bits, so a lookup is right at every moment of the copy."""
        shape = self._shape
        lengths = _bits_from(keys, shape.length_shift).astype(np.uint8)
        leading = _bits_from(keys, shape.prefix_width - 64)
        present = np.flatnonzero(np.bincount(lengths)).tolist()
        for band in shape.bands:
            hints = np.zeros(1 << shape.hint_bits, np.uint64)
            marks = np.zeros(1 << shape.filter_bits, np.bool_)
            second = np.zeros(shape.filter_size // 8, np.uint64)
            for length in (each for each in present if self._band_of[each] is band):
                prefixes = leading[lengths == length]
                self._mark(hints, prefixes, band, length, _hint(band, length))
                if shape.filter_bits:
                    self._mark(marks, prefixes, band, length, True)
                    rows = self._cell(prefixes, band, shape.filter_bits) // 64
                    finer = self._cell(prefixes, band, shape.filter_bits + layout.FINER_BITS) % 64
                    np.bitwise_or.at(second, rows, self._plans[length].second << finer)
            self._copy(self._hints_of(band), hints)
            if shape.filter_bits:
                first = np.packbits(marks, bitorder="little").view("u8")
                self._copy(self._filter_of(band), first | second)
        self._u32[_BANDS] = sum({1 << self._band_of[each].index for each in present})
        self._set_longest(max(present, default=0))
        self._u32[layout.STALE_AT // 4] = 0

    def _mark(
        self, cells: Words | NDArray[np.bool_], leading: Words, band: Band, length: int, mark: int
    ) -> None:
        bits = min(len(cells).bit_length() - 1, length)
        cells.reshape(1 << bits, -1)[self._cell(leading, band, bits)] |= cells.dtype.type(mark)

    def _cell(self, leading: Any, band: Band, bits: int) -> Any:
        """Takes one integer, or an array of them."""
        if band.anchor:
            leading = (leading >> 64 - band.anchor) * self._secret & WORD_MASK
        return leading >> 64 - bits

    def _copy(self, at: int, words: Words) -> None:
        self._array[at : at + len(words)] = words

    def _hints_of(self, band: Band) -> int:
        return (self._shape.hints_at + band.index * self._shape.hints_size) // 8

    def _filter_of(self, band: Band) -> int:
        return (self._shape.filters_at + band.index * self._shape.filter_size) // 8


def _hint(band: Band, length: int) -> int:
    """Longer prefixes get lower bits, which a lookup tries first."""
    return 1 << band.longest - length


def _bits_from(keys: Words, start: int) -> Words:
    """The 64 bits of each key from bit `start` up; bits below zero read as zeros."""
    word, shift = divmod(start + 64, 64)
    padded = np.pad(keys, ((0, 0), (1, 1)))
    return (padded[:, word] >> shift | padded[:, word + 1] << 64 - shift).astype(np.uint64)
