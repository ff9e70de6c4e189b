"""The XDP switch's P4Runtime server, at a usual size and at ten times that.

20,000 prefixes are a common public block list. A round of work is a twentieth of the size: 1,000
updates are the controller's batch, and 1,000 proofs a busy second. Requests are built beforehand,
so the figures are those of the server and gRPC.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from finsy.proto import p4r

from levee.p4runtime import externs, pipeline
from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY, Pipeline, UpdateType
from levee.p4runtime.session import Endpoint, Session
from levee_lab.bench import addresses, frames
from levee_lab.bench.frames import ACK, STAMPS, Bytes, Parsed, Segments
from levee_lab.bench.results import Result, WrongOutcomeError
from levee_lab.bench.scale.growth import FLAT, compared
from levee_lab.bench.sites import EACH_STRATEGY, STRATEGY_PORTS, Site, Sites
from levee_lab.network import INSIDE, OUTSIDE

_SMALL, _LARGE = 20_000, 200_000
_ROUNDS_A_SIZE = 20
_SINGLE_CALLS = 100
_BURST = 1000  # Of digests. The switch drops those that a client is 4,096 behind with.
_PATIENCE_SECONDS = 10
_ONE_BY_ONE = p4r.DigestEntry.Config(max_list_size=1, ack_timeout_ns=10**9)
_TABLE = "blocked4"
_KINDS = {"Insert": INSERT, "Modify": MODIFY, "Delete": DELETE}


def run(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site = own.levee(EACH_STRATEGY, 0)
        compiled = pipeline.load("xdp", sites.settings.pipeline)
        # A controller would take the switch back, so the switch goes on by itself.
        endpoint = Endpoint(site.status()["switches"][0]["address"])
        site.kill()
        with site.network.switch.running_module("levee_xdp", site.state_dir, OUTSIDE, INSIDE):
            rounds = sites.settings.rounds(4)
            small, large = asyncio.run(_measure(site, endpoint, compiled, rounds))
    for work in large:
        costs = (statistics.median(each[work]) for each in (small, large))
        yield compared(work.capitalize(), "entries", _SMALL, costs, "µs each", FLAT)


async def _measure(
    site: Site, endpoint: Endpoint, compiled: Pipeline, rounds: int
) -> list[dict[str, list[float]]]:
    port = STRATEGY_PORTS["auth-cookie"]
    clients = addresses.senders((_SMALL + _LARGE) // _ROUNDS_A_SIZE, seed=11)
    answers = Parsed(site.feeder(frames.syns(clients, port)).outputs())
    numbers = (clients.seqs + 1, answers.seq + 1, clients.stamps, answers.stamps()[0])
    proofs = Segments(clients, port, ACK, STAMPS, *numbers).frames()

    async with Session.open(endpoint, compiled.schema) as session:
        small, large = (_Trial(session, compiled, size, rounds) for size in (_SMALL, _LARGE))
        await externs.enable_digests(session, ["proof_t"], _ONE_BY_ONE)
        await small.digests(site, proofs[: small.batch])
        await large.digests(site, proofs[small.batch :])
        for trial in (small, large):
            await trial.tables()
            await trial.cells()
    return [small.micros, large.micros]


class _Trial:
    def __init__(self, session: Session, compiled: Pipeline, size: int, rounds: int) -> None:
        self._session, self._compiled, self._size, self._rounds = session, compiled, size, rounds
        self.batch = size // _ROUNDS_A_SIZE
        self.micros: dict[str, list[float]] = defaultdict(list)

    async def digests(self, site: Site, proofs: Bytes) -> None:
        feeder, wanted = site.feeder(proofs), self._session.schema.digests["proof_t"]
        heard: set[bytes] = set()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                with self._timed("a digest", len(proofs)):
                    for sent in range(_BURST, len(proofs) + 1, _BURST):
                        feeder.run(_BURST)
                        while len(heard) < sent:
                            digest = (await self._session.receive()).digest
                            if digest.digest_id == wanted:
                                heard.update(each.SerializeToString() for each in digest.data)
        except TimeoutError:
            raise WrongOutcomeError(f"{len(heard)} of {len(proofs)} digests came") from None

    async def tables(self) -> None:
        session = self._session
        # An odd multiplier scatters the addresses, and repeats none.
        keys = ((n * 0x9E3779B1 % 2**32, 32) for n in range(self._size + _SINGLE_CALLS))
        updates = [session.schema.update(INSERT, _TABLE, key, ("listed", ())) for key in keys]
        held, singles = updates[: self._size], updates[self._size :]
        await self._write_all("Insert", held)
        await self._write_all("Modify", held)
        for name, kind in _KINDS.items():
            for request in _requests(kind, singles, 1):
                await self._write(f"{name.lower()} one entry", request)
        for update in held[:_SINGLE_CALLS]:
            await self._read("read one entry", 1, update.entity)

        whole = session.whole(_TABLE)
        await self._read("read every entry", self._size, whole)
        hits = p4r.DirectCounterEntry(table_entry=whole.table_entry)
        await self._read(
            "read every direct counter", self._size, p4r.Entity(direct_counter_entry=hits)
        )
        with self._timed("set the pipeline, and keep the entries", 1):
            await session.install(self._compiled)
        for _ in range(self._rounds):
            with self._timed("get the pipeline's P4Info", 1):
                installed = await session.installed()
            if installed is None or installed.p4info != self._compiled.config.p4info:
                raise WrongOutcomeError("the switch gave another P4Info than it was given")
        await self._write_all("Delete", held)
        for _ in range(self._rounds):
            await self._read("read the emptied table", 0, whole)

    async def cells(self) -> None:
        """Arrays have fixed sizes, so here it is the requests that grow."""
        counter = self._session.schema.counters["tallies"]
        meter = max(self._compiled.config.p4info.meters, key=lambda each: each.size)
        rate = p4r.MeterConfig(cir=100, cburst=10, pir=100, pburst=10)
        counters, meters = [], []
        for n in range(self.batch):
            tally = p4r.CounterEntry(counter_id=counter.preamble.id, index=p4r.Index(index=n))
            index = p4r.Index(index=n % meter.size)
            limit = p4r.MeterEntry(meter_id=meter.preamble.id, index=index, config=rate)
            counters.append(p4r.Entity(counter_entry=tally))
            meters.append(p4r.Entity(meter_entry=limit))
        [limits] = _requests(MODIFY, [p4r.Update(entity=each) for each in meters], self.batch)
        whole = p4r.Entity(counter_entry=p4r.CounterEntry(counter_id=counter.preamble.id))
        for _ in range(self._rounds):
            await self._write("set meters", limits)
            if await self._read("read meters by index", self.batch, *meters) != meters:
                raise WrongOutcomeError("the meters do not hold what was written")
            await self._read("read counters by index", self.batch, *counters)
            await self._read(f"read a counter's {counter.size:,} cells", counter.size, whole)

    async def _write_all(self, name: str, updates: Sequence[p4r.Update]) -> None:
        for request in _requests(_KINDS[name], updates, self.batch):
            await self._write(f"{name.lower()} in batches", request)

    async def _write(self, work: str, request: p4r.WriteRequest) -> None:
        with self._timed(work, len(request.updates)):
            refused = await self._session.attempt(request)
        if refused:
            raise WrongOutcomeError(f"{work}: {min(refused.values())}")

    async def _read(self, work: str, count: int, *wanted: p4r.Entity) -> list[p4r.Entity]:
        with self._timed(work, count or 1):
            replies = [reply async for reply in self._session.read(*wanted)]
        found = [entity for reply in replies for entity in reply]
        if len(found) != count:
            raise WrongOutcomeError(f"{work}: got {len(found)}, not {count}")
        return found

    @contextmanager
    def _timed(self, work: str, count: int) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.micros[work].append(1e6 * (time.monotonic() - began) / count)


def _requests(
    kind: UpdateType, updates: Sequence[p4r.Update], size: int
) -> Iterator[p4r.WriteRequest]:
    for first in range(0, len(updates), size):
        request = p4r.WriteRequest(updates=updates[first : first + size])
        for update in request.updates:
            update.type = kind
        yield request
