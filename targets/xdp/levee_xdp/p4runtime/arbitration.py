"""Decides which of the connected clients is the primary."""

import asyncio
from collections.abc import Callable

from finsy.proto import U128, p4r
from grpc import StatusCode

from levee_xdp.p4runtime.device import Refusal
from levee_xdp.p4runtime.values import invalid

_LONGEST_BACKLOG = 4096


class Client:
    """One stream. Its outbox ends with a refusal, or with None when the client has finished."""

    def __init__(self) -> None:
        self.election_id: int | None = None
        self.outbox: asyncio.Queue[p4r.StreamMessageResponse | Refusal | None] = asyncio.Queue()

    def offer(self, message: p4r.StreamMessageResponse) -> bool:
        """Queues a message that may be lost, unless the client has fallen far behind."""
        has_room = self.outbox.qsize() < _LONGEST_BACKLOG
        if has_room:
            self.outbox.put_nowait(message)
        return has_room


class Arbiter:
    """The primary holds the highest election id ever seen; no backup is promoted unasked."""

    def __init__(self, device_id: int, on_change: Callable[[], None]) -> None:
        self._device_id, self._on_change = device_id, on_change
        self._clients: list[Client] = []
        self._highest: int | None = None
        self.primary: Client | None = None

    def check_device(self, device_id: int) -> None:
        if device_id != self._device_id:
            raise Refusal(StatusCode.NOT_FOUND, f"the only device here is {self._device_id}")

    def check_primary(
        self, request: p4r.WriteRequest | p4r.SetForwardingPipelineConfigRequest
    ) -> None:
        self.check_device(request.device_id)
        if request.role:
            raise Refusal(StatusCode.NOT_FOUND, "there is only the default role")
        claim = U128.decode(request.election_id) if request.HasField("election_id") else None
        if self.primary is None or claim != self.primary.election_id:
            raise Refusal(StatusCode.PERMISSION_DENIED, "not the primary client")

    def update(self, client: Client, bid: p4r.MasterArbitrationUpdate) -> None:
        is_known = client in self._clients
        if is_known and bid.device_id != self._device_id:
            raise Refusal(StatusCode.FAILED_PRECONDITION, "a stream cannot change its device")
        self.check_device(bid.device_id)
        if bid.role.ByteSize():
            raise Refusal(StatusCode.UNIMPLEMENTED, "there is only the default role")
        claim = U128.decode(bid.election_id) if bid.HasField("election_id") else None
        others = (other.election_id for other in self._clients if other is not client)
        if claim is not None and claim in others:
            raise invalid(f"election id {claim} is already used")

        client.election_id = claim
        if not is_known:
            self._clients.append(client)
        if claim is not None and claim >= (self._highest or 0):
            self._highest = claim
            self._appoint(client)
        elif client is self.primary:
            self._appoint(None)
        else:
            self._advise(client)

    def leave(self, client: Client) -> None:
        if client in self._clients:
            self._clients.remove(client)
        if client is self.primary:
            self._appoint(None)

    def offer(self, message: p4r.StreamMessageResponse) -> bool:
        return self.primary is not None and self.primary.offer(message)

    def _appoint(self, primary: Client | None) -> None:
        self.primary = primary
        self._on_change()
        for client in self._clients:
            self._advise(client)

    def _advise(self, client: Client) -> None:
        advice = p4r.MasterArbitrationUpdate(device_id=self._device_id)
        if self._highest is not None:
            advice.election_id.CopyFrom(U128.encode(self._highest))
        if client is self.primary:
            code = StatusCode.OK
        else:
            code = StatusCode.ALREADY_EXISTS if self.primary else StatusCode.NOT_FOUND
        advice.status.code = code.value[0]
        client.outbox.put_nowait(p4r.StreamMessageResponse(arbitration=advice))
