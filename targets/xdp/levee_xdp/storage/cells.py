"""Reads and writes counters and registers in the running program's memory."""

from mmap import mmap

import numpy as np

from levee_xdp.storage.arrays import COUNTER_CELL, CounterShape, RegisterGroup, RegisterShape
from levee_xdp.storage.region import cell_size


class MemoryCounter:
    def __init__(self, shape: CounterShape, memory: mmap) -> None:
        strides = (shape.stride, COUNTER_CELL, 8)
        self._cells = np.ndarray((shape.cpus, shape.size, 2), np.int64, memory, strides=strides)
        self._words, self._stride = memoryview(memory).cast("q"), shape.stride // 8

    def read(self, indices: range) -> list[list[int]]:
        if len(indices) == 1:  # As most requests are, for which numpy takes too long to start.
            at, words, stride = indices.start * COUNTER_CELL // 8, self._words, self._stride
            return [[sum(words[at::stride]), sum(words[at + 1 :: stride])]]
        totals: list[list[int]] = self._cells[:, indices.start : indices.stop].sum(axis=0).tolist()
        return totals

    def write(self, indices: range, packets: int, octets: int) -> None:
        self._cells[1:, indices.start : indices.stop] = 0
        self._cells[0, indices.start : indices.stop] = packets, octets


class MemoryRegister:
    def __init__(self, group: RegisterGroup, shape: RegisterShape, memory: mmap) -> None:
        cell = np.dtype(f"u{cell_size(shape.width)}")
        self._cells = np.ndarray(group.size, cell, memory, shape.offset, (group.stride,))

    def read(self, indices: range) -> list[int]:
        values: list[int] = self._cells[indices.start : indices.stop].tolist()
        return values

    def write(self, indices: range, value: int) -> None:
        self._cells[indices.start : indices.stop] = value
