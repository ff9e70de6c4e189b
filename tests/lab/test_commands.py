"""`levee lab`, as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from scapy.utils import RawPcapReader

from levee_lab.waiting import wait_until

LAB = (sys.executable, "-m", "levee", "lab")
# What Mininet would raise, left to itself.
MACHINE_SETTINGS = ("fs/file-max", "kernel/pty/max", "net/core/rmem_max", "net/core/wmem_max")


def lab(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*LAB, *arguments], input=stdin, capture_output=True, text=True, timeout=180
    )


def test_list() -> None:
    assert lab("list").stdout.startswith("syn-flood ")
    assert "syn-flood" in [
        scenario["name"] for scenario in json.loads(lab("list", "--json").stdout)
    ]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["synflood"], "syn-flood"),
        (["syn-flood", "--strategy", "biscuit"], "auth-cookie"),
        (["syn-flood", "--target", "tofino"], "bmv2"),
        (["syn-flood", "--rate", "0"], "--rate"),
        (["syn-flood", "--output", "/run/results"], "--output"),
        (["syn-flood", "--output", f"{__file__}/results"], "Not a directory"),
    ],
)
def test_a_wrong_argument_is_explained(arguments: list[str], hint: str) -> None:
    result = lab("run", *arguments)
    assert result.returncode != 0
    assert hint in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.alone
@pytest.mark.parametrize(
    ("target", "least_rate"), [("xdp", 100_000), pytest.param("bmv2", 2000, marks=pytest.mark.bmv2)]
)
def test_the_flood_takes_the_site_down_and_levee_keeps_it_up(
    tmp_path: Path, target: str, least_rate: int
) -> None:
    run = lab("run", "syn-flood", "--target", target, "--json", "--captures", "--output", tmp_path)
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
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    captures = list(tmp_path.glob("*.pcap"))
    assert len(captures) == 6
    for capture in captures:
        with RawPcapReader(str(capture)) as reader:
            assert next(reader)


def test_the_prompt_reaches_the_site_through_levee_and_nothing_else() -> None:
    session = lab(
        "shell",
        stdin="client curl -s --noproxy '*' --max-time 5 server | tail -1\n"
        "s1 levee status --json\n"
        "sh echo links: $(ip -brief link | cut -d' ' -f1) routes: $(ip route) end\n",
    )
    said = session.stdout + session.stderr
    assert session.returncode == 0, said
    assert "The site is up." in said
    assert '"protected": true' in said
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
