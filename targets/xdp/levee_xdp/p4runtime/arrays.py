"""Reads and writes of counters, meters and registers."""

from collections.abc import Iterator

from finsy.proto import p4i, p4r, p4t
from grpc import StatusCode

from levee_xdp.p4runtime.device import Counter, Meter, Rate, Refusal, Register
from levee_xdp.p4runtime.values import data_writer, from_bytes, invalid


class CounterService:
    def __init__(self, info: p4i.Counter, counter: Counter) -> None:
        self._id, self._size, self._counter = info.preamble.id, info.size, counter
        self._has_packets = info.spec.unit != p4i.CounterSpec.BYTES
        self._has_bytes = info.spec.unit != p4i.CounterSpec.PACKETS

    def write(self, kind: int, message: p4r.CounterEntry) -> None:
        _require_modify(kind)
        data = message.data
        self._counter.write(_indices(message, self._size), data.packet_count, data.byte_count)

    def read(self, request: p4r.CounterEntry) -> Iterator[p4r.Entity]:
        indices, entity = _indices(request, self._size), p4r.Entity()
        message = entity.counter_entry
        message.counter_id, cell, data = self._id, message.index, message.data
        for index, (packets, octets) in zip(indices, self._counter.read(indices), strict=True):
            cell.index, data.packet_count = index, packets if self._has_packets else 0
            if self._has_bytes:
                data.byte_count = octets
            yield entity


class MeterService:
    def __init__(self, info: p4i.Meter, meter: Meter) -> None:
        self._info, self._meter = info, meter

    def write(self, kind: int, message: p4r.MeterEntry) -> None:
        _require_modify(kind)
        config = message.config
        if not 0 <= config.cir <= config.pir or min(config.cburst, config.pburst) < 0:
            raise invalid("a meter needs 0 <= cir <= pir, and bursts that are not negative")
        rates = Rate(config.cir, config.cburst), Rate(config.pir, config.pburst)
        is_set = message.HasField("config")
        self._meter.write(_indices(message, self._info.size), rates if is_set else None)

    def read(self, request: p4r.MeterEntry) -> Iterator[p4r.Entity]:
        indices = _indices(request, self._info.size)
        for index, rates in zip(indices, self._meter.read(indices), strict=True):
            entity = p4r.Entity()
            message = entity.meter_entry
            message.meter_id, message.index.index = self._info.preamble.id, index
            if rates:
                config = message.config
                (config.cir, config.cburst), (config.pir, config.pburst) = rates
            yield entity


class RegisterService:
    def __init__(self, info: p4i.Register, types: p4t.P4TypeInfo, register: Register) -> None:
        self._info, self._types, self._register = info, types, register

    def write(self, kind: int, message: p4r.RegisterEntry) -> None:
        _require_modify(kind)
        width = self._info.type_spec.bitstring.bit.bitwidth
        if not width:
            raise Refusal(StatusCode.UNIMPLEMENTED, "only registers of bit<W> can be written")
        value = from_bytes(message.data.bitstring, width)
        self._register.write(_indices(message, self._info.size), value)

    def read(self, request: p4r.RegisterEntry) -> Iterator[p4r.Entity]:
        indices = _indices(request, self._info.size)
        write_data = data_writer(self._info.type_spec, self._types)
        for index, value in zip(indices, self._register.read(indices), strict=True):
            entity = p4r.Entity()
            message = entity.register_entry
            message.register_id, message.index.index = self._info.preamble.id, index
            write_data(message.data, iter([value]))
            yield entity


def _require_modify(kind: int) -> None:
    if kind != p4r.Update.MODIFY:
        raise invalid("the cells of counters, meters and registers can only be modified")


def _indices(message: p4r.CounterEntry | p4r.MeterEntry | p4r.RegisterEntry, size: int) -> range:
    if not message.HasField("index"):
        return range(size)
    index = message.index.index
    if index < 0:
        raise invalid("an index cannot be negative")
    if index >= size:
        raise Refusal(StatusCode.OUT_OF_RANGE, f"indices end at {size - 1}")
    return range(index, index + 1)
