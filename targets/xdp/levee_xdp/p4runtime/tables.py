"""Checks table entries against P4Info, and carries them to and from a device's tables."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Final, NamedTuple

from finsy.proto import p4i, p4r
from grpc import StatusCode

from levee_xdp.p4runtime.device import Action, Entry, Match, Refusal, Table
from levee_xdp.p4runtime.values import by_id, from_bytes, invalid, to_bytes

INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE

# The opaque notes that a client attached to entries. They live only as long as the server.
Notes = dict[Match, tuple[bytes, int]]

_UNWRITABLE: Final = (
    "meter_config",
    "counter_data",
    "meter_counter_data",
    "time_since_last_hit",
)


class _Details(NamedTuple):
    """All of an entry but its match."""

    action: Action | None
    idle_timeout_ns: int
    note: tuple[bytes, int] | None


class _ActionCodec:
    def __init__(self, info: p4i.Action, scope: int) -> None:
        self.id, self.name, self.scope = info.preamble.id, info.preamble.name, scope
        self._places = {each.id: (i, each.bitwidth) for i, each in enumerate(info.params)}

    def decode(self, message: p4r.Action) -> Action:
        parameters = message.params
        if len(parameters) != len(self._places):
            raise invalid(f"action {self.name} takes {len(self._places)} parameters")
        values = [-1] * len(parameters)
        for parameter in parameters:
            place, width = by_id(self._places, parameter.param_id, "parameter")
            values[place] = from_bytes(parameter.value, width)
        if -1 in values:
            raise invalid(f"a parameter of action {self.name} is given twice")
        return Action(self.name, tuple(values))

    def encode(self, action: Action, message: p4r.Action) -> None:
        message.action_id = self.id
        for number, value in zip(self._places, action.parameters, strict=True):
            message.params.add(param_id=number, value=to_bytes(value))


class TableService:
    def __init__(
        self,
        info: p4i.Table,
        actions: Mapping[int, p4i.Action],
        table: Table,
        notes: Notes,
        counts: bool,
    ) -> None:
        self._info, self._table, self._notes, self._counts = info, table, notes, counts
        self._id, self._name, self._is_const = (
            info.preamble.id,
            info.preamble.name,
            info.is_const_table,
        )
        self.ages = info.idle_timeout_behavior == p4i.Table.NOTIFY_CONTROL
        self._fields = {
            field.id: (place, field.bitwidth, field.match_type == p4i.MatchField.LPM)
            for place, field in enumerate(info.match_fields)
        }
        self._no_values = [0 if is_prefix else -1 for *_, is_prefix in self._fields.values()]
        self._actions = {r.id: _ActionCodec(actions[r.id], r.scope) for r in info.action_refs}
        self._actions_by_name = {action.name: action for action in self._actions.values()}
        # The entries of a batch mostly differ in their match alone, so the rest is checked once.
        self._details = lru_cache(maxsize=64)(self._decode_details)

    def write(self, kind: int, message: p4r.TableEntry) -> None:
        """Takes the match out of `message`."""
        if message.priority:
            raise invalid(f"table {self._name} has no priorities")
        if message.is_default_action:
            self._write_default(kind, message)
            return
        if self._is_const:
            raise Refusal(StatusCode.PERMISSION_DENIED, f"table {self._name} is constant")
        match, note = self._decode_match(message), None
        if kind == DELETE:
            self._table.delete(match)
        else:
            message.ClearField("match")
            action, timeout, note = self._details(message.SerializeToString())
            if kind == MODIFY:
                self._table.modify(Entry(match, action or self._existing(match).action, timeout))
            elif action:
                self._table.insert(Entry(match, action, timeout))
            else:
                raise invalid("a new entry needs an action")
        if note:
            self._notes[match] = note
        elif self._notes:
            self._notes.pop(match, None)

    def read(self, request: p4r.TableEntry) -> Iterator[p4r.Entity]:
        if request.is_default_action:
            entity = p4r.Entity()
            entity.table_entry.table_id = self._id
            entity.table_entry.is_default_action = True
            entity.table_entry.is_const = bool(self._info.const_default_action_id)
            self._encode_action(self._table.default(), entity.table_entry)
            yield entity
            return
        wanted = request.action.action.action_id
        with_idle_time = self.ages and request.HasField("time_since_last_hit")
        with_hits = self._counts and request.HasField("counter_data")
        entries = self._selected(request)
        if wanted:
            entries = (e for e in entries if self._actions_by_name[e.action.name].id == wanted)
        for entry, entity, message in self._encoded(entries, as_counters=False):
            if with_idle_time:
                message.time_since_last_hit.elapsed_ns = entry.idle_ns
            if with_hits:
                message.counter_data.packet_count = entry.packets
            yield entity

    def write_hits(self, kind: int, message: p4r.DirectCounterEntry) -> None:
        if kind != MODIFY or message.data.packet_count < 0:
            raise invalid("a direct counter can only be modified, and cannot be negative")
        self._table.set_packets(self._decode_match(message.table_entry), message.data.packet_count)

    def read_hits(self, request: p4r.TableEntry) -> Iterator[p4r.Entity]:
        for entry, entity, _ in self._encoded(self._selected(request), as_counters=True):
            entity.direct_counter_entry.data.packet_count = entry.packets
            yield entity

    def _encoded(
        self, entries: Iterable[Entry], as_counters: bool
    ) -> Iterator[tuple[Entry, p4r.Entity, p4r.TableEntry]]:
        """Building a message is slow, so one serves a run of entries that differ only in key."""
        last = None
        for entry in entries:
            values, length = match = entry.match
            note = self._notes.get(match) if self._notes else None
            form = as_counters or entry.action, entry.idle_timeout_ns, length > 0, note
            if form != last:
                last, entity = form, p4r.Entity()
                message = (entity.direct_counter_entry if as_counters else entity).table_entry
                exacts, prefixes = self._encode_identity(entry, message)
                if not as_counters:
                    self._encode_action(entry.action, message)
            else:
                for place, exact in exacts:
                    exact.value = to_bytes(values[place])
                for place, prefix in prefixes:
                    prefix.value, prefix.prefix_len = to_bytes(values[place]), length
            yield entry, entity, message

    def _selected(self, request: p4r.TableEntry) -> Iterable[Entry]:
        if request.match:
            return [self._existing(self._decode_match(request))]
        return self._table.entries()

    def idle_entries(self) -> Iterator[list[p4r.TableEntry]]:
        for entries in self._table.expired():
            messages = [p4r.TableEntry() for _ in entries]
            for entry, message in zip(entries, messages, strict=True):
                self._encode_identity(entry, message)
            yield messages

    def _existing(self, match: Match) -> Entry:
        entry = self._table.get(match)
        if entry is None:
            raise Refusal(StatusCode.NOT_FOUND, "there is no such entry")
        return entry

    def _write_default(self, kind: int, message: p4r.TableEntry) -> None:
        if kind != MODIFY or message.match:
            raise invalid("a default entry has no match, and can only be modified")
        if self._info.const_default_action_id:
            raise Refusal(StatusCode.PERMISSION_DENIED, f"the default of {self._name} is constant")
        self._check_properties(message, may_age=False)
        is_reset = not message.HasField("action")
        self._table.set_default(
            None if is_reset else self._decode_action(message, p4i.ActionRef.TABLE_ONLY)
        )

    def _check_properties(self, message: p4r.TableEntry, may_age: bool) -> None:
        timeout = message.idle_timeout_ns
        if timeout and (timeout < 0 or not may_age):
            raise invalid(f"this entry of {self._name} cannot have that idle timeout")
        for name in _UNWRITABLE:
            if message.HasField(name):
                raise invalid(f"{name} cannot be written to table {self._name}")

    def _decode_match(self, message: p4r.TableEntry) -> Match:
        values, length = self._no_values.copy(), 0
        if not values:
            raise invalid(f"table {self._name} has no key, so only a default entry")
        for field in message.match[:]:  # A list is quicker to walk.
            place, width, is_prefix = by_id(self._fields, field.field_id, "match field")
            prefix = field.lpm if is_prefix else None
            data = field.exact.value if prefix is None else prefix.value
            if not data and not field.HasField("lpm" if is_prefix else "exact"):
                raise invalid(f"match field {field.field_id} has the wrong kind of match")
            if length if is_prefix else values[place] >= 0:
                raise invalid(f"match field {field.field_id} is given twice")
            values[place] = value = from_bytes(data, width)
            if prefix is not None:
                length = prefix.prefix_len
                if not 0 < length <= width:
                    raise invalid(f"a prefix has 1 to {width} bits; leave it out to match all")
                if value & (1 << width - length) - 1:
                    raise invalid("a prefix has bits set beyond its length")
        if -1 in values:
            raise invalid(f"an exact match field of table {self._name} is missing")
        return Match(tuple(values), length)

    def _decode_details(self, serialized: bytes) -> _Details:
        message = p4r.TableEntry.FromString(serialized)
        self._check_properties(message, self.ages)
        note, has_action = (
            (message.metadata, message.controller_metadata),
            message.HasField("action"),
        )
        return _Details(
            self._decode_action(message, p4i.ActionRef.DEFAULT_ONLY) if has_action else None,
            message.idle_timeout_ns,
            note if any(note) else None,
        )

    def _decode_action(self, message: p4r.TableEntry, barred_scope: int) -> Action:
        action = message.action.action
        codec = by_id(self._actions, action.action_id, "action of this table")
        if codec.scope == barred_scope:
            raise Refusal(StatusCode.PERMISSION_DENIED, f"action {codec.name} is out of its scope")
        return codec.decode(action)

    def _encode_identity(
        self, entry: Entry, message: p4r.TableEntry
    ) -> tuple[list[tuple[int, p4r.FieldMatch.Exact]], list[tuple[int, p4r.FieldMatch.LPM]]]:
        """Gives the match fields that it has added, each with its place in the key."""
        values, length = entry.match
        exacts, prefixes = [], []
        message.table_id = self._id
        for number, (place, _, is_prefix) in self._fields.items():
            if not is_prefix:
                exact = message.match.add(field_id=number).exact
                exact.value = to_bytes(values[place])
                exacts.append((place, exact))
            elif length:
                prefix = message.match.add(field_id=number).lpm
                prefix.value, prefix.prefix_len = to_bytes(values[place]), length
                prefixes.append((place, prefix))
        if entry.idle_timeout_ns:
            message.idle_timeout_ns = entry.idle_timeout_ns
        if self._is_const:
            message.is_const = True
        if self._notes and entry.match in self._notes:
            message.metadata, message.controller_metadata = self._notes[entry.match]
        return exacts, prefixes

    def _encode_action(self, action: Action, message: p4r.TableEntry) -> None:
        self._actions_by_name[action.name].encode(action, message.action.action)
