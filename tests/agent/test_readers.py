"""The agent's parsers, and its own files."""

import csv
import io
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.sites import key
from levee.agent import cost_log, fragments, machine, outbox, server_config
from levee.agent.access_log import AccessLog
from levee.agent.costs import client_of, no_costs, prefix_of
from levee.agent.messages import CostReport, Request
from levee.agent.settings import Endpoint
from levee.errors import LeveeError
from levee.state_dir import StateDir

LINE = b'%b - - [02/Jan/2027:11:44:06 +0000] "GET / HTTP/1.1" 200 15 "-" "\xff"\n'


@pytest.fixture
def log(tmp_path):
    file = tmp_path / "access.log"
    file.write_bytes(LINE % b"192.0.2.99")
    reader = AccessLog(file)
    assert reader.requests() == {}

    def after(text):
        with file.open("ab") as end:
            end.write(text)
        return reader.requests()

    return file, reader, after


def test_the_log_is_followed_through_half_lines_and_rotation(log):
    file, _, after = log
    sources = b"192.0.2.1", b"::ffff:192.0.2.1", b"shop.example:443 2001:db8::1", b"1.2.3.999"
    lines = b"".join(LINE % source for source in sources)
    assert after(lines + b"192.0.2.2") == {key("192.0.2.1"): 2, key("2001:db8::2"): 1}
    assert after(LINE % b"2") == {key("192.0.2.22"): 1}
    file.rename(file.with_suffix(".1"))
    assert after(lines * 2)[key("192.0.2.1")] == 4
    file.write_bytes(b"")
    assert after(LINE % b"192.0.2.3") == {key("192.0.2.3"): 1}


def test_a_torrent_of_lines_is_sampled(log):
    counts = log[2]((LINE % b"192.0.2.1" * 3 + LINE % b"192.0.2.2") * 10_000)
    assert counts == pytest.approx({key("192.0.2.1"): 30_000, key("192.0.2.2"): 10_000}, rel=0.01)


def test_a_log_that_cannot_serve_says_why(log):
    file, reader, after = log
    assert not after(b'{"client": "192.0.2.1"}\n')
    assert "must begin with the client" in reader.trouble
    file.unlink()
    assert not reader.requests()
    assert "No such file" in reader.trouble


@given(st.lists(st.tuples(st.sampled_from([0x45, 0x4F, 0x60]), st.binary(max_size=80))))
def test_no_packet_upsets_the_count_of_fragments(packets):
    parsed = list(filter(None, (fragments.parse(bytes([first]) + rest) for first, rest in packets)))
    fragments.account(parsed, costs := no_costs())
    assert sum(cost["fragments"] for cost in costs.values()) == len(parsed)


@given(st.one_of(st.ip_addresses().map(str), st.just("levee.example")), st.integers(1, 65535))
def test_an_endpoint_reads_as_it_is_written(host, port):
    assert Endpoint.parse(str(Endpoint(host, port))) == (host, port)


def test_the_limits_of_version_1_cgroups_are_respected(tmp_path, monkeypatch):
    files = {
        "cpu/web/cpu.cfs_quota_us": "50000",
        "cpu/web/cpu.cfs_period_us": "100000",
        "cpu/cpu.cfs_quota_us": "-1",
        "cpuacct/web/cpuacct.usage": "0",
        "memory/web/memory.limit_in_bytes": "1000",
        "memory/web/memory.usage_in_bytes": "1000",
        "memory/web/memory.stat": "inactive_file 1\ntotal_inactive_file 30",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    given = {"/proc/1/cgroup": b"2:memory:/web/a\n1:cpu:/web/a\n0::/\n", "/proc/stat": b"cpu 0"}
    read = machine.procfs.read
    monkeypatch.setattr(machine.procfs, "read", lambda path: given.get(path) or read(path))
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    server = machine.Machine()
    server.locate([1])
    server.cpu_percent(0, now=0)
    (tmp_path / "cpuacct/web/cpuacct.usage").write_text("400000000")
    assert server.cpu_percent(0, now=1) == pytest.approx(80)
    assert server.memory_percent() == pytest.approx(97)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('credentials = "a.pem"', 'controller: is missing; add controller = "10.0.0.1"'),
        ('controller = "::1"\ncredentials = "a.pem"', "is not HOST or HOST:PORT"),
        ('controller = "a"\ncredentials = "a.pem"\nprobe = false', "did you mean probes"),
    ],
)
def test_a_fault_in_the_servers_config_is_explained(tmp_path, text, hint):
    (tmp_path / "agent.toml").write_text(text)
    with pytest.raises(LeveeError, match=hint):
        server_config.load(tmp_path / "agent.toml")


