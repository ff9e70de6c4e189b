"""The memory layout of one match-action table, shared by its C reader and its Python writer.

    header | default entries | bucket heads | prefix filters (LPM) or a summary | entries

Heads and links are byte offsets into that region. An empty link is larger than any offset, so one
comparison serves both as the test for the end of a chain and as the verifier's bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from levee_xdp.errors import Unsupported
from levee_xdp.storage.region import (
    Region,
    align,
    kernel_name,
    log2_ceiling,
    word_count,
    word_sizes,
)

EMPTY = 0xFFFFFFFF
LONGEST_CHAIN = 32
DIRECT_KEY_BITS = 12
SMALL_TABLE = 4096
MIXER = 0x9E3779B97F4A7C15
# Multiplying a single bit by this leaves a different value in the top six bits for each bit.
DE_BRUIJN = 0x03F79D71B4CB0A89
LENGTH_BITS = 8
FINER_BITS = 2
LINE_BITS = 4  # 16 heads share a cache line

# The header: four 32-bit values, then the secret multipliers.
DEFAULT_AT = 0
BANDS_AT = 4
STALE_AT = 8
LONGEST_AT = 12  # the longest prefix length in use, then in the low byte its mask's slot
SECRETS_AT = 16

# What follows the key in an entry.
NEXT, ACTION, HIT, SEEN, DATA = 0, 4, 6, 7, 8


@dataclass(frozen=True)
class KeyField:
    width: int
    is_prefix: bool
    mask: int


@dataclass(frozen=True)
class ActionShape:
    name: str
    widths: tuple[int, ...]

    @property
    def offsets(self) -> list[int]:
        """Where C puts each parameter, and last where the parameters end."""
        starts, end = [], 0
        for sizes in map(word_sizes, self.widths):
            starts.append(align(end, max(sizes, default=1)))
            end = starts[-1] + sum(sizes)
        return [*starts, end]


@dataclass(frozen=True)
class InitialEntry:
    values: tuple[int, ...]
    prefix_length: int
    action: str
    parameters: tuple[int, ...]


@dataclass(frozen=True)
class Band:
    """Prefix lengths that share a filter.

    The filter is indexed by a hash of the first `anchor` bits, or with no anchor by the leading
    bits themselves, where a short prefix marks a whole range.
    """

    index: int
    shortest: int
    longest: int
    anchor: int


_BANDS = (Band(0, 0, 32, 0), Band(1, 33, 47, 32), Band(2, 48, 64, 48), Band(3, 65, 128, 64))


class TableShape:
    def __init__(
        self,
        number: int,
        name: str,
        size: int,
        fields: Sequence[KeyField],
        actions: Sequence[ActionShape],
        default: InitialEntry,
        initial: Sequence[InitialEntry],
        ages: bool,
        counts: bool,
    ) -> None:
        self.number, self.name, self.ages, self.counts = number, name, ages, counts
        self.fields, self.actions, self.default, self.initial = fields, actions, default, initial
        self.size = max(size, len(initial)) if fields else 0
        self._lay_out_key()
        self._lay_out_entry()
        self._lay_out_region()
        # What only some tables have is named only by them, so that an upgrade keeps the others.
        has_filter = bool(self.summary_size or (self.bands and self.filter_bits))
        extras = ["counts"] * counts + [self.end] * has_filter
        identity = kernel_name(name, self.size, fields, actions, default, initial, ages, *extras)
        self.region = Region(f"table_{number}_memory", self.end, identity)

    def _lay_out_key(self) -> None:
        """The key is one integer: any prefix lowest, then the widest fields, then its length."""
        fields = self.fields
        order = sorted(
            range(len(fields)), key=lambda i: (not fields[i].is_prefix, -fields[i].width)
        )
        *starts, self.length_shift = accumulate((fields[i].width for i in order), initial=0)
        self.shifts = [starts[order.index(i)] for i in range(len(fields))]
        self.prefix_width = sum(field.width for field in fields if field.is_prefix)
        if self.prefix_width > _BANDS[-1].longest:
            raise Unsupported(f"table {self.name}: a prefix match on more than 128 bits")
        self.bands = [band for band in _BANDS if 0 < self.prefix_width >= band.shortest]
        self.key_bits = self.length_shift + (LENGTH_BITS if self.bands else 0)
        self.key_words = word_count(self.key_bits)
        self.key_size = 8 * self.key_words
        self.is_direct = not self.bands and self.key_bits <= DIRECT_KEY_BITS

    def _lay_out_entry(self) -> None:
        self.data_size = align(max((action.offsets[-1] for action in self.actions), default=0), 8)
        self.packets_at = self.key_size + DATA + self.data_size
        self.timeout_at = self.packets_at + (8 if self.counts else 0)
        self.last_hit_at = self.timeout_at + 8
        self.entry_size = self.timeout_at + (16 if self.ages else 0)

    def _lay_out_region(self) -> None:
        size_bits = log2_ceiling(self.size)
        self.defaults_at = align(SECRETS_AT + 8 * self.key_words, 64)
        self.defaults_end = 1 << log2_ceiling(self.defaults_at + 128 * self.entry_size)

        self.head_bits = self.key_bits if self.is_direct else max(size_bits + 1, 4)
        self.heads_at = self.defaults_end

        # A bit filter pays only where the hints behind it would not stay in the cache.
        is_large = self.size > SMALL_TABLE
        self.filter_bits = min(size_bits + 5, 22) if is_large else 0
        large_hints = min(self.filter_bits - 4, size_bits - 1)
        self.hint_bits = large_hints if is_large else max(size_bits + 1, 8)
        self.masks_at = align(self.heads_at + (4 << self.head_bits), 64)
        self.filters_at = self.masks_at + len(self.bands) * 64 * self.key_size
        self.filter_size = (1 << self.filter_bits) // 8
        self.hints_at = self.filters_at + len(self.bands) * self.filter_size
        self.hints_size = 8 << self.hint_bits

        # A table that counts its hits expects few. A byte for each line of its heads tells whether
        # any is in use, so that a miss seldom leaves the cache.
        self.summary_at = self.hints_at + len(self.bands) * self.hints_size
        is_summarised = is_large and self.counts and not self.bands
        self.summary_size = 1 << self.head_bits - LINE_BITS if is_summarised else 0

        # Spare entries let a change be built aside, and a removed entry rest before its reuse.
        self.entries_at = self.summary_at + self.summary_size
        self.capacity = self.size + max(self.size // 16, 1024) if self.fields else 1
        self.end = self.entries_at + self.capacity * self.entry_size
        self.last_entry_at = self.end - self.entry_size
