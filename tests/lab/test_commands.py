"""`levee lab`, as a user runs it."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from scapy.utils import RawPcapReader
from typer.testing import CliRunner, Result

from lab.lesson import LAB, lab, shown, shows
from levee_lab.cli import app
from levee_lab.waiting import wait_until

# What Mininet would raise, left to itself.
MACHINE_SETTINGS = ("fs/file-max", "kernel/pty/max", "net/core/rmem_max", "net/core/wmem_max")


def answer(*arguments: str) -> Result:
    """In this process, so only for what ends before the lab is sealed."""
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_list() -> None:
    assert answer("list").stdout.startswith("syn-flood ")
    assert "syn-flood" in [each["name"] for each in json.loads(answer("list", "--json").stdout)]


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("run synflood", "syn-flood"),
        ("run syn-flood --strategy biscuit", "auth-cookie"),
        ("run syn-flood --target tofino", "bmv2"),
        ("run syn-flood --rate 0", "--rate"),
        ("run syn-flood --output /run/results", "--output"),
        ("run absent.toml", "no such scenario file"),
        ("run absent.toml --rate 5", "leave --rate out"),
        ("compare --contenders cookie,iptables", "synproxy"),
        ("compare --rates 10,000", "'10' is not a rate"),
        ("compare --rates 100,000", "'000' is not a rate"),
        ("compare --rates 3m", "2000000"),
        ("compare --rates ,", "not a rate"),
        (f"compare --rates {','.join(map(str, range(100, 110)))}", "at most 9"),
        ("compare --seconds 61", "--seconds"),
    ],
)
def test_a_wrong_argument_is_explained(line: str, hint: str) -> None:
    result = answer(*line.split())
    assert result.exit_code != 0
    assert hint in result.stderr


@pytest.mark.parametrize(
    ("output", "hint"), [("levee.toml/results", "Not a directory"), (".", "would replace")]
)
def test_results_cost_no_file_of_the_users(tmp_path: Path, output: str, hint: str) -> None:
    (tmp_path / "levee.toml").write_text("[switch]")
    result = lab("run", "syn-flood", "--output", output, cwd=tmp_path)
    assert result.returncode == 1
    assert hint in result.stderr
    assert "Traceback" not in result.stderr
    assert (tmp_path / "levee.toml").read_text() == "[switch]"


@pytest.mark.alone
@pytest.mark.parametrize(
    ("target", "least_rate"), [("xdp", 100_000), pytest.param("bmv2", 2000, marks=pytest.mark.bmv2)]
)
def test_the_flood_takes_the_site_down_and_levee_keeps_it_up(
    tmp_path: Path, target: str, least_rate: int
) -> None:
    folder = tmp_path / "lab-results" / "demo"
    run = lab("run", "syn-flood", "--target", target, "--json", "--captures", "--output", folder)
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout)
    unprotected, protected = results["unprotected"], results["protected"]
    assert min(unprotected["flood_rate"], protected["flood_rate"]) >= least_rate
    assert unprotected["success"] < 0.5
    assert unprotected["forged_before_engaged"] > 0.9 * unprotected["forged_sent"]
    assert protected["success"] == 1
    assert protected["engaged_after_ms"] < 100
    assert protected["forged_while_engaged"] == 0
    assert protected["verdicts"]["challenged"] > 0.5 * protected["forged_sent"]
    assert "data:image/png" in (folder / "report.html").read_text()
    captures = list(folder.glob("*.pcap"))
    assert len(captures) == 6
    for capture in captures:
        with RawPcapReader(str(capture)) as reader:
            assert next(reader)
    for command in shown("tcpdump"):
        printed = subprocess.getoutput(f"cd {tmp_path} && {command.line}")
        assert shows(command.output, printed, any_numbers=True), printed


def test_the_prompt_takes_a_script_and_reaches_the_site_and_nothing_else(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("http_proxy", "http://192.0.2.1:3128")
    script = tmp_path / "script"
    script.write_text(
        "client curl -s --max-time 5 server | tail -1\n"
        "sh echo links: $(ip -brief link | cut -d' ' -f1) routes: $(ip route) end\n"
    )
    with script.open() as lines:
        session = lab("shell", "--unprotected", stdin=lines)
    said = session.stdout + session.stderr
    assert session.returncode == 0, said
    assert "The site is up." in said
    assert "links: lo routes: end" in said


@pytest.mark.bmv2
def test_ctrl_c_at_the_prompt_spares_the_switch() -> None:
    with subprocess.Popen(
        [*LAB, "shell", "--target", "bmv2"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as session:
        assert session.stdout is not None
        said = ""
        for awaited in ("mininet> ", "Interrupt"):
            while not said.endswith(awaited):
                letter = session.stdout.read(1)
                assert letter, said
                said += letter
            if awaited != "Interrupt":
                # Python misses a signal that comes between its prompt and its read.
                status = Path(f"/proc/{next(iter(descendants(session.pid)))}/status")
                wait_until(lambda status=status: "State:\tS" in status.read_text(), "the read")
                os.killpg(session.pid, signal.SIGINT)
        said += session.communicate("s1 levee status --json\n", timeout=30)[0]
    assert '"protected": true' in said


def descendants(pid: int) -> dict[int, str]:
    found = {}
    with suppress(FileNotFoundError, ProcessLookupError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found[child] = Path(f"/proc/{child}/comm").read_text().strip()
                found |= descendants(child)
    return found


def has_ended(pid: int) -> bool:
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def machine_state() -> list[object]:
    settings = [Path("/proc/sys", name).read_text() for name in MACHINE_SETTINGS]
    return [settings, socket.if_nameindex(), Path("/proc/self/mounts").read_text()]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_an_ended_lab_leaves_nothing(tmp_path: Path, ending: signal.Signals) -> None:
    before = machine_state()
    with subprocess.Popen(
        [*LAB, "run", "syn-flood", "--rate", "1000"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as run:
        try:
            wait_until(lambda: "syn_source" in descendants(run.pid).values(), "the flood", 30)
            started = descendants(run.pid)
        finally:
            # A terminal sends Ctrl-C to the whole group; kill(1) signals one process.
            (os.killpg if ending is signal.SIGINT else os.kill)(run.pid, ending)
        assert "Traceback" not in run.communicate()[1]
    assert "nginx" in started.values()
    wait_until(lambda: all(map(has_ended, started)), "the lab's processes to end")
    assert machine_state() == before
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
