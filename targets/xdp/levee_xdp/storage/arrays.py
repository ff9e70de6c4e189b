"""The memory layout and C of registers, counters and digests."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from levee_xdp.errors import Unsupported
from levee_xdp.storage import machine
from levee_xdp.storage.region import (
    Json,
    Region,
    align,
    c_parameters,
    cell_size,
    kernel_name,
    log2_ceiling,
    word_count,
)

CACHE_LINE = 64
COUNTER_CELL = 16
RING_SIZE = 64 * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class RegisterShape:
    number: int
    name: str
    width: int
    offset: int


class RegisterGroup:
    """Registers of one size, interleaved so that the cells of an index share a cache line."""

    def __init__(self, size: int, registers: Sequence[Json]) -> None:
        for register in registers:
            if register["bitwidth"] > 64:
                raise Unsupported(f"register {register['name']}: cells wider than 64 bits")
        ordered = sorted(registers, key=lambda each: (-cell_size(each["bitwidth"]), each["name"]))
        *offsets, used = accumulate((cell_size(each["bitwidth"]) for each in ordered), initial=0)
        self.size = size
        self.stride = 1 << log2_ceiling(used) if used <= CACHE_LINE else align(used, 8)
        self.registers = [
            RegisterShape(each["id"], each["name"], each["bitwidth"], offset)
            for each, offset in zip(ordered, offsets, strict=True)
        ]
        identity = kernel_name(size, [(each.name, each.width) for each in self.registers])
        # The row after the last takes every index that is out of range.
        self.region = Region(f"registers_{size}_memory", (size + 1) * self.stride, identity)

    def c_source(self) -> str:
        source = self.region.c_source()
        for register in self.registers:
            cell = f"volatile u{8 * cell_size(register.width)}"
            source += f"""
INLINE {cell} *register_{register.number}(u64 index) {{
    u8 *row = {self.region.symbol} + AT_MOST(index, {self.size}) * {self.stride};
    return ({cell} *)(row + {register.offset});
}}
"""
        return source


class CounterShape:
    """Packets and bytes for each index, in a block for each CPU so that plain adds are safe."""

    def __init__(self, counter: Json) -> None:
        self.number, self.name, self.size = counter["id"], counter["name"], counter["size"]
        self.cpus = machine.possible_cpus()
        self.stride = align((self.size + 1) * COUNTER_CELL, CACHE_LINE)
        identity = kernel_name("counter", self.name, self.size, self.cpus)
        self.region = Region(f"counter_{self.number}_memory", self.cpus * self.stride, identity)

    def c_source(self) -> str:
        return f"""{self.region.c_source()}
INLINE void count_{self.number}(u64 index, u64 bytes) {{
    u8 *block = {self.region.symbol} + this_cpu() * {self.stride};
    u64 *cell = (u64 *)(block + AT_MOST(index, {self.size}) * {COUNTER_CELL});
    cell[0] += 1;
    cell[1] += bytes;
}}
"""


class DigestShape:
    """A ring buffer of records that hold each element as whole words."""

    def __init__(self, learn_list: Json, widths: Mapping[tuple[str, ...], int]) -> None:
        self.number, self.name = learn_list["id"], learn_list["name"]
        self.words = [self._words(element, widths) for element in learn_list["elements"]]
        self.symbol = f"digest_{self.number}_ring"
        self.kernel_name = kernel_name("digest", self.name, self.words)

    def _words(self, element: Json, widths: Mapping[tuple[str, ...], int]) -> int:
        if element["type"] == "field":
            return word_count(widths[tuple(element["value"])])
        if element["type"] == "hexstr" and int(element["value"], 16).bit_length() <= 64:
            return 1
        raise Unsupported(f"digest {self.name}: an element of type {element['type']}")

    def c_source(self) -> str:
        names = [f"w{i}" for i in range(sum(self.words))]
        stores = "".join(f"\n    record[{i}] = {name};" for i, name in enumerate(names))
        return f"""
struct {{
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, {RING_SIZE});
}} {self.symbol} SEC(".maps");

INLINE void digest_{self.number}({c_parameters(names)}) {{
    u64 *record = bpf_ringbuf_reserve(&{self.symbol}, {8 * len(names)}, 0);
    if (!record)
        return;{stores}
    bpf_ringbuf_submit(record, 0);
}}
"""
