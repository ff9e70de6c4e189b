"""What an agent and the controller say to each other, as one line of JSON each.

The controller opens with a `Welcome`. Then the agent sends an `Update` at least every second, and
the controller returns an `Answer` to each.
"""

import asyncio
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from levee.agent.costs import ANYONE, Client, client_of
from levee.agent.settings import Thresholds
from levee.config_types import Address, Name
from levee.intents import Ban, Limit, Subject

LONGEST_LINE = 4 << 20
MOST_REPORTS = 200
PATIENCE_SECONDS = 10
RETRY_SECONDS = 0.5

Amount = Annotated[float, Field(ge=0, le=1e18)]
Line = Annotated[Name, Field(max_length=1000)]
Key = Annotated[str, Field(pattern=r"^[a-z_]{1,40}$")]
Amounts = Annotated[dict[Key, Amount], Field(max_length=40)]
Traffic = Literal["connections", "tcp", "udp", "icmp", "fragment", "other"]
"""Whose cost it is: a proven client's connections, or one kind of unproven packet."""


class Policy(Thresholds):
    """One service, as its agents must know it. Times are in seconds."""

    address: list[Address]
    ports: Annotated[list[int], AfterValidator(sorted)]
    window: float
    block: float
    longest_block: float


class Welcome(BaseModel):
    services: dict[str, Policy] = {}
    refusal: Line | None = None


class Request(BaseModel):
    """Asks to ban a client, or to limit unproven traffic."""

    seconds: Annotated[Amount, Field(gt=0)]
    reason: Line
    typical: Amounts
    only_close: bool = False
    """It asks for no ban, but for leave to close the client's stalled connections."""


class CostReport(BaseModel):
    """What one source cost in one window."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    age: Annotated[Amount, Field(le=1e9)] = 0
    """Seconds since it was made. The two clocks need not agree."""
    service: Line
    traffic: Traffic
    source: Address | None
    window: Amount
    cost: Amounts
    request: Request | None = None

    @property
    def only_closes(self) -> bool:
        return bool(self.request and self.request.only_close)

    @property
    def client(self) -> Client:
        return client_of(self.source.network_address.packed) if self.source else ANYONE

    @property
    def subject(self) -> Subject | None:
        if self.traffic != "connections":
            return Limit(self.service, self.traffic, self.source)
        return Ban(self.service, self.source) if self.source else None


class Health(BaseModel):
    """How the agent sees one service now."""

    layers: Annotated[dict[Key, Line | None], Field(max_length=8)]
    """How each is measured, if it is."""
    usage: Amounts
    pressure: Annotated[list[Key], Field(max_length=8)]
    clients: Annotated[int, Field(ge=0)]
    warnings: Annotated[list[Line], Field(max_length=16)]


class Update(BaseModel):
    health: dict[str, Health]
    reports: Annotated[list[CostReport], Field(max_length=MOST_REPORTS)]


class Answer(BaseModel):
    refusals: dict[str, Line]
    """Why a request is not enforced, by its report's id. All others are."""


M = TypeVar("M", bound=BaseModel)


async def send(writer: asyncio.StreamWriter, message: BaseModel) -> None:
    writer.write(message.model_dump_json().encode() + b"\n")
    async with asyncio.timeout(PATIENCE_SECONDS):
        await writer.drain()


async def receive(reader: asyncio.StreamReader, kind: type[M]) -> M:
    """Raises OSError if the link fails, and ValueError if the other end talks nonsense."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        line = await reader.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError("the other end closed the link")
    return kind.model_validate_json(line)
