"""What a scenario supplies, and what it is given."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from levee_lab import plan, website
from levee_lab.network import Network
from levee_lab.protection import Table, Target
from levee_lab.results import Figure
from levee_lab.visitors import Schedule


@dataclass(frozen=True)
class Options:
    """The user's choices. None leaves a choice to Levee's or the scenario's default."""

    target: Target = Target.XDP
    strategy: str | None = None
    rate: int | None = None
    captures: bool = False

    def web_service(self) -> Table:
        service = {"name": "web", "address": plan.SERVER.ipv4, "ports": [website.PORT]}
        return service | ({"strategy": self.strategy} if self.strategy else {})


@dataclass(frozen=True)
class Stage:
    """One half of a run. Whatever is entered on `cleanup` ends with the half."""

    network: Network
    options: Options
    work_dir: Path
    cleanup: ExitStack


class Attack(Protocol):
    def start(self, seconds: float) -> None:
        """Returns at once, leaving the attack to run for `seconds` at most."""

    def finish(self) -> list[Figure]:
        """Ends the attack, and returns what it measured."""


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    schedule: Schedule
    attack_at: float  # seconds into the schedule
    prepare: Callable[[Stage], Attack]
