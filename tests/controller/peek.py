"""Reads tables without taking part in arbitration: [address, table] in, rows out, in JSON lines."""

import json
import sys

import grpc
from finsy.proto import p4r, p4r_grpc

from levee.p4runtime.pipeline import Schema

OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def peek(address, name):
    with grpc.insecure_channel(address, OPTIONS) as channel:
        stub = p4r_grpc.P4RuntimeStub(channel)
        asking = p4r.GetForwardingPipelineConfigRequest(
            device_id=1, response_type=p4r.GetForwardingPipelineConfigRequest.P4INFO_AND_COOKIE
        )
        schema = Schema(stub.GetForwardingPipelineConfig(asking).config.p4info)
        table = schema.tables[name]
        wanted = p4r.TableEntry(
            table_id=table.preamble.id, is_default_action=not table.match_fields
        )
        replies = stub.Read(p4r.ReadRequest(device_id=1, entities=[p4r.Entity(table_entry=wanted)]))
        entries = [entity.table_entry for reply in replies for entity in reply.entities]
    return [(schema.key_of(entry), schema.action_of(entry)[1]) for entry in entries]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(peek(*json.loads(line))), flush=True)
