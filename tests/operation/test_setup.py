"""`levee init`, `check` and `unit`."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from levee import changes, config_file, first_config, status, survey, systemd
from levee.defence import STARTING, Report
from levee.errors import LeveeError
from levee_lab import plan
from levee_lab.network import SERVER_INTERFACE, Network

MACHINE = survey.Machine(
    "eth0", ["192.0.2.10"], {22: "sshd", 25: "ex\nim", 8080: "nginx"}, ["eth1"]
)


def loaded(folder, text):
    (folder / "levee.toml").write_text(text)
    return config_file.load(folder / "levee.toml")


def test_init_finds_the_way_to_the_clients_and_the_ports_that_they_can_reach():
    with Network() as network, ExitStack() as sockets:
        server = network.server
        for address, port in (("::", 443), (plan.SERVER.ipv4, 25), ("127.0.0.1", 5432)):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            listener = sockets.enter_context(server.socket(family))
            listener.bind((address, port))
            listener.listen()
        server.ip("link add docker0 up type bridge", "address add 192.0.2.129/30 dev docker0")
        init = (sys.executable, "-Pm", "levee", "init", "--print")
        text = server.run(*init)
        assert f'outside = "{SERVER_INTERFACE}"' in text
        assert re.findall(r"ports = (\[.*\])", text) == ["[443]", "[25]"]
        assert f'address = ["{plan.SERVER.ipv4}", "{plan.SERVER.ipv6}"]' in text

        server.ip(
            f"address flush dev {SERVER_INTERFACE}",
            f"link set {SERVER_INTERFACE} master docker0",
        )
        text = server.run(*init)
        assert f'outside = "{SERVER_INTERFACE}"' in text
        assert 'address = ["192.0.2.129"]' in text
        with network.router.entered(), pytest.raises(LeveeError, match="with --outside"):
            survey.look()


def test_each_commented_line_works_as_it_stands(tmp_path):
    text = first_config.compose(MACHINE)
    services = loaded(tmp_path, text).service
    assert {s.name: s.ports for s in services} == {"web": (8080,), "ssh": (22,), "other": (25,)}
    web = loaded(tmp_path, re.sub(r"(?m)^# (\w+ = )", r"\1", text)).service[0]
    assert all([web.floods, web.gate, web.admission, web.agent, web.mode == "observe"])


def test_init_loses_no_file(tmp_path):
    file = tmp_path / "levee.toml"
    first_config.save(file, "first", replace=False)
    with pytest.raises(LeveeError, match="exists"):
        first_config.save(file, "second", replace=False)
    for text in ("second", "third"):
        first_config.save(file, text, replace=True)
    assert [each.read_text() for each in sorted(tmp_path.iterdir())] == ["third", "first", "second"]


def test_changes_are_named_and_order_is_none(tmp_path):
    text = first_config.compose(MACHINE)
    head, web, ssh, _ = text.split("[[service]]")
    web = web.replace("[8080]", '[80, "9000-9999"]\nmode = "always"\nfloods = true')
    edited = "[[service]]".join([head, ssh, web]) + '[[feed]]\nurl = "https://example.org/a"'
    old, new = (loaded(tmp_path, each).model_dump(mode="json") for each in (text, edited))
    assert changes.Preview(list(changes.between(old, new)), None).lines() == [
        "a reload would change:",
        "  service web ports: add 80, 9000, 9001, 9002, 9003, 9004, 9005, 9006 and 993 more; "
        "remove 8080",
        '  service web mode: "auto" -> "always"',
        "  service web floods: added",
        "  service other: removed",
        "  feed https://example.org/a: added",
    ]


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    text = systemd.unit(Path('/etc/50% "off" $HOME.toml'), Path("/srv/levee state"))
    assert r'-c "/etc/50%% \"off\" $$HOME.toml" reload' in text
    assert 'ReadWritePaths="/srv/levee state"' in text
    (unit := tmp_path / systemd.UNIT).write_text(text)
    analyze = ["systemd-analyze", "verify", "--man=no", unit]
    assert subprocess.check_output(analyze, stderr=subprocess.STDOUT) == b""
    analyze = ["systemd-analyze", "security", "--offline=yes", "--threshold=50", unit]
    subprocess.run(analyze, check=True)


def test_a_unit_is_not_blind_to_a_config_in_tmp():
    assert "PrivateTmp" not in systemd.unit(Path("/tmp/levee.toml"), Path("/var/lib/levee"))


def steward(state):
    settled = asyncio.Event()
    if state != "connecting":
        settled.set()
    return SimpleNamespace(
        site=SimpleNamespace(name="edge"),
        ready=state == "ready",
        session=state in ("ready", "loading") or None,
        trouble=state if state in ("connecting", "refused") else None,
        settled=settled,
    )


@pytest.mark.parametrize(
    ("switches", "gate", "is_up"),
    [
        (["ready"], [], True),
        (["ready"], [STARTING], False),
        (["ready"], ["HAProxy did not start"], True),
        (["ready", "connecting"], [], False),
        (["ready", "loading"], [], False),
        (["ready", "refused"], [], True),
        (["refused"], [], False),
    ],
)
def test_a_start_waits_for_what_is_under_way_and_names_what_failed(switches, gate, is_up):
    stewards = [*map(steward, switches)]
    progress = status.progress(stewards, {"gate": Report(problems=gate)}, is_standby=False)
    assert progress.is_up == is_up
    assert len(progress.problems) == len(gate) + len(switches) - switches.count("ready")


def test_systemd_hears_each_change_once_and_is_never_told_to_wait_again(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    monkeypatch.setattr(systemd, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(systemd, "_REVIEW_SECONDS", 0)
    looks = [(False, ["a"]), (False, ["a"]), (True, ["b\nREADY=0", "c" * 9999]), (False, [])]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as line:
        line.bind(str(tmp_path / "notify"))
        with pytest.raises(IndexError):
            asyncio.run(systemd.Readiness().announce(lambda: systemd.Progress(*looks.pop(0))))
        waiting, ready, later = (line.recv(4096) for _ in range(3))
    assert (waiting, later) == (b"STATUS=a", b"READY=1\nSTATUS=")
    assert ready.startswith(b"READY=1\nSTATUS=b\\nREADY=0; c")
    assert len(ready) < 4096
