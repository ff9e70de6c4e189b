"""The server answers as the P4Runtime specification says."""

import asyncio
import json
import stat
from contextlib import AsyncExitStack
from pathlib import Path

import grpc
import pytest
from finsy.proto import p4r

from levee_xdp.pipeline_build import P4INFO, PIPELINE, compile_p4
from levee_xdp.switch import XdpSwitch
from xdp.client import (
    DELETE,
    INSERT,
    MODIFY,
    SAMPLE,
    SetConfig,
    action,
    code_name,
    codes,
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
from xdp.wires import Wires, frame, mac

KIND, NETWORK = exact(b"\x88\xb5"), prefix(mac(0), 40)
SEND, DISCARD, KNOWN = action("send", b"\x02"), action("discard"), action("known")
ROUTE = entry("routes", KIND, NETWORK, action=SEND)

INSERTS = [
    ("OK", ROUTE),
    ("ALREADY_EXISTS", entry("routes", exact(b"\0\0\x88\xb5"), NETWORK, action=DISCARD)),
    ("INVALID_ARGUMENT", entry(12345, KIND, action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", NETWORK, action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, KIND, action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, exact(b"\1", field=2), action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, exact(b"\1", field=3), action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, prefix(b"\0", 0), action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, prefix(b"\0", 49), action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, prefix(b"\1", 47), action=SEND)),
    ("INVALID_ARGUMENT", entry("routes", KIND, action=SEND, priority=1)),
    ("INVALID_ARGUMENT", entry("routes", KIND, action=SEND, idle_timeout_ns=1)),
    ("INVALID_ARGUMENT", entry("routes", KIND, action=SEND, counter_data={})),
    ("INVALID_ARGUMENT", entry("routes", KIND, action=KNOWN)),
    ("INVALID_ARGUMENT", entry("routes", KIND, action=action("send"))),
    ("INVALID_ARGUMENT", entry("routes", KIND)),
    ("INVALID_ARGUMENT", entry("routes", action=DISCARD, is_default_action=True)),
    ("OUT_OF_RANGE", entry("routes", exact(b""), action=SEND)),
    ("OUT_OF_RANGE", entry("routes", KIND, action=action("send", b"\x02\x00"))),
    ("PERMISSION_DENIED", entry("sources", exact(b"\1"), action=action("report"))),
    ("PERMISSION_DENIED", entry("barred", KIND, action=DISCARD)),
    ("OK", entry("sources", exact(b"\1"), action=KNOWN)),
    ("OK", entry("sources", exact(b"\2"), action=KNOWN)),
    ("RESOURCE_EXHAUSTED", entry("sources", exact(b"\3"), action=KNOWN)),
    ("OK", group(1, 1, 2)),
    ("ALREADY_EXISTS", group(1)),
    ("INVALID_ARGUMENT", group(0, 1)),
    ("INVALID_ARGUMENT", group(2, 1, 1)),
    ("OUT_OF_RANGE", group(2, 32)),
    ("OUT_OF_RANGE", group(65536, 1)),
    ("UNIMPLEMENTED", group(2, 1, instance=1)),
    ("INVALID_ARGUMENT", entity("counter_entry", counter_id="arrivals")),
    ("UNIMPLEMENTED", entity("direct_meter_entry")),
    ("INVALID_ARGUMENT", p4r.Entity()),
]
MODIFIES = [
    ("NOT_FOUND", entry("routes", KIND, action=SEND)),
    ("PERMISSION_DENIED", entry("routes", action=SEND, is_default_action=True)),
    ("PERMISSION_DENIED", entry("sources", action=KNOWN, is_default_action=True)),
    ("NOT_FOUND", group(2)),
    ("NOT_FOUND", entity("digest_entry", digest_id="stranger_t")),
    ("OUT_OF_RANGE", entity("counter_entry", counter_id="arrivals", index={"index": 4})),
    ("INVALID_ARGUMENT", entity("counter_entry", counter_id="arrivals", index={"index": -1})),
    ("OUT_OF_RANGE", entity("register_entry", register_id="last_source")),
]


@on_event_loop
async def test_each_update_of_a_batch_gets_its_own_status(state_dir: Path) -> None:
    async with primary_of(state_dir) as (_, client):
        await client.push()
        for kind, rows in ((INSERT, INSERTS), (MODIFY, MODIFIES)):
            expected, entities = zip(*rows, strict=True)
            assert await codes(client.write(kind, *entities)) == list(expected)
        assert await client.read(entry("routes"), group(0)) == [ROUTE, group(1, 1, 2)]
        assert await codes(client.write(DELETE, ROUTE, ROUTE)) == ["OK", "NOT_FOUND"]
        assert await codes(client.read(group(1), ROUTE)) == ["OK", "NOT_FOUND"]


@on_event_loop
async def test_reads_return_what_was_written(state_dir: Path) -> None:
    async with primary_of(state_dir) as (_, client):
        await client.push()
        many = [
            entry("routes", KIND, prefix(mac(0)[:4] + n.to_bytes(2), 48), action=SEND)
            for n in range(1000)
        ]
        await client.write(INSERT, *many)
        await client.write(INSERT, entry("routes", exact(b"\0\0\1"), action=DISCARD, metadata=b"m"))
        shortest = entry("routes", exact(b"\1"), action=DISCARD, metadata=b"m")
        barred = entry("barred", exact(b"\x88\xb6"), action=DISCARD, is_const=True)
        assert await client.read(entry(0)) == [*many, shortest, barred]
        assert await client.read(entry("routes", action=DISCARD), many[7]) == [shortest, many[7]]

        default = entry("routes", is_default_action=True)
        flooding = entry("routes", is_default_action=True, action=action("flood", b"\1"))
        await client.write(MODIFY, flooding)
        assert await client.read(default) == [flooding]
        await client.write(MODIFY, default)
        assert (await client.read(default))[0].table_entry.action == DISCARD


@on_event_loop
async def test_only_the_highest_bidder_writes(state_dir: Path) -> None:
    async with primary_of(state_dir) as (switch, first), connect(switch.address) as second:
        assert stat.S_IMODE((state_dir / "p4runtime.sock").stat().st_mode) & 0o077 == 0
        assert await second.bid(5) == "ALREADY_EXISTS"
        assert await codes(second.push()) == ["PERMISSION_DENIED"]
        assert await codes(second.write(INSERT, ROUTE)) == ["PERMISSION_DENIED"]
        assert await codes(first.write(INSERT, ROUTE)) == ["FAILED_PRECONDITION"]
        assert await codes(first.stub.Write(p4r.WriteRequest(device_id=2))) == ["NOT_FOUND"]
        await first.push()
        assert await second.read(entry("routes")) == []
        await second.stream.write(p4r.StreamMessageRequest(digest_ack={"list_id": 1}))
        assert code_name((await second.stream.read()).error.canonical_code) == "PERMISSION_DENIED"

        async with connect(switch.address) as twin:
            assert await codes(twin.bid(10)) == ["INVALID_ARGUMENT"]
        async with connect(switch.address) as higher:
            assert await higher.bid(20) == "OK"
            assert [await first.standing(), await second.standing()] == ["ALREADY_EXISTS"] * 2
        assert [await first.standing(), await second.standing()] == ["NOT_FOUND"] * 2
        assert await codes(first.write(INSERT, ROUTE)) == ["PERMISSION_DENIED"]
        assert await second.bid(20) == "OK"
        await second.write(INSERT, ROUTE)


@on_event_loop
async def test_a_bad_pipeline_changes_nothing(state_dir: Path) -> None:
    garbage, ternary, mismatched = sample_config(), sample_config(), sample_config()
    garbage.p4_device_config = json.dumps({"pipelines": 3}).encode()
    ternary.p4_device_config = ternary.p4_device_config.replace(b'"lpm"', b'"ternary"')
    mismatched.p4info.tables[1].match_fields[0].bitwidth = 32
    async with primary_of(state_dir) as (_, client):
        await client.push(how=SetConfig.VERIFY)
        assert not (await client.config()).ByteSize()
        await client.push()
        await client.write(INSERT, ROUTE)
        for config, cause in ((garbage, "JSON"), (ternary, "ternary"), (mismatched, "routes")):
            with pytest.raises(grpc.aio.AioRpcError, match=f"(?s)INVALID_ARGUMENT.*{cause}"):
                await client.push(config, SetConfig.VERIFY_AND_COMMIT)
        assert await client.config() == sample_config()
        assert await client.read(entry("routes")) == [ROUTE]


@on_event_loop
async def test_packets_show_in_counters_and_registers(wires: Wires, state_dir: Path) -> None:
    wires.add(1)
    wires.add(2)
    async with primary_of(state_dir, 1, 2) as (switch, client):
        await client.push()
        await client.write(INSERT, ROUTE)
        switch.attach()
        wires.send(1, frame(1, 2, bytes(86)))
        assert wires.receive(2) == frame(1, 2, bytes(86))
        counters = await client.read(entity("counter_entry"))
        data = [each.counter_entry.data for each in counters]
        assert [(d.packet_count, d.byte_count) for d in data] == [(0, 0), (1, 100), (0, 0), (0, 0)]
        cell = entity("register_entry", register_id="last_source", index={"index": 1})
        assert (await client.read(cell))[0].register_entry.data.bitstring == mac(1)


@on_event_loop
async def test_a_digest_repeats_only_once_acknowledged(
    wires: Wires, state_dir: Path, one_cpu: None
) -> None:
    for port in (1, 2, 3):
        wires.add(port)
    async with primary_of(state_dir, 1, 2, 3) as (switch, client):

        async def digest_after(*ports: int) -> tuple[p4r.DigestList, list[list[bytes]]]:
            for port in ports:
                wires.send(port, frame(port, 1, bytes(46)))
            digest = (await client.stream.read()).digest
            return digest, [[m.bitstring for m in each.struct.members] for each in digest.data]

        await client.push()
        switch.attach()
        config = {"max_list_size": 2, "max_timeout_ns": 10**11, "ack_timeout_ns": 10**11}
        await client.write(INSERT, entity("digest_entry", digest_id="stranger_t", config=config))
        first, samples = await digest_after(1, 1, 2)
        assert samples == [[mac(1), b"\1"], [mac(2), b"\2"]]

        config["max_timeout_ns"] = 10**7
        await client.write(MODIFY, entity("digest_entry", digest_id="stranger_t", config=config))
        assert (await digest_after(1, 2, 3))[1] == [[mac(3), b"\3"]]

        # The stream is handled in order, so the error shows that the acknowledgement is in.
        ack = p4r.DigestListAck(digest_id=first.digest_id, list_id=first.list_id)
        await client.stream.write(p4r.StreamMessageRequest(digest_ack=ack))
        await client.stream.write(p4r.StreamMessageRequest(packet={}))
        assert (await client.stream.read()).HasField("error")
        assert (await digest_after(3, 2))[1] == [[mac(2), b"\2"]]

        config["ack_timeout_ns"] = 0
        await client.write(MODIFY, entity("digest_entry", digest_id="stranger_t", config=config))
        assert (await digest_after(3))[1] == [[mac(3), b"\3"]]


@on_event_loop
async def test_an_idle_entry_is_reported_but_not_removed(state_dir: Path) -> None:
    async with primary_of(state_dir) as (_, client):
        await client.push()
        idle = entry("sources", exact(b"\1"), action=KNOWN, idle_timeout_ns=10**8)
        await client.write(INSERT, idle, entry("sources", exact(b"\2"), action=KNOWN))
        notice = (await client.stream.read()).idle_timeout_notification
        assert [each.match[0] for each in notice.table_entry] == [exact(b"\1")]
        (found,) = await client.read(entry("sources", exact(b"\1"), time_since_last_hit={}))
        assert found.table_entry.time_since_last_hit.elapsed_ns >= 10**8


@on_event_loop
async def test_only_the_wanted_parts_of_the_config_are_sent(state_dir: Path) -> None:
    parts = {
        "ALL": {"p4info", "p4_device_config", "cookie"},
        "COOKIE_ONLY": {"cookie"},
        "P4INFO_AND_COOKIE": {"p4info", "cookie"},
        "DEVICE_CONFIG_AND_COOKIE": {"p4_device_config", "cookie"},
    }
    async with primary_of(state_dir) as (_, client):
        await client.push()
        for kind, names in parts.items():
            request = p4r.GetForwardingPipelineConfigRequest(device_id=1, response_type=kind)
            config = (await client.stub.GetForwardingPipelineConfig(request)).config
            assert {field.name for field, _ in config.ListFields()} == names


@on_event_loop
async def test_a_stopping_switch_tells_its_clients_and_leaves_no_stream(state_dir: Path) -> None:
    switch = XdpSwitch({}, state_dir)
    async with AsyncExitStack() as later:
        async with switch:
            client = await later.enter_async_context(connect(switch.address))
            await client.bid(1)
        assert not [task for task in asyncio.all_tasks() if "StreamChannel" in task.get_name()]
        assert await client.stream.details() == "the switch is stopping"


@pytest.mark.p4c
def test_the_compiled_sample_matches_its_source(tmp_path: Path) -> None:
    compile_p4(SAMPLE / "sample.p4", tmp_path)
    for name in (PIPELINE, P4INFO):
        assert (tmp_path / name).read_text() == (SAMPLE / name).read_text()
