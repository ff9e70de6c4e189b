"""block, allow and why on a running switch."""

import json
import stat
from ipaddress import ip_address

from controller.bench import Bench, service
from levee_lab import plan
from levee_lab.protection import START_SECONDS
from levee_lab.waiting import wait_until

ONE, TWO = plan.VISITORS[:2]
NETWORK = "198.51.100.0/24"


def test_the_lists_are_enforced_and_explained(bench: Bench) -> None:
    bench.configure(service(name="[red]web[/]"))
    bench.start()
    assert "[red]web[/]" in bench.levee("status")
    assert all(not stat.S_IMODE(f.stat().st_mode) & 0o077 for f in bench.state.iterdir())
    bench.connect(plan.CLIENT.ipv6)

    bench.levee("block", NETWORK, "2001:db8:c::/48", "--reason", "'; DROP TABLE entries; --")
    assert bench.is_blocked(ONE)
    assert bench.is_blocked(plan.CLIENT.ipv6)
    why = bench.why(ONE)
    assert (why["verdict"], why["prefix"], why["expires"]) == ("blocked", NETWORK, None)
    assert why["reason"] == "'; DROP TABLE entries; --"
    assert f"still blocked by {NETWORK}" in bench.levee("unblock", ONE, status=1)

    bench.levee("allow", ONE)
    assert "allow wins" in bench.levee("block", ONE)
    assert bench.connect(ONE).spliced, "an allowed source still proves its handshake"
    assert bench.is_blocked(TWO)
    assert f"{ONE} is allowed" in bench.levee("why", ONE)
    bench.levee("disallow", ONE)
    assert bench.is_blocked(ONE)

    assert "bits set" in bench.levee("block", "203.0.113.1", "203.0.113.9/24", status=1)
    bench.levee("unblock", f"{NETWORK}, {ONE}")
    assert not bench.is_blocked(ONE)
    assert json.loads(bench.levee("status", "--json"))["lists"] == {"blocked": 1, "allowed": 0}

    bench.levee("block", "0.0.0.0/0", "--for", "3s")
    assert bench.is_blocked(TWO)
    wait_until(lambda: not bench.table("blocked4"), "the block to lapse")
    assert not bench.is_blocked(TWO)
    assert bench.why(TWO)["verdict"] == "none"


def test_long_lists_converge_with_edits_made_while_they_load(bench: Bench) -> None:
    hosts = [str(plan.FORGED_IPV4[host]) for host in range(12_000)]
    bench.configure(service())
    bench.start()
    bench.levee("block", *hosts)
    bench.levee("stop")
    bench.process.wait()

    bench.launch()
    wait_until(bench.report, "the controller", START_SECONDS)
    bench.levee("unblock", *hosts[::1000])
    bench.levee("block", ONE)
    bench.wait_until_protected()
    expected = {*hosts, ONE}.difference(hosts[::1000])
    assert {str(ip_address(key[0])) for key in bench.table("blocked4")} == expected

    bench.levee("block", *hosts[:3000], "--for", "1s")
    bench.kill()
    bench.start()
    left = len(expected.difference(hosts[:3000]))
    wait_until(lambda: len(bench.table("blocked4")) == left, "lapsed entries to go")
    assert bench.is_blocked(ONE)


def test_a_damaged_ledger_leaves_protection_on_and_is_rebuilt(bench: Bench) -> None:
    bench.configure(service())
    bench.start()
    bench.levee("block", ONE)
    bench.kill()
    for name in ("ledger.db", "keys.json"):
        (bench.state / name).write_bytes(b"junk" * 4000)

    bench.start()
    assert bench.connect().spliced
    assert bench.is_blocked(ONE)
    for command in (("block", TWO), ("why", ONE), ("doctor",)):
        assert "is damaged" in bench.levee(*command, status=1)
    assert "is damaged" in bench.levee("status")

    (bench.state / "ledger.db").rename(bench.folder / "damaged")
    bench.levee("reload")
    wait_until(lambda: bench.why(ONE)["source"] == "switch", "the ledger to be rebuilt")
    bench.levee("unblock", ONE)
    assert not bench.is_blocked(ONE)
    assert bench.status()["warnings"] == []


def test_a_full_disk_leaves_protection_on(bench: Bench) -> None:
    # Mounted in the switch's own mount namespace, so it goes when the network does.
    bench.state.mkdir()
    bench.network.switch.run("mount", "-t", "tmpfs", "-o", "size=16m", "small", bench.state)
    bench.configure(service())
    bench.start()
    bench.levee("block", ONE)
    bench.levee("block", TWO, "--for", "3s")
    filling = ("dd", "if=/dev/zero", f"of={bench.state}/filler", "bs=64k", "count=256")
    with bench.network.switch.running(*filling) as filler:
        assert "No space left" in filler.communicate()[1]

    assert "disk is full" in bench.levee("block", "203.0.113.1", status=1)
    assert bench.why("203.0.113.1")["verdict"] == "none"
    wait_until(lambda: not bench.is_blocked(TWO), "a block to lapse on a full disk")
    bench.kill()
    bench.start()
    assert bench.connect().spliced
    assert bench.is_blocked(ONE)

    bench.network.switch.run("rm", bench.state / "filler")
    bench.levee("block", TWO)
    assert bench.is_blocked(TWO)
