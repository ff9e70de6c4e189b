"""What a defence keeps for each switch, for as long as one session lasts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Generic, Protocol, TypeVar

from levee.defence import STARTING, Link, Post
from levee.p4runtime.session import LinkError, Session


class Outpost(Protocol):
    link: Link

    def stop(self) -> None: ...


T = TypeVar("T", bound=Outpost)
Job = Callable[[T], Awaitable[None]]


class Outposts(Generic[T]):
    def __init__(self, post: Post, make: Callable[[Link], T], *, table: str, stage: str) -> None:
        """A switch needs `table`, which belongs to what users know as `stage`."""
        self.problems = [STARTING]
        self._post, self._make, self._table, self._stage = post, make, table, stage
        self._held: dict[Session, T] = {}
        self._troubles: list[str] = []

    def __iter__(self) -> Iterator[T]:
        return iter(self._held.values())

    def __len__(self) -> int:
        return len(self._held)

    async def follow(self, start: Job[T]) -> None:
        """Stops those whose switch is out of reach, and starts those that are missing."""
        links = {link.session: link for link in self._post.links()}
        for session, outpost in list(self._held.items()):
            if links.get(session) != outpost.link:
                self._held.pop(session).stop()
        new = []
        for session, link in links.items():
            if self._table not in session.schema.tables:
                self._complain(link, f"its pipeline has no {self._stage}")
            elif session not in self._held:
                new.append(self._held.setdefault(session, self._make(link)))
        await asyncio.gather(*(self._attempt(start, outpost) for outpost in new))
        self.problems, self._troubles = list(dict.fromkeys(self._troubles)), []

    async def each(self, job: Job[T]) -> None:
        """One that fails is stopped, and the next `follow` begins it anew."""
        await asyncio.gather(*(self._attempt(job, outpost) for outpost in self))

    def stop(self) -> None:
        while self._held:
            self._held.popitem()[1].stop()

    async def _attempt(self, job: Job[T], outpost: T) -> None:
        try:
            await job(outpost)
        except LinkError as error:
            self._complain(outpost.link, str(error))
            self._held.pop(outpost.link.session).stop()

    def _complain(self, link: Link, why: str) -> None:
        self._troubles.append(f"switch {link.steward.site.name}: {why}")
