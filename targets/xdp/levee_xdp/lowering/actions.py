"""Lowers the primitives that actions and parser states call."""

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from levee_xdp.lowering.checksums import checksum
from levee_xdp.lowering.code import POINTER
from levee_xdp.lowering.headers import Field, Header, Home, Json
from levee_xdp.lowering.lanes import hint_of
from levee_xdp.lowering.scope import Scope, variable
from levee_xdp.lowering.values import Value

DROP_PORT = 511
ATOMIC_PREFIX = "atomic_"
ATOMIC_TRIES = 8

ZERO, ONE = values.constant(0), values.constant(1)
_PURE = ("assign", "_jump", "_jump_if_zero")


class Actions:
    def __init__(self, pipeline: Json, scope: Scope) -> None:
        self.pipeline = pipeline
        self.scope = scope
        self.code = scope.code
        self._atomic = False
        self._landings: dict[int, str] = {}
        self._originals: dict[Field, Field] = {}

    def named(self, kind: str, node: Json) -> Json:
        found: Json = next(each for each in self.pipeline[kind] if each["name"] == node["value"])
        return found

    def numbered(self, kind: str, number: str) -> Json:
        found: Json = next(each for each in self.pipeline[kind] if each["id"] == int(number, 16))
        return found

    def body(self, action: Json, arguments: list[Value]) -> None:
        calls = action["primitives"]
        self.scope.arguments = arguments
        self._atomic = action["name"].rpartition(".")[2].startswith(ATOMIC_PREFIX)
        self._originals = {}
        self._landings = {
            _landing(call): self.code.new_label()
            for call in calls
            if call["op"].startswith("_jump")
        }
        if any(c["op"].startswith("_jump") and _landing(c) <= at for at, c in enumerate(calls)):
            raise Unsupported("loops in actions")
        if self._atomic:
            self._begin_tries(calls)
        for at, call in enumerate([*calls, None]):
            if at in self._landings:
                self.code.place(self._landings[at])
                self._originals = {}
            if call and self.code.known:
                self.primitive(call)
        if self._atomic:
            self.code.say("if (LIKELY(stored)) break; } if (!stored) return XDP_DROP; }")

    def _begin_tries(self, calls: list[Json]) -> None:
        """Runs the action again if another core wrote its cell between its read and its write."""
        targets = [
            self.scope.target(call["parameters"][0])
            for call in calls
            if call["op"] in ("assign", "register_read")
        ]
        effects = [call["op"] for call in calls if call["op"] not in _PURE]
        if effects != ["register_read", "register_write"] or any(
            target.header.home is not Home.METADATA or target.width > 64 for target in targets
        ):
            raise Unsupported("atomic actions that do more than read a register and then write it")
        saved = dict(variable(target, 0) for target in targets)
        for name, width in saved.items():
            self.code.set(f"saved_{name}", width, self.code.get(name, width))
        self.code.here.originals.clear()  # A second try finds them changed.
        self.code.say(f"{{ u64 seen = 0, stored = 1; TRY_UP_TO({ATOMIC_TRIES}) {{")
        for name, width in saved.items():
            self.code.set(name, width, self.code.get(f"saved_{name}", width))

    def primitive(self, call: Json) -> None:
        scope, code, operands = self.scope, self.code, call["parameters"]
        match call["op"]:
            case "assign":
                self._assign(scope.target(operands[0]), operands[1])
                return
            case "_jump":
                code.jump(self._landings[_landing(call)])
            case "_jump_if_zero":
                is_zero = values.negated(values.is_set(scope.value(operands[0])))
                code.jump(self._landings[_landing(call)], is_zero)
            case "add_header":
                self._add(scope.headers.whole(operands[0]["value"]))
            case "remove_header":
                self._set_valid(scope.headers.whole(operands[0]["value"]), ZERO)
            case "assign_header":
                self._copy(*(scope.headers.whole(each["value"]) for each in operands))
            case "pop":
                run = scope.headers.whole(operands[0]["value"])
                if int(operands[1]["value"], 16) < run.capacity:
                    raise Unsupported("popping part of a header stack")
                self._set_valid(run, ZERO)
            case "mark_to_drop":
                scope.assign(scope.standard("egress_spec"), values.constant(DROP_PORT))
                scope.assign(scope.standard("mcast_grp"), ZERO)
            case "register_read":
                self._read(*operands)
            case "register_write":
                self._write(*operands)
            case "count":
                self._count(*operands)
            case "execute_meter":
                self._meter(*operands)
            case "generate_digest":
                learnt = self.numbered("learn_lists", operands[1]["value"])
                words = [word for item in learnt["elements"] for word in self._words(item)]
                code.effect(f"digest_{learnt['id']}({', '.join(words)});")
            case "modify_field_with_hash_based_offset":
                self._hash(*operands)
            case "truncate":
                length, cut = scope.value(operands[0]), code.get("cut", 32)
                shorter = values.either(
                    values.negated(code.get("is_cut", 1)), values.compared("<", length, cut)
                )
                code.set("cut", 32, values.chosen(shorter, length, cut))
                code.set("is_cut", 1, ONE)
            case "clone_egress_pkt_to_egress":
                ports = f"(u64)clone_ports({scope.value(operands[0]).scalar})"
                code.set("clone_to", 32, values.narrow(ports, 32))
            case _ if not hint_of(call):
                raise Unsupported(f"the primitive {call['op']}")
        self._originals = {}

    def _assign(self, target: Field, source: Json) -> None:
        self.scope.assign(target, self.scope.value(source))
        self._originals = {a: b for a, b in self._originals.items() if target not in (a, b)}
        if source["type"] == "field" and source["value"][1] != "$valid$":
            original = self.scope.target(source)
            if original.header.home is Home.PACKET and original.width == target.width:
                self._originals[target] = original

    def _words(self, item: Json) -> list[str]:
        width = item["bitwidth"] if item["type"] == "hexstr" else self.scope.target(item).width
        return self.scope.value(item).words(width)

    def _set_valid(self, header: Header, valid: Value) -> None:
        if header.home is Home.METADATA:
            return
        if header.home is not Home.RUN:
            self.scope.set_valid(header, valid)
        if header.home is not Home.VARIABLES:
            self.code.set(f"gone_{header.symbol}", 1, ONE)
        if header in self.scope.headers.emitted:
            self.code.set("reshaped", 1, ONE)

    def _add(self, header: Header) -> None:
        for _ in self.code.when(values.negated(self.scope.is_valid(header))):
            for field in header.fields.values():
                self.scope.assign(field, ZERO)
        self._set_valid(header, ONE)

    def _copy(self, target: Header, source: Header) -> None:
        for field, other in zip(target.fields.values(), source.fields.values(), strict=True):
            self.scope.assign(field, self.scope.load(other))
        self._set_valid(target, self.scope.is_valid(source))

    def _count(self, counter: Json, index: Json) -> None:
        scope = self.scope
        counts_bytes = counter["value"] in self.pipeline.get("counters_of_bytes", ())
        # Asked for here, so that packets which are not counted never pay for the call.
        length = "bpf_xdp_get_buff_len(ctx)" if counts_bytes else "0"
        number = self.named("counter_arrays", counter)["id"]
        self.code.effect(f"count_{number}({scope.value(index).scalar}, {length});")

    def _meter(self, meter: Json, index: Json, colour: Json) -> None:
        number = self.named("meter_arrays", meter)["id"]
        taken = values.narrow(f"(u64)(meter_{number}({self.scope.value(index).scalar}) & 3)", 2)
        self.code.effect(f"{{ u64 colour = {taken.scalar};")
        self.scope.assign(self.scope.target(colour), values.narrow("colour", 2))
        self.code.say("}")

    def _cell(self, register: Json, index: Json) -> tuple[str, int]:
        found = self.named("register_arrays", register)
        number, at = found["id"], self.scope.value(index).scalar
        # Registers of one size lie in rows, so their cells at one index share an address.
        row = f"{POINTER}row_{found['size']}"
        if (fact := f"{row} {at}") not in self.code.facts:
            self.code.set(row, 64, values.narrow(f"register_{number}({at})", 64))
            self.code.facts[fact] = number
        return f"BESIDE({row}, {self.code.facts[fact]}, {number})", found["bitwidth"]

    def _read(self, target: Json, register: Json, index: Json) -> None:
        cell, width = self._cell(register, index)
        if self._atomic:
            self.code.say(f"seen = *{cell};")
        loaded = "seen" if self._atomic else f"(u64)*{cell}"
        self.scope.assign(self.scope.target(target), values.narrow(loaded, width))

    def _write(self, register: Json, index: Json, value: Json) -> None:
        cell, width = self._cell(register, index)
        word = self.scope.value(value).words(width)[0]
        if not self._atomic:
            self.code.effect(f"*{cell} = {word};")
        elif width in (32, 64):
            self.code.effect(f"stored = __sync_val_compare_and_swap({cell}, seen, {word}) == seen;")
        else:
            raise Unsupported("atomic actions on registers of other than 32 or 64 bits")

    def _hash(self, target: Json, base: Json, calculation: Json, size: Json) -> None:
        result = checksum(self.scope, self.named("calculations", calculation), self._originals)
        modulus = self.scope.value(size).constant
        if not modulus:
            raise Unsupported("hashes whose range is zero or not constant")
        if modulus < 1 << 16:
            result = values.narrow(f"({result.scalar} % {modulus})", 16)
        result = values.arithmetic("+", result, self.scope.value(base))
        self.scope.assign(self.scope.target(target), result)


def _landing(jump: Json) -> int:
    return int(jump["parameters"][-1]["value"], 16)
