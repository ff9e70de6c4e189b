"""Hands out the entries of a table's memory."""

from array import array

import numpy as np
from numpy.typing import NDArray

from levee_xdp.libbpf import wait_for_programs


class Pool:
    """An entry that was unlinked is not reused while a packet may still be reading it."""

    def __init__(self, offsets: range, in_use: NDArray[np.int64]) -> None:
        self._offsets = offsets
        self.untouched = int(in_use.max()) + offsets.step if len(in_use) else offsets.start
        touched = np.arange(offsets.start, self.untouched, offsets.step, dtype=np.uint32)
        self._free = array("I", np.delete(touched, (in_use - offsets.start) // offsets.step).data)
        self._resting = array("I")

    def take(self) -> int:
        if not self._free:
            if self.untouched in self._offsets:
                self.untouched += self._offsets.step
                return self.untouched - self._offsets.step
            wait_for_programs()
            self._free, self._resting = self._resting, self._free
        return self._free.pop()

    def release(self, offset: int) -> None:
        self._resting.append(offset)
