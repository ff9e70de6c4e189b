"""A bare P4Runtime client of the sample pipeline, free to send what a real one would not."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import grpc
from finsy.proto import U128, p4i, p4r, p4r_grpc, rpc_status
from google.protobuf import text_format

from levee_xdp.pipeline_build import P4INFO, PIPELINE
from levee_xdp.switch import XdpSwitch

_P = ParamSpec("_P")
SetConfig = p4r.SetForwardingPipelineConfigRequest
INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE

SAMPLE = Path(__file__).with_name("sample")
INFO = text_format.Parse((SAMPLE / P4INFO).read_text(), p4i.P4Info())
_IDS = {
    each.preamble.alias: each.preamble.id
    for kind in (INFO.tables, INFO.actions, INFO.counters, INFO.registers, INFO.digests)
    for each in kind
}


def on_event_loop(test: Callable[_P, Coroutine[Any, Any, None]]) -> Callable[_P, None]:
    @wraps(test)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 120))

    return run


def sample_config() -> p4r.ForwardingPipelineConfig:
    config = p4r.ForwardingPipelineConfig(
        p4info=INFO, p4_device_config=(SAMPLE / PIPELINE).read_bytes()
    )
    config.cookie.cookie = 77
    return config


def entity(kind: str, **fields: Any) -> p4r.Entity:
    """A field that ends in `_id` may be given by name."""
    resolved: dict[str, Any] = {
        kind: {k: _IDS.get(v, v) if k.endswith("_id") else v for k, v in fields.items()}
    }
    return p4r.Entity(**resolved)


def entry(table: str | int, *match: p4r.FieldMatch, **fields: Any) -> p4r.Entity:
    return entity("table_entry", table_id=table, match=match, **fields)


def exact(value: bytes, field: int = 1) -> p4r.FieldMatch:
    return p4r.FieldMatch(field_id=field, exact=p4r.FieldMatch.Exact(value=value))


def prefix(value: bytes, length: int, field: int = 2) -> p4r.FieldMatch:
    return p4r.FieldMatch(field_id=field, lpm=p4r.FieldMatch.LPM(value=value, prefix_len=length))


def action(name: str, *values: bytes) -> p4r.TableAction:
    parameters = [p4r.Action.Param(param_id=i, value=v) for i, v in enumerate(values, 1)]
    return p4r.TableAction(action=p4r.Action(action_id=_IDS[name], params=parameters))


def group(number: int, *ports: int, instance: int = 0) -> p4r.Entity:
    replicas = [{"egress_port": port, "instance": instance} for port in ports]
    message = {"multicast_group_id": number, "replicas": replicas}
    return entity("packet_replication_engine_entry", multicast_group_entry=message)


async def codes(call: Awaitable[object]) -> list[str]:
    """The status of each item of a failed batch, or else of the whole call."""
    try:
        await call
    except grpc.aio.AioRpcError as error:
        if error.code() is not grpc.StatusCode.UNKNOWN:
            return [error.code().name]
        status = rpc_status.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
        errors = [p4r.Error.FromString(detail.value) for detail in status.details]
        return [code_name(each.canonical_code) for each in errors]
    return ["OK"]


def code_name(number: int) -> str:
    return next(str(code.name) for code in grpc.StatusCode if code.value[0] == number)


class Client:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.stub: Any = p4r_grpc.P4RuntimeStub(channel)
        self.stream = self.stub.StreamChannel()
        self.identity: dict[str, Any] = {"device_id": 1}

    async def bid(self, election_id: int) -> str:
        self.identity["election_id"] = U128.encode(election_id)
        await self.stream.write(p4r.StreamMessageRequest(arbitration=self.identity))
        return await self.standing()

    async def standing(self) -> str:
        return code_name((await self.stream.read()).arbitration.status.code)

    async def push(
        self,
        config: p4r.ForwardingPipelineConfig | None = None,
        how: SetConfig.Action.ValueType = SetConfig.RECONCILE_AND_COMMIT,
    ) -> None:
        request = SetConfig(action=how, config=config or sample_config(), **self.identity)
        await self.stub.SetForwardingPipelineConfig(request)

    async def config(self) -> p4r.ForwardingPipelineConfig:
        request = p4r.GetForwardingPipelineConfigRequest(device_id=1)
        config: p4r.ForwardingPipelineConfig
        config = (await self.stub.GetForwardingPipelineConfig(request)).config
        return config

    async def write(self, kind: p4r.Update.Type.ValueType, *entities: p4r.Entity) -> None:
        updates = [p4r.Update(type=kind, entity=each) for each in entities]
        await self.stub.Write(p4r.WriteRequest(updates=updates, **self.identity))

    async def read(self, *entities: p4r.Entity) -> list[p4r.Entity]:
        responses = self.stub.Read(p4r.ReadRequest(device_id=1, entities=entities))
        return [each async for response in responses for each in response.entities]


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Client]:
    # A channel of its own does not inherit the reconnection delay of an earlier one.
    async with grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as link:
        yield Client(link)


@asynccontextmanager
async def primary_of(state_dir: Path, *ports: int) -> AsyncIterator[tuple[XdpSwitch, Client]]:
    async with (
        XdpSwitch({port: f"p{port}" for port in ports}, state_dir) as switch,
        connect(switch.address) as client,
    ):
        assert await client.bid(10) == "OK"
        yield switch, client
