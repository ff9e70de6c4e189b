"""What a defence supplies, and what the controller gives it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from levee import config
from levee.control_server import Tell
from levee.handover import Handover
from levee.p4runtime.session import Session
from levee.sanctions.arbiter import Arbiter
from levee.state_dir import StateDir
from levee.store.handle import Lists
from levee.switch.builtin import BuiltIn
from levee.switch.deployment import Site
from levee.switch.keys import Clock
from levee.switch.steward import Steward

STARTING = "is starting"
"""The one problem that a start under systemd waits for. It must end, in success or failure."""


@dataclass(frozen=True)
class Link:
    """A switch that can be written to now. A new `session` may mean a switch that lost all."""

    steward: Steward
    session: Session
    numbers: Mapping[str, int]
    """By service name."""


@dataclass(frozen=True)
class Post:
    config: Callable[[], config.Config]
    """The config in force, which a reload replaces."""
    state: StateDir
    clock: Clock
    lists: Lists
    arbiter: Arbiter
    stewards: Sequence[Steward]
    built_in: BuiltIn | None
    tier: Callable[[], Site | None]
    """The switch that the config names for offload."""
    status: Callable[[], Awaitable[dict[str, Any]]]
    """What `levee status` reports, read fresh from the switches."""
    reports: Callable[[], Mapping[str, "Report"]]
    """By defence."""
    handover: Handover = field(default_factory=Handover)

    def links(self) -> list[Link]:
        return [
            Link(steward, steward.session, steward.plan.numbers)
            for steward in self.stewards
            if steward.session and steward.trouble is None
        ]


@dataclass(frozen=True)
class Finding:
    """A defence's view of one service."""

    active: bool
    """It sees an attack or a crowd."""
    summary: str
    details: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON."""


@dataclass(frozen=True)
class Report:
    services: Mapping[str, Finding] = field(default_factory=dict)
    problems: Sequence[str] = ()
    """Each means that something is not protected as configured."""
    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


class Defence(Protocol):
    """Made from a `Post` when the config first asks for it, and anew when its settings change."""

    async def run(self) -> None:
        """Until it is cancelled. If it raises, a new one takes its place."""

    def report(self) -> Report: ...

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        """Answers a command that was sent under the defence's name."""


@runtime_checkable
class Adaptable(Protocol):
    """A defence that need not always be made anew."""

    async def adapt(self) -> bool:
        """Takes up the config in force, or returns False if it cannot."""
