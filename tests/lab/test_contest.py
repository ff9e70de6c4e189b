"""The comparison of SYN defences, from made-up measurements. test_teaching.py runs a real one."""

import re
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from levee_lab import peers, report
from levee_lab.contest import plot, rounds
from levee_lab.contest.results import Contest, Point, latency_ms
from levee_lab.errors import LabError
from levee_lab.flood import MAX_RATE
from levee_lab.protection import Target
from levee_lab.visitors import Request

SERVED, RESET = Request(0, 1.5, None), Request(0, 0.001, "reset")
RULES = rounds.Rules.parse(Target.XDP, None, None, 1)


def contest():
    points = [
        Point(1000, 990, 990, [RESET], [SERVED]),
        Point(2_000_000, 1_234_567, 1_234_000, [RESET], [SERVED]),
    ]
    return Contest(Target.XDP, RULES.schedule(0), {"auth-cookie": points}, {"synproxy": "absent"})


def test_lists_are_read_as_typed():
    rules = rounds.Rules.parse(Target.XDP, "Cookie, none,cookie", "1.5M, 0 200k,200000,", 1)
    assert (rules.contenders, rules.rates) == (["cookie", "none"], [0, 200_000, 1_500_000])
    assert len(RULES.contenders) == 8


@given(st.text("0123456789.,km -e"))
def test_any_rates_are_refused_or_within_bounds(typed):
    with suppress(LabError):
        rates = rounds.Rules.parse(Target.XDP, None, typed, 1).rates
        assert rates
        assert all(rate == 0 or 100 <= rate <= MAX_RATE for rate in rates)


def test_each_rate_meets_new_addresses():
    visits = [each for n in range(rounds.MOST_RATES) for each in RULES.schedule(n).visits()]
    counts = Counter(source for _, source in visits)
    once = [due for due, source in visits if counts[source] == 1]
    assert len(once) == rounds.MOST_RATES * rounds.ADDRESSES
    assert max(once) > 0.9 * RULES.seconds  # Early ones alone would miss a queue that grows.


def test_a_few_served_requests_do_not_make_a_dead_site_look_fast():
    assert latency_ms([SERVED, RESET, RESET], 50) is None
    assert [latency_ms([SERVED, SERVED, RESET], percent) for percent in (50, 99)] == [1500, None]


def test_the_table_fits_a_terminal_and_says_what_fell_short_or_did_not_run():
    console = Console(width=80)
    with console.capture() as printed:
        console.print(report.printable(contest()))
    text = " ".join(printed.get().split())
    assert "990 990 0.0% - 100.0% 1,500.0 1,500.0 *1,234,567 1,234,000 0.0%" in text
    assert re.search("short .* 2,000,000 SYNs.*here 2 of 2.*SYNPROXY did not run: absent", text)


def test_the_plot_has_the_rates_that_were_reached():
    first, returning, shortfall = plot.draw(contest()).axes[0].lines
    assert first.get_xydata().tolist() == [[990, 0], [1_234_567, 0]]
    assert returning.get_xydata().tolist() == [[990, 1], [1_234_567, 1]]
    assert shortfall.get_xdata()[0] == 1_234_567


def test_a_kernel_without_synproxy_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "_SYNPROXY", "add rule ip absent answer drop")
    with pytest.raises(LabError, match=r"nft .* failed on s1"):
        rounds.hold(rounds.Rules(Target.XDP, ["synproxy"], [0]), tmp_path, lambda *_: None)
