"""The drivers' edges: full tables, crashes, long sessions and wrong builds."""

import asyncio
from contextlib import ExitStack, closing

import pytest
from grpc import StatusCode

from levee.p4runtime import pipeline
from levee_lab.waiting import wait_until
from levee_netfpga.card import SumeCard
from levee_netfpga.project import Project
from levee_nfp.card import NfpCard
from levee_nfp.rte import Rte
from levee_xdp.errors import SwitchError
from levee_xdp.p4runtime import driver
from levee_xdp.p4runtime.card import CardLost
from levee_xdp.p4runtime.device import Action, Entry, Match, Refusal
from levee_xdp.p4runtime.mirror import Mirror
from vendors.cards import start_fake, wrapper_info
from vendors.chip import Chip

NESTED = [Match((0x0A000000,), length) for length in (8, 32, 16, 24)] + [Match((0,), 0)]


class Rig:
    def __init__(self, vendor, built, folder, cleanup):
        self.vendor, self.built, self.folder, self.cleanup = vendor, built, folder, cleanup
        self.config = pipeline.load(vendor, built).config
        self.chip = Chip(wrapper_info(vendor))
        self.fake, _ = start_fake(vendor, self.chip, built, cleanup)
        self.open()
        self.mirror = Mirror(self.config, self.card.load(self.config))

    def open(self, ports=("p0", "p4")):
        if self.vendor == "nfp":
            self.rte = Rte(self.fake.port)
            card = NfpCard(self.rte, ports)
        else:
            project = self.built.with_name("project")
            card = SumeCard(Project(project, project), "lo", self.folder)
        self.card = self.cleanup.enter_context(closing(card))

    def restart(self, *ports):
        self.card.close()
        self.open(*ports)
        self.mirror = Mirror(self.config, self.card.resume(self.config))

    def table(self, alias):
        [table] = (t for name, t in self.mirror.tables.items() if name.endswith(f".{alias}"))
        return table

    def action(self, alias, *arguments):
        [name] = (a.preamble.name for a in self.config.p4info.actions if a.preamble.alias == alias)
        return Action(name, arguments)


@pytest.fixture
def rig(network, vendor, built, tmp_path):
    with network.switch.entered(), ExitStack() as cleanup:
        yield Rig(vendor, built, tmp_path, cleanup)


def test_the_longest_prefix_wins_and_rows_are_read_back_after_a_restart(rig):
    entries = [Entry(match, rig.action("member", match.prefix_length)) for match in NESTED]
    for entry in entries:
        rig.table("servers4").insert(entry)
    rig.table("servers4").delete(entries.pop(2).match)
    rig.restart()
    assert sorted(rig.table("servers4").entries()) == sorted(entries)
    for address, length in {0x0A000000: 32, 0x0A000001: 24, 0x0A000100: 8, 0x0B000000: 0}.items():
        assert rig.chip.look_up("servers4", address).data == {"group": length}


def test_a_full_table_refuses_and_a_freed_cell_counts_from_zero(rig):
    table, listed = rig.table("allowed4"), rig.action("listed")
    size = rig.chip.described["allowed4"].size
    for address in range(size):
        table.insert(Entry(Match((address,), 32), listed))
    rig.table("blocked4").insert(Entry(Match((5,), 32), listed))
    with pytest.raises(Refusal) as refusal:
        table.insert(extra := Entry(Match((size,), 32), listed))
    assert refusal.value.code == StatusCode.RESOURCE_EXHAUSTED
    cells = {r.data["cell"] for t in ("allowed4", "blocked4") for r in rig.chip.tables[t].values()}
    assert len(cells - {0}) == size + 1

    rig.chip.hit("allowed4", 5, packets=9)
    wait_until(lambda: table.get(Match((5,), 32)).packets == 9, "the count")
    table.delete(Match((5,), 32))
    table.insert(extra)
    assert table.get(extra.match).packets == 0


def test_a_push_that_must_keep_the_entries_is_refused(rig):
    table, entry = rig.table("servers4"), Entry(NESTED[0], rig.action("member", 1))
    table.insert(entry)
    (saved := rig.folder / "pipeline.config").write_bytes(rig.config.SerializeToString())
    with pytest.raises(Refusal, match="loses its entries"):
        asyncio.run(driver._Device(rig.card, saved).commit(rig.config, keep_state=True))
    assert rig.chip.look_up("servers4", 0x0A000001)


def test_another_build_or_port_is_refused(rig):
    other = type(rig.config)(p4info=rig.config.p4info, p4_device_config=b"{}")
    with pytest.raises(Refusal, match=r"not what `make nfp` writes|not the one"):
        rig.card.verify(other)
    with pytest.raises(Refusal, match="no port 5"):
        rig.mirror.multicast_groups.put(1, [2, 5])


@pytest.mark.parametrize("vendor", ["netfpga"], indirect=True)
@pytest.mark.parametrize("writes", range(3))
def test_sume_recovers_from_a_death_amid_a_move(rig, monkeypatch, writes):
    entries = [Entry(match, rig.action("member", match.prefix_length)) for match in NESTED]
    longest = entries.pop(1)
    for entry in entries:
        rig.table("servers4").insert(entry)
    write, allowed = Project.tcam_write, iter(range(writes))
    with monkeypatch.context() as patch:
        patch.setattr(Project, "tcam_write", lambda *call: (next(allowed), write(*call)))
        with pytest.raises(StopIteration):
            rig.table("servers4").insert(longest)
    rig.restart()
    assert sorted(rig.table("servers4").entries()) == sorted(entries)
    assert [r.data["group"] for _, r in sorted(rig.chip.tables["servers4"].items())] == [
        24,
        16,
        8,
        0,
    ]


@pytest.mark.parametrize("vendor", ["nfp"], indirect=True)
def test_the_rte_may_send_more_than_thrifts_own_limit_and_may_lose_its_firmware(rig):
    while rig.fake.carried < 17_000_000:
        assert rig.rte.ask("p4_counter_retrieve", 0)[2] > 0
    rig.restart(["v0.0", "p0"])
    assert {r.keys[0][0]: r.data["spec"] for r in rig.chip.tables["exits"].values()} == {
        1: 768,
        2: 0,
    }
    with pytest.raises(SwitchError, match="no port p9; use p0, p4"):
        rig.restart(["p9"])
    rig.restart()
    rig.fake.design_unload()
    with pytest.raises(CardLost, match="no firmware"):
        rig.table("clock").set_default(rig.action("set_clock", 1, 1))
