"""Lowers the parser. Each of its loops becomes a function, which the verifier checks only once."""

from dataclasses import dataclass

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import memory, values
from levee_xdp.lowering.actions import ONE, ZERO, Actions
from levee_xdp.lowering.code import POINTER, LoopCode
from levee_xdp.lowering.deferral import Deferred
from levee_xdp.lowering.headers import Header, Headers, Home, Json, in_order, symbol
from levee_xdp.lowering.lanes import DEFER, hint_of, hints_in
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value

ACCEPT = None
OFFSET = values.narrow("offset_in(cursor, data)", 16)
_HEADER_PRIMITIVES = ("add_header", "remove_header", "assign_header")


def label(state: str | None) -> str:
    return f"parse_{symbol(state)}" if state else "parsed"


@dataclass
class Loop:
    """States that can reach one another. `ways_out` numbers the states that can follow them."""

    name: str
    states: list[str]
    ways_in: list[str]
    ways_out: list[str | None]
    code: LoopCode


def _find_loops(headers: Headers, start: str) -> list[Loop]:
    reach = {state: headers.reachable_from(state) for state in headers.states}
    loops: list[Loop] = []
    for state in headers.states:
        if state in reach[state] and not any(state in loop.states for loop in loops):
            inside = [s for s in headers.states if s in reach[state] and state in reach[s]]
            outside = [s for s in headers.states if s not in inside]
            entered = {start, *(after for s in outside for after in headers.successors(s))}
            left = {after for s in inside for after in headers.successors(s)}
            ways_out = [ACCEPT, *(s for s in outside if s in left)]
            ways_in = [s for s in inside if s in entered]
            loops.append(Loop(f"loop_{symbol(state)}", inside, ways_in, ways_out, LoopCode()))
    return loops


class Parser:
    def __init__(self, pipeline: Json, headers: Headers) -> None:
        self._headers = headers
        self._start = pipeline["parsers"][0]["init_state"]
        self.loops = _find_loops(headers, self._start)
        self._looped = {state: loop for loop in self.loops for state in loop.states}
        for each in self.loops:
            _lower_loop(Actions(pipeline, Scope(headers, each.code)), each)
        deferring = [name for name in headers.states if DEFER in self.hints()[label(name)]]
        if len(deferring) > 1 or any(name in self._looped for name in deferring):
            raise Unsupported("deferring the parser in a loop, or in more than one state")
        self.deferred = Deferred(headers, deferring[0]) if deferring else None
        self._order = in_order(
            {
                state: [*filter(None, loop.ways_out)] if loop else headers.successors(state)
                for state in headers.states
                if not (loop := self._looped.get(state)) or state in loop.ways_in
            }
        )

    def hints(self) -> dict[str, set[str]]:
        return {
            label(name): hints_in(
                op["parameters"][0] for op in state["parser_ops"] if op["op"] == "primitive"
            )
            for name, state in self._headers.states.items()
        }

    def lower(self, actions: Actions, shared: dict[str, int], may_defer: bool = False) -> None:
        self._lower_from(self._start, actions, shared, may_defer)

    def resume(self, actions: Actions, shared: dict[str, int]) -> None:
        """Runs the states that were put off, if any were."""
        code = actions.code
        for _ in code.when(code.get("deferred", 1)) if self.deferred else ():
            assert self.deferred
            code.set("deferred", 1, ZERO)
            with code.staying_in_lane():
                self._lower_from(self.deferred.state, actions, shared, may_defer=False)

    def _lower_from(
        self, start: str, actions: Actions, shared: dict[str, int], may_defer: bool
    ) -> None:
        code = actions.code
        code.jump(label(start))
        for state in self._order:
            if not code.place(label(state)):
                continue
            if may_defer and self.deferred and state == self.deferred.state:
                code.set("deferred", 1, ONE)
                code.jump(label(ACCEPT))
                continue
            if (loop := self._looped.get(state)) is None:
                _State(actions).lower(state)
                continue
            passed = {name: width for name, width in shared.items() if name in loop.code.widths}
            code.give_away(passed)
            call = f"{loop.name}(ctx, &frame->shared, {OFFSET.scalar}, {loop.ways_in.index(state)})"
            # Naming what the loop reads keeps the stores to it.
            reads = " ".join(sorted(loop.code.read & passed.keys()))
            code.set("loop_result", 32, values.narrow(f"(u32){call} /* {reads} */", 32))
            result = code.get("loop_result", 32)
            code.move_cursor(f"cursor = data + ({result.scalar} & LAST_OFFSET);")
            for at, following in enumerate(loop.ways_out[1:], 1):
                way = values.compared("==", values.shifted(result, -16), values.constant(at))
                code.jump(label(following), way)
            code.jump(label(ACCEPT))
        if code.place(label(ACCEPT)):
            code.set("parsed_bytes", 16, OFFSET)


def _lower_loop(actions: Actions, loop: Loop) -> None:
    code = loop.code
    for at, state in enumerate(loop.ways_in[1:], 1):
        code.say(f"if (way_in == {at}) goto {label(state)};")
    code.jump(label(loop.ways_in[0]))
    for state in loop.states:
        code.place(label(state))
        _State(actions).lower(state)
    for at, following in enumerate(loop.ways_out):
        code.say(f"{label(following)}: way_out = {at}; goto done;")


def _lookahead_bits(node: object) -> int:
    if isinstance(node, dict) and node.get("type") == "lookahead":
        return int(sum(node["value"]))
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return max(map(_lookahead_bits, children), default=0)


