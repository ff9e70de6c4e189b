"""Keys, the clock, and what counters say."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from levee.state_dir import StateDir
from levee.switch.activity import WATCHED, Activity
from levee.switch.keys import ROTATION_MS, Clock, KeyRing, Keys

HELD = Keys(1, 2, 3, 4, changeover=500)


def test_keys_are_random_and_survive_a_restart(tmp_path: Path) -> None:
    ring = KeyRing(StateDir(tmp_path), now=1000)
    assert ring.keys != KeyRing(StateDir(tmp_path), now=1000).keys
    ring.meet(Keys(0, 0, 0, 0, 0))
    assert all(ring.keys)
    assert KeyRing(StateDir(tmp_path), now=9000).keys == ring.keys
    assert str(ring.keys.new_0) not in f"{ring.keys} {ring.keys!r}"


def test_lost_keys_come_back_from_the_switch(tmp_path: Path) -> None:
    (tmp_path / "keys.json").write_text('{"old_0": ')
    ring = KeyRing(StateDir(tmp_path), now=1000)
    ring.meet(HELD)
    assert ring.keys == HELD


def test_the_later_keys_win(tmp_path: Path) -> None:
    ring = KeyRing(StateDir(tmp_path), now=1000)
    ring.meet(HELD)
    ring.meet(Keys(5, 6, 7, 8, changeover=499))
    assert ring.keys == HELD
    ring.meet(later := Keys(5, 6, 7, 8, changeover=501))
    assert ring.keys == later


@given(st.lists(st.integers(0, 2 * ROTATION_MS), max_size=20))
def test_rotation_never_strands_a_cookie(gaps: list[int]) -> None:
    ring = KeyRing(StateDir(Path("/dev/null")), now := 1000)  # Nor does it need the disk.
    for gap in gaps:
        before, now = ring.keys, now + gap
        ring.rotate_if_due(now)
        assert now - ring.keys.changeover < ROTATION_MS
        if ring.keys != before:
            assert ring.keys[:2] == before[2:4] != ring.keys[2:4]
            assert before.changeover + 70_000 <= now <= ring.keys.changeover - 5000


def test_the_clock_catches_up_and_never_goes_back() -> None:
    clock = Clock()
    ahead = clock.now() + 10**6
    clock.catch_up(ahead)
    clock.catch_up(0)
    assert clock.now() >= ahead


def counts(**given_counts: int) -> dict[str, int]:
    return dict.fromkeys(WATCHED, 0) | given_counts


def test_a_service_is_engaged_for_ten_seconds_after_a_flood() -> None:
    activity = Activity()
    activity.observe(counts(flood_seen=7), now=100)
    assert not activity.engaged("auto", 100), "an old flood is none"
    activity.observe(counts(flood_seen=9), now=101)
    assert [activity.engaged("auto", now) for now in (101, 110, 112)] == [True, True, False]
    assert (activity.engaged("observe", 101), activity.engaged("always", 999)) == (False, True)


def test_an_answer_of_the_server_clears_the_bypass() -> None:
    activity = Activity()
    for now, (bypass, answered, expected) in enumerate(
        [(3, 0, True), (3, 0, True), (3, 1, False), (4, 1, True)]
    ):
        activity.observe(counts(bypass_seen=bypass, server_answered=answered), now)
        assert activity.bypassed == expected


def test_a_full_flow_table_shows_for_a_minute() -> None:
    activity = Activity()
    activity.observe(counts(), now=0)
    activity.observe(counts(table_full=1), now=1)
    assert [activity.table_full(now) for now in (1, 60, 62)] == [True, True, False]
