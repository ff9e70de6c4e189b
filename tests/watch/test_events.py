"""From signs to events, to the ledger and to receivers, with no switch."""

import asyncio
import json
import os
import select
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee import config_file
from levee.defence import Finding
from levee.errors import LeveeError
from levee.sanctions import record
from levee.state_dir import StateDir
from levee.store.ledger import LISTS, Grounds, Ledger
from levee.watch import events, history, outbox, receivers, signs
from levee.watch.chronicle import Chronicle
from levee.watch.events import Event
from levee.watch.signs import Sign

EVENT = Event("0", "web", "syn", False, 100, 160, True, 9000, "SYN/s", "", {"challenged": 1})


def syns(level):
    return "web", False, Sign("syn", level, "SYN/s", gains={"challenged": level})


def test_pulses_make_one_event_that_ends_at_its_last_sign():
    chronicle, levels = Chronicle(), {10: 500, 11: 900, 35: 700}
    news = [
        event
        for now in range(100)
        for event in chronicle.step([syns(levels[now])] if now in levels else [], 1, now)
    ]
    assert [(e.began, e.seen, e.is_over, e.peak) for e in news] == [
        (9, 10, False, 500),
        (9, 35, True, 900),
    ]
    assert events.headline(news[1]) == (
        "SYN flood on web has ended after 26s: peak 900 SYN/s; action: challenged 2,100 SYNs"
    )


def test_a_clock_set_back_does_not_keep_an_event_open():
    [ended] = Chronicle([EVENT._replace(is_over=False, seen=1e6)]).step([], 1, 50)
    assert ended.is_over


@pytest.mark.parametrize(
    ("counts", "is_flood"),
    [
        ({"challenged": 5000, "opened": 40}, True),
        ({"challenged": 50_000, "opened": 49_000}, False),
        ({"challenged": 5000, "admitted": 4900}, False),
        ({"challenged": 30}, False),
    ],
)
def test_mode_always_tells_a_flood_from_a_crowd(counts, is_flood):
    service = SimpleNamespace(mode="always", strategy="cookie")
    assert bool(signs.of_syns(Counter(counts), 1, service, False)) is is_flood


@pytest.mark.parametrize(
    ("counts", "is_flood"),
    [
        ({"flood_seen": 1, "challenged": 10}, True),
        ({"flood_seen": 1, "would_challenge": 10}, True),
        ({"flood_seen": 4, "challenged": 5200, "opened": 5000}, True),
        ({"flood_seen": 1, "challenged": 300, "opened": 90, "refused": 200}, False),
        ({"challenged": 5000}, False),
    ],
)
def test_an_alarm_is_a_flood_unless_the_challenges_are_answered(counts, is_flood):
    service = SimpleNamespace(mode="auto", strategy="cookie")
    assert bool(signs.of_syns(Counter(counts), 1, service, True)) is is_flood


def test_a_first_alarm_waits_for_the_answers_that_are_on_their_way():
    service = SimpleNamespace(mode="auto", strategy="cookie")
    assert not signs.of_syns(Counter(flood_seen=1, challenged=100), 1, service, False)
    assert signs.of_syns(Counter(flood_seen=1, challenged=1000), 1, service, False)


GATE = {"suspected": True, "challenging": True, "banned": 1}
CROWD = {"offered_rate": 812.4, "hot_spots": [{"limit": 99.6}]}


@pytest.mark.parametrize(
    ("kind", "facts", "observed", "peak", "action"),
    [
        ("gate", GATE, False, 300, "sent 50 challenges, gated the site, banned 1 source"),
        ("gate", GATE | {"challenging": False, "banned": 0}, True, 20, "would gate the site"),
        ("admission", CROWD, True, 812, "would admit up to 100 connections a second"),
        ("agent", {"banned": 3, "limited": 0}, False, 3, "banned 3 sources"),
    ],
)
def test_each_defence_has_its_peak_and_action(kind, facts, observed, peak, action):
    risen = Counter(requests=600, challenges=50, syn_passed=40)
    sign = signs.of_finding(kind, Finding(True, "a\n\x1b[2J" * 99, facts), risen, 2)
    [event] = Chronicle().step([("web", observed, sign)], 2, 10)
    assert (event.peak, events.action(event)) == (peak, "observed; " * observed + action)
    assert event.detail.isprintable()
    assert len(event.detail) == 300


@pytest.mark.parametrize(("challenged", "rate", "level"), [(900, 900, 0), (0, 0, 0), (0, 900, 900)])
def test_a_syn_flood_is_not_also_a_packet_flood(challenged, rate, level):
    knocks = {"tcp_knock": {"flood_pps": rate, "threshold_pps": 100, "limit_pps": None}}
    finding = Finding(True, "", {"floods": knocks, "blocked_sources": 0, "limited_sources": 0})
    sign = signs.of_finding("floods", finding, Counter(challenged=challenged), 1)
    assert (sign.level if sign else None) == (level or None)


