"""A compiled pipeline, and table rows as plain numbers to and from P4Runtime messages.

Keys and parameters are tuples in the order of the P4 source. An LPM field takes two places: its
value and its length.
"""

from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TypeAlias

from finsy import P4Schema
from finsy.proto import p4i, p4r
from google.protobuf.text_format import ParseError

from levee.errors import LeveeError

Key = tuple[int, ...]
Action = tuple[str, tuple[int, ...]]
Rows = dict[Key, Action]

UpdateType: TypeAlias = p4r.Update.Type.ValueType
INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE

_SHIPPED = ("xdp", "bmv2")


class Schema:
    """The names, sizes and enums of a P4Info."""

    def __init__(self, p4info: p4i.P4Info) -> None:
        self.tables = {table.preamble.alias: table for table in p4info.tables}
        self.digests = {digest.preamble.alias: digest.preamble.id for digest in p4info.digests}
        self.counters = {counter.preamble.alias: counter for counter in p4info.counters}
        self.registers = {item.preamble.alias: item.size for item in p4info.registers}
        self.enums = {
            name: {member.name: int.from_bytes(member.value) for member in enum.members}
            for name, enum in p4info.type_info.serializable_enums.items()
        }
        counted = {counter.direct_table_id for counter in p4info.direct_counters}
        self.counted = {name for name, table in self.tables.items() if table.preamble.id in counted}
        """The tables that count the hits of each entry."""
        self.notifying = {name for name, t in self.tables.items() if t.idle_timeout_behavior}
        """The tables that report idle entries."""
        # On Tofino, tables have actions of their own that share the last part of their names.
        self._aliases = {
            **{table.preamble.id: name for name, table in self.tables.items()},
            **{a.preamble.id: a.preamble.alias.rpartition(".")[2] for a in p4info.actions},
        }
        actions = {action.preamble.id: action for action in p4info.actions}
        self._actions = {
            name: {self._aliases[ref.id]: actions[ref.id] for ref in table.action_refs}
            for name, table in self.tables.items()
        }
        self._key_places = {table.preamble.id: _key_places(table) for table in p4info.tables}

    def layout(self, table: str) -> object:
        """Equal in two pipelines when rows of the table mean the same in both."""
        if table not in self.tables:
            return None
        found, actions = self.tables[table], self._actions[table].items()
        return (
            [(field.name, field.bitwidth, field.match_type) for field in found.match_fields],
            {name: [(p.name, p.bitwidth) for p in action.params] for name, action in actions},
        )

    def update(
        self, kind: UpdateType, table: str, key: Key, action: Action | None = None, idle: float = 0
    ) -> p4r.Update:
        """An empty key means the default entry. `idle` asks for a notice after so many seconds,
        where the table can give one.
        """
        update = p4r.Update(type=kind)
        entry = update.entity.table_entry
        entry.table_id = self.tables[table].preamble.id
        entry.is_default_action = not key
        entry.idle_timeout_ns = int(idle * 1e9) if table in self.notifying else 0
        values = iter(key)
        for field in self.tables[table].match_fields:
            value = _shortest(next(values))
            if field.match_type == p4i.MatchField.EXACT:
                entry.match.add(field_id=field.id).exact.value = value
            elif length := next(values):  # P4Runtime writes a /0 by leaving the field out.
                lpm = entry.match.add(field_id=field.id).lpm
                lpm.value, lpm.prefix_len = value, length
        if action is not None:
            declared = self._actions[table][action[0]]
            call = entry.action.action
            call.action_id = declared.preamble.id
            for parameter, argument in zip(declared.params, action[1], strict=True):
                call.params.add(param_id=parameter.id, value=_shortest(argument))
        return update

    def table_of(self, entry: p4r.TableEntry) -> str:
        """Empty for a table of another pipeline."""
        return self._aliases.get(entry.table_id, "")

    def key_of(self, entry: p4r.TableEntry) -> Key:
        size, places = self._key_places[entry.table_id]
        key = [0] * size
        for match in entry.match:
            place, is_exact = places[match.field_id]
            if is_exact:
                key[place] = int.from_bytes(match.exact.value)
            else:
                lpm = match.lpm
                key[place : place + 2] = int.from_bytes(lpm.value), lpm.prefix_len
        return tuple(key)

    def action_of(self, entry: p4r.TableEntry) -> Action:
        call = entry.action.action
        arguments = sorted((param.param_id, int.from_bytes(param.value)) for param in call.params)
        return self._aliases.get(call.action_id, ""), tuple(value for _, value in arguments)


@dataclass(frozen=True)
class Pipeline:
    config: p4r.ForwardingPipelineConfig
    schema: Schema
    keeps_state: bool
    """Whether the target can change pipelines and keep what has the same layout in both."""


@cache
def load(target: str, directory: Path | None = None) -> Pipeline:
    """The pipeline shipped for a target, or one compiled into `directory`."""
    program, maker = "levee.json", "p4c"
    if target not in _SHIPPED:
        program, maker = "levee.bin", f"`make {target.removesuffix('2')}`"
        if directory is None:
            raise LeveeError(f"is missing; name the directory that {maker} wrote for {target}")
    directory = directory or Path(str(resources.files(f"levee_{target}"))) / "pipeline"
    try:
        compiled = P4Schema(directory / "levee.p4info.txtpb", (directory / program).read_bytes())
    except (OSError, ValueError, ParseError) as error:
        fix = f"it must hold {program} and levee.p4info.txtpb as {maker} wrote them"
        raise LeveeError(f"cannot load {directory} ({error}); {fix}") from None
    return Pipeline(compiled.get_pipeline_config(), Schema(compiled.p4info), target == "xdp")


def _key_places(table: p4i.Table) -> tuple[int, dict[int, tuple[int, bool]]]:
    """A key's length, and by field id the place in it and whether the match is exact."""
    size, places = 0, {}
    for field in table.match_fields:
        is_exact = field.match_type == p4i.MatchField.EXACT
        places[field.id] = size, is_exact
        size += 1 if is_exact else 2
    return size, places


def _shortest(value: int) -> bytes:
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)