def report(number, request=None):
    facts = {"service": "web", "traffic": "connections", "source": "192.0.2.1", "window": 5}
    return CostReport(id=f"{number:016x}", cost={}, request=request, **facts)


def numbers(reports):
    return [int(each.id, 16) for each in reports]


def test_the_outbox_keeps_requests_first_and_until_delivered(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_KEPT", 3)
    box = outbox.Outbox(tmp_path)
    box.put([report(0), report(1, Request(seconds=1, reason="cost", typical={}))])
    box.put([report(number) for number in range(2, 7)])
    assert numbers(box.take()) == [1, 4, 5, 6]
    with pytest.raises(LeveeError, match="already runs"):
        outbox.Outbox(tmp_path)
    box.close()
    box = outbox.Outbox(tmp_path)
    assert numbers(box.take()) == [1, 4, 5, 6]
    box.put([report(7)])
    box.delivered()
    assert numbers(box.take()) == [7]


def test_a_full_disk_stops_no_report(tmp_path, monkeypatch):
    def small(file, **options):
        db = connect(file, **options)
        if isinstance(file, Path):
            db.execute("PRAGMA max_page_count = 6")
        return db

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", small)
    box = outbox.Outbox(tmp_path)
    box.put([report(number) for number in range(200)])
    assert numbers(box.take()) == list(range(200))


@given(st.one_of(st.binary(min_size=4, max_size=4), st.binary(min_size=16, max_size=16)))
def test_no_forged_source_makes_a_report_that_cannot_be_read_back(address):
    made = report(0).model_copy(update={"source": prefix_of(client_of(address))})
    assert CostReport.model_validate_json(made.model_dump_json()).client == client_of(address)


def sizes(folder):
    return {file.name: file.stat().st_size for file in folder.iterdir()}


def test_the_outbox_and_its_journal_stop_growing(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_KEPT", 100)
    box, large = outbox.Outbox(tmp_path), Request(seconds=1, reason="x" * 1000, typical={})
    batch, seen = [report(number, large) for number in range(100)], []
    for _ in range(2):
        for _ in range(100):  # Over 10 MB, where SQLite's journal starts anew at 4.
            box.put(batch)
        seen.append(sizes(tmp_path))
    assert seen[1] == pytest.approx(seen[0], rel=0.05)
    assert seen[1]["outbox.db"] < 500_000
    assert seen[1]["outbox.db-wal"] < 5 << 20


def costs(first, count, reason=""):
    facts = "a", "web", "connections", "192.0.2.1", 5, "", reason, "{}"
    return [cost_log.Row(str(n), n, *facts) for n in range(first, first + count)]


def test_the_cost_log_and_its_journal_stop_growing_while_a_reader_pauses(tmp_path, monkeypatch):
    monkeypatch.setattr(cost_log, "MOST_ROWS", 200)
    log, seen = cost_log.CostLog(StateDir(tmp_path)), []
    log.add(costs(0, 200))
    paused = log.read(None, 0)
    next(paused)
    for half in range(2):
        for turn in range(20):
            log.add(costs(200 + 2000 * half + 100 * turn, 100, "x" * 3000))
        seen.append(sizes(tmp_path))
    assert seen[1] == pytest.approx(seen[0], rel=0.15)
    assert seen[1]["costs.db"] < 2 << 20
    assert seen[1]["costs.db-wal"] < 5 << 20
    assert len(list(log.read(None, 0))) == len(list(log.read(None, 4000))) == 200


def test_a_long_log_comes_in_order_and_with_no_formula(tmp_path):
    log, file = cost_log.CostLog(StateDir(tmp_path)), io.StringIO()
    log.add(costs(0, 2100, "dear;=1+1")[::-1])
    cost_log.write_csv(log.read(None, 0), file)
    rows = list(csv.DictReader(io.StringIO(file.getvalue())))
    assert [row["time"] for row in rows] == sorted({row["time"] for row in rows})
    assert [row["reason"] for row in rows] == ["dear;'=1+1"] * 2100
