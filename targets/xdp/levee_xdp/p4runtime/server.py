"""The P4Runtime service."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from finsy.proto import p4r, p4r_grpc, rpc_status
from grpc import StatusCode

from levee_xdp.errors import SwitchError
from levee_xdp.p4runtime.arbitration import Arbiter, Client
from levee_xdp.p4runtime.device import Device, Refusal
from levee_xdp.p4runtime.entities import Entities
from levee_xdp.p4runtime.values import by_id, invalid

_SetConfig = p4r.SetForwardingPipelineConfigRequest
_GetConfig = p4r.GetForwardingPipelineConfigRequest

DEVICE_ID = 1
_API_VERSION = "1.4.1"
_LARGEST_REQUEST = 256 << 20
_ENTITIES_PER_MESSAGE = 256
_SWEEP_SECONDS = 0.25
_SWEEP_PAUSE_SECONDS = 0.001
_GRACE_SECONDS = 0.1
_LONGEST_SOCKET_PATH = 107


def address_in(state_dir: Path) -> str:
    """Of the server's Unix socket, as gRPC spells it."""
    path = state_dir.absolute() / "p4runtime.sock"
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        raise SwitchError(f"{path} is too long for a socket; use a shorter state_dir")
    return f"unix:{quote(os.fsencode(path))}"


@asynccontextmanager
async def serve(device: Device, address: str) -> AsyncIterator[None]:
    """Serves without TLS, so `address` should be a Unix socket or on loopback."""
    service = _Service(device)
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", _LARGEST_REQUEST)])
    # The stubs know only streams that yield, whose clean-up would wait for the garbage collector.
    p4r_grpc.add_P4RuntimeServicer_to_server(service, server)  # type: ignore[arg-type]
    server.add_insecure_port(address)
    await server.start()
    sweeper = asyncio.create_task(service.report_idle_entries())
    try:
        yield
    finally:
        sweeper.cancel()
        streams = service.end_streams()
        await server.stop(_GRACE_SECONDS)
        await asyncio.wait([sweeper, *streams])


class _BatchRefusal(Refusal):
    """Carries a status for each item of a batch, in order."""

    def __init__(self, refusals: Mapping[int, Refusal], size: int) -> None:
        first = next(iter(refusals.values()))
        super().__init__(StatusCode.UNKNOWN, f"{len(refusals)} of {size} failed, first: {first}")
        self.status = rpc_status.Status(code=self.code.value[0], message=str(self))
        for refusal in map(refusals.get, range(size)):
            error = p4r.Error()
            if refusal:
                error.canonical_code, error.message = refusal.code.value[0], str(refusal)
            self.status.details.add().Pack(error)


@asynccontextmanager
async def _answering(context: Any) -> AsyncIterator[None]:
    try:
        yield
    except _BatchRefusal as refusal:
        details = (("grpc-status-details-bin", refusal.status.SerializeToString()),)
        await context.abort(refusal.code, str(refusal), details)
    except Refusal as refusal:
        await context.abort(refusal.code, str(refusal))


def _responses(entities: Iterator[p4r.Entity]) -> Iterator[p4r.ReadResponse]:
    while True:
        response = p4r.ReadResponse()
        append_copy = response.entities.append
        for entity in islice(entities, _ENTITIES_PER_MESSAGE):
            append_copy(entity)
        if not response.entities:
            return
        yield response


