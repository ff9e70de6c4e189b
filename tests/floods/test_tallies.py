"""Reading a switch's banks, on a stand-in that holds only the counters."""

import asyncio
from collections import Counter, defaultdict
from types import SimpleNamespace as Stub

from hypothesis import given, settings
from hypothesis import strategies as st

from levee.config import MAX_SERVICES
from levee.floods.channels import CHANNELS
from levee.floods.features import WINDOW_SECONDS, Observation
from levee.floods.tallies import Tallies

ROWS = {name: n for n, name in enumerate([*CHANNELS, "tcp_answer", "udp_answer", "suspect"])}
STANDINGS = {name: n for n, name in enumerate(["first", "again", "spared", "restrained"])}
ROW = len(ROWS) * len(STANDINGS)
NUMBERS = {f"s{number}": number for number in range(1, 11)}


class Switch:
    def __init__(self):
        self.schema = Stub(
            counters={"tallies": Stub(size=2 * (MAX_SERVICES + 1) * ROW, preamble=Stub(id=1))},
            enums={"Channel": ROWS, "Standing": STANDINGS},
            digests={"talker_t": 2},
        )
        self.packets, self.reads, self.window = Counter(), 0, 0
        steward = Stub(activity=defaultdict(lambda: Stub(bypassed=False)))
        self.tallies = Tallies(Stub(session=self, numbers=NUMBERS, steward=steward), NUMBERS)
        self.tallies._counts = defaultdict(lambda: (0, 0))

    async def read_all(self, *entities):
        self.reads += len(entities)
        for each in entities:
            each.counter_entry.data.packet_count = self.packets[each.counter_entry.index.index]
        return entities

    async def sees(self, traffic):
        """Every service gets `traffic` for one window."""
        self.window += 1
        for number in NUMBERS.values():
            row = (2 * number + self.window % 2) * ROW
            for (channel, standing), packets in traffic.items():
                self.packets[row + 4 * ROWS[channel] + STANDINGS[standing]] += packets
                self.packets[row + 4 * ROWS["suspect"]] += packets
        seen = {name: Observation(self.window, WINDOW_SECONDS) for name in NUMBERS}
        await self.tallies.add_to(seen, self.window)
        return [
            {c: n for c, n in each.packets.items() if c[0] in CHANNELS} for each in seen.values()
        ]


CELLS = st.tuples(st.sampled_from(list(CHANNELS)), st.sampled_from(["first", "restrained"]))


@settings(max_examples=10)
@given(st.lists(st.dictionaries(CELLS, st.integers(16, 10**6), max_size=3), max_size=5))
def test_suspects_show_in_their_own_window_whichever_channel_they_take(windows):
    async def play():
        switch = Switch()
        for traffic in windows:
            assert await switch.sees(traffic) == [traffic] * len(NUMBERS)

    asyncio.run(play())


def test_steady_services_are_not_read_whole():
    async def play():
        switch, traffic = Switch(), {("udp", "first"): 50, ("tcp_knock", "again"): 50}
        await switch.sees(traffic)
        switch.reads = 0
        assert await switch.sees(traffic) == [traffic] * len(NUMBERS)
        return switch.reads

    assert asyncio.run(play()) < ROW + 10 * len(NUMBERS)
