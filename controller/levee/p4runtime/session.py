"""One P4Runtime connection, on finsy's stubs.

finsy's own Switch class is not used: it has no keep-alive, keeps gRPC's 4 MB limit on reads and
drops digests past a queue of 50.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import islice

import grpc
from finsy import GRPCCredentialsTLS
from finsy.p4client import P4RpcStatus
from finsy.proto import U128, p4r, p4r_grpc, rpc_code

from levee.errors import LeveeError
from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY, Key, Pipeline, Schema

BATCH = 1000
"""Updates in one write: enough to amortise the call, too few to keep other work waiting."""

_PING_MS = 5000
_CALL_SECONDS = 10
_SLOW_CALL_SECONDS = 300  # Compiling a pipeline, or reading a million entries.
_CHANNEL_OPTIONS = (
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", -1),
    # A failed write carries one error for each of its updates.
    ("grpc.max_metadata_size", 1024 * BATCH),
    ("grpc.absolute_max_metadata_size", 1024 * BATCH),
    # Shared connections would make a new session inherit the back-off of a failed one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)
# A bid below this only asks who is primary. A controller leads with the time, in nanoseconds, in
# the low half of its election id, which p4runtime-shell leaves empty.
_MODEST = 1 << 32
_CONTROLLERS = range(1 << 60, 1 << 64)
_CLOSED = "the switch closed the connection"
_ALREADY_SO = {(INSERT, rpc_code.ALREADY_EXISTS), (DELETE, rpc_code.NOT_FOUND)}


class LinkError(LeveeError):
    """The switch cannot be reached, or refused a request."""


class RefusedError(LinkError):
    """The switch took a write but refused some of its updates, as when a table is full."""


@dataclass(frozen=True)
class Endpoint:
    address: str
    device_id: int = 1
    tls: GRPCCredentialsTLS | None = None


@contextmanager
def _worded() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise LinkError(f"{error.code().name.lower()}: {error.details()}") from None
    except grpc.aio.UsageError:
        raise LinkError(_CLOSED) from None
    except asyncio.CancelledError:
        # Closing a channel cancels its calls, which must not pass for the end of their callers.
        if (task := asyncio.current_task()) and not task.cancelling():
            raise LinkError(_CLOSED) from None
        raise


class Session:
    def __init__(
        self, channel: grpc.aio.Channel, device_id: int, schema: Schema, defers: bool
    ) -> None:
        self.schema = schema
        self.is_primary = False
        self._device_id = device_id
        self._stub = p4r_grpc.P4RuntimeStub(channel)
        self._stream = self._stub.StreamChannel()
        self._sending = asyncio.Lock()
        self._election_id = 1 + secrets.randbelow(_MODEST - 1) if defers else time.time_ns()
        self.highest_bid = 0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, endpoint: Endpoint, schema: Schema, defers: bool = False
    ) -> AsyncIterator["Session"]:
        """Connect and bid for primary. `is_primary` says how the bid went.

        Unless it `defers`, it outranks the controllers that are there.
        """
        options = (*_CHANNEL_OPTIONS, ("grpc.keepalive_time_ms", _PING_MS))
        if endpoint.tls is None:
            channel = grpc.aio.insecure_channel(endpoint.address, options)
        else:
            credentials = endpoint.tls.to_client_credentials()
            channel = grpc.aio.secure_channel(endpoint.address, credentials, options)
        async with channel:
            session = cls(channel, endpoint.device_id, schema, defers)
            try:
                async with asyncio.timeout(_CALL_SECONDS):
                    await session._bid()
                    while not (await session.receive()).HasField("arbitration"):
                        pass
            except TimeoutError:
                raise LinkError(f"no answer in {_CALL_SECONDS} s") from None
            yield session

    async def receive(self) -> p4r.StreamMessageResponse:
        """The next stream message. Takes the switch back whenever it has no primary."""
        while True:
            with _worded():
                message: p4r.StreamMessageResponse = await self._stream.read()
            if message is grpc.aio.EOF:
                raise LinkError(_CLOSED)
            if message.HasField("arbitration"):
                code = message.arbitration.status.code
                self.highest_bid = U128.decode(message.arbitration.election_id)
                self.is_primary = code == rpc_code.OK and self._election_id >= _MODEST
                is_vacant = code == rpc_code.NOT_FOUND or self.highest_bid < _MODEST
                if is_vacant and not self.is_primary:
                    await self.outbid()
                    continue
            return message

    @property
    def is_led_by_a_controller(self) -> bool:
        return self.highest_bid % (1 << 64) in _CONTROLLERS

    async def outbid(self) -> None:
        """`receive` gives the switch's answer."""
        if self._election_id <= max(self.highest_bid, _MODEST):  # Or else a bid is on its way.
            now = self.highest_bid >> 64 << 64 | time.time_ns()
            self._election_id = max(self.highest_bid + 1, now)
            await self._bid()

    async def keep_talking(self) -> None:
        """A gRPC server drops a client that pings it three times with no answered call between."""
        while True:
            await asyncio.sleep(_PING_MS / 1000)
            with _worded():
                await self._stub.Capabilities(p4r.CapabilitiesRequest())

    async def _bid(self) -> None:
        bid = p4r.MasterArbitrationUpdate(
            device_id=self._device_id, election_id=U128.encode(self._election_id)
        )
        await self._send(p4r.StreamMessageRequest(arbitration=bid))

    async def acknowledge(self, digest: p4r.DigestList) -> None:
        ack = p4r.DigestListAck(digest_id=digest.digest_id, list_id=digest.list_id)
        await self._send(p4r.StreamMessageRequest(digest_ack=ack))

    async def _send(self, message: p4r.StreamMessageRequest) -> None:
        async with self._sending:  # gRPC allows one write at a time on a stream.
            with _worded():
                try:
                    await self._stream.write(message)
                except asyncio.InvalidStateError:
                    raise LinkError(await self._stream.details() or _CLOSED) from None

    async def installed(self) -> p4r.ForwardingPipelineConfig | None:
        """The P4Info and cookie of the switch's pipeline, if it has one."""
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self._device_id,
            response_type=p4r.GetForwardingPipelineConfigRequest.P4INFO_AND_COOKIE,
        )
        with _worded():
            try:
                reply = await self._stub.GetForwardingPipelineConfig(request, timeout=_CALL_SECONDS)
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                    return None
                raise
        config: p4r.ForwardingPipelineConfig = reply.config
        return config if config.p4info.tables else None

    async def install(self, pipeline: Pipeline) -> None:
        how = p4r.SetForwardingPipelineConfigRequest
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self._device_id,
            election_id=U128.encode(self._election_id),
            action=how.RECONCILE_AND_COMMIT if pipeline.keeps_state else how.VERIFY_AND_COMMIT,
            config=pipeline.config,
        )
        with _worded():
            await self._stub.SetForwardingPipelineConfig(request, timeout=_SLOW_CALL_SECONDS)

    async def attempt(self, request: p4r.WriteRequest) -> dict[int, str]:
        """Write one batch, and return why each refused update was refused, by position.

        Inserting what is there and deleting what is not both count as done.
        """
        return {
            index: why
            for index, (code, why) in (await self._refusals(request)).items()
            if (request.updates[index].type, code) not in _ALREADY_SO
        }

    async def insert_or_modify(self, request: p4r.WriteRequest) -> dict[int, str]:
        """The same for inserts, but what is there is brought up to date, if the switch can."""
        refused = await self._refusals(request)
        there = {index for index, (code, _) in refused.items() if code == rpc_code.ALREADY_EXISTS}
        if there:
            updates = [p4r.Update(type=MODIFY, entity=request.updates[i].entity) for i in there]
            await self._refusals(p4r.WriteRequest(updates=updates))
        return {index: why for index, (_, why) in refused.items() if index not in there}

    async def _refusals(self, request: p4r.WriteRequest) -> dict[int, tuple[int, str]]:
        request.device_id = self._device_id
        request.election_id.CopyFrom(U128.encode(self._election_id))
        with _worded():
            try:
                await self._stub.Write(request, timeout=_CALL_SECONDS)
            except grpc.aio.AioRpcError as error:
                details = P4RpcStatus.from_rpc_error(error).details
                if not details:
                    raise
                return {
                    index: (each.canonical_code.value, each.message or each.canonical_code.name)
                    for index, each in details.items()
                }
        return {}

    async def write(self, updates: Iterable[p4r.Update]) -> None:
        remaining = iter(updates)
        while True:
            request = p4r.WriteRequest()
            request.updates.extend(islice(remaining, BATCH))  # Quicker than by way of a list.
            if not request.updates:
                return
            if refused := await self.attempt(request):
                raise RefusedError(f"refused {len(refused)} updates: {min(refused.items())[1]}")

    async def read(self, *wanted: p4r.Entity) -> AsyncIterator[Sequence[p4r.Entity]]:
        request = p4r.ReadRequest(device_id=self._device_id, entities=wanted)
        with _worded():
            async for reply in self._stub.Read(request, timeout=_SLOW_CALL_SECONDS):
                yield reply.entities

    async def read_all(self, *wanted: p4r.Entity) -> list[p4r.Entity]:
        return [entity async for reply in self.read(*wanted) for entity in reply]

    def whole(self, table: str) -> p4r.Entity:
        """What to read for every entry of a table, or the default entry of a keyless one."""
        found = self.schema.tables[table]
        entry = p4r.TableEntry(table_id=found.preamble.id, is_default_action=not found.match_fields)
        return p4r.Entity(table_entry=entry)

    async def delete(self, table: str, keys: Iterable[Key]) -> None:
        await self.write(self.schema.update(DELETE, table, key) for key in keys)
