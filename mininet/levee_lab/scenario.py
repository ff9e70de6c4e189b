"""What a scenario supplies, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from levee_lab import plan, website
from levee_lab.host import Process
from levee_lab.network import Network
from levee_lab.protection import Levee, Table, Target
from levee_lab.results import Figure, Span
from levee_lab.visitors import Request, Schedule, visiting


@dataclass(frozen=True)
class Options:
    """The user's choices. None leaves a choice to Levee's or the scenario's default."""

    target: Target = Target.XDP
    strategy: str | None = None
    rate: int | None = None
    captures: bool = False
    variant: str | None = None
    replay: Path | None = None

    def web_service(self) -> Table:
        service = {"name": "web", "address": plan.SERVER.ipv4, "ports": [website.PORT]}
        return service | ({"strategy": self.strategy} if self.strategy else {})


@dataclass
class Stage:
    """One half of a run. Whatever is entered on `cleanup` ends with the half."""

    network: Network
    options: Options
    work_dir: Path
    cleanup: ExitStack
    levee: Levee | None = None  # once it runs, in the protected half
    agent: Process | None = None  # the same, if the service has one
    requests: Sequence[Request] = ()  # the honest ones, once all have ended


class Attack(Protocol):
    def start(self, seconds: float) -> None:
        """Returns at once, leaving the attack to run for `seconds` at most."""

    def finish(self) -> list[Figure]:
        """Ends the attack, and returns what it measured. Both halves give the same keys."""


class Audience(Protocol):
    """Honest clients on their schedule. `started` is in seconds since the epoch."""

    started: float

    def requests(self) -> list[Request]:
        """Waits until the last request has been served or has failed."""


@dataclass(frozen=True)
class Setup:
    """Levee's config: its services, of which the first is reported on, and any other tables."""

    services: Sequence[Table]
    tables: Table = field(default_factory=dict)


def _web_site(stage: Stage) -> AbstractContextManager[object]:
    return website.serving(stage.network.server, stage.work_dir)


def _web_setup(stage: Stage) -> Setup:
    return Setup([stage.options.web_service()])


def _visitors(stage: Stage, schedule: Schedule) -> AbstractContextManager[Audience]:
    return visiting(stage.network.client, schedule)


@dataclass(frozen=True)
class Scenario:
    """Each half calls `site`, `setup` (if protected), `prepare` and `audience`, in that order."""

    name: str
    summary: str
    schedule: Schedule
    attack_at: float  # seconds into the schedule
    prepare: Callable[[Stage], Attack]
    site: Callable[[Stage], AbstractContextManager[object]] = _web_site
    setup: Callable[[Stage], Setup] = _web_setup
    audience: Callable[[Stage, Schedule], AbstractContextManager[Audience]] = _visitors
    variants: Mapping[str, str] = field(default_factory=dict)  # summaries; the first is the default
    replays: bool = False  # it can follow an access log
    tapped: bool = False  # as for `Network`
    counted_from: float = 0  # seconds into the schedule; earlier requests are only plotted
    latency_of_served: bool = False  # else a failure counts as the timeout
    attack_until: float | None = None  # if it ends before the schedule does
    spans: Sequence[Span] | None = None  # its attacks' times, if it has not just one
    tailor: "Callable[[Options], Scenario] | None" = None  # if the options change the schedule
