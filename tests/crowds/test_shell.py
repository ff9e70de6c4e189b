"""What lies between the control loop and a switch, a disk or `status`."""

import json
from functools import cache

import pytest

from levee.crowds.findings import finding
from levee.crowds.loop import ControlLoop
from levee.crowds.memory import Memory
from levee.crowds.meters import Meters
from levee.crowds.regulator import bucket_of
from levee.crowds.samples import TICK_SECONDS
from levee.state_dir import StateDir
from levee_lab.crowds.simulation import Simulation, Stream, step


@pytest.mark.parametrize("growth", [1, 1.001])
@pytest.mark.parametrize("rate", [3, 20, 120, 5000])
def test_a_meter_gives_its_rate_though_each_write_fills_it(rate, growth):
    meters, wanted, given = Meters(), 0, 0
    for tick in range(400):
        bucket = bucket_of(rate * growth**tick)
        if write := meters.writes({7: bucket}, tick * TICK_SECONDS).get(7):
            in_force, given = write.rate, given + write.burst
        wanted, given = wanted + bucket.rate * TICK_SECONDS, given + in_force * TICK_SECONDS
    assert given == pytest.approx(wanted, rel=0.02)


def test_a_sharp_cut_is_written_at_once():
    meters = Meters()
    meters.writes({7: bucket_of(10)}, 0)
    assert meters.writes({7: bucket_of(9)}, 0.25) == {}
    assert meters.writes({7: bucket_of(5)}, 0.5)[7].rate < 5


@cache
def crowded(**options):
    streams = [Stream(step(60, 300, 10)), Stream(lambda _: 10, servers=(2,))]
    return Simulation(streams, lambda _: 120, **options).run(20).service


def saved(tmp_path, service):
    memory = Memory(StateDir(tmp_path))
    memory.note("switch", ControlLoop({"a/b": service}, 0))
    memory.save()
    return tmp_path / "admission.json"


def test_history_outlasts_a_restart(tmp_path):
    service = crowded()
    saved(tmp_path, service)
    history = Memory(StateDir(tmp_path)).history("switch", "a/b")
    assert history["1"]["usual"] == pytest.approx(60, rel=0.15)
    assert history == {key: pytest.approx(each, abs=0.001) for key, each in service.history.items()}


def test_a_quiet_servers_history_outlasts_a_second_restart():
    history = crowded().history
    run = Simulation([Stream(lambda _: 60)], lambda _: 120, history=history).run(1)
    assert run.service.history["2"] == history["2"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda numbers: numbers | {"saved_at": numbers["saved_at"] - 7200},
        lambda numbers: {"saved_at": numbers["saved_at"], "x": 1, "[1]": 2, "7": 3},
        lambda _: [],
    ],
)
def test_an_old_or_damaged_history_is_ignored(tmp_path, spoil):
    file = saved(tmp_path, crowded())
    file.write_text(json.dumps(spoil(json.loads(file.read_text()))))
    assert Memory(StateDir(tmp_path)).history("switch", "a/b") == {}


@pytest.mark.parametrize(
    ("is_observed", "verb", "admitted"), [(False, "admits", 125), (True, "would admit", 310)]
)
def test_status_names_the_hot_spot(is_observed, verb, admitted):
    servers = crowded(is_enforced=not is_observed).servers
    found = finding(servers, 0, None, is_observed=is_observed)
    assert found.summary.startswith(f"flash crowd; hot spot 1 {verb} ")
    assert (found.active, found.details["alarm"], found.details["hot_spot"]) == (True, True, "1")
    assert found.details["admitted_rate"] == pytest.approx(admitted, rel=0.2)
