"""Opens spliced flows by playing both ends of each handshake through test runs."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Self

import numpy as np

from levee_lab import website
from levee_lab.bench import addresses, frames
from levee_lab.bench.frames import ACK, STAMPS, SYN, Clients, Numbers, Parsed, Segments
from levee_lab.bench.harness import Expected, Trial, fits
from levee_lab.bench.kernel import Verdict
from levee_lab.bench.results import WrongOutcomeError
from levee_lab.bench.sites import Site
from levee_lab.network import INSIDE, OUTSIDE

FLOWS = 100_000

_PAYLOAD = bytes(range(32))
# More unanswered SYNs than any alarm would stand.
_SYNS_TO_ENGAGE = 10_000


def engage(site: Site) -> None:
    """Raises the alarm of the web service, which then stays engaged for some seconds."""
    syns = frames.syns(addresses.senders(_SYNS_TO_ENGAGE), website.PORT)
    site.feeder(syns).run(_SYNS_TO_ENGAGE)


@dataclass(frozen=True)
class Splices:
    """For each client, the first number and timestamp of Levee and of the server."""

    clients: Clients
    cookies: Numbers
    cookie_stamps: Numbers
    server_seqs: Numbers
    server_stamps: Numbers

    @classmethod
    def open(cls, site: Site, clients: Clients) -> Self:
        syns = frames.syns(clients, website.PORT)
        engage(site)
        answers = Parsed(site.feeder(syns).outputs())
        numbers = np.random.default_rng(0).integers(1, 1 << 32, (2, len(clients)), np.uint32)
        splices = cls(clients, answers.seq, answers.stamps()[0], *numbers)

        before = site.service("web")["spliced"]
        site.feeder(splices._from_client(b"").frames()).run(len(clients))
        syn_acks = replace(
            splices._from_server(b""),
            flags=SYN | ACK,
            layout=frames.SYN_LAYOUTS["Linux"],
            seq=splices.server_seqs,
        )
        site.feeder(syn_acks.frames(), INSIDE).run(len(clients))
        if (opened := site.service("web")["spliced"] - before) < 0.99 * len(clients):
            raise WrongOutcomeError(f"only {opened} of {len(clients)} flows were spliced")
        return splices

    def share(self, index: int, parts: int) -> "Splices":
        """The flows that one of several cores would get."""
        rows = slice(index, None, parts)
        clients = Clients(*(getattr(self.clients, f.name)[rows] for f in fields(Clients)))
        return Splices(clients, *(getattr(self, f.name)[rows] for f in fields(Splices)[1:]))

    def trials(self, site: Site) -> list[Trial]:
        """The server's data, and then the client's, which acknowledges it."""
        down, up = self._from_server(_PAYLOAD), self._from_client(_PAYLOAD)
        down_as_seen = replace(down, seq=self.cookies + 1, stamp=self.cookie_stamps)
        up_as_seen = replace(up, ack=self.server_seqs + 1 + len(_PAYLOAD), echo=self.server_stamps)
        return [
            _checked(site, "Spliced segment, server to client", down, down_as_seen, INSIDE),
            _checked(site, "Spliced segment, client to server", up, up_as_seen, OUTSIDE),
        ]

    def sack_trial(self, site: Site) -> Trial:
        """All clients report one block, since the feeder can vary only a few words."""
        sent = replace(self._from_client(b""), sacked=(1000, 2000))
        edges = tuple(self.server_seqs - self.cookies + edge for edge in sent.sacked)
        seen = replace(sent, ack=self.server_seqs + 1, echo=self.server_stamps, sacked=edges)
        return _checked(site, "Spliced ACK with a SACK block", sent, seen, OUTSIDE)

    def _from_client(self, payload: bytes) -> Segments:
        clients = self.clients
        numbers = (clients.seqs + 1, self.cookies + 1 + len(payload))
        stamps = (clients.stamps, self.cookie_stamps)
        return Segments(clients, website.PORT, ACK, STAMPS, *numbers, *stamps, payload=payload)

    def _from_server(self, payload: bytes) -> Segments:
        clients = self.clients
        numbers = (self.server_seqs + 1, clients.seqs + 1)
        stamps = (self.server_stamps, clients.stamps)
        return Segments(
            clients, website.PORT, ACK, STAMPS, *numbers, *stamps, from_server=True, payload=payload
        )


@cache
def live_splices(site: Site) -> Splices:
    return Splices.open(site, addresses.senders(FLOWS, seed=7))


def _checked(site: Site, name: str, sent: Segments, wanted: Segments, interface: str) -> Trial:
    """A trial whose every frame has come out right once."""
    given = sent.frames()
    expected = Expected("spliced", Verdict.REDIRECT, _translation(Parsed(wanted.frames())))
    trial = site.trial(name, given, expected, interface)
    if not fits(expected, given, trial.feeder.outputs()):
        raise WrongOutcomeError(f"{name}: some segments were not translated")
    return trial


def _translation(wanted: Parsed) -> Callable[[Parsed, Parsed], bool]:
    row_of = {name: row for row, name in enumerate(_names(wanted))}
    right = _translated_fields(wanted)

    def is_right(sent: Parsed, got: Parsed) -> bool:
        rows = [row_of[name] for name in _names(sent)]
        return (
            _names(got) == _names(sent)
            and np.array_equal(_translated_fields(got), right[rows])
            and np.array_equal(got.payload, sent.payload)
            and got.checksums_hold()
        )

    return is_right


def _names(segments: Parsed) -> list[bytes]:
    return [row.tobytes() for row in np.hstack([segments.source, segments.destination])]


def _translated_fields(segments: Parsed) -> Numbers:
    return np.column_stack([segments.seq, segments.ack, segments.options])
