"""Swaps one switch's banks, and reads the one that stands still. The layout is in tally.p4."""

from collections.abc import Collection, Mapping
from itertools import product

from finsy.proto import p4r

from levee.config import MAX_SERVICES
from levee.defence import Link
from levee.floods.channels import CHANNELS, REFLECTORS
from levee.floods.features import Observation, Source, Talker
from levee.p4runtime import externs, tables

_WORTH_READING = 16  # Suspect packets, since a bank was last read.
_READ_AT_ONCE = 4000
_BATCHING = p4r.DigestEntry.Config(
    max_timeout_ns=20_000_000, max_list_size=128, ack_timeout_ns=1_000_000_000
)

Cell = tuple[str, str]
Counts = dict[int, tuple[int, int]]
"""Packets and bytes, by the counter's index."""
Wishes = Mapping[str, tuple[int, bool]]
"""For each service: the least count that is reported, and whether answers are trusted."""

_SUSPECTS = "suspect", "first"
_PARTS_OF_SUSPECTS = frozenset(product(CHANNELS, ("first", "again", "restrained")))
# First answers excuse suspects, and those of earlier windows must not.
_EXCUSES = frozenset(product(("tcp_answer", "udp_answer"), ["first"]))
_ALWAYS_READ = _EXCUSES | {("tcp", "spared"), ("tcp_answer", "spared")}


class Tallies:
    """Lasts as long as one session."""

    def __init__(self, link: Link, services: Collection[str]) -> None:
        self.link = link
        self._session = session = link.session
        self._numbers = {name: link.numbers[name] for name in services if name in link.numbers}
        self._names = {number: name for name, number in self._numbers.items()}
        self._counter = session.schema.counters["tallies"]
        self._row = self._counter.size // (2 * (MAX_SERVICES + 1))
        channels, standings = session.schema.enums["Channel"], session.schema.enums["Standing"]
        self._channels = {number: name for name, number in channels.items()}
        self._cells = {
            (channel, standing): channels[channel] * len(standings) + standings[standing]
            for channel, standing in product(channels, standings)
        }
        self._digest = session.schema.digests["talker_t"]
        self._counts: Counts = {}
        self._read_in: dict[tuple[str, int], int] = {}
        self._in_use = {name: set(_ALWAYS_READ) for name in self._numbers}
        self._talkers: dict[str, list[Talker]] = {name: [] for name in self._numbers}
        self._held: tables.Tables = {}

    async def start(self, window: int, wishes: Wishes) -> None:
        """Opens the first window. What the counters hold by now belongs to none."""
        session, channels = self._session, self._session.schema.enums["Channel"]
        desired: tables.Tables = {
            "reflectors": {(port,): ("reflected", (channels[n],)) for n, port in REFLECTORS.items()}
        }
        self._held = await tables.read(session, ("reflectors", "tally_windows"))
        await tables.converge(session, self._held, desired)
        self.link.steward.digest_listeners[self._digest] = self._hear
        await externs.enable_digests(session, ["talker_t"], _BATCHING)
        await self.swap(window, wishes)
        indices = [self._index(*each) for each in product(self._numbers, (0, 1), self._cells)]
        for first in range(0, len(indices), _READ_AT_ONCE):
            self._counts |= await self._read(indices[first : first + _READ_AT_ONCE])

    def stop(self) -> None:
        self.link.steward.digest_listeners[self._digest] = lambda _: None

    async def swap(self, window: int, wishes: Wishes) -> None:
        rows: tables.Tables = {
            "tally_windows": {
                (number,): ("set_window", (window, *wishes[name]))
                for name, number in self._numbers.items()
            }
        }
        await tables.converge(self._session, self._held, rows)
        self._held = rows

    async def add_to(self, observations: Mapping[str, Observation], window: int) -> None:
        """Adds what the switch saw in `window`, which must be the last that was closed."""
        bank = window & 1
        gates = {name: self._index(name, bank, _SUSPECTS) for name in self._numbers}
        counts = await self._read(gates.values())
        suspects = {name: counts[gate][0] - self._counts[gate][0] for name, gate in gates.items()}
        # With hundreds of services, all counters would take longer than a window. So services take
        # turns to be read whole. Between turns, the cells in use will do if they hold all suspects.
        turn = {name for at, name in enumerate(gates) if at == window // 2 % len(gates)}
        due = [name for name in gates if name in turn or not 0 <= suspects[name] < _WORTH_READING]
        counts |= await self._read([self._index(n, bank, c) for n in due for c in self._in_use[n]])
        whole = {n for n in due if n in turn or self._found(n, bank, counts) != suspects[n]}
        counts |= await self._read([self._index(n, bank, c) for n in whole for c in self._cells])
        for name in due:
            moved = self._add_counts(observations[name], name, counts, is_whole=name in whole)
            self._in_use[name] = moved | (_ALWAYS_READ if name in turn else self._in_use[name])
        for name, number in self._numbers.items():
            observations[name].talkers += self._talkers[name]
            observations[name].bypassed |= self.link.steward.activity[number].bypassed
            self._talkers[name] = []

    def _found(self, name: str, bank: int, counts: Counts) -> int:
        """The new suspects in the cells that were in use."""
        indices = (self._index(name, bank, c) for c in self._in_use[name] & _PARTS_OF_SUSPECTS)
        return sum(counts[index][0] - self._counts[index][0] for index in indices)

    def _add_counts(
        self, seen: Observation, name: str, counts: Counts, *, is_whole: bool
    ) -> set[Cell]:
        """Returns the cells that have moved."""
        bank, moved = seen.window & 1, set()
        windows = (seen.window - self._read_in.get((name, bank), seen.window - 2)) // 2
        self._read_in[name, bank] = seen.window
        for cell in self._cells if is_whole else self._in_use[name] | {_SUSPECTS}:
            index = self._index(name, bank, cell)
            (packets, size), (old_packets, old_size) = counts[index], self._counts[index]
            self._counts[index] = packets, size
            if (new := packets - old_packets) > 0:
                moved.add(cell)
                seen.packets[cell] += new // windows if cell in _EXCUSES else new
                seen.bytes[cell] += size - old_size
        return moved - {_SUSPECTS}

    def _index(self, service: str, bank: int, cell: Cell) -> int:
        return (2 * self._numbers[service] + bank) * self._row + self._cells[cell]

    async def _read(self, indices: Collection[int]) -> Counts:
        wanted = [p4r.Entity() for _ in indices]
        for entity, index in zip(wanted, indices, strict=True):
            entity.counter_entry.counter_id = self._counter.preamble.id
            entity.counter_entry.index.index = index
        entries = [e.counter_entry for e in await self._session.read_all(*wanted)] if wanted else []
        return {e.index.index: (e.data.packet_count, e.data.byte_count) for e in entries}

    def _hear(self, digest: p4r.DigestList) -> None:
        for service, channel, is_ipv6, source, *counts in externs.samples(digest):
            if name := self._names.get(service):
                talker = Talker(self._channels[channel], Source(is_ipv6, source), *counts)
                self._talkers[name].append(talker)
