"""Tofino's pipeline on BMv2, and its cookie as docs/targets/tofino.md states it."""

import struct
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from finsy.proto import p4r

from levee.p4runtime import pipeline
from levee_xdp.pipeline_build import HARDWARE, committed
from packets import reference, switches, wire
from packets.reference import EPOCH

TICK = 1024
_MASK = 2**32 - 1


def _rotated(value, bits):
    return (value << bits | value >> 32 - bits) & _MASK


def _rounds(v, count):
    for _ in range(count):
        for a, b, bits, turn in ((0, 1, 5, 16), (2, 3, 8, 0), (0, 3, 7, 0), (2, 1, 13, 16)):
            v[a] = (v[a] + v[b]) & _MASK
            v[b] = _rotated(v[b], bits) ^ v[a]
            v[a] = _rotated(v[a], turn)


def halfsiphash(key, message):
    halves = struct.unpack("<2I", key) * 2
    seeds = (0, 0, *struct.unpack(">2I", b"lygetedb"))
    v = [half ^ seed for half, seed in zip(halves, seeds, strict=True)]
    padded = message + bytes(3 - len(message) % 4) + bytes([len(message) % 256])
    for (word,) in struct.iter_unpack("<I", padded):
        v[3] ^= word
        _rounds(v, 2)
        v[0] ^= word
    v[2] ^= 0xFF
    _rounds(v, 4)
    return v[1] ^ v[3]


def flow_hash(client, server, ports):
    """CRC-16/ARC of the connection's name. The addresses are packed."""
    crc = 0
    for byte in client.rjust(16, b"\0") + server[-4:] + struct.pack(">HH", *ports):
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc


def token(client, ports):
    return int.from_bytes(client[-4:]) ^ (ports[0] << 16 | ports[1]) ^ 0x4C657665


def cookie(key, addresses, ports, first_seq, time, *_, **__):
    """Stands in for `reference.cookie`, whose options hardware leaves out."""
    client, server = addresses[: len(addresses) // 2], addresses[len(addresses) // 2 :]
    source, epoch = int.from_bytes(client[:8]), time // EPOCH % 256
    message = struct.pack("<IIHB", *divmod(source, 2**32), flow_hash(client, server, ports), epoch)
    return first_seq ^ token(client, ports) ^ (halfsiphash(key[:8], message) & ~0xFF | epoch % 2)


def _unpadded(reply):
    return reply[: wire.locate(reply)[1] + 20]


class HardwareSwitch(switches.Switch):
    trims = True
    """Takes the padding off replies, as their receivers do."""

    def set_limits(self, *_):
        """Hardware has no flow table, and no budget for unknown segments."""

    def recirculations(self):
        entry = {"counter_id": self.schema.counters["recirculations"].preamble.id}
        request = p4r.ReadRequest(device_id=1, entities=[{"counter_entry": entry}])
        (answer,) = self._stub.Read(request)
        return answer.entities[0].counter_entry.data.packet_count

    def _collect(self, port):
        """A packet that goes round falls behind a marker each time, so more of them follow it."""
        filler = switches.MARKER + b"\xff" * 46
        early = super()._collect(port)
        self.send(port, filler)
        late = super()._collect(port)
        return {each: [got for got in early[each] + late[each] if got != filler] for each in late}

    def _tidied(self, sender, received):
        if self.trims:
            received = received | {sender: [_unpadded(reply) for reply in received[sender]]}
        return super()._tidied(sender, received)


@contextmanager
def running(directory):
    """Meanwhile every cookie of the shared cases is the hardware's."""
    model = pipeline.load("bmv2", committed(HARDWARE))
    with ExitStack() as stack:
        with (
            patch.object(pipeline, "load", lambda _: model),
            patch.object(switches, "Switch", HardwareSwitch),
        ):
            switch = stack.enter_context(switches.running("bmv2", directory))
        stack.enter_context(patch.object(reference, "cookie", cookie))
        yield switch
