"""Blocks of shared memory, and the arithmetic of laying values out in them."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

WORD_MASK = 2**64 - 1
# Raise this when the meaning of stored bytes changes, so that an upgrade does not keep them.
FORMAT = 1


@dataclass(frozen=True)
class Region:
    """A single-value array map, which eBPF reaches by a plain pointer and Python by mmap."""

    symbol: str
    size: int
    kernel_name: str

    @property
    def section(self) -> str:
        return f".bss.{self.symbol}"

    def c_source(self) -> str:
        return f'u8 {self.symbol}[{self.size}] SEC("{self.section}") ALIGNED(64);\n'


def kernel_name(*layout: object) -> str:
    """Names a map after its layout: a later program may take over any map of the same name."""
    return "lv_" + hashlib.sha256(repr((FORMAT, layout)).encode()).hexdigest()[:12]


def word_count(bits: int) -> int:
    return -(-bits // 64)


def word_sizes(bits: int) -> list[int]:
    """Bytes of each word of a value, least significant first: the last is as small as fits."""
    return [cell_size(min(64, bits - low)) for low in range(0, bits, 64)]


def cell_size(bits: int) -> int:
    return 1 << log2_ceiling(-(-bits // 8))


def log2_ceiling(count: int) -> int:
    return max(count - 1, 0).bit_length()


def align(offset: int, boundary: int) -> int:
    return -(-offset // boundary) * boundary


def c_parameters(names: Iterable[str]) -> str:
    return ", ".join(f"u64 {name}" for name in names) or "void"
