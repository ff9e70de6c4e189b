"""The readings behind `levee top` and the metrics, the screen, and the alert rules."""

import asyncio
import json
import subprocess
from ipaddress import IPv4Network
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from levee import pace, watch
from levee.intents import Ban, Impose
from levee.sanctions.book import Book, Sanction, key_of
from levee.watch import gauges, screen
from levee.watch.decisions import Decisions


def ban(book, number, rate=0, reason=""):
    intent = Impose(Ban("web", IPv4Network(number)), 60, reason, {"source_pps": rate})
    now = book.clock.now()
    book.hold(Sanction(key_of(intent.subject), "floods", intent, now, now + 60_000))
    return key_of(intent.subject)


def listening():
    book = Book(None)
    decisions = Decisions(book)
    book.listeners.append(decisions.hear)
    return book, decisions


def test_the_heaviest_are_kept_among_many_and_a_renewal_is_no_decision():
    book, decisions = listening()
    keys = [ban(book, number, rate=2000 - number) for number in range(1000)]
    ban(book, 5)
    book.end(keys[0], "floods", "lifted", "unblocked")
    assert [each.key for each in decisions.heaviest()][:20] == keys[1:21]
    assert decisions.made == {("web", "floods", "enforced"): 1000, ("web", "floods", "lifted"): 1}
    assert book.imposed == {("web", "floods", "bans"): 999}
    assert decisions.recent()[0]["outcome"] == "unblocked"
    assert len(decisions.recent()) < 100


def test_counts_neither_fall_nor_leap_while_a_switch_is_away(monkeypatch):
    looks = iter([(100, 1000), (110, None), (120, None), (130, 1030), (140, 1040), (5, 5), (6, 6)])

    async def status():
        counts = next(looks)
        return {
            "services": [{"name": "web", "outcomes": {"forwarded": sum(filter(None, counts))}}],
            "other_traffic": {},
            "switches": [{"counted": each is not None} for each in counts],
        }

    async def read_all():
        shared = gauges.Gauges(SimpleNamespace(status=status))
        return [(await shared.read()).packets["web"]["forwarded"] for _ in range(7)]

    monkeypatch.setattr(pace.Pace, "seconds", 0)
    monkeypatch.setattr(gauges.Gauges, "_tables", lambda *_: {})
    assert asyncio.run(read_all()) == [1100, 1100, 1110, 1110, 1130, 1130, 1132]


def view(text, count):
    book, decisions = listening()
    for number in range(count):
        ban(book, number, reason=text)
    traffic = {"verdicts": {"dropped": 12_345_678}, "outcomes": {"banned": 12_345_678}}
    quiet = {"name": text, "mode": "auto", "engaged": False, "attacks": [], **traffic}
    talker = {"source": "2001:db8:1234:5678::/64", "service": text, "rate": 5, "fate": "banned"}
    return {
        "protected": False,
        "problems": [text] * count,
        "warnings": [],
        "services": [*[quiet] * count, quiet | {"name": "hit", "attacks": ["syn"]}],
        "other_traffic": {"verdicts": None, "outcomes": None},
        "events": [],
        "talkers": [talker] * count,
        "tables": {"flows": (1, 10), "bans": (10, 10)},
        "decisions": decisions.recent(),
    }


@settings(max_examples=50)
@given(st.text(min_size=1), st.integers(0, 30), st.integers(1, 200), st.integers(1, 60))
def test_the_screen_fits_any_terminal_and_holds_no_escapes(text, count, width, height):
    lines = screen.draw(view(f"\x1b[2J{text}", count), "12:00", width, height).plain.split("\n")
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    assert "\x1b" not in "".join(lines)


def test_a_small_terminal_keeps_what_matters_of_a_large_site():
    shown = screen.draw(view("[red]" + "x" * 40, 255), "12:00", 80, 24).plain
    for wanted in ("hit ", "defending", "12.35M", "[red]x", "5678::/64", "100%", "0.0.0.254"):
        assert wanted in shown


def test_each_alert_fires_for_its_cause_and_only_then(tmp_path):
    rules = Path(watch.__file__).with_name("assets") / "alerts.yml"
    causes = {
        "LeveeDown": ('up{job="levee"}', "1x20 0x20"),
        "LeveeNotProtecting": ("levee_protected", "1x20 0x20"),
        "LeveeAttack": ('levee_attack{service="web"}', "0x20 1x20"),
        "LeveeAttackOnlyObserved": ('levee_attack{service="mail"}', "0x20 1x20"),
        "LeveeTableNearlyFull": ('levee_table_entries{table="bans"}', "90x20 91x20"),
        "LeveeFlowTableFull": ("levee_service_flow_table_full", "0x20 1x20"),
        "LeveeRepliesBypass": ("levee_service_bypassed", "0x20 1x20"),
        "LeveeNoticesFailing": ("levee_notice_failures_total", "1x20 1+1x20"),
    }
    assert rules.read_text().count("- alert:") == len(causes)
    steady = [
        {"series": 'levee_service_info{service="mail", mode="observe"}', "values": "1x41"},
        {"series": "levee_standing_by", "values": "0x41"},
        {"series": 'levee_protected{instance="standby"}', "values": "0x41"},
        {"series": 'levee_standing_by{instance="standby"}', "values": "1x41"},
        {"series": 'levee_table_capacity{table="bans"}', "values": "100x41"},
    ]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    tests = [
        {
            "interval": "1m",
            "input_series": [*steady, {"series": series, "values": values}],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "19m", "exp_samples": []},
                {
                    "expr": firing,
                    "eval_time": "40m",
                    "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}],
                },
            ],
        }
        for name, (series, values) in causes.items()
    ]
    (file := tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(rules)], "tests": tests})
    )
    subprocess.run(["promtool", "test", "rules", file], check=True)
