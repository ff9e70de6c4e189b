"""The lists on disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from ipaddress import IPv4Network
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.addresses import prefixes
from levee.errors import LeveeError
from levee.store.ledger import LISTS, Edit, Grounds, Ledger, LedgerError, by_list

ROOM = dict.fromkeys(LISTS, 100)


def edit(verdict: str, *typed: str) -> Edit:
    return by_list(verdict, [prefixes.pack(prefixes.parse(each)) for each in typed])


@pytest.fixture
def ledger(tmp_path: Path) -> Iterator[Ledger]:
    with closing(Ledger(tmp_path / "ledger.db")) as opened:
        yield opened


def test_a_wide_allow_beats_a_narrow_block(ledger: Ledger) -> None:
    ledger.add(edit("blocked", "192.0.2.7", "192.0.2.0/25"), Grounds("scan", "operator", 0), ROOM)
    ledger.add(edit("allowed", "192.0.0.0/16"), Grounds("office", "operator", 0, 50), ROOM)
    address = prefixes.parse("192.0.2.7")
    assert [(r.verdict, str(r.prefix)) for r in ledger.rulings(address, 49)] == [
        ("allowed", "192.0.0.0/16"),
        ("blocked", "192.0.2.7/32"),
        ("blocked", "192.0.2.0/25"),
    ]
    assert ledger.rulings(address, 50)[0].grounds.reason == "scan"


def test_an_edit_past_the_capacity_changes_nothing(ledger: Ledger) -> None:
    many = edit("blocked", "2001:db8::1", *(f"192.0.2.{host}" for host in range(101)))
    with pytest.raises(LeveeError, match="holds 100 prefixes and this would make 101"):
        ledger.add(many, Grounds("", "operator", 0), ROOM)
    assert ledger.totals() == dict.fromkeys(LISTS, 0)


def test_an_entry_listed_again_is_not_forgotten_as_lapsed(ledger: Ledger) -> None:
    entry = edit("blocked", "192.0.2.7")
    ledger.add(entry, Grounds("", "operator", 0, 5), ROOM)
    lapsed = ledger.lapsed((0, "", b""), 10, now=6)
    ledger.add(entry, Grounds("", "operator", 6), ROOM)
    ledger.forget(lapsed)
    assert len(lapsed) == 1
    assert ledger.page("blocked4", b"", 10, now=99) == entry["blocked4"]


def test_a_damaged_file_is_reported_and_left_alone(tmp_path: Path) -> None:
    (tmp_path / "ledger.db").write_bytes(b"junk" * 2000)
    with pytest.raises(LedgerError, match=r"is damaged .* move it aside"):
        Ledger(tmp_path / "ledger.db")
    assert (tmp_path / "ledger.db").read_bytes() == b"junk" * 2000


def test_a_newer_schema_is_refused(tmp_path: Path) -> None:
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(LedgerError, match="newer Levee"):
        Ledger(tmp_path / "ledger.db")


nearby = st.builds(
    lambda host, length: IPv4Network((0xC0000200 + host, length), strict=False),
    st.integers(0, 7),
    st.integers(29, 32),
)
steps = st.tuples(
    st.sampled_from(["allowed", "blocked"]), nearby, st.sampled_from(["remove", None, 5, 20])
)


@given(st.lists(steps, max_size=20), nearby)
def test_verdicts_and_totals_follow_any_edits(
    edits: list[tuple[str, IPv4Network, str | int | None]], asked: IPv4Network
) -> None:
    model: dict[tuple[str, IPv4Network], int | None] = {}
    with closing(Ledger(Path(":memory:"))) as ledger:
        for verdict, prefix, expires in edits:
            if isinstance(expires, str):
                ledger.remove(edit(verdict, str(prefix)))
                model.pop((verdict, prefix), None)
            else:
                ledger.add(edit(verdict, str(prefix)), Grounds("", "operator", 0, expires), ROOM)
                model[verdict, prefix] = expires
        covering = [v for (v, p), ends in model.items() if asked.subnet_of(p) and ends != 5]
        assert [ruling.verdict for ruling in ledger.rulings(asked, now=10)] == sorted(covering)
        assert sum(ledger.totals().values()) == len(model)
