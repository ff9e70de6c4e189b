"""Follows docs/teaching.md. Its demo and captures are in test_commands.py."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from docs.pages import CHECKOUT
from lab.lesson import LAB, LESSON, lab, shown, shows

PROMPT = "mininet> "


def follow(command, **options):
    """Types the lines that the page shows at the prompt, and compares what each prints."""
    steps = [step.split("\n", 1) for step in command.output.split(PROMPT)[1:]]
    typed = "".join(f"{line}\n" for line, _ in steps)
    said = subprocess.check_output(
        [*LAB, *command.words[2:]],
        input=typed,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
        **options,
    )
    answers = re.sub(r"\x1b\[[\d;]*m", "", said).split(PROMPT)[1:]
    for (line, expected), answer in zip(steps, answers, strict=True):
        assert shows(expected, answer), f"{line}\n{answer}"


@pytest.mark.parametrize(
    "command", [each for each in shown("levee lab shell") if "--target" not in each.words], ids=str
)
def test_the_prompt_answers_as_shown(command):
    follow(command)


def test_the_comparison_tells_the_defences_apart(tmp_path):
    [command] = shown("levee lab compare")
    run = lab(*command.words[2:], "--seconds", "1", "--json", "--output", tmp_path)
    assert run.returncode == 0, run.stderr
    curves = json.loads(run.stdout)["contenders"]
    assert list(curves) == ["none", "syncookies", "synproxy", "cookie", "auth-cookie"]
    calm, flooded = curves.pop("none")
    assert (calm["success"], flooded["p50_ms"]) == (1, None)
    assert flooded["rate_answered"] < flooded["rate_reached"] / 2
    for name, points in curves.items():
        assert [point["rate_asked"] for point in points] == [0, 2000]
        assert points[1]["rate_answered"] == pytest.approx(points[1]["rate_reached"], rel=0.1)
        for point in points:
            assert point["first"]["failures"] == ({"reset": 20} if name == "auth-cookie" else {})
            assert (point["returning"]["requests"], point["returning"]["success"]) == (100, 1)
    assert "here 40 of 40" in (tmp_path / "report.html").read_text()


def test_the_scenario_takes_the_site_down_and_levee_keeps_it_up(tmp_path):
    [file] = [block for block in LESSON.blocks if block.file]
    (tmp_path / file.file).write_text(file.text)
    [command] = shown("levee lab run")
    run = lab(*command.words[2:], cwd=tmp_path)
    assert shows(command.output, run.stdout, any_numbers=True), run.stdout + run.stderr
    [results] = tmp_path.glob("lab-results/lesson-*/results.json")
    unprotected, protected = json.loads(results.read_text()).values()
    assert unprotected["success_in_attack"] < 0.5
    assert protected["success"] == 1
    assert protected["verdicts"]["blocked"] >= 64
    assert 500 < protected["verdicts"]["challenged"] < 1100  # The flood ended after its second.


@pytest.fixture
def changed(tmp_path):
    """The environment of a copy of the checkout that has the lesson's change."""
    for folder in ("p4src", "targets"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    [diff] = [block.text for block in LESSON.blocks if block.language == "diff"]
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=tmp_path, check=True)
    return os.environ | {"PYTHONPATH": f"{tmp_path}/targets/bmv2:{tmp_path}/targets/xdp"}


def test_a_pipeline_older_than_the_p4_is_refused(changed):
    session = lab("shell", env=changed, input="")
    assert session.returncode == 1
    assert "make pipeline ARGS=xdp" in session.stderr


@pytest.mark.p4c
@pytest.mark.bmv2
def test_the_change_to_the_p4_shows_on_the_wire(changed, tmp_path, pytestconfig):
    def build(name):
        command = [sys.executable, "-m", "levee_xdp.pipeline_build", name]
        subprocess.run(command, env=changed, check=True)

    if pytestconfig.getoption("--full-size"):
        for make, shell in zip(shown("make pipeline"), shown("levee lab shell --t"), strict=True):
            build(make.words[-1].removeprefix("ARGS="))
            follow(shell, env=changed)
        return
    # The hardware pipeline includes the same stage, and compiles in a tenth of the time of the
    # page's two. Only BMv2 can run it.
    build("hardware")
    package = tmp_path / "targets/bmv2/levee_bmv2"
    shutil.copytree(package / "hardware", package / "pipeline", dirs_exist_ok=True)
    stamp = "from levee_xdp.pipeline_build import stamp_of; print(stamp_of('bmv2'))"
    fresh = subprocess.check_output([sys.executable, "-c", stamp], env=changed)
    (package / "pipeline/sources.sha256").write_bytes(fresh)
    follow(*shown("levee lab shell --target bmv2"), env=changed)
