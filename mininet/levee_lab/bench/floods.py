"""Sends the lab's flood, and counts the answers where they reach the router."""

import resource
import time
from dataclasses import dataclass

from levee_lab import website
from levee_lab.answers import counting_answers
from levee_lab.bench.results import WrongOutcomeError
from levee_lab.flood import MAX_RATE, SynSource
from levee_lab.network import Network

# A service in auto mode lets a flood's first SYNs through, and the last may still be on their way.
_LEAST_ANSWERED = 0.98


@dataclass(frozen=True)
class Volley:
    """The kernel handles a frame in its sender's thread, so that time covers the whole path."""

    sent: int
    answered: int
    sender_seconds: float

    def check(self, who: str) -> "Volley":
        check_answers(who, self.sent, self.answered)
        return self


def check_answers(who: str, sent: int, answered: int) -> None:
    if answered < _LEAST_ANSWERED * sent:
        raise WrongOutcomeError(f"{who} answered only {answered} of {sent} SYNs")


def volley(
    source: SynSource,
    network: Network,
    seconds: float,
    port: int = website.PORT,
    rate: int = MAX_RATE,
) -> Volley:
    with counting_answers(network) as answered:
        before = _cpu_seconds_of_ended_children()
        with source.flooding(network.attacker, port=port, rate=rate, seconds=seconds) as flood:
            time.sleep(seconds)
            sent = flood.stop()
        spent = _cpu_seconds_of_ended_children() - before
        return Volley(sent.syns, answered(), spent)


def _cpu_seconds_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
