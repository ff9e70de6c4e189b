"""Batches a digest's messages into lists, and holds repeats back until a list is acknowledged."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import count

from finsy.proto import p4i, p4r, p4t
from grpc import StatusCode

from levee_xdp.p4runtime.device import Refusal
from levee_xdp.p4runtime.values import DataWriter, data_writer, invalid

Sample = tuple[int, ...]

# A flood must not grow the server, whatever the client configures or fails to acknowledge.
_LONGEST_LIST = 4096
_MOST_REMEMBERED = 65536


class DigestService:
    def __init__(
        self,
        info: p4i.Digest,
        types: p4t.P4TypeInfo,
        offer: Callable[[p4r.StreamMessageResponse], bool],
    ) -> None:
        self._id, self._type, self._types = info.preamble.id, info.type_spec, types
        self._offer = offer
        self._config: p4r.DigestEntry.Config | None = None
        self._write_data: DataWriter
        self._list_ids = count(1)
        self._pending: list[Sample] = []
        self._timer: asyncio.TimerHandle | None = None
        self._unacknowledged: OrderedDict[int, tuple[int, list[Sample]]] = OrderedDict()
        self._held_back: set[Sample] = set()

    def write(self, kind: int, message: p4r.DigestEntry) -> None:
        if kind == p4r.Update.INSERT and self._config is not None:
            raise Refusal(StatusCode.ALREADY_EXISTS, "the digest is already enabled")
        if kind != p4r.Update.INSERT and self._config is None:
            raise Refusal(StatusCode.NOT_FOUND, "the digest is not enabled")
        config = message.config
        if kind == p4r.Update.DELETE:
            self._config = None
            self.forget()
        elif min(config.max_timeout_ns, config.max_list_size, config.ack_timeout_ns) < 0:
            raise invalid("a digest's timeouts and list size cannot be negative")
        else:
            self._write_data = data_writer(self._type, self._types)
            self._config = p4r.DigestEntry.Config()
            self._config.CopyFrom(config)

    def read(self, request: p4r.DigestEntry) -> Iterator[p4r.Entity]:
        if self._config is not None:
            yield p4r.Entity(digest_entry=p4r.DigestEntry(digest_id=self._id, config=self._config))
        elif request.digest_id:
            raise Refusal(StatusCode.NOT_FOUND, "the digest is not enabled")

    def receive(self, sample: Sample) -> None:
        config = self._config
        if config is None:
            return
        self._expire(time.monotonic_ns() - config.ack_timeout_ns)
        if sample in self._held_back:
            return
        self._held_back.add(sample)
        self._pending.append(sample)
        longest = min(config.max_list_size or _LONGEST_LIST, _LONGEST_LIST)
        if not config.max_timeout_ns or len(self._pending) >= longest:
            self._send()
        elif self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(config.max_timeout_ns / 1e9, self._send)

    def acknowledge(self, list_id: int) -> None:
        _, samples = self._unacknowledged.pop(list_id, (0, []))
        self._held_back.difference_update(samples)

    def forget(self) -> None:
        self._take_pending()
        self._unacknowledged.clear()
        self._held_back.clear()

    def _expire(self, sent_before: int) -> None:
        while self._unacknowledged:
            list_id, (sent, _) = next(iter(self._unacknowledged.items()))
            if sent > sent_before and len(self._held_back) < _MOST_REMEMBERED:
                return
            self.acknowledge(list_id)

    def _take_pending(self) -> list[Sample]:
        if self._timer:
            self._timer.cancel()
        samples, self._pending, self._timer = self._pending, [], None
        return samples

    def _send(self) -> None:
        samples, list_id = self._take_pending(), next(self._list_ids)
        message = p4r.StreamMessageResponse()
        digest = message.digest
        digest.digest_id, digest.list_id, digest.timestamp = self._id, list_id, time.time_ns()
        for sample in samples:
            self._write_data(digest.data.add(), iter(sample))
        self._unacknowledged[list_id] = time.monotonic_ns(), samples
        if not self._offer(message):
            self.acknowledge(list_id)
