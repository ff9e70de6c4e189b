"""What a defence asks for. `levee.sanctions.arbiter` decides, records and enforces it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from levee.addresses.prefixes import Prefix

Kind = Literal["tcp", "udp", "icmp", "fragment", "other"]
"""Traffic that no handshake has proven. The P4 enum of the same name has these members."""


@dataclass(frozen=True)
class Ban:
    """All that one IPv4 address or IPv6 /64 sends to a service."""

    service: str
    source: Prefix


@dataclass(frozen=True)
class Limit:
    """One kind of unproven traffic to a service's addresses, from one source or from all.

    Without a source, `port` picks the UDP that one reflector's port sends, and 0 all the rest.
    """

    service: str
    kind: Kind
    source: Prefix | None = None
    port: int = 0


Subject = Ban | Limit


@dataclass(frozen=True)
class Impose:
    """Imposing a subject again renews it."""

    subject: Subject
    seconds: float
    reason: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON, which `levee why` shows."""
    rate: int = 0
    """The packets a second that a limit lets through."""


@dataclass(frozen=True)
class Lift:
    subject: Subject
    reason: str


Intent = Impose | Lift
