"""Follows each page of the manual as a reader would, on a sealed machine."""

import os
import re
import signal
import subprocess
import tomllib
from contextlib import suppress
from typing import NamedTuple

import pytest

from docs import command_lines
from docs.machine import SECONDS, booted
from docs.pages import CHECKOUT, NAMES, page
from levee import config_file
from levee.control_client import NotRunningError, ask
from levee.state_dir import StateDir
from levee_lab import own_scenario
from levee_lab.flood import SynSource
from levee_lab.waiting import wait_until


class Excuse(NamedTuple):
    """Why a command is only parsed, and the test that runs it, if one can."""

    reason: str
    test: str | None = None


LONG = "it takes long"
NO_CARD = "it needs the vendor's hardware and tools"
DEMO = "tests/lab/test_commands.py::test_the_flood_takes_the_site_down_and_levee_keeps_it_up"
LESSON = "tests/lab/test_teaching.py"
BUILDS = "tests/vendors/test_builds.py::test_the_vendors_compiler_gets_one_file_of_old_p4"
DRIVERS = (
    "tests/vendors/test_drivers.py"
    "::test_config_lists_digests_and_counters_reach_the_card_and_come_back"
)
NOT_RUN = {
    "make setup": Excuse("it needs the network, and `make test` has just done it"),
    "make test": Excuse("it is what runs this test"),
    "make demo": Excuse(LONG, DEMO),
    "tcpdump": Excuse("it reads the demo's captures", DEMO),
    "levee lab run syn-flood": Excuse(LONG, DEMO),
    "levee lab run": Excuse(
        LONG, f"{LESSON}::test_the_scenario_takes_the_site_down_and_levee_keeps_it_up"
    ),
    "levee lab compare": Excuse(LONG, f"{LESSON}::test_the_comparison_tells_the_defences_apart"),
    "levee lab shell": Excuse(LONG, f"{LESSON}::test_the_prompt_answers_as_shown"),
    "make bench": Excuse("it needs an idle machine"),
    "make pipeline": Excuse(
        "it needs p4c",
        "tests/packets/test_sources.py::test_the_sources_compile_to_the_committed_pipelines",
    ),
    "make tofino": Excuse("it needs p4c's Tofino back end, for minutes"),
    "make nfp": Excuse(NO_CARD, BUILDS),
    ".venv/bin/python -m levee_nfp": Excuse(NO_CARD, DRIVERS),
    ".venv/bin/python -m levee_netfpga": Excuse(NO_CARD, DRIVERS),
    ".venv/bin/python -m levee_lab.bench.overload": Excuse("it needs an idle machine for minutes"),
}
# No systemd runs on the machine, so the unit is enabled but not started.
STAND_INS = {"systemctl enable --now levee": "systemctl --root=/ enable levee"}

# These pages take up where the quick start has `levee run` running.
WHILE_RUNNING = {
    "docs/commands.md",
    "docs/configuration.md",
    "docs/defences/agent.md",
    "docs/defences/lists.md",
}
# Their TOML is that of scenario files.
OF_THE_LAB = {"docs/lab.md", "docs/teaching.md"}
ALONE = ".venv/bin/python -m levee_xdp"
MEASURING = ("levee top", "levee events")
CHECKERS = {
    "yaml": ("/etc/prometheus/example.yml", "{}", "promtool check config"),
    "nginx": (
        "/etc/nginx/example.conf",
        "events {{}} http {{ access_log off; {} }}",
        "nginx -e stderr -tc",
    ),
}
NOT_CODE = {"", "text"}


def is_excused(command):
    return str(command).startswith(tuple(NOT_RUN))


def shows(shown, output, *, any_numbers=False):
    """`...` stands for any text, and the time of day and the spacing may differ."""

    def plain(text):
        text = re.sub(r"(\d{4}-\d\d-\d\dT)?\d\d:\d\d:\d\d", "TIME", " ".join(text.split()))
        return re.sub(r"\d[\d,.]*", "N", text) if any_numbers else text

    parts = [re.escape(plain(part)) for part in shown.split("...")]
    return bool(re.fullmatch(".*".join(parts), plain(output)))


def status(machine):
    with suppress(NotRunningError):
        return ask(StateDir(machine.path("/var/lib/levee")), "status")
    return {"protected": False}


