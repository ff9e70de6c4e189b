"""One source's entries are replaced as a whole, by their difference."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from levee.addresses import packing, prefix_text
from levee.errors import LeveeError
from levee.feeds import difference, draft, reading
from levee.feeds.harvest import Rules
from levee.feeds.replacing import Replacer
from levee.store import sources
from levee.store.handle import Lists
from levee.store.ledger import LISTS, OPERATOR, Grounds, Ledger, LedgerError
from levee.store.sources import Source

ROOM = dict.fromkeys(LISTS, 8)


def hosts(numbers):
    return {f"192.0.2.{number}" for number in numbers}


class Switch:
    """A steward whose table is a set, of which it remembers every state."""

    def __init__(self, lists, folder):
        self.lists, self.folder = lists, folder
        self.states = [set()]
        self.settled = asyncio.Event()
        self.settled.set()
        self.replacer = Replacer(lists, [self])

    async def push(self, edit):
        for name, packed in edit.items():
            live = await self.lists.live(name, packed)
            held = self.states[-1] - set(map(packing.show, packed)) | set(map(packing.show, live))
            assert len(held) <= ROOM[name]
            self.states.append(held)

    def check_lists(self):
        pass

    async def load(self, name, typed, expires=None):
        path = self.folder / "draft.db"
        path.unlink(missing_ok=True)
        draft.write(path, reading.read("\n".join(typed).encode(), Rules(ROOM, expires=expires)))
        del self.states[:-1]
        return await self.replacer.replace(Source(name, ""), path)

    async def saved(self):
        return set(map(packing.show, await self.lists.page("blocked4", b"")))


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr(difference, "PAGE", 2)

    @asynccontextmanager
    async def opening():
        lists = Lists(tmp_path / "ledger.db", ROOM)
        await lists.open()
        yield Switch(lists, tmp_path)
        await lists.close()

    return opening


def test_a_prefix_stays_while_any_source_lists_it(opened):
    async def scenario():
        async with opened() as switch:
            await switch.load("feed:a", hosts([1, 2, 3]))
            assert (await switch.load("import:b", hosts([2, 3, 4]))).written == 1
            edit = {"blocked4": prefix_text.read("192.0.2.3")}
            await switch.lists.add(edit, Grounds("", OPERATOR, 0))
            assert switch.lists.totals["blocked4"] == 4
            assert await switch.lists.remove(edit) == 1
            assert await switch.saved() == hosts([1, 2, 3, 4]), "the feed still lists it"

            outcome = await switch.load("feed:a", hosts([1, 5]))
            assert (outcome.added, outcome.removed, outcome.written) == (1, 2, 2)
            assert switch.states[-1] == hosts([1, 2, 4, 5])
            assert (await switch.load("feed:a", hosts([1, 5]))).written == 0
            await switch.replacer.replace(Source("import:b", ""), None)
            assert switch.states[-1] == await switch.saved() == hosts([1, 5])
            assert switch.lists.totals["blocked4"] == 2

    asyncio.run(scenario())


def test_a_replacement_leaves_no_gap_even_in_a_table_too_small_for_both(opened):
    async def scenario():
        async with opened() as switch:
            await switch.load("feed:a", hosts(range(0, 12, 2)))
            await switch.load("feed:a", {f"{host}/31" for host in hosts(range(0, 12, 2))})
            for held in switch.states:
                assert {each.removesuffix("/31") for each in held} == hosts(range(0, 12, 2))
            assert len(switch.states[-1]) == 6

    asyncio.run(scenario())


def test_past_the_capacity_nothing_changes(opened):
    async def scenario():
        async with opened() as switch:
            await switch.load("feed:a", hosts(range(6)))
            with pytest.raises(LeveeError, match="holds 8 prefixes and this would make 9"):
                await switch.load("feed:b", hosts(range(4, 9)))
            assert switch.states == [await switch.saved()] == [hosts(range(6))]
            assert list(await switch.lists.query(sources.every)) == ["feed:a"]

    asyncio.run(scenario())


@pytest.mark.parametrize("failure", [LedgerError, asyncio.CancelledError])
def test_a_replacement_that_breaks_off_is_taken_back(opened, monkeypatch, failure):
    gain = difference.Difference.gain

    async def failing(self, page):
        if page.after:
            raise failure
        return await gain(self, page)

    async def scenario():
        async with opened() as switch:
            await switch.load("import:a", hosts([1, 9]))
            monkeypatch.setattr(difference.Difference, "gain", failing)
            with pytest.raises(failure):
                await switch.load("import:a", hosts([1, 2, 3, 4]))
            if failure is asyncio.CancelledError:
                assert await switch.saved() == hosts([1, 2, 9])
                await switch.replacer.take_back()
            assert await switch.saved() == hosts([1, 9])

    asyncio.run(scenario())


def test_entries_that_lapse_while_they_load_are_swept_too(opened):
    async def scenario():
        async with opened() as switch:
            for host, ago in ((1, 1), (2, 5)):
                await switch.load(f"import:{host}", hosts([host]), time.time() - ago)
                assert await switch.lists.sweep() == {"blocked4": prefix_text.read(*hosts([host]))}
            assert switch.lists.totals["blocked4"] == 0

    asyncio.run(scenario())


def test_the_allow_list_is_read_again_after_a_failure(opened, monkeypatch):
    def locked(*_):
        raise LedgerError("locked")

    async def scenario():
        async with opened() as switch:
            [packed] = prefix_text.read("192.0.2.1")
            await switch.lists.add({"allowed4": [packed]}, Grounds("", OPERATOR, 0))
            with monkeypatch.context() as patch:
                patch.setattr(Ledger, "page", locked)
                await switch.lists.allowed()
            assert (await switch.lists.allowed()).touches(packed)

    asyncio.run(scenario())
