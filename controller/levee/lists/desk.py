"""The controller's side of the commands that edit and show the lists."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from levee import config
from levee.control_server import Tell
from levee.errors import LeveeError
from levee.feeds import draft
from levee.feeds.aside import own_networks
from levee.feeds.replacing import Replacer
from levee.lists import hits
from levee.logins import Logins
from levee.sanctions.arbiter import Arbiter
from levee.state_dir import StateDir
from levee.store import ledger, sources
from levee.store.handle import Lists
from levee.store.ledger import IMPORT, OPERATOR, Edit, Grounds
from levee.store.sources import Source
from levee.switch.everywhere import on_every_switch
from levee.switch.steward import Steward

EDITS = ("add", "remove", "pardon", "import", "forget")
COMMANDS = (*EDITS, "unsaved", "hits", "bounds")

_SWEEP_SECONDS = 0.25

log = logging.getLogger(__name__)


class ListDesk:
    def __init__(
        self,
        settings: Callable[[], config.Config],
        lists: Lists,
        arbiter: Arbiter,
        stewards: Sequence[Steward],
    ) -> None:
        self._settings = settings
        self._lists = lists
        self._arbiter = arbiter
        self._stewards = stewards
        self._replacer = Replacer(lists, stewards)
        self._adopted_from: set[Steward] = set()
        self.logins = Logins(settings, lists, arbiter, self._offer)

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        packed = [bytes.fromhex(each) for each in request.get("prefixes", ())]
        match request["command"]:
            case "add":
                now, lasts = time.time(), request["seconds"]
                grounds = Grounds(request["reason"], OPERATOR, now, lasts and now + lasts)
                if request["verdict"] == "blocked" and not request.get("force"):
                    await self.logins.refuse_to_cut(packed)
                await self._lists.add(edit := ledger.by_list(request["verdict"], packed), grounds)
                if request["verdict"] == "allowed":
                    await self._arbiter.review(packed)
                    return await self._enforce(edit)
                await self._enforce(edit | await self.logins.give_up(packed))
                return await self.logins.within(packed)
            case "remove":
                edit = ledger.by_list(request["verdict"], packed)
                removed = await self._lists.remove(edit)
                await self.logins.spare()
                await self._enforce(edit)
                return removed
            case "pardon":
                return await self._arbiter.pardon(packed)
            case "unsaved":
                records = self._arbiter.book.unsaved(set(packed))
                return [(each.prefix.hex(), *each[1:]) for each in records]
            case "hits":
                return await hits.report(self._stewards, self._arbiter, request["wanted"], tell)
            case "bounds":
                own = own_networks(each.address for each in self._settings().service)
                return {"capacity": self._lists.capacity, "own": own}
            case "import":
                return await self._import(request, tell)
            case "forget":
                async with self._lists.replacing:
                    return await self._replace(Source(request["source"], ""), None, tell)

    async def run(self) -> None:
        """Clears up after a killed controller, then takes lapsed entries off the switches."""
        async with self._lists.replacing:
            draft.clear(self._state)
            with suppress(LeveeError):
                await self._replacer.take_back()
        while True:
            with suppress(LeveeError):  # Already logged. A switch that missed this reconciles.
                while lapsed := await self._lists.sweep():
                    await self._offer(lapsed)
            await asyncio.sleep(_SWEEP_SECONDS)

    async def adopted(self, steward: Steward, edit: Edit) -> None:
        if edit:
            count = sum(map(len, edit.values()))
            log.warning("the new ledger took %d list entries from %s", count, steward.site.name)
            await self._offer(edit)
        self._adopted_from.add(steward)
        if self._adopted_from == set(self._stewards):
            self._adopted_from.clear()
            await self._lists.finish_adopting()

    @property
    def _state(self) -> StateDir:
        return StateDir(self._settings().state_dir)

    async def _import(self, request: dict[str, Any], tell: Tell) -> dict[str, Any]:
        """One that has begun is finished, even if its command is interrupted."""
        with draft.place(self._state) as path:
            try:
                (self._state.path / Path(request["draft"]).name).rename(path)
            except OSError as error:
                raise LeveeError(f"the list was lost ({error.strerror}); import it again") from None
            async with self._lists.replacing:
                known = await self._lists.query(sources.every)
                name = _import_name(request["name"], request["origin"], known)
                if request["cut_off"] and name in known:
                    raise LeveeError(
                        f"the list seems cut off: {request['cut_off']}; {name} stays as it was"
                    )
                source = Source(name, request["origin"], details=request["details"])
                try:
                    return await self._replace(source, path, tell)
                finally:
                    await self._arbiter.review()

    async def _replace(self, source: Source, path: Path | None, tell: Tell) -> dict[str, Any]:
        async def progress(done: float) -> None:
            with suppress(ConnectionError):
                await tell(f"{done:.3f}")

        outcome = await self._replacer.replace(source, path, progress)
        for steward in self._stewards:
            if not steward.built_in:  # Entries that stayed may have new grounds to carry.
                steward.check_lists()
        return {"source": source.name, **asdict(outcome)}

    async def _enforce(self, edit: Edit) -> None:
        await on_every_switch(self._stewards, "the change is saved", lambda each: each.push(edit))

    async def _offer(self, edit: Edit) -> None:
        await asyncio.gather(*(each.push(edit) for each in self._stewards), return_exceptions=True)


def _import_name(given: str | None, origin: str, known: Mapping[str, Source]) -> str:
    """A file replaces only its own last import, not that of a namesake in another folder."""
    if given:
        return IMPORT + given.removeprefix(IMPORT)
    for name, source in known.items():
        if origin and source.origin == origin and name.startswith(IMPORT):
            return name
    return sources.unused_name(IMPORT + (Path(origin).name or "stdin"), known)