def test_a_gate_that_is_always_on_is_no_attack():
    finding = Finding(True, "", GATE | {"suspected": False, "banned": 0})
    assert signs.of_finding("gate", finding, Counter(), 1) is None


@given(st.lists(st.tuples(st.floats(0, 90), st.integers(0, 9), st.booleans()), max_size=60))
def test_a_receiver_is_never_flooded_and_hears_the_last_of_everything(script):
    box, now, calls, heard, last = outbox.Outbox(), 0, [], {}, {}
    for peak, (pause, name, fails) in enumerate([*script, (1000, 0, False)]):
        now += pause
        last[name] = EVENT._replace(id=name, peak=peak)
        box.add(last[name])
        if not box.delay(now):
            calls.append(now)
            told, omitted = box.take(now)
            if fails:
                box.fail(now)
            else:
                box.settle(told, omitted)
                heard |= {each.id: each for each in told}
    assert heard == last
    for first, began in enumerate(calls):
        for count, at in enumerate(calls[first:], 1):
            assert count <= outbox.BURST + (at - began) / outbox.STEADY_SECONDS + 1e-6


def test_news_that_finds_no_room_is_counted():
    box = outbox.Outbox()
    for number in range(outbox.MOST_WAITING + 7):
        box.add(EVENT._replace(id=number))
    notice = outbox.notice(*box.take(0))
    assert (len(notice["events"]), notice["omitted"]) == (outbox.MOST_WAITING, 7)
    assert notice["text"].endswith("and 497 more, which `levee events` lists")


def load(folder, text):
    file = folder / "levee.toml"
    file.write_text(f'[switch]\noutside = "a"\ninside = "b"\n{text}\n')
    return config_file.load(file)


def call(folder, command, timeout="20s"):
    settings = load(folder, f'[notify]\ncommand = {json.dumps(command)}\ntimeout = "{timeout}"')
    [receiver] = receivers.named_in(settings.notify)
    asyncio.run(receiver.call({"text": "x" * 200_000}))


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("[notify]", "names nobody"),
        ('[notify]\ncommand = "mail -s levee root"', "no shell"),
        ("[notify]\ncommand = []", "at least one"),
        ('[notify]\nwebhook = "example.org/hook"', "not a web address"),
        ("[metrics]\nport = 70000", "metrics.port"),
        ("[metrics]\nprot = 1", "did you mean port"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, error):
    with pytest.raises(LeveeError, match=error):
        load(tmp_path, text)


def test_a_command_may_ignore_its_input_but_not_fail(tmp_path):
    call(tmp_path, "true")
    with pytest.raises(LeveeError, match="status 1"):
        call(tmp_path, "false")
    with pytest.raises(LeveeError, match=f"{tmp_path}/page cannot run"):
        call(tmp_path, "./page")


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    os.mkfifo(pipe := tmp_path / "held")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as held:
        with pytest.raises(LeveeError, match="took more than 1 s"):
            call(tmp_path, ["sh", "-c", 'exec >"$0"; sleep 60 & echo begun; wait', str(pipe)], "1s")
        assert os.read(held.fileno(), 99) == b"begun\n"
        assert select.select([held], [], [], 20)[0], "a child still holds the pipe open"


def test_the_ledger_stops_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "HISTORY", 200)
    monkeypatch.setattr(record, "HISTORY", 200)
    path, sizes = tmp_path / "ledger.db", []
    with closing(Ledger(path)) as ledger:
        for first in range(0, 2000, 200):
            numbers = range(first, first + 200)
            attacks = [EVENT._replace(id=f"{n:016}", began=n, seen=n) for n in numbers]
            terms = "web", "ban", 0, "gate", 0, "why" * 30, "{}", 0, 1, "lapsed"
            bans = [record.Record(n.to_bytes(5), *terms, n, "") for n in numbers]
            ledger.use(partial(events.save, events=attacks))
            ledger.use(partial(record.save, records=bans))
            ledger.use(record.trim)
            sizes.append(path.stat().st_size)
    assert max(sizes) < 1.3 * sizes[0]
    kept = history.find(StateDir(tmp_path), 1000, 0, None)
    assert [int(each["id"]) for each in kept] == list(numbers)
    assert [int(e["id"]) for e in history.find(StateDir(tmp_path), 2, 0, "web")] == [1998, 1999]


@pytest.mark.parametrize("is_released", [False, True])
def test_the_file_shrinks_with_its_contents(tmp_path, is_released):
    path = tmp_path / "ledger.db"
    if is_released:
        with closing(sqlite3.connect(path)) as db:
            db.executescript((Path(__file__).parents[1] / "lists/ledger_version_1.sql").read_text())
    edit = {"blocked4": [n.to_bytes(4) + b"\x20" for n in range(5000)]}
    with closing(Ledger(path)) as ledger:
        before = path.stat().st_size
        ledger.add(edit, Grounds("why" * 30, "operator", 0), dict.fromkeys(LISTS, 9999))
        assert path.stat().st_size > 5 * before
        ledger.remove(edit)
    assert path.stat().st_size < 1.2 * before
