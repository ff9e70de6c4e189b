"""Runs a set of frames through an XDP program, in the kernel and without sending any."""

from dataclasses import dataclass
from mmap import mmap

import numpy as np

from levee_lab.bench import kernel
from levee_lab.bench.frames import Bytes
from levee_lab.host import Host
from levee_xdp import libbpf
from levee_xdp.libbpf import Descriptor, MapType

PATCHES = 8
LONGEST = 128

_PLAN = np.dtype(
    [
        ("home", np.uint64),
        *((name, np.uint32) for name in ("next", "count", "length", "keeping")),
        ("offsets", np.uint8, PATCHES),
        ("frame", np.uint8, LONGEST),
    ]
)


@dataclass(frozen=True)
class Subject:
    """A program, and the interface on which frames seem to reach it."""

    program: Descriptor
    host: Host
    ifindex: int
    multi_buffer: bool = True  # A tail call works only between programs that agree on this.


class Feeder:
    """Goes round and round the frames, each run starting where the last one ended.

    It stores one frame and, of the others, only the words that differ. Whole frames would push
    the subject's tables out of the cache.
    """

    def __init__(self, frames: Bytes, subject: Subject) -> None:
        self._frames = frames
        self._subject = subject
        count, length = frames.shape
        plans, plan_memory = _shared_array(_PLAN.itemsize, 1)
        patches, patch_memory = _shared_array(4 * PATCHES, count)
        offsets = _varying_words(frames)
        patch_memory[:] = frames[:, (np.array(offsets)[:, None] + np.arange(4)).ravel()]
        self._plan = plan_memory.view(_PLAN)[0, 0]
        self._plan["count"], self._plan["length"], self._plan["offsets"] = count, length, offsets
        self._plan["frame"][:length] = frames[0]
        self._maps = {"plans": plans, "patches": patches}
        section = '"xdp.frags"' if subject.multi_buffer else '"xdp"'
        self._object = kernel.build("feeder", SECTION=section, PATCHES=PATCHES, LONGEST=LONGEST)
        self._loaded = self._load()

    def run(self, count: int) -> kernel.Run:
        return self._feed(self._loaded, self._subject.program, count)

    def run_empty(self, count: int) -> kernel.Run:
        """The same frames that the next `run` will take, fed to a program that does nothing."""
        position = self._plan["next"]
        run = self._feed(self._loaded, self._loaded["nothing"], count)
        self._plan["next"] = position
        return run

    @property
    def last_frame(self) -> Bytes:
        return self._frames[[int(self._plan["next"]) - 1]]

    def outputs(self) -> Bytes:
        """Runs every frame once, and returns what each became, padded with zeros."""
        kept, memory = _shared_array(LONGEST, len(self._frames))
        self._plan["next"], self._plan["keeping"] = 0, 1
        last = self._feed(self._load(kept=kept), self._subject.program, len(self._frames)).output
        self._plan["keeping"] = 0
        memory[-1, : len(last)] = np.frombuffer(last[:LONGEST], np.uint8)
        return memory.copy()

    def _load(self, **more: Descriptor) -> dict[str, Descriptor]:
        return libbpf.load(self._object, self._maps | more, ["feed", "nothing"], ["subject"])

    def _feed(self, loaded: dict[str, Descriptor], program: Descriptor, count: int) -> kernel.Run:
        libbpf.update(loaded["subject"], 0, program.fd)
        self._plan["home"] = 0
        with self._subject.host.entered():
            first = self._frames[0].tobytes()
            return kernel.test_run(loaded["feed"], first, self._subject.ifindex, count)


def _shared_array(width: int, rows: int) -> tuple[Descriptor, Bytes]:
    array = libbpf.create_map(MapType.ARRAY, "bench", width, rows, libbpf.MMAPABLE)
    return array, np.ndarray((rows, width), np.uint8, mmap(array.fd, rows * width))


def _varying_words(frames: Bytes) -> list[int]:
    """Where they start, aligned as the IP header is. Always PATCHES, to keep the feeder simple."""
    columns = np.flatnonzero((frames != frames[0]).any(axis=0))
    offsets = sorted({int(column - 2) // 4 * 4 + 2 for column in columns})
    if len(offsets) > PATCHES:
        raise ValueError(f"the frames differ in {len(offsets)} words; at most {PATCHES} may")
    return [2] * (PATCHES - len(offsets)) + offsets
