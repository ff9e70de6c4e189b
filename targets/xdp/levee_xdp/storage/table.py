"""Writes a table in the memory that the running program reads.

An entry never changes while it is linked. A write builds a new one aside and links it with a single
aligned store, so a packet sees the table as it was or as it is, and so does the process that takes
over after a kill. Everything else here is worked out from the links.
"""

import secrets
import time
from collections.abc import Iterator
from functools import lru_cache
from mmap import mmap

import numpy as np
from grpc import StatusCode
from numpy.typing import NDArray

from levee_xdp.p4runtime.device import Action, Entry, Match, Refusal
from levee_xdp.storage import table_shape as layout
from levee_xdp.storage.pool import Pool
from levee_xdp.storage.prefix_filter import PrefixFilter
from levee_xdp.storage.region import WORD_MASK
from levee_xdp.storage.table_shape import EMPTY, InitialEntry, TableShape

Offsets = NDArray[np.int64]

_NOTICE_REPEAT_NS = 2_000_000_000
_ROWS_A_STEP = 8192


class MemoryTable:
    def __init__(self, shape: TableShape, memory: mmap, is_new: bool) -> None:
        self._shape, self._memory = shape, memory
        self._u32, self._u64 = memoryview(memory).cast("I"), memoryview(memory).cast("Q")
        self._links = np.frombuffer(memory, np.uint32)
        self._heads = self._links[shape.heads_at // 4 :][: 1 << shape.head_bits]
        self._rows = np.frombuffer(memory, np.uint8)[shape.entries_at :].reshape(shape.capacity, -1)
        self._fields = [(i, shape.shifts[i], field.mask) for i, field in enumerate(shape.fields)]
        self._actions = {
            action.name: (number, [8 * (layout.DATA + at) for at in action.offsets[:-1]])
            for number, action in enumerate(shape.actions)
        }
        # Most tables have few actions and arguments among their many entries.
        self._tail = lru_cache(maxsize=64)(self._pack_tail)
        self._action_in = lru_cache(maxsize=64)(self._unpack_action)
        secret_words = range(layout.SECRETS_AT // 8, layout.SECRETS_AT // 8 + shape.key_words)
        if is_new:
            self._heads[:] = EMPTY
            for word in secret_words:
                self._u64[word] = secrets.randbits(64) | 1
        self._secrets = [self._u64[word] for word in secret_words]
        self._filter = PrefixFilter(shape, memory) if shape.bands else None
        self._swept_ns = time.monotonic_ns()
        self._recover(is_new)
        if is_new:
            self._write_initial_state()

    def _recover(self, is_new: bool) -> None:
        shape = self._shape
        linked = self._linked()
        self._count = len(linked)
        self._pool = Pool(range(shape.entries_at, shape.end, shape.entry_size), linked)
        self._defaults = Pool(
            range(shape.defaults_at, shape.defaults_end - shape.entry_size, shape.entry_size),
            np.array([] if is_new else [self._u32[layout.DEFAULT_AT // 4]], np.int64),
        )
        if shape.ages and not is_new:
            # A kill may have left a timeout in an entry that is not linked.
            unlinked = np.ones(shape.capacity, np.bool_)
            unlinked[self._row_numbers(linked)] = False
            self._rows.view(np.int64)[unlinked, shape.timeout_at // 8] = 0

    def _write_initial_state(self) -> None:
        self.set_default(None)
        if self._filter:
            self._filter.write_masks()
        for initial in self._shape.initial:
            self.insert(Entry(Match(initial.values, initial.prefix_length), _action_of(initial)))

    def insert(self, entry: Entry) -> None:
        key = self._pack(entry.match)
        link, at, depth = self._find(key)
        if at != EMPTY:
            raise Refusal(StatusCode.ALREADY_EXISTS, "the entry already exists")
        if self._count >= self._shape.size or depth >= layout.LONGEST_CHAIN:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"table {self._shape.name} is full")
        if self._filter:
            self._filter.add(key, entry.match.prefix_length)
        if self._shape.summary_size and not depth:
            self._summarise(link, will_be_used=True)
        self._u32[link] = self._build(self._pool, key, EMPTY, entry.action, entry.idle_timeout_ns)
        self._count += 1

    def modify(self, entry: Entry) -> None:
        key = self._pack(entry.match)
        link, at = self._find_existing(key)
        following = self._u32[self._next_link(at)]
        built = self._build(self._pool, key, following, entry.action, entry.idle_timeout_ns)
        self._u32[link] = built
        if self._shape.counts:
            self._u64[self._packets(built)] += self._u64[self._packets(at)]
        self._release(at)

    def set_packets(self, match: Match, packets: int) -> None:
        self._u64[self._packets(self._find_existing(self._pack(match))[1])] = packets

    def delete(self, match: Match) -> None:
        link, at = self._find_existing(self._pack(match))
        self._u32[link] = self._u32[self._next_link(at)]
        self._release(at)
        self._count -= 1
        if self._shape.summary_size and 4 * link < self._shape.summary_at:
            self._summarise(link)
        if self._filter and self._filter.note_removal(match.prefix_length, self._count):
            keys = self._rows.view(np.uint64)[:, : self._shape.key_words]
            self._filter.rebuild(keys[self._row_numbers(self._linked())])

    def get(self, match: Match) -> Entry | None:
        _, at, _ = self._find(self._pack(match))
        if at == EMPTY:
            return None
        return self._decode(self._memory[at : at + self._shape.entry_size], time.monotonic_ns())

    def entries(self) -> Iterator[Entry]:
        return self._snapshot(np.sort(self._row_numbers(self._linked())))

    def default(self) -> Action:
        at = self._u32[layout.DEFAULT_AT // 4]
        return self._decode(self._memory[at : at + self._shape.entry_size], 0).action

    def set_default(self, action: Action | None) -> None:
        previous = self._u32[layout.DEFAULT_AT // 4]
        action = action or _action_of(self._shape.default)
        self._u32[layout.DEFAULT_AT // 4] = self._build(self._defaults, 0, EMPTY, action, 0)
        if previous:
            self._defaults.release(previous)

    def expired(self) -> Iterator[list[Entry]]:
        used = (self._pool.untouched - self._shape.entries_at) // self._shape.entry_size
        now, before = time.monotonic_ns(), self._swept_ns
        self._swept_ns = now
        for first in range(0, used, _ROWS_A_STEP):
            rows = self._rows[first : min(used, first + _ROWS_A_STEP)]
            yield list(self._snapshot(first + self._due(rows, now, now - before)))

    def _due(self, rows: NDArray[np.uint8], now: int, interval: int) -> Offsets:
        shape = self._shape
        timeouts = rows.view(np.int64)[:, shape.timeout_at // 8]
        last_hits = rows.view(np.int64)[:, shape.last_hit_at // 8]
        seen = rows[:, shape.key_size + layout.SEEN]
        hit = np.flatnonzero(seen)
        last_hits[hit] = time.monotonic_ns()
        seen[hit] = 0
        overdue = now - last_hits - timeouts
        idle = np.flatnonzero((overdue >= 0) & (timeouts > 0))
        # A notice may be lost, so it is repeated for as long as the entry stays idle.
        return idle[overdue[idle] % _NOTICE_REPEAT_NS < interval]

    def _pack(self, match: Match) -> int:
        shape, (values, length) = self._shape, match
        key = length << shape.length_shift
        for place, shift, mask in self._fields:
            key |= (values[place] & mask) << shift
        return key & -1 << shape.prefix_width - length

    def _find(self, key: int) -> tuple[int, int, int]:
        """The link that leads or would lead to a key, its value, and the entries before it."""
        shape = self._shape
        bucket = key
        if not shape.is_direct:
            total, rest = 0, key
            for secret in self._secrets:
                total += rest * secret
                rest >>= 64
            total &= WORD_MASK
            bucket = ((total ^ total >> 32) * layout.MIXER & WORD_MASK) >> 64 - shape.head_bits
        link, depth = shape.heads_at // 4 + bucket, 0
        if self._u32[link] == EMPTY:
            return link, EMPTY, 0
        size = shape.key_size
        wanted = key.to_bytes(size, "little")
        while (at := self._u32[link]) != EMPTY and self._memory[at : at + size] != wanted:
            link = self._next_link(at)
            depth += 1
        return link, at, depth

    def _summarise(self, head: int, will_be_used: bool = False) -> None:
        line = head - self._shape.heads_at // 4 >> layout.LINE_BITS
        heads = self._u32[self._shape.heads_at // 4 + (line << layout.LINE_BITS) :]
        is_used = will_be_used or min(heads[: 1 << layout.LINE_BITS]) != EMPTY
        self._memory[self._shape.summary_at + line] = is_used

    def _find_existing(self, key: int) -> tuple[int, int]:
        link, at, _ = self._find(key)
        if at == EMPTY:
            raise Refusal(StatusCode.NOT_FOUND, "there is no such entry")
        return link, at

    def _next_link(self, at: int) -> int:
        return (at + self._shape.key_size + layout.NEXT) // 4

    def _packets(self, at: int) -> int:
        return (at + self._shape.packets_at) // 8

    def _build(self, pool: Pool, key: int, following: int, action: Action, timeout: int) -> int:
        shape = self._shape
        row = key | self._tail(action, following, pool is self._pool)
        if shape.ages:
            row |= timeout << 8 * shape.timeout_at | time.monotonic_ns() << 8 * shape.last_hit_at
        at = pool.take()
        self._memory[at : at + shape.entry_size] = row.to_bytes(shape.entry_size, "little")
        return at

    def _pack_tail(self, action: Action, following: int, is_hit: bool) -> int:
        """What follows the key in an entry, up to the end of the action's parameters."""
        number, shifts = self._actions[action.name]
        tail = following | number << 8 * layout.ACTION | is_hit << 8 * layout.HIT
        for value, shift in zip(action.parameters, shifts, strict=True):
            tail |= value << shift
        return tail << 8 * self._shape.key_size

    def _unpack_action(self, data: bytes) -> Action:
        bits = int.from_bytes(data, "little") << 8 * layout.ACTION
        chosen = self._shape.actions[bits >> 8 * layout.ACTION & 0xFFFF]
        places = zip(self._actions[chosen.name][1], chosen.widths, strict=True)
        return Action(chosen.name, tuple([bits >> at & (1 << width) - 1 for at, width in places]))

    def _release(self, at: int) -> None:
        if self._shape.ages:
            self._u64[(at + self._shape.timeout_at) // 8] = 0
        self._pool.release(at)

    def _linked(self) -> Offsets:
        levels = [self._heads[self._heads != EMPTY].astype(np.int64)]
        while len(levels[-1]):
            following = self._links[(levels[-1] + self._shape.key_size + layout.NEXT) // 4]
            levels.append(following[following != EMPTY].astype(np.int64))
        return np.concatenate(levels)

    def _row_numbers(self, offsets: Offsets) -> Offsets:
        return (offsets - self._shape.entries_at) // self._shape.entry_size

    def _snapshot(self, row_numbers: Offsets) -> Iterator[Entry]:
        copy, size = self._rows[row_numbers].tobytes(), self._shape.entry_size
        now = time.monotonic_ns()
        return (self._decode(copy[at : at + size], now) for at in range(0, len(copy), size))

    def _decode(self, data: bytes, now: int) -> Entry:
        shape = self._shape
        row = int.from_bytes(data, "little")
        match = Match(
            tuple([row >> shift & mask for _, shift, mask in self._fields]),
            row >> shape.length_shift & (1 << shape.key_bits - shape.length_shift) - 1,
        )
        action = self._action_in(data[shape.key_size + layout.ACTION : shape.packets_at])
        packets = row >> 8 * shape.packets_at & WORD_MASK if shape.counts else 0
        if not shape.ages:
            return Entry(match, action, 0, 0, packets)
        idle = 0 if data[shape.key_size + layout.SEEN] else now - (row >> 8 * shape.last_hit_at)
        return Entry(match, action, row >> 8 * shape.timeout_at & WORD_MASK, idle, packets)


def _action_of(initial: InitialEntry) -> Action:
    return Action(initial.action, initial.parameters)
