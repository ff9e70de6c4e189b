"""One switch's side of admission: its samples in, its rows and meters out. See admission.p4."""

from collections import defaultdict
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address

from finsy.proto import p4r

from levee.crowds.meters import Meters
from levee.crowds.samples import (
    SAMPLE_GAP_MS,
    SEATS,
    Arrival,
    Bucket,
    Observation,
    Response,
    Seat,
    Seating,
)
from levee.defence import Link
from levee.p4runtime import externs, tables
from levee.p4runtime.pipeline import Action, Rows

TABLE = "admissions"
LEASE_MS = 5000
"""How long a limit outlasts its controller."""

_BATCHING = p4r.DigestEntry.Config(max_timeout_ns=50_000_000, max_list_size=256)
_BUSY_SERVICES = 4  # Past so many, they share the samples of that many.
_FINE_SECOND = 1000 << 16


class Policing:
    """Lasts as long as one session."""

    def __init__(self, link: Link, numbers: Mapping[str, int]) -> None:
        self.link = link
        self._session, self._numbers = link.session, numbers
        digests = self._session.schema.digests
        self._listeners = {
            digests["arrival_t"]: self._hear_arrivals,
            digests["response_t"]: self._hear_responses,
        }
        meters = link.steward.site.pipeline.config.p4info.meters
        self._meter = next(m.preamble.id for m in meters if m.preamble.alias == "admission_rates")
        self._seen: defaultdict[int, Observation] = defaultdict(Observation)
        self._busy = 0
        self._held: tables.Tables = {}
        self._meters = Meters()

    async def start(self) -> None:
        self._held = await tables.read(self._session, [TABLE])
        self.link.steward.digest_listeners.update(self._listeners)
        await externs.enable_digests(self._session, ("arrival_t", "response_t"), _BATCHING)

    def stop(self) -> None:
        self.link.steward.digest_listeners.update(dict.fromkeys(self._listeners, lambda _: None))

    def take(self) -> dict[str, Observation]:
        """What was reported since the last call."""
        seen, self._seen = self._seen, defaultdict(Observation)
        # In powers of two, so that the rows seldom change.
        self._busy = 1 << (len(seen) - 1).bit_length()
        return {name: seen[number] for name, number in self._numbers.items() if number in seen}

    async def enforce(self, seatings: Mapping[str, Seating], clock_ms: int) -> None:
        gap = SAMPLE_GAP_MS * max(1, self._busy // _BUSY_SERVICES)
        until = clock_ms - clock_ms % 1000 + LEASE_MS
        rows: Rows = {}
        buckets = {}
        for name, number in self._numbers.items():
            for server, seat in ({None: Seat(0, None)} | seatings.get(name, {})).items():
                key = (number, 0, 0) if server is None else (number, server, 32)
                rows[key] = _row(seat, gap, until)
                if seat.bucket:
                    buckets[number * SEATS + seat.number] = seat.bucket
        writes = self._meters.writes(buckets, clock_ms / 1000)
        await self._session.write(self._set_meter(*write) for write in writes.items())
        await tables.converge(self._session, self._held, {TABLE: rows})
        self._held = {TABLE: rows}

    def _set_meter(self, index: int, bucket: Bucket) -> p4r.Update:
        return externs.set_meter(self._meter, index, max(1, round(bucket.rate)), bucket.burst)

    def _hear_arrivals(self, digest: p4r.DigestList) -> None:
        for service, server, _, stands_for, refused, is_ipv6, high, low in externs.samples(digest):
            address = IPv6Address(high << 64 | low) if is_ipv6 else IPv4Address(low)
            arrival = Arrival(server, str(address), stands_for, bool(refused))
            self._seen[service].arrivals.append(arrival)

    def _hear_responses(self, digest: p4r.DigestList) -> None:
        for service, server, _, size, span, age, whole, answered in externs.samples(digest):
            response = Response(server, size, span / 1000, age / 1000, bool(whole), answered)
            self._seen[service].responses.append(response)


def _row(seat: Seat, gap: int, until: int) -> Action:
    if seat.bucket is None:
        return "police", (gap, 0, 0, 0, 0)
    interval = max(1, round(_FINE_SECOND / seat.bucket.rate))
    return "police", (gap, until, seat.number, interval, interval * seat.bucket.burst // 2)
