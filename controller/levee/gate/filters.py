"""Tables of fixed size, whatever the number of addresses. A key has four cells in each."""

import hashlib
import mmap
import os
import secrets
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SATURATED = 255
_HASHES = 4
_SALT_BYTES = 16


class _Cells:
    def __init__(self, count: int, salt: bytes = b"") -> None:
        self._count = count
        # Secret, so that nobody can pick addresses that share a victim's cells.
        self._salt = salt or secrets.token_bytes(_SALT_BYTES)

    def of(self, keys: Sequence[bytes]) -> NDArray[np.uint32]:
        """A row for each key."""
        size, salt = 4 * _HASHES, self._salt
        hashes = b"".join(hashlib.blake2s(salt + key, digest_size=size).digest() for key in keys)
        return np.frombuffer(hashes, np.uint32).reshape(-1, _HASHES) % np.uint32(self._count)


class CountingFilter:
    """A counting Bloom filter. 100,000 saturated keys saturate 0.007% of all others."""

    def __init__(self, cells: int = 1 << 22) -> None:
        self._cells = _Cells(cells)
        self._counters = np.zeros(cells, np.uint8)
        self._highest = 0

    def add(self, keys: Sequence[bytes], amounts: Sequence[int]) -> list[bool]:
        """Amounts may be negative or zero. Returns which keys are saturated afterwards."""
        cells = self._cells.of(keys)
        touched, places = np.unique(cells.ravel(), return_inverse=True)
        changes = np.bincount(places, np.repeat(amounts, _HASHES))
        counters = np.clip(self._counters[touched] + changes, 0, SATURATED)
        self._counters[touched] = counters
        self._highest = max(self._highest, int(counters.max(initial=0)))
        saturated: list[bool] = (self._counters[cells].min(axis=1) == SATURATED).tolist()
        return saturated

    def decay(self, amount: int) -> None:
        if amount := min(amount, self._highest):
            self._highest -= amount
            np.maximum(self._counters, amount, out=self._counters)
            self._counters -= amount


class Deadlines:
    """The latest time that was noted for each key. A crowded table errs on the late side."""

    def __init__(self, file: int | None = None) -> None:
        """In a file from `new_file`, it outlasts the process."""
        salt, self._times = b"", np.zeros(1 << 20, np.uint32)
        if file is not None:
            memory = mmap.mmap(file, 0)
            salt = memory[:_SALT_BYTES]
            self._times = np.frombuffer(memory, np.uint32, offset=_SALT_BYTES)
        self._cells = _Cells(len(self._times), salt)

    @staticmethod
    def new_file(cells: int) -> int:
        file = os.memfd_create("deadlines")
        os.write(file, secrets.token_bytes(_SALT_BYTES))
        os.ftruncate(file, _SALT_BYTES + cells * np.uint32().itemsize)
        return file

    def note(self, key: bytes, time: float) -> None:
        cells = self._cells.of([key])
        self._times[cells] = np.maximum(self._times[cells], int(time))

    def of(self, keys: Sequence[bytes]) -> list[int]:
        times: list[int] = self._times[self._cells.of(keys)].min(axis=1).tolist()
        return times