class _State:
    """Writes one state, where `cursor` points at the next byte."""

    def __init__(self, actions: Actions) -> None:
        self.actions = actions
        self.scope, self.code = actions.scope, actions.code
        self.errors = {name: values.constant(number) for name, number in actions.pipeline["errors"]}
        self.checked = 0  # bytes that are known to follow the cursor

    def lower(self, name: str) -> None:
        state = self.scope.headers.states[name]
        for op in state["parser_ops"]:
            self._need(-(-_lookahead_bits(op) // 8))
            self._operation(op["op"], op["parameters"])
            if not self.code.known:
                return
        self._need(-(-_lookahead_bits(state["transition_key"]) // 8))
        self._select(state)

    def _fail(self, condition: Value, error: Value) -> None:
        if not self.code.known:
            return
        for _ in self.code.when(values.unlikely(condition)):
            self.scope.assign(self.scope.standard("parser_error"), error)
            self.code.jump(label(ACCEPT), rare=True)

    def _need(self, size: int) -> None:
        if size > self.checked:
            self._need_bytes(str(size))
            self.checked = size

    def _need_bytes(self, size: str) -> None:
        missing = values.narrow(f"(u64)!within(cursor, {size}, end)", 1)
        self._fail(missing, self.errors["PacketTooShort"])

    def _advance(self, size: int) -> None:
        self.code.move_cursor(f"cursor += {size};")
        self.checked -= size

    def _operation(self, op: str, operands: list[Json]) -> None:
        scope = self.scope
        match op:
            case "extract":
                self._extract(scope.headers.whole(operands[0]["value"]))
            case "extract_VL":
                self._extend(scope.headers.whole(operands[0]["value"]), scope.value(operands[1]))
            case "set":
                scope.assign(scope.target(operands[0]), scope.value(operands[1]))
            case "verify":
                holds = values.is_set(scope.value(operands[0]))
                self._fail(values.negated(holds), scope.value(operands[1]))
            case "primitive" if operands[0]["op"] in _HEADER_PRIMITIVES or hint_of(operands[0]):
                self.actions.primitive(operands[0])
            case _:
                name = operands[0]["op"] if op == "primitive" else op
                raise Unsupported(f"the parser operation {name}")

    def _note(self, header: Header, size: Value) -> None:
        """Keeps what the deparser needs to find the header's bytes."""
        code = self.code
        before = code.get(f"bytes_{header.symbol}", 16)
        if not self.scope.headers.keeps_order:
            code.set(f"start_{header.symbol}", 16, values.arithmetic("-", OFFSET, before, 16))
            code.set(f"gone_{header.symbol}", 1, values.constant(0))
        code.set(f"bytes_{header.symbol}", 16, values.arithmetic("+", before, size, 16))

    def _extract(self, header: Header) -> None:
        if not self.code.is_in_copy and header not in self.scope.headers.emitted[:1]:
            # With its offset hidden, one header behind any others is one case for the verifier.
            self.code.move_cursor(f"cursor = data + {OFFSET.scalar};")
            self.checked = 0
        self._need(header.size)
        if header.home is Home.PACKET and self.code.copies_headers:
            self.code.set(f"offset_{header.symbol}", 16, OFFSET)
            copy = f"COPY_BYTES({self.scope.pointer(header)}, cursor, {header.size});"
            self.code.edit_packet(header.name, copy)
        elif header.home is Home.PACKET:
            self.code.set(f"{POINTER}{header.symbol}", 64, values.narrow("cursor", 64))
        else:
            for field in header.fields.values():
                self.scope.assign(field, memory.load("cursor", field.offset, field.width))
        self.scope.set_valid(header, ONE)
        self._note(header, values.constant(header.size))
        self._advance(header.size)

    def _extend(self, run: Header, bits: Value) -> None:
        code = self.code
        if run.capacity > 1:
            pieces = code.get(f"pieces_{run.symbol}", 16)
            full = values.compared(">=", pieces, values.constant(run.capacity))
            self._fail(full, self.errors["StackOutOfBounds"])
            code.set(f"pieces_{run.symbol}", 16, values.arithmetic("+", pieces, ONE, 16))
        self._fail(values.is_set(values.masked(bits, 3)), self.errors["ParserInvalidArgument"])
        size = values.shifted(bits, -3)
        too_long = values.compared(">", size, values.constant(run.longest))
        if size.constant is not None and not too_long.constant:
            self._need(size.constant)
            self._note(run, size)
            self._advance(size.constant)
        elif code.known:
            code.say(f"step = AT_MOST({size.scalar}, {run.longest + 1});")
            self._need_bytes("step")
            self._fail(too_long, self.errors["HeaderTooShort"])
            if code.known:
                self._note(run, size)
                code.move_cursor("cursor = data + offset_in(cursor + step, data);")
                self.checked = 0

    def _select(self, state: Json) -> None:
        parts = []
        for node in state["transition_key"]:
            width = (
                node["value"][1] if node["type"] == "lookahead" else self.scope.width(node["value"])
            )
            parts.append((self.scope.value(node), -(-width // 8) * 8))
        key = values.joined(parts)

        for way in state["transitions"]:
            if way.get("type", way["value"]) == "default":
                self.code.jump(label(way["next_state"]))
                return
            if way["type"] != "hexstr":
                raise Unsupported("parser value sets")
            mask = values.constant(int(way["mask"], 16) if way["mask"] else -1)
            wanted = values.bitwise("&", values.constant(int(way["value"], 16)), mask)
            matches = values.compared("==", values.bitwise("&", key, mask), wanted)
            self.code.jump(label(way["next_state"]), matches)
        self._fail(ONE, self.errors["NoMatch"])