class _Service:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._arbiter = Arbiter(DEVICE_ID, self._forget_digests)
        self._loaded = Entities(device.pipeline, self._arbiter.offer) if device.pipeline else None
        # A new pipeline takes over memory from the old one, which must not change meanwhile.
        self._writing = asyncio.Lock()
        self._streams: dict[Client, asyncio.Task[Any]] = {}

    @property
    def _entities(self) -> Entities:
        if self._loaded is None:
            raise Refusal(StatusCode.FAILED_PRECONDITION, "no forwarding pipeline config is set")
        return self._loaded

    async def Write(self, request: p4r.WriteRequest, context: Any) -> p4r.WriteResponse:
        async with _answering(context), self._writing:
            self._arbiter.check_primary(request)
            write = self._entities.write
            if request.atomicity != request.CONTINUE_ON_ERROR:
                raise Refusal(StatusCode.UNIMPLEMENTED, "batches can only continue on error")
            refusals = {}
            for index, update in enumerate(request.updates):
                try:
                    write(update)
                except Refusal as refusal:
                    refusals[index] = refusal.with_traceback(None)
            if refusals:
                raise _BatchRefusal(refusals, len(request.updates))
        return p4r.WriteResponse()

    async def Read(self, request: p4r.ReadRequest, context: Any) -> None:
        refusals: dict[int, Refusal] = {}

        def results(entities: Entities) -> Iterator[p4r.Entity]:
            for index, entity in enumerate(request.entities):
                try:
                    yield from entities.read(entity)
                except Refusal as refusal:
                    refusals[index] = refusal

        async with _answering(context):
            self._arbiter.check_device(request.device_id)
            for response in _responses(results(self._entities)):
                await context.write(response)
            if refusals:
                raise _BatchRefusal(refusals, len(request.entities))

    async def SetForwardingPipelineConfig(
        self, request: _SetConfig, context: Any
    ) -> p4r.SetForwardingPipelineConfigResponse:
        async with _answering(context):
            self._arbiter.check_primary(request)
            if request.action in (request.VERIFY_AND_SAVE, request.COMMIT):
                raise Refusal(StatusCode.UNIMPLEMENTED, "a pipeline cannot be saved for later")
            if not request.HasField("config"):
                raise invalid("the request has no config")
            if request.action == request.VERIFY:
                await self._device.verify(request.config)
            elif request.action in (request.VERIFY_AND_COMMIT, request.RECONCILE_AND_COMMIT):
                # A client that hangs up must not leave the server and the device out of step.
                await asyncio.shield(self._commit(request))
            else:
                raise invalid("the request has no action")
        return p4r.SetForwardingPipelineConfigResponse()

    async def _commit(self, request: _SetConfig) -> None:
        keep_state = request.action == request.RECONCILE_AND_COMMIT
        async with self._writing:
            pipeline = await self._device.commit(request.config, keep_state)
            self._forget_digests()
            predecessor = self._loaded if keep_state else None
            self._loaded = Entities(pipeline, self._arbiter.offer, predecessor)

    async def GetForwardingPipelineConfig(
        self, request: _GetConfig, context: Any
    ) -> p4r.GetForwardingPipelineConfigResponse:
        response = p4r.GetForwardingPipelineConfigResponse()
        async with _answering(context):
            self._arbiter.check_device(request.device_id)
            if self._loaded:
                config, wanted = self._loaded.config, request.response_type
                response.config.SetInParent()
                if config.HasField("cookie"):
                    response.config.cookie.CopyFrom(config.cookie)
                if wanted in (request.ALL, request.P4INFO_AND_COOKIE):
                    response.config.p4info.CopyFrom(config.p4info)
                if wanted in (request.ALL, request.DEVICE_CONFIG_AND_COOKIE):
                    response.config.p4_device_config = config.p4_device_config
        return response

    async def Capabilities(
        self, request: p4r.CapabilitiesRequest, context: Any
    ) -> p4r.CapabilitiesResponse:
        return p4r.CapabilitiesResponse(p4runtime_api_version=_API_VERSION)

    async def StreamChannel(
        self, requests: AsyncIterator[p4r.StreamMessageRequest], context: Any
    ) -> None:
        client, task = Client(), asyncio.current_task()
        assert task is not None
        self._streams[client] = task
        listener = asyncio.create_task(self._listen(client, requests))
        try:
            async with _answering(context):
                while (message := await client.outbox.get()) is not None:
                    if isinstance(message, Refusal):
                        raise message
                    await context.write(message)
        finally:
            listener.cancel()
            del self._streams[client]
            self._arbiter.leave(client)

    def end_streams(self) -> list[asyncio.Task[Any]]:
        """Gives their tasks, for which gRPC's own shutdown does not wait."""
        for client in self._streams:
            client.outbox.put_nowait(Refusal(StatusCode.UNAVAILABLE, "the switch is stopping"))
        return list(self._streams.values())

    async def _listen(
        self, client: Client, requests: AsyncIterator[p4r.StreamMessageRequest]
    ) -> None:
        try:
            async for request in requests:
                if request.HasField("arbitration"):
                    self._arbiter.update(client, request.arbitration)
                else:
                    self._take_message(client, request)
        except Refusal as refusal:
            client.outbox.put_nowait(refusal)
        finally:
            client.outbox.put_nowait(None)

    def _take_message(self, client: Client, request: p4r.StreamMessageRequest) -> None:
        try:
            if client is not self._arbiter.primary:
                raise Refusal(StatusCode.PERMISSION_DENIED, "not the primary client")
            if not request.HasField("digest_ack"):
                raise Refusal(StatusCode.UNIMPLEMENTED, "only digests can be acknowledged here")
            digest = by_id(self._entities.digests, request.digest_ack.digest_id, "digest")
            digest.acknowledge(request.digest_ack.list_id)
        except Refusal as refusal:
            error = p4r.StreamError(canonical_code=refusal.code.value[0], message=str(refusal))
            if request.HasField("digest_ack"):
                error.digest_list_ack.digest_list_ack.CopyFrom(request.digest_ack)
            elif request.HasField("packet"):
                error.packet_out.packet_out.CopyFrom(request.packet)
            else:
                error.other.other.CopyFrom(request.other)
            client.offer(p4r.StreamMessageResponse(error=error))

    def _forget_digests(self) -> None:
        for digest in self._loaded.digests.values() if self._loaded else ():
            digest.forget()

    async def report_idle_entries(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            tables = self._loaded.tables.values() if self._loaded else ()
            for idle in (step for table in tables if table.ages for step in table.idle_entries()):
                for first in range(0, len(idle), _ENTITIES_PER_MESSAGE):
                    some = idle[first : first + _ENTITIES_PER_MESSAGE]
                    notice = p4r.IdleTimeoutNotification(table_entry=some, timestamp=time.time_ns())
                    self._arbiter.offer(p4r.StreamMessageResponse(idle_timeout_notification=notice))
                # A request takes many turns of the loop, so yielding just one would still delay it.
                await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
