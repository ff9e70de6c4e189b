"""What every kind of tier does."""

from collections.abc import Mapping
from typing import Protocol

from levee.addresses.prefixes import Prefix
from levee.intents import Ban

Rule = Ban | Prefix
"""An automatic ban, or an entry of the block list."""


class Tier(Protocol):
    """Holds only copies: the switch behind it keeps every rule, so nothing can slip through."""

    @property
    def name(self) -> str: ...

    async def run(self) -> None:
        """Keeps the link to it, until cancelled."""

    def takes(self, rule: Rule) -> bool:
        """Whether it can drop this rule's packets, and no others."""

    async def hold(self, rules: Mapping[Rule, float]) -> set[Rule]:
        """Holds just these, each for so many seconds. Returns those that it had room for."""

    async def hits(self) -> Mapping[Rule, int]:
        """The packets that each held rule has dropped since it was put there."""
