"""The program outlives its process, and a new process or a new pipeline takes over its state."""

import asyncio
import json
import sys
import threading
from pathlib import Path

import pytest
from finsy.proto import p4r

from levee_xdp import build, libbpf
from levee_xdp.errors import SwitchError
from levee_xdp.lowering import lower
from levee_xdp.switch import XdpSwitch, detach
from xdp.client import (
    INSERT,
    MODIFY,
    Client,
    SetConfig,
    action,
    connect,
    entity,
    entry,
    exact,
    group,
    on_event_loop,
    prefix,
    primary_of,
    sample_config,
)
from xdp.wires import Wires, frame, mac, shell

FRAME = frame(1, 2, bytes(46))
ROUTE = entry("routes", exact(b"\x88\xb5"), prefix(mac(2), 48), action=action("flood", b"\1"))
SOURCE = entry("sources", exact(mac(1)), action=action("known"), idle_timeout_ns=10**12)
STATE = [SOURCE, ROUTE, group(1, 2)]

DOOMED_PROCESS = """
import asyncio, pathlib, sys
from levee_xdp.switch import XdpSwitch

async def main():
    async with XdpSwitch({1: "p1", 2: "p2"}, pathlib.Path(sys.argv[1])) as switch:
        print(switch.address, flush=True)
        await asyncio.to_thread(input)
        switch.attach()
        print("attached", flush=True)
        await asyncio.to_thread(input)

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def three_ports(wires: Wires) -> None:
    for port in (1, 2, 3):
        wires.add(port)


def forwards(wires: Wires, port: int = 2) -> bool:
    wires.send(1, FRAME)
    return wires.receive(port) == FRAME


def program_id() -> int:
    (link,) = json.loads(shell("ip -json link show p1"))
    return int(link["xdp"]["prog"]["id"])


async def state_of(client: Client) -> list[p4r.Entity]:
    return await client.read(entry("sources"), entry("routes"), group(0))


async def arrivals(client: Client) -> int:
    (counter,) = await client.read(entity("counter_entry", index={"index": 1}))
    return counter.counter_entry.data.packet_count


async def set_up(switch: XdpSwitch, client: Client) -> None:
    await client.push()
    await client.write(INSERT, *STATE)
    switch.attach()


@on_event_loop
async def test_a_killed_switch_forwards_and_is_taken_over(wires: Wires, state_dir: Path) -> None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", DOOMED_PROCESS, state_dir, stdin=pipe, stdout=pipe
    )
    assert process.stdin
    assert process.stdout
    try:
        async with connect((await process.stdout.readline()).decode().strip()) as client:
            await client.bid(1)
            await client.push()
            await client.write(INSERT, *STATE)
        process.stdin.write(b"\n")
        assert await process.stdout.readline() == b"attached\n"
        with pytest.raises(SwitchError, match="already using"):
            await XdpSwitch({}, state_dir).__aenter__()
    finally:
        process.kill()
        await process.wait()
    assert forwards(wires)
    program = program_id()

    async with primary_of(state_dir, 1, 2) as (switch, client):
        assert switch.modes() == {"p1": "native", "p2": "native"}
        assert await client.config() == sample_config()
        assert await state_of(client) == STATE
        assert forwards(wires)
        switch.attach()
        assert forwards(wires)
        assert await arrivals(client) == 3
    assert forwards(wires)
    assert program_id() == program

    detach(state_dir)
    assert "xdp" not in shell("ip link")
    assert "PROMISC" not in shell("ip link")
    async with primary_of(state_dir, 1, 2) as (switch, client):
        assert (switch.modes(), (await client.config()).ByteSize()) == ({}, 0)


@on_event_loop
async def test_an_upgrade_keeps_what_has_not_changed(wires: Wires, state_dir: Path) -> None:
    changed = sample_config()
    pipeline = json.loads(changed.p4_device_config)
    (routes,) = (t for t in pipeline["pipelines"][0]["tables"] if t["name"] == "Route.routes")
    routes["max_size"] *= 2
    changed.p4_device_config = json.dumps(pipeline).encode()

    async with primary_of(state_dir, 1, 2) as (switch, client):
        await set_up(switch, client)
        await client.push(changed)
        assert await state_of(client) == [SOURCE, group(1, 2)]
        assert forwards(wires)

    # That upgrade was never attached, so the next start finds the first pipeline.
    async with primary_of(state_dir, 1, 2, 3) as (switch, client):
        assert await client.config() == sample_config()
        await client.push(changed)
        await client.write(
            INSERT, entry("routes", exact(b"\x88\xb5"), action=action("send", b"\3"))
        )
        assert forwards(wires, port=2)
        switch.attach()
        assert forwards(wires, port=3)
        assert await arrivals(client) == 3

        await client.push(how=SetConfig.VERIFY_AND_COMMIT)
        assert (await state_of(client), await arrivals(client)) == ([], 0)
        assert forwards(wires, port=3)


@on_event_loop
async def test_a_new_version_runs_its_own_code_over_the_old_state(
    wires: Wires, state_dir: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    async with primary_of(state_dir, 1, 2) as (switch, client):
        await set_up(switch, client)
    program = program_id()
    monkeypatch.setattr("levee_xdp.build._GENERATOR", f"after {build._GENERATOR}")
    monkeypatch.setattr("levee_xdp.build.lower", lambda *given: lower(*given) + "// newer")
    async with primary_of(state_dir, 1, 2) as (switch, client):
        assert await state_of(client) == STATE
        switch.attach()
    assert program_id() != program
    assert forwards(wires)


@on_event_loop
async def test_state_survives_a_damaged_directory(wires: Wires, state_dir: Path) -> None:
    async with primary_of(state_dir, 1, 2) as (switch, client):
        await set_up(switch, client)
    (saved,) = state_dir.glob("xdp/*.config")
    saved.write_bytes(b"damaged")
    async with primary_of(state_dir, 1, 2) as (switch, client):
        assert not (await client.config()).ByteSize()
        await client.push()
        assert await state_of(client) == STATE


@on_event_loop
async def test_an_interface_that_is_made_again_is_attached_again(
    wires: Wires, state_dir: Path
) -> None:
    async with primary_of(state_dir, 1, 2) as (switch, client):
        await set_up(switch, client)
        shell("ip link delete p2")
        assert switch.modes() == {"p1": "native"}
        await client.write(MODIFY, group(1, 2, 3))
        wires.add(2)
        switch.attach()
        assert forwards(wires)


@on_event_loop
async def test_the_hosts_side_is_not_loaded_on_the_event_loop(
    state_dir: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    load, threads = libbpf.load, []
    monkeypatch.setattr(
        libbpf, "load", lambda *given: threads.append(threading.current_thread()) or load(*given)
    )
    async with (
        XdpSwitch({1: "p1", 2: "host"}, state_dir) as switch,
        connect(switch.address) as client,
    ):
        await client.bid(1)
        await set_up(switch, client)
        assert switch.modes() == {"p1": "native", "host": "tc"}
    assert len(threads) == 2
    assert threading.current_thread() not in threads


@on_event_loop
async def test_ports_change_while_attached(wires: Wires, state_dir: Path) -> None:
    async with primary_of(state_dir, 1, 2) as (switch, client):
        await set_up(switch, client)
    async with primary_of(state_dir, 1, 2) as (switch, client):
        with pytest.raises(SwitchError, match="no interface 'p9'"):
            switch.set_ports({1: "p1", 2: "p9"})
        assert forwards(wires)
        switch.set_ports({1: "p1", 3: "p3"})
        await client.write(MODIFY, group(1, 3))
        assert forwards(wires, port=3)
        assert switch.modes() == {"p1": "native", "p3": "native"}
        assert "xdp" not in shell("ip link show p2")
