"""What `list` and `export` read from the ledger."""

import csv
import io
import json
import time
from contextlib import closing
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.addresses import packing, prefix_text
from levee.lists import listing, output
from levee.sanctions import record
from levee.sanctions.record import BAN, Record
from levee.state_dir import StateDir
from levee.store.ledger import LISTS, Grounds, Ledger, by_list

# The IPv6 ones begin with the same bytes as the IPv4 ones, so the sanctions' table mixes them.
NEARBY = [
    str(subnet)
    for whole, deepest in (("192.0.2.0/29", 3), ("c000:200::/62", 2))
    for depth in range(deepest + 1)
    for subnet in ip_network(whole).subnets(depth)
] + ["0.0.0.0/0", "::/0", "255.255.255.255/32"]
LISTED, BANNED = NEARBY[::2], [each for each in NEARBY if each.endswith(("/32", "/64"))]
REASON = '=a, "b"'


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    state, now = StateDir(tmp_path_factory.mktemp("state")), time.time()
    with closing(Ledger(state.ledger)) as ledger:
        edit = by_list("blocked", list(map(prefix_text.exact, LISTED)))
        ledger.add(edit, Grounds(REASON, "import:a", 0), dict.fromkeys(LISTS, 99))
        bans = [
            Record(packed, "web", BAN, 0, defence, 0, "", "{}", 0, ends, "enforced", None, "")
            for packed in map(prefix_text.exact, BANNED)
            for defence, ends in (("gate", now + 3600), ("floods", now))
        ]
        ledger.use(lambda db: record.save(db, bans))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record, "_PAGE", 3)
        yield state


@given(st.lists(st.sampled_from([*NEARBY, "c000:200::1/128", "192.0.3.0/24"]), max_size=3))
def test_it_shows_each_entry_in_force_that_touches_the_addresses_once(state, typed):
    def touching(some, source):
        return [
            (packing.show(prefix_text.exact(each)), source)
            for each in some
            if not typed or any(ip_network(each).overlaps(ip_network(one)) for one in typed)
        ]

    found = listing.entries(state, listing.Choice(list(map(prefix_text.exact, typed))))
    expected = touching(LISTED, "import:a") + touching(BANNED, "gate")
    assert sorted((each.prefix, each.source) for each in found) == sorted(expected)


def test_csv_and_json_hold_the_same_entries(state):
    found = list(listing.entries(state, listing.Choice()))
    found[0] = found[0]._replace(prefix=None, hits=0)
    output.write_json(found, as_json := io.StringIO())
    assert json.loads(as_json.getvalue()) == [each._asdict() for each in found]
    output.write_csv(found, as_csv := io.StringIO())
    cells = [["" if cell is None else str(cell) for cell in each] for each in found]
    assert list(csv.reader(as_csv.getvalue().splitlines())) == [
        list(listing.Entry._fields),
        *([f"'{cell}" if cell == REASON else cell for cell in row] for row in cells),
    ]
