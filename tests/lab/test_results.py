"""Figures and the report, from made-up measurements."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from levee_lab import plots, report
from levee_lab.results import Comparison, Figure, Half, Sample, Span, percentile
from levee_lab.visitors import Request

MARKUP = "<script>[bold]x[/nothing]"


def comparison() -> Comparison:
    served = [Request(due, 0.002, None) for due in (0.0, 1.0, 2.0, 3.0)]
    refused = [served[0], *(Request(due, 0.001, "reset") for due in (1.0, 2.0, 3.0))]
    samples = [Sample(0.0, {}), Sample(3.0, {"challenged": 9, "blocked": 0})]
    return Comparison(
        MARKUP,
        MARKUP,
        Half(refused, 4.0, [Span("attack", 1.0)], [Figure("extra", MARKUP, None)]),
        Half(served, 4.0, [Span("attack", 1.0)], [Figure("extra", MARKUP, 3)], samples),
    )


@given(st.lists(st.floats(0, 1e6), min_size=1), st.integers(1, 100))
def test_a_percentile_is_the_least_value_that_covers_its_share(
    values: list[float], percent: int
) -> None:
    found = percentile(sorted(values), percent)
    assert 100 * sum(value <= found for value in values) >= percent * len(values)
    assert 100 * sum(value < found for value in values) < percent * len(values)


def test_a_quick_failure_does_not_count_as_a_quick_request() -> None:
    unprotected, protected = comparison().as_json().values()
    assert (unprotected["success"], unprotected["success_in_attack"]) == (0.25, 0)
    assert unprotected["p50_ms"] == unprotected["p99_ms"] == 4000
    assert (protected["success"], protected["p99_ms"]) == (1, 2)


def test_only_requests_made_during_an_attack_count_as_in_it() -> None:
    requests = [Request(due, 0.001, "reset" if due in (1, 3) else None) for due in range(6)]

    def in_attack(*spans: Span) -> float | None:
        return Half(requests, 4.0, spans, []).figures()[2].value

    assert in_attack(Span("crowd", 1, 2)) == 0
    assert in_attack(Span("one", 1, 2), Span("two", 3)) == 0.5
    assert in_attack() is None


def test_the_page_is_self_contained_and_text_stays_text(tmp_path: Path) -> None:
    page = report.write(comparison(), plots.draw(comparison()), tmp_path).read_text()
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 1
    assert json.loads((tmp_path / "results.json").read_text()) == comparison().as_json()

    console = Console(width=120)
    with console.capture() as printed:
        console.print(report.printable(comparison()))
    assert printed.get().count(MARKUP) == 2
