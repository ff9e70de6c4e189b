"""Lowers the parser. Each of its loops becomes a function, which the verifier checks only once."""

from collections.abc import Iterator
from dataclasses import dataclass

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import memory, values
from levee_xdp.lowering.actions import Actions
from levee_xdp.lowering.headers import Header, Headers, Home, Json, in_order, symbol
from levee_xdp.lowering.scope import Scope

ACCEPT = None


@dataclass
class Loop:
    """States that can reach one another. `ways_out` numbers the states that can follow them."""

    name: str
    states: list[str]
    ways_in: list[str]
    ways_out: list[str | None]
    scope: Scope
    body: list[str]


def find_loops(headers: Headers, start: str) -> list[Loop]:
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
            loops.append(
                Loop(f"loop_{symbol(state)}", inside, ways_in, ways_out, Scope(headers), [])
            )
    return loops


def _lookahead_bits(node: object) -> int:
    if isinstance(node, dict) and node.get("type") == "lookahead":
        return int(sum(node["value"]))
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return max(map(_lookahead_bits, children), default=0)


class States:
    """Writes parser states into one function, where `cursor` points at the next byte."""

    def __init__(self, pipeline: Json, scope: Scope) -> None:
        self.scope = scope
        self.actions = Actions(pipeline, scope)
        self.errors = dict(pipeline["errors"])

    def lower(self, name: str) -> list[str]:
        state = self.scope.headers.states[name]
        lines = [f"{label(name)}:;"]
        for op in state["parser_ops"]:
            lines += self._peek(op["parameters"]) + self._operation(op["op"], op["parameters"])
        return lines + self._peek(state["transition_key"]) + list(self._select(state))

    def _fail(self, condition: str, error: str | Json) -> str:
        code = (
            values.constant(self.errors[error])
            if isinstance(error, str)
            else self.scope.value(error)
        )
        note = self.scope.assign(self.scope.standard("parser_error"), code)
        return f"if (UNLIKELY({condition})) {{ {note} goto {label(ACCEPT)}; }}"

    def _need(self, size: int | str) -> str:
        return self._fail(f"!within(cursor, {size}, end)", "PacketTooShort")

    def _peek(self, node: object) -> list[str]:
        bits = _lookahead_bits(node)
        return [self._need(-(-bits // 8))] if bits else []

    def _operation(self, op: str, operands: list[Json]) -> list[str]:
        scope = self.scope
        match op:
            case "extract":
                return self._extract(scope.headers.whole(operands[0]["value"]))
            case "extract_VL":
                return self._extend(scope.headers.whole(operands[0]["value"]), operands[1])
            case "set":
                return [scope.assign(scope.target(operands[0]), scope.value(operands[1]))]
            case "verify":
                return [self._fail(f"!{scope.value(operands[0]).scalar}", operands[1])]
            case "primitive" if operands[0]["op"] in (
                "add_header",
                "remove_header",
                "assign_header",
            ):
                return self.actions.primitive(operands[0])
        raise Unsupported(f"the parser operation {operands[0]['op'] if op == 'primitive' else op}")

    def _extract(self, header: Header) -> list[str]:
        # With its offset hidden, one header behind any others is one case for the verifier.
        behind_others = header is not self.scope.headers.emitted[0]
        lines = ["cursor = data + offset_in(cursor, data);"] if behind_others else []
        lines.append(self._need(header.size))
        if header.home is Home.PACKET:
            lines.append(f"at_{header.symbol} = cursor;")
        else:
            lines += [
                self.scope.assign(field, memory.load("cursor", field.offset, field.width))
                for field in header.fields.values()
            ]
        return [*lines, self.scope.set_valid(header, "1"), f"cursor += {header.size};"]

    def _extend(self, run: Header, bits: Json) -> list[str]:
        scope = self.scope
        pieces = scope.get(f"pieces_{run.symbol}", 16)
        return [
            f"{{ u64 bits = {scope.value(bits).scalar};",
            self._fail(f"{pieces} >= {run.capacity}", "StackOutOfBounds"),
            self._fail("bits % 8", "ParserInvalidArgument"),
            f"u64 size = bits / 8, step = AT_MOST(size, {run.longest + 1});",
            self._need("step"),
            self._fail(f"size > {run.longest}", "HeaderTooShort"),
            "cursor += step;",
            scope.set(f"pieces_{run.symbol}", 16, f"{pieces} + 1"),
            scope.set(f"bytes_{run.symbol}", 16, f"{scope.size(run)} + size"),
            "u64 offset = offset_in(cursor, data);",
            scope.set(f"end_{run.symbol}", 16, "offset"),
            "cursor = data + offset; }",
        ]

    def _select(self, state: Json) -> Iterator[str]:
        parts = []
        for node in state["transition_key"]:
            value = self.scope.value(node)
            if node["type"] == "field" and node["value"][1] == "$valid$":
                width = 1
            else:
                width = (
                    node["value"][1]
                    if node["type"] == "lookahead"
                    else self.scope.target(node).width
                )
            parts.append((value, -(-width // 8) * 8))
        key = values.joined(parts)

        for way in state["transitions"]:
            goto = f"goto {label(way['next_state'])};"
            if way.get("type", way["value"]) == "default":
                yield goto
                return
            if way["type"] != "hexstr":
                raise Unsupported("parser value sets")
            wanted, seen = int(way["value"], 16), key
            if way["mask"]:
                wanted &= int(way["mask"], 16)
                seen = values.bitwise("&", key, values.constant(int(way["mask"], 16)))
            yield f"if ({values.compared('==', seen, values.constant(wanted)).scalar}) {goto}"
        yield self._fail("1", "NoMatch")


def label(state: str | None) -> str:
    return f"parse_{symbol(state)}" if state else "parsed"


def lower_loop(pipeline: Json, loop: Loop) -> None:
    """Fills the loop's body. It returns the cursor's offset and, above it, the way out."""
    states = States(pipeline, loop.scope)
    loop.body += [
        f"if (way_in == {at}) goto {label(s)};" for at, s in enumerate(loop.ways_in[1:], 1)
    ]
    loop.body.append(f"goto {label(loop.ways_in[0])};")
    for state in loop.states:
        loop.body += states.lower(state)
    if any(call in line for line in loop.body for call in ("reshaped =", "removed +=")):
        raise Unsupported("adding or removing headers in a parser loop")
    for at, state in enumerate(loop.ways_out):
        loop.body.append(f"{label(state)}: way_out = {at}; goto done;")


def lower_parser(pipeline: Json, scope: Scope, loops: list[Loop]) -> list[str]:
    headers, states = scope.headers, States(pipeline, scope)
    looped = {state: loop for loop in loops for state in loop.states}
    graph = {
        state: [*filter(None, looped[state].ways_out)]
        if state in looped
        else headers.successors(state)
        for state in headers.states
        if state not in looped or state in looped[state].ways_in
    }
    lines = [f"goto {label(pipeline['parsers'][0]['init_state'])};"]
    for state in in_order(graph):
        if (loop := looped.get(state)) is None:
            lines += states.lower(state)
            continue
        way_in = loop.ways_in.index(state)
        lines += [
            f"{label(state)}:;",
            "{",
            f"u32 result = {loop.name}(ctx, &frame->shared, offset_in(cursor, data), {way_in});",
            "cursor = data + (result & LAST_OFFSET);",
            *(
                f"if (result >> 16 == {at}) goto {label(s)};"
                for at, s in enumerate(loop.ways_out)
                if s
            ),
            f"goto {label(ACCEPT)}; }}",
        ]
    return [*lines, f"{label(ACCEPT)}:;", "parsed_bytes = offset_in(cursor, data);"]
