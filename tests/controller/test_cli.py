"""Commands that need no switch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"asyncio", "finsy", "grpc", "levee_lab", "levee_xdp", "levee.config", "numpy", "rich"}


def levee(folder: Path, *arguments: str, flags: str = "-Pm") -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *flags.split(), "levee", "-c", "levee.toml", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("command", ["status --json", "block 192.0.2.7", "why 192.0.2.7"])
def test_quick_commands_import_nothing_heavy(tmp_path: Path, command: str) -> None:
    (tmp_path / "levee.toml").write_text('state_dir = "state"')
    log = levee(tmp_path, *command.split(), flags="-X importtime -Pm").stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "levee.cli" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["block", "192.0.2.7", "--for", "soon"], "--for: 'soon' is not a duration"),
        (["block", "192.0.2.7", "--reason", "a\x1b[2J"], "--reason: use one line"),
        (["allow", "192.0.2.7", "example.org"], "'example.org' is not an address"),
        (["block", "192.0.2.7"], "start one with `levee run`"),
        (["stop", "--drain", "--timeout", "0s"], "--timeout: '0s' is out of range"),
    ],
)
def test_bad_input_gets_one_clear_line(tmp_path: Path, arguments: list[str], message: str) -> None:
    (tmp_path / "levee.toml").write_text('state_dir = "state"')
    result = levee(tmp_path, *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert not (tmp_path / "state").exists()


def test_doctor_names_a_fault_and_a_command(tmp_path: Path) -> None:
    (tmp_path / "levee.toml").write_text('[switch]\noutside = "absent0"\ninside = "absent1"')
    result = levee(tmp_path, "doctor", "--json")
    finding = json.loads(result.stdout)[-1]
    assert result.returncode == 1
    assert "there is no interface 'absent0'" in finding["problem"]
    assert finding["fix"] == "editor levee.toml"


def test_the_lab_needs_no_config(tmp_path: Path) -> None:
    assert "syn-flood" in levee(tmp_path, "lab", "list").stdout
