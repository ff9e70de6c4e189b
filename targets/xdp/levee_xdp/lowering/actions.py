"""Lowers the primitives that actions and parser states call."""

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.checksums import checksum
from levee_xdp.lowering.headers import Header, Home, Json
from levee_xdp.lowering.liveness import analyse
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value

DROP_PORT = 511
ATOMIC_PREFIX = "atomic_"
ATOMIC_TRIES = 8


class Actions:
    def __init__(self, pipeline: Json, scope: Scope) -> None:
        self.pipeline = pipeline
        self.scope = scope
        self.bodies = 0
        self.atomic = False

    def named(self, kind: str, node: Json) -> Json:
        return next(each for each in self.pipeline[kind] if each["name"] == node["value"])

    def numbered(self, kind: str, node: Json) -> Json:
        return next(each for each in self.pipeline[kind] if each["id"] == int(node["value"], 16))

    def body(self, action: Json, arguments: list[Value]) -> list[str]:
        self.bodies += 1
        self.scope.arguments = arguments
        self.atomic = action["name"].rpartition(".")[2].startswith(ATOMIC_PREFIX)
        written_before, self.scope.written = self.scope.written, set()

        calls = action["primitives"]
        landings = {_landing(call) for call in calls if call["op"].startswith("_jump")}
        lines = []
        for at, call in enumerate([*calls, None]):
            if at in landings:
                lines.append(f"step_{self.bodies}_{at}:;")
            if call:
                lines += self.primitive(call)

        if self.atomic:
            lines = self._retried(calls, lines)
        self.scope.written |= written_before
        return lines

    def _retried(self, calls: list[Json], lines: list[str]) -> list[str]:
        """Runs the action again if another core wrote its cell between its read and its write."""
        effects = [call["op"] for call in calls if call["op"] not in _PURE]
        if effects != ["register_read", "register_write"]:
            raise Unsupported("atomic actions that do more than read a register and then write it")
        changed = sorted(analyse(lines, self.scope.written).at_start)
        return [
            "{ u64 seen = 0, stored = 1;",
            *(f"u64 saved_{name} = {name};" for name in changed),
            f"TRY_UP_TO({ATOMIC_TRIES}) {{",
            *(f"{name} = saved_{name};" for name in changed),
            *lines,
            "if (LIKELY(stored)) break;",
            "}",
            "if (!stored) return XDP_DROP; }",
        ]

    def primitive(self, call: Json) -> list[str]:
        scope, operands = self.scope, call["parameters"]
        match call["op"]:
            case "assign":
                return [scope.assign(scope.target(operands[0]), scope.value(operands[1]))]
            case "_jump":
                return [f"goto step_{self.bodies}_{_landing(call)};"]
            case "_jump_if_zero":
                condition = scope.value(operands[0]).scalar
                return [f"if (!{condition}) goto step_{self.bodies}_{_landing(call)};"]
            case "add_header":
                return self._add(scope.headers.whole(operands[0]["value"]))
            case "remove_header":
                return self._remove(scope.headers.whole(operands[0]["value"]))
            case "assign_header":
                return self._copy(*(scope.headers.whole(each["value"]) for each in operands))
            case "pop":
                run = scope.headers.whole(operands[0]["value"])
                if int(operands[1]["value"], 16) < run.capacity:
                    raise Unsupported("popping part of a header stack")
                return self._remove(run)
            case "mark_to_drop":
                return [
                    scope.assign(scope.standard("egress_spec"), values.constant(DROP_PORT)),
                    scope.assign(scope.standard("mcast_grp"), values.constant(0)),
                ]
            case "register_read":
                return self._read(*operands)
            case "register_write":
                return self._write(*operands)
            case "count":
                number = self.named("counter_arrays", operands[0])["id"]
                length = "0"
                if self.pipeline.get("counts_bytes"):
                    length = scope.load(scope.standard("packet_length")).scalar
                return [f"count_{number}({scope.value(operands[1]).scalar}, {length});"]
            case "generate_digest":
                learnt = self.numbered("learn_lists", operands[1])
                words = [word for item in learnt["elements"] for word in self._words(item)]
                return [f"digest_{learnt['id']}({', '.join(words)});"]
            case "modify_field_with_hash_based_offset":
                return self._hash(*operands)
            case "truncate":
                length = scope.value(operands[0]).scalar
                return [f"cut = smaller(cut, {length});", "reshaped = 1;"]
            case "clone_egress_pkt_to_egress":
                return [f"clone_to = clone_ports({scope.value(operands[0]).scalar});"]
        raise Unsupported(f"the primitive {call['op']}")

    def _words(self, item: Json) -> list[str]:
        width = item["bitwidth"] if item["type"] == "hexstr" else self.scope.target(item).width
        return self.scope.value(item).words(width)

    def _note_change(self, header: Header) -> list[str]:
        emitted = self.scope.headers.emitted
        if header not in emitted:
            return []
        front = emitted[: len(emitted) - len(self.scope.headers.tail)]
        in_tail = header not in front
        ends_front = header.home is not Home.VARIABLES and header is front[-1]
        return ["reshaped = 1;"] + ([] if in_tail or ends_front else ["moved = 1;"])

    def _add(self, header: Header) -> list[str]:
        zero = values.constant(0)
        return [
            f"if (!{self.scope.is_valid(header)}) {{",
            *(self.scope.assign(field, zero) for field in header.fields.values()),
            "}",
            self.scope.set_valid(header, "1"),
            *self._note_change(header),
        ]

    def _remove(self, header: Header) -> list[str]:
        scope = self.scope
        lines = [f"if ({scope.is_valid(header)}) {{", *self._note_change(header)]
        if header.parsed:
            lines.append(f"removed += {scope.size(header)};")
        if header.home is Home.RUN:
            lines += [scope.set(f"{part}_{header.symbol}", 16, "0") for part in ("pieces", "bytes")]
        else:
            lines.append(scope.set_valid(header, "0"))
        return [*lines, "}"]

    def _copy(self, target: Header, source: Header) -> list[str]:
        pairs = zip(target.fields.values(), source.fields.values(), strict=True)
        return [
            *(self.scope.assign(field, self.scope.load(other)) for field, other in pairs),
            self.scope.set_valid(target, self.scope.is_valid(source)),
            *self._note_change(target),
        ]

    def _cell(self, register: Json, index: Json) -> tuple[str, int]:
        found = self.named("register_arrays", register)
        return f"register_{found['id']}({self.scope.value(index).scalar})", found["bitwidth"]

    def _read(self, target: Json, register: Json, index: Json) -> list[str]:
        cell, width = self._cell(register, index)
        loaded = f"(seen = *{cell})" if self.atomic else f"(u64)*{cell}"
        return [self.scope.assign(self.scope.target(target), values.narrow(loaded, width))]

    def _write(self, register: Json, index: Json, value: Json) -> list[str]:
        cell, width = self._cell(register, index)
        word = self.scope.value(value).words(width)[0]
        if not self.atomic:
            return [f"*{cell} = {word};"]
        if width not in (32, 64):
            raise Unsupported("atomic actions on registers of other than 32 or 64 bits")
        return [f"stored = __sync_val_compare_and_swap({cell}, seen, {word}) == seen;"]

    def _hash(self, target: Json, base: Json, calculation: Json, size: Json) -> list[str]:
        lines, result = checksum(self.scope, self.named("calculations", calculation))
        modulus = self.scope.value(size).constant
        if not modulus:
            raise Unsupported("hashes whose range is zero or not constant")
        if modulus < 1 << 16:
            result = values.narrow(f"({result.scalar} % {modulus})", 16)
        result = values.arithmetic("+", result, self.scope.value(base))
        return ["{", *lines, self.scope.assign(self.scope.target(target), result), "}"]


_PURE = ("assign", "_jump", "_jump_if_zero")


def _landing(jump: Json) -> int:
    return int(jump["parameters"][-1]["value"], 16)
