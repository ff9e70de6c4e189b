"""A fake card whose chip is BMv2: bmv2_chip.py VENDOR BUILT SHELL ADDRESS, in BMv2's namespace."""

import json
import queue
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
from finsy.proto import U128, p4r, p4r_grpc

from levee.p4runtime import pipeline
from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY
from vendors.cards import start_fake, wrapper_info
from vendors.chip import Chip
from vendors.fake_rte import PORTS

PRIMARY = {"device_id": 1, "election_id": U128.encode(1)}
NFP_PORTS = {PORTS["p0"]: 1, PORTS["p4"]: 2, PORTS["v0.1"]: 3}


def shortest(value):
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)


class Bmv2Chip(Chip):
    def __init__(self, info, shell, address):
        super().__init__(info)
        self._schema = shell.schema
        self._shell_actions = {a.preamble.alias: a for a in shell.config.p4info.actions}
        options = [("grpc.enable_http_proxy", 0)]
        self._stub = p4r_grpc.P4RuntimeStub(grpc.insecure_channel(address, options))
        self._outbox = queue.Queue()
        self._outbox.put(p4r.StreamMessageRequest(arbitration=PRIMARY))
        self._stream = self._stub.StreamChannel(iter(self._outbox.get, None))
        next(self._stream)
        self._stub.SetForwardingPipelineConfig(
            p4r.SetForwardingPipelineConfigRequest(
                **PRIMARY, action="VERIFY_AND_COMMIT", config=shell.config
            )
        )
        for number in self._schema.digests.values():
            config = {"max_list_size": 1, "ack_timeout_ns": 10**8}
            self._change(INSERT, digest_entry={"digest_id": number, "config": config})

    def _change(self, kind, **entity):
        self._stub.Write(p4r.WriteRequest(**PRIMARY, updates=[{"type": kind, "entity": entity}]))

    def _entry(self, table, rule):
        described, action = self._schema.tables[table], self._shell_actions[rule.action]
        entry = p4r.TableEntry(
            table_id=described.preamble.id, is_default_action=not rule.keys, priority=rule.priority
        )
        for field, (value, mask) in zip(described.match_fields, rule.keys, strict=True):
            if mask is None:
                entry.match.add(field_id=field.id, exact={"value": shortest(value)})
            elif mask:
                ternary = {"value": shortest(value), "mask": shortest(mask)}
                entry.match.add(field_id=field.id, ternary=ternary)
        entry.action.action.action_id = action.preamble.id
        for each in action.params:
            entry.action.action.params.add(param_id=each.id, value=shortest(rule.data[each.name]))
        return entry

    def write(self, table, place, rule):
        old = self.tables[table].get(place)
        super().write(table, place, rule)
        stays = rule and (not rule.keys or (old and old.keys == rule.keys))
        if old and not stays:
            self._change(DELETE, table_entry=self._entry(table, old))
        if rule:
            self._change(MODIFY if stays else INSERT, table_entry=self._entry(table, rule))

    def set_group(self, number, ports):
        self.replicate(number, [NFP_PORTS[port] for port in ports])
        super().set_group(number, ports)

    def replicate(self, number, ports):
        group = {"multicast_group_id": number, "replicas": [{"egress_port": p} for p in ports]}
        self._change(INSERT, packet_replication_engine_entry={"multicast_group_entry": group})

    def count(self, counter, index=None):
        wanted = p4r.CounterEntry(counter_id=self._schema.counters[counter].preamble.id)
        if index is not None:
            wanted.index.index = index
        request = p4r.ReadRequest(device_id=1, entities=[{"counter_entry": wanted}])
        cells = (e.counter_entry for reply in self._stub.Read(request) for e in reply.entities)
        return {cell.index.index: cell.data.packet_count for cell in cells}

    def pass_on_digests(self):
        names = {number: name for name, number in self._schema.digests.items()}
        for message in self._stream:
            for item in message.digest.data:
                name = names[message.digest.digest_id]
                values = [int.from_bytes(member.bitstring) for member in item.struct.members]
                is_bus = name == "digest_data_t"
                self.on_digest(name, [values[0] << 16 | values[1]] if is_bus else values)


if __name__ == "__main__":
    vendor, built, shell, address = sys.argv[1:]
    chip = Bmv2Chip(wrapper_info(vendor), pipeline.load("bmv2", Path(shell)), address)
    if vendor == "netfpga":
        for mask in range(1, 0x20):
            chip.replicate(mask, [port for port in (1, 2, 3) if mask >> 2 * (port - 1) & 1])
    with ExitStack() as cleanup:
        print(json.dumps(start_fake(vendor, chip, Path(built), cleanup)[1]), flush=True)
        chip.pass_on_digests()