def start_until_protected(machine, line):
    process = machine.start(line)

    def is_protected():
        assert process.poll() is None, process.stdout.read()
        return status(machine)["protected"]

    wait_until(is_protected, f"`{line}` to protect the service", SECONDS)


def take_quick_start(machine, *, running):
    machine.run('ln -s "$PWD/.venv/bin/levee" /usr/local/bin')
    [config] = [block for block in page("README.md").blocks if block.language == "toml"]
    machine.path("/etc/levee.toml").write_text(config.text)
    if running:
        start_until_protected(machine, "levee run")


def type_in(machine, command, tmp_path):
    name = str(command)
    if name == "levee agent run":
        # Probes would reach outside the machine.
        machine.run("sed -i '1i probes = false' /etc/levee-agent/agent.toml")
    if name in ("levee run", "levee agent run"):
        start_until_protected(machine, command.line)
    elif name.startswith(ALONE) and "--stop" not in name:
        switch = machine.start(command.line)
        assert switch.stdout.readline().endswith("/p4runtime.sock\n")
        os.killpg(switch.pid, signal.SIGINT)
        machine.started.remove(switch)
        switch.communicate(timeout=SECONDS)
    elif name.startswith(MEASURING) and command.output:
        source, attacker = SynSource(tmp_path), machine.network.attacker
        with source.flooding(attacker, port=80, rate=2000, seconds=60):
            wait_until(lambda: "SYN flood" in machine.run("sleep 1; levee events"), "an event", 50)
            output = machine.run(command.line)
        assert shows(command.output, output, any_numbers=True), output
    else:
        output = machine.run(STAND_INS.get(name, command.line))
        assert command.output is None or shows(command.output, output), output


@pytest.mark.parametrize("name", [n for n in NAMES if not all(map(is_excused, page(n).commands))])
def test_the_commands_do_what_the_page_says(name, tmp_path):
    with booted() as machine:
        if name != "README.md":
            take_quick_start(machine, running=name in WHILE_RUNNING)
        for block in page(name).blocks:
            if block.file:
                machine.path(block.file).write_text(block.text)
            if block.language in CHECKERS:
                file, frame, checker = CHECKERS[block.language]
                machine.path(file).write_text(frame.format(block.text))
                machine.run(f"{checker} {file}")
            for command in block.commands:
                if not is_excused(command):
                    type_in(machine, command, tmp_path)
        for process in machine.started:
            assert not process.poll(), process.stdout.read()


def test_the_commands_that_cannot_run_here_are_accepted(monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    excused = {str(c): c for name in NAMES for c in page(name).commands if is_excused(c)}
    for command in excused.values():
        command_lines.check(command)
    for start, excuse in NOT_RUN.items():
        assert any(each.startswith(start) for each in excused), f"no page has `{start}`"
        if excuse.test:
            file, test = excuse.test.split("::")
            assert f"def {test}(" in (CHECKOUT / file).read_text()


@pytest.mark.parametrize("name", NAMES)
def test_the_other_blocks_are_valid(name, tmp_path):
    for block in page(name).blocks:
        if block.language == "toml" and name in OF_THE_LAB:
            (tmp_path / "scenario.toml").write_text(block.text)
            own_scenario.load(tmp_path / "scenario.toml")
        elif block.language == "toml":
            switch = '[switch]\noutside = "wan0"\ninside = "lan0"\n'
            whole = block.text + ("" if "switch" in tomllib.loads(block.text) else switch)
            (tmp_path / "levee.toml").write_text(whole)
            config_file.load(tmp_path / "levee.toml")
        elif block.language == "diff":
            check = ["git", "apply", "--check"]
            subprocess.run(check, input=block.text, text=True, cwd=CHECKOUT, check=True)
        elif block.language == "python":
            compile(block.text, name, "exec")
        else:
            assert block.language in {"sh", "console", *CHECKERS, *NOT_CODE}, block.text


@pytest.mark.parametrize(
    ("shown", "output", "is_shown"),
    [
        ("since  2027-01-02T09:00:00Z\n", "since 2031-05-06T07:08:09Z", True),
        ("blocked ...\ndone\n", "blocked one\nand two\ndone\n", True),
        ("2 added\n", "3 added\n", False),
        ("blocked\n", "blocked\nwarning: it is full\n", False),
        ("", "anything", False),
    ],
)
def test_only_the_shown_output_passes(shown, output, is_shown):
    assert shows(shown, output) == is_shown
