"""Decides which proven clients hold a whitelist entry. Pure: the caller writes the rows."""

from collections import Counter
from collections.abc import Collection, Iterator

from levee.p4runtime.pipeline import Key

IDLE_SECONDS = 600

_QUOTA = 256


class Whitelist:
    """A proof is a key of the table: service, client_high, client_low, server and ports."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.refused = 0
        self._quota = max(1, min(_QUOTA, capacity // 16))
        self._size = 0
        self._by_service: Counter[int] = Counter()
        self._by_source: dict[tuple[int, int], dict[Key, None]] = {}
        self._marked: dict[Key, float] = {}

    def __len__(self) -> int:
        return self._size

    def __contains__(self, proof: Key) -> bool:
        return proof in self._by_source.get(_source(proof), ())

    def __iter__(self) -> Iterator[Key]:
        return (proof for held in self._by_source.values() for proof in held)

    @property
    def is_full(self) -> bool:
        return self._size >= self.capacity

    def admit(self, proof: Key) -> Key | None:
        """Add a proof if there is room, and return the entry that made way for it, if any.

        A source at its quota pays with its own oldest entry. Nobody else's is ever evicted.
        """
        if proof in self:
            self._marked.pop(proof, None)
            return None
        held = self._by_source.get(_source(proof), {})
        evicted = next(iter(held)) if len(held) >= self._quota else None
        if evicted is not None:
            self.forget(evicted)
        if self.is_full:
            self.refused += 1
        else:
            self._by_source.setdefault(_source(proof), {})[proof] = None
            self._size += 1
            self._by_service[proof[0]] += 1
        return evicted

    def idle(self, proof: Key, now: float) -> None:
        """Second chance: one notice marks an entry, and the next removes it if it is still unused.

        A switch repeats its notice within seconds while an entry stays idle. After a hit it is
        silent for a whole idle period, and that is how a used entry shows.
        """
        if proof not in self:
            return
        marked = self._marked.get(proof)
        if marked is None or now - marked >= IDLE_SECONDS:
            self._marked[proof] = now
        else:
            self.forget(proof)

    def forget(self, proof: Key) -> None:
        if proof in self:
            held = self._by_source[_source(proof)]
            del held[proof]
            if not held:
                del self._by_source[_source(proof)]
            self._marked.pop(proof, None)
            self._size -= 1
            self._by_service[proof[0]] -= 1

    def keep_services(self, numbers: Collection[int]) -> list[Key]:
        """Drop and return the proofs of other services, whose numbers may be given out again."""
        others = (+self._by_service).keys() - numbers
        dropped = [proof for proof in self if proof[0] in others] if others else []
        for proof in dropped:
            self.forget(proof)
        return dropped


def _source(proof: Key) -> tuple[int, int]:
    """An IPv4 address, or the /64 that one IPv6 host can fill with addresses."""
    high, low = proof[1], proof[2]
    return (high, 0) if high else (0, low)
