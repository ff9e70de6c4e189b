"""Scenario files. test_teaching.py runs one through the command."""

import math
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from docs.pages import CHECKOUT
from levee import config_file
from levee.errors import LeveeError
from levee_lab import own_scenario, plots, runner
from levee_lab.errors import LabError
from levee_lab.mix import Kind
from levee_lab.results import Comparison, Span
from levee_lab.scenario import Options
from levee_lab.scenario_file import MOST_SECONDS, ScenarioFile
from levee_lab.visitors import Schedule

FLOOD = '[[attack]]\nkind = "syn-flood"\nrate = 100\n'
EVERY_ATTACK = """
seconds = 3
site = "shop"
clients = { rate = 5, addresses = 2, timeout = 2, crowd = 5, crowd_from = 2 }
attack = [
    { kind = "syn-flood", rate = 200, start = 1, end = 2 },
    { kind = "botnet-flood", rate = 300, end = 1 },
    { kind = "http-bots", rate = 10, bots = 2, tactic = "keep-alive" },
    { kind = "slow-connections", connections = 2 },
    { kind = "costly-requests", rate = 1, end = 0.5 },
    { kind = "fragments", rate = 10 },
]
service = { mode = "always", agent = {} }
lists = { block = ["198.18.0.0/20", "198.51.100.20/31"], allow = "198.51.100.20" }
"""


@pytest.fixture
def load(tmp_path):
    def save_and_load(text):
        (tmp_path / "own.toml").write_text(text)
        return own_scenario.load(tmp_path / "own.toml")

    return save_and_load


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("mininet/examples/*")), ids=lambda f: f.name)
def test_the_examples_are_valid(file):
    assert len(own_scenario.load(file).spans) == 2


def test_a_file_is_read_as_people_write_it(load):
    scenario = load(
        '\ufeffseconds = "12s"\r\n[clients]\r\ntimeout = 0.5\r\n'
        '[attack]\r\nkind = "SYN_flood"\r\nrate = 1_000\r\nstart = "0s"\r\n'
    )
    assert scenario.schedule == Schedule(12, timeout=0.5)
    assert scenario.spans == [Span("syn-flood", 0, math.inf)]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# nothing", "it is empty"),
        ("seconds = ", "not valid TOML"),
        ("second = 5", "did you mean seconds"),
        ("seconds = 51", "seconds: .* 50"),
        ("seconds = nan", "seconds: nan"),
        ('site = "apache"', "'nginx', 'busy' or 'shop'"),
        ("clients = { rate = 600, crowd = 600 }", "at most 1000"),
        ("clients = { addresses = 101, crowd = 1 }", "at most 100"),
        ("clients = { crowd = 1, crowd_from = 10 }", "ends at 10 s"),
        ("[[attack]]\nrate = 5", "is missing; add kind = .*fragments"),
        ('[[attack]]\nkind = "smurf"', "'syn-flood'"),
        ('[[attack]]\nkind = "fragments"', "like rate ="),
        ('[[attack]]\nkind = "fragments"\nrate = 20001', "at most 20000"),
        ('[[attack]]\nkind = "slow-connections"\nrate = 5', "set by connections"),
        ('[[attack]]\nkind = "costly-requests"\nrate = 5', 'site = "shop"'),
        (FLOOD + "bots = 5", "takes no bots"),
        (FLOOD + 'target = "192.0.2.99"', "target: unknown key"),
        (FLOOD + "start = 3\nend = 2", "after its start"),
        (FLOOD + "end = 0", "after its start"),
        (FLOOD + FLOOD + "end = 11", r"attack\[2\]: the scenario ends at 10 s"),
        (FLOOD * 13, "at most 12"),
        ('service.address = "192.0.2.99"', "the lab sets address"),
        ('service.stratgy = "cookie"', "did you mean strategy"),
        ("service.floods.floor = 1", "service.floods.floor: .* 100"),
        ('service.gate.certificate = "site.pem"', "gate.certificate has no use"),
        ('service.gate.auth_request = "127.0.0.1:9180"', "auth_request has no use"),
        ('service.gate.probe_from = "10.0.0.1"', "10.0.0.1 is not the lab's"),
        ('service.agent.proxies = ["fd00::/8"]', "fd00::/8 is not the lab's"),
        ('[[service]]\nmode = "always"', r"under a \[service\] line"),
        ('notify.command = "true"', "notify: unknown key"),
        ('lists.block = ["198.16.0.0/14"]', "not the lab's"),
        ('lists.allow = ["--help"]', "lists.allow"),
        pytest.param(f"lists.block = {['192.0.2.1'] * 1001}", "at most 1,000", id="long list"),
        pytest.param("#" * 300_000, "too large", id="large file"),
    ],
)
def test_a_fault_is_named(load, text, complaint):
    with pytest.raises((LabError, LeveeError), match=f"own.toml: .*{complaint}"):
        load(text)


VALUES = st.integers(-1, 60) | st.floats() | st.booleans() | st.sampled_from(["3s", "0s", "x", []])
ATTACKS = st.fixed_dictionaries(
    {"kind": st.sampled_from(Kind), "rate": st.integers(0, 100)},
    optional={"start": VALUES, "end": VALUES},
)


@given(st.fixed_dictionaries({}, optional={"seconds": VALUES, "attack": st.lists(ATTACKS)}))
def test_any_times_are_refused_or_bounded(document):
    with suppress(LeveeError):
        described = config_file.validate(ScenarioFile, document, Path("own.toml"))
        for attack in described.attack:
            assert 0 <= attack.start < (attack.end or described.seconds) <= described.seconds
        assert described.seconds <= MOST_SECONDS


def test_every_attack_can_join_a_mix_and_the_lists_hold(load, tmp_path):
    scenario = load(EVERY_ATTACK)
    with runner.staged(scenario, Options(), tmp_path / "lab") as stage:
        levee = runner.protect(scenario, stage)
        half = runner.play(scenario, stage, lambda _: None)
        assert "agent" in levee.service("web")["defences"]
    figures = {figure.key: figure.value for figure in half.figures()}
    assert [key for key in figures if key.endswith("_rate")] == [
        f"attack_{number}_rate" for number in (1, 2, 3)
    ]
    assert figures["attack_1_rate"] == pytest.approx(200, rel=0.3)
    assert half.samples[-1].outcomes["blocked"] > 250
    visits = zip(scenario.schedule.visits(), half.requests, strict=True)
    assert {source for (_, source), request in visits if request.failure} == {"198.51.100.21"}
    drawn = plots.draw(Comparison("", "", half, half))
    assert [text.get_text() for text in drawn.axes[-1].texts] == list(Kind)
