"""Remote switches: restarts, dead links, mutual TLS, and sharing a switch with the shell."""

import subprocess
import sys
from pathlib import Path

import pytest

from controller.bench import Bench, service
from controller.certificates import identity
from levee_bmv2.switch import Bmv2Switch, MutualTls
from levee_lab import plan
from levee_lab.network import INSIDE, OUTSIDE
from levee_lab.protection import Target
from levee_lab.waiting import wait_until

ONE, TWO = plan.VISITORS[:2]
SHELL_PYTHON = Path(__file__).parents[2] / ".venv-shell/bin/python"
READ = 'print("entries:", len(list(table_entry["blocked4"].read())))\n'
WRITE = (
    f'e = table_entry["blocked4"](action="listed"); e.match["source"] = "{TWO}/32"; e.insert()\n'
)
only_bmv2 = pytest.mark.parametrize("target", [pytest.param(Target.BMV2, marks=pytest.mark.bmv2)])


@only_bmv2
def test_a_switch_that_restarts_gets_everything_back(bench: Bench) -> None:
    bench.configure(service() + service(name="auth", port=25, strategy="auth-cookie"))
    bench.start()
    assert bench.bmv2 is not None
    bench.levee("block", ONE)
    with pytest.raises(ConnectionResetError):
        bench.dial(plan.CLIENT.ipv4, 25).recv(1)
    wait_until(lambda: bench.table("whitelist"), "the whitelist entry")
    kept = {name: bench.table(name) for name in ("keys", "services", "whitelist")}

    bench.bmv2.stop()
    assert not bench.status()["protected"]
    assert "saved, but not yet in force" in bench.levee("block", TWO, status=1)
    with bench.network.switch.entered():
        bench.bmv2.start()
    bench.wait_until_protected()
    assert {name: bench.table(name) for name in kept} == kept
    assert bench.connect().spliced
    assert bench.is_blocked(ONE)
    assert bench.is_blocked(TWO)


@pytest.mark.parametrize("target", [Target.XDP])
def test_an_xdp_switch_in_another_process(bench: Bench) -> None:
    host, program = bench.network.switch, (sys.executable, "-Pm", "levee_xdp", bench.folder / "s")
    switch = bench.cleanup.enter_context(host.running(*program, OUTSIDE, INSIDE))
    assert switch.stdout is not None
    table = f'address = "{switch.stdout.readline().strip()}"\ntarget = "xdp"'
    bench.config.write_text(
        f'state_dir = "state"\n[[switch]]\n{table}\noutside = 1\ninside = 2\n{service()}'
    )
    bench.start()
    connection = bench.connect()
    assert connection.spliced

    switch.kill()
    switch.wait()
    connection.exchange()
    assert "saved, but not yet in force" in bench.levee("block", ONE, status=1)
    bench.cleanup.enter_context(host.running(*program, OUTSIDE, INSIDE))
    bench.wait_until_protected()
    assert bench.is_blocked(ONE)
    connection.exchange()

    assert "cutting up to 1 spliced connection" in bench.levee("stop")
    assert not bench.connect(ONE).spliced
    host.run(*program, "--stop")
    assert "xdp" not in host.run("ip", "link", "show", OUTSIDE)


@only_bmv2
def test_a_link_that_goes_silent_is_noticed(bench: Bench) -> None:
    bench.configure(service())
    bench.start()
    connection = bench.connect()
    hook = "type filter hook input priority 0; policy drop"
    bench.network.switch.nft(f"table inet cut {{\n chain arrivals {{\n {hook}\n }}\n}}")
    wait_until(lambda: "trying again" in bench.log.read_text(), "the controller to notice", 20)
    connection.exchange()
    bench.network.switch.nft("delete table inet cut")
    bench.wait_until_protected()
    bench.levee("block", ONE)
    assert bench.is_blocked(ONE)
    connection.exchange()


SLOW_INSTALL = """
import asyncio, levee.p4runtime.session
install = levee.p4runtime.session.Session.install
async def slowly(*arguments):
    await asyncio.sleep(4)
    await install(*arguments)
levee.p4runtime.session.Session.install = slowly
"""


def test_keep_alive_pings_do_not_end_a_slow_pipeline_load(bench: Bench) -> None:
    bench.configure(service())
    bench.launch(SLOW_INSTALL, session___PING_MS=500)
    bench.wait_until_protected()
    assert "trying again" not in bench.log.read_text()


@only_bmv2
def test_two_switches_one_with_mutual_tls(bench: Bench) -> None:
    ca, _ = identity(bench.folder, "ca")
    identity(bench.folder, "controller", "ca")
    identity(bench.folder, "stranger")
    bench.bmv2 = bench.start_bmv2(MutualTls(ca, *identity(bench.folder, "switch", "ca")))
    with bench.network.switch.entered():
        second = bench.cleanup.enter_context(Bmv2Switch({}, bench.folder / "second"))

    def configure(name: str) -> None:
        bench.configure(
            service(),
            f'ca = "ca.pem"\ncertificate = "{name}.pem"\nkey = "{name}.key"\n[[switch]]\n'
            f'address = "{second.address}"\ntarget = "bmv2"\noutside = 1\ninside = 2',
        )

    configure("stranger")
    bench.launch()
    wait_until(lambda: "protecting" in bench.log.read_text(), "the plain switch")
    assert [switch["connected"] for switch in bench.status()["switches"]] == [False, True]
    assert not bench.status()["protected"]
    bench.kill()

    configure("controller")
    bench.start()
    assert bench.connect().spliced
    bench.levee("block", ONE)
    assert bench.is_blocked(ONE)
    assert len(bench.table("blocked4", second.address)) == 1
    assert "entries: 1" in bench.levee("shell", "--python", str(SHELL_PYTHON), typed=READ)


def test_the_real_shell_reads_and_writes_and_the_controller_returns(bench: Bench) -> None:
    bench.configure(service())
    bench.start()
    bench.levee("block", ONE)
    for _ in range(2):
        shell = bench.spawn("shell", "--python", str(SHELL_PYTHON), stdin=subprocess.PIPE)
        assert shell.stdin is not None
        shell.stdin.write(READ + WRITE)
        shell.stdin.flush()
        wait_until(lambda: len(bench.table("blocked4")) == 2, "the shell's entry", 30)
        assert bench.is_blocked(TWO)
        assert "is primary" in bench.levee("allow", "203.0.113.7", status=1)
        assert bench.connect().spliced
        assert "entries: 1" in shell.communicate(timeout=30)[0]

        wait_until(lambda: len(bench.table("blocked4")) == 1, "the controller to reconcile")
        assert len(bench.table("allowed4")) == 1
        bench.levee("disallow", "203.0.113.7")
