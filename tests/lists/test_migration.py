"""A released ledger opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from levee.addresses import prefixes
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee.store.ledger import LISTS, Grounds, Ledger, LedgerError


@pytest.fixture
def released(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        db.executescript(Path(__file__).with_name("ledger_version_1.sql").read_text())
    return tmp_path / "ledger.db"


def dump(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def test_every_entry_keeps_its_grounds(released):
    before = dump(released, "SELECT * FROM entries")
    with closing(Ledger(released)) as ledger:
        assert dump(released, "SELECT * FROM entries") == before
        assert not ledger.must_adopt()
        assert [r.grounds for r in ledger.rulings(prefixes.parse("203.0.113.7"), 499)] == [
            Grounds("office", "operator", 101, 500),
            Grounds("scraper", "operator", 100),
        ]
        assert len(ledger.lapsed((0, "", b""), 10, now=500)) == 1
        second = {"blocked4": [bytes.fromhex("cb00710018")]}
        ledger.add(second, Grounds("", "feed:drop", 200), dict.fromkeys(LISTS, 1))
        assert ledger.totals() == {"allowed4": 1, "allowed6": 0, "blocked4": 1, "blocked6": 1}


def test_it_becomes_the_same_as_a_new_one(released, tmp_path):
    for path in (released, tmp_path / "new.db"):
        Ledger(path).close()
    query = "SELECT type, name, sql FROM sqlite_schema ORDER BY name"
    assert dump(released, query) == dump(tmp_path / "new.db", query)


def test_why_reads_it_without_a_controller(released):
    assert verdicts.why(StateDir(released.parent), "2001:db8:bad::1")["source"] == "switch"


def test_a_migration_that_fails_changes_nothing(released):
    dump(released, "CREATE TABLE sanctions (in_the_way)")
    before = dump(released, "SELECT * FROM sqlite_schema")
    with pytest.raises(LedgerError):
        Ledger(released)
    assert dump(released, "SELECT * FROM sqlite_schema") == before
    assert len(dump(released, "SELECT * FROM entries")) == 3
