"""Hands each entity of a request to the object of the pipeline that it names."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from finsy.proto import p4r
from grpc import StatusCode

from levee_xdp.p4runtime.arrays import CounterService, MeterService, RegisterService
from levee_xdp.p4runtime.device import Pipeline, Refusal
from levee_xdp.p4runtime.digests import DigestService
from levee_xdp.p4runtime.replication import ReplicationService
from levee_xdp.p4runtime.tables import DELETE, INSERT, Notes, TableService
from levee_xdp.p4runtime.values import by_id, invalid, select

_COUNTED = "table with a direct counter"


class Entities:
    def __init__(
        self,
        pipeline: Pipeline,
        offer: Callable[[p4r.StreamMessageResponse], bool],
        predecessor: "Entities | None" = None,
    ) -> None:
        self.config = pipeline.config
        info = self.config.p4info
        actions = {action.preamble.id: action for action in info.actions}
        self._notes: dict[str, Notes] = predecessor._notes if predecessor else defaultdict(dict)
        counted = {counter.direct_table_id for counter in info.direct_counters}
        self.tables = {
            each.preamble.id: TableService(
                each, actions, pipeline.tables[name], self._notes[name], each.preamble.id in counted
            )
            for each in info.tables
            for name in [each.preamble.name]
        }
        self._counters = {
            each.preamble.id: CounterService(each, pipeline.counters[each.preamble.name])
            for each in info.counters
        }
        self._counted = {number: self.tables[number] for number in counted}
        self._meters = {
            each.preamble.id: MeterService(each, pipeline.meters[each.preamble.name])
            for each in info.meters
        }
        self._registers = {
            each.preamble.id: RegisterService(
                each, info.type_info, pipeline.registers[each.preamble.name]
            )
            for each in info.registers
        }
        self._replication = ReplicationService(pipeline.multicast_groups, pipeline.clone_sessions)
        self.digests = {
            each.preamble.id: DigestService(each, info.type_info, offer) for each in info.digests
        }
        named = {each.preamble.name: self.digests[each.preamble.id] for each in info.digests}
        pipeline.watch_digests(lambda name, sample: named[name].receive(sample))

    def write(self, update: p4r.Update) -> None:
        kind, entity = update.type, update.entity
        if not INSERT <= kind <= DELETE:
            raise invalid("an update must be an insert, a modify or a delete")
        # By far the commonest kind, which is therefore spared the question of its kind.
        entry = entity.table_entry
        if table := self.tables.get(entry.table_id):
            table.write(kind, entry)
            return
        match entity.WhichOneof("entity"):
            case "table_entry":
                raise invalid(f"no table has the id {entry.table_id}")
            case "counter_entry":
                counter = entity.counter_entry
                by_id(self._counters, counter.counter_id, "counter").write(kind, counter)
            case "direct_counter_entry":
                hits = entity.direct_counter_entry
                by_id(self._counted, hits.table_entry.table_id, _COUNTED).write_hits(kind, hits)
            case "meter_entry":
                meter = entity.meter_entry
                by_id(self._meters, meter.meter_id, "meter").write(kind, meter)
            case "register_entry":
                register = entity.register_entry
                by_id(self._registers, register.register_id, "register").write(kind, register)
            case "digest_entry":
                digest = entity.digest_entry
                by_id(self.digests, digest.digest_id, "digest").write(kind, digest)
            case "packet_replication_engine_entry":
                self._replication.write(kind, entity.packet_replication_engine_entry)
            case other:
                raise _unknown(other)

    def read(self, entity: p4r.Entity) -> Iterator[p4r.Entity]:
        """Copy each result before taking the next, which may be the same message, changed."""
        match entity.WhichOneof("entity"):
            case "table_entry":
                if entity.table_entry.match and not entity.table_entry.table_id:
                    raise invalid("a match needs a table")
                for table in select(self.tables, entity.table_entry.table_id, "table"):
                    yield from table.read(entity.table_entry)
            case "counter_entry":
                for counter in select(self._counters, entity.counter_entry.counter_id, "counter"):
                    yield from counter.read(entity.counter_entry)
            case "direct_counter_entry":
                wanted = entity.direct_counter_entry.table_entry
                for table in select(self._counted, wanted.table_id, _COUNTED):
                    yield from table.read_hits(wanted)
            case "meter_entry":
                for meter in select(self._meters, entity.meter_entry.meter_id, "meter"):
                    yield from meter.read(entity.meter_entry)
            case "register_entry":
                request = entity.register_entry
                for register in select(self._registers, request.register_id, "register"):
                    yield from register.read(request)
            case "digest_entry":
                for digest in select(self.digests, entity.digest_entry.digest_id, "digest"):
                    yield from digest.read(entity.digest_entry)
            case "packet_replication_engine_entry":
                yield from self._replication.read(entity.packet_replication_engine_entry)
            case other:
                raise _unknown(other)


def _unknown(kind: str | None) -> Refusal:
    if kind is None:
        return invalid("the entity is empty")
    return Refusal(StatusCode.UNIMPLEMENTED, f"{kind} is not supported")
