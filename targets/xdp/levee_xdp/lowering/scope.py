"""Turns the pipeline's field references and expressions into C, for one function."""

from dataclasses import dataclass, field

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import memory, values
from levee_xdp.lowering.headers import Field, Header, Headers, Home, Json, symbol
from levee_xdp.lowering.values import WORD, Value

STANDARD = "standard_metadata"
STANDARD_FIELDS = {
    "ingress_port",
    "egress_spec",
    "egress_port",
    "instance_type",
    "packet_length",
    "ingress_global_timestamp",
    "mcast_grp",
    "egress_rid",
    "checksum_error",
    "parser_error",
    "priority",
}


@dataclass
class Scope:
    """Collects the variables that the code written so far has used."""

    headers: Headers
    widths: dict[str, int] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    edited: set[Header] = field(default_factory=set)
    arguments: list[Value] = field(default_factory=list)

    def get(self, name: str, width: int) -> str:
        self.widths[name] = width
        self.read.add(name)
        return f"(u64){name}"

    def set(self, name: str, width: int, text: str) -> str:
        self.widths[name] = width
        self.written.add(name)
        return f"{name} = {text};"

    def is_valid(self, header: Header) -> str:
        if header.home is Home.METADATA:
            return "1ULL"
        if header.home is Home.RUN:
            return f"(u64)({self.get(f'pieces_{header.symbol}', 16)} != 0)"
        return self.get(f"valid_{header.symbol}", 1)

    def set_valid(self, header: Header, text: str) -> str:
        return self.set(f"valid_{header.symbol}", 1, text)

    def size(self, header: Header) -> str:
        """The bytes that the header takes now; none if it is invalid."""
        if header.home is Home.RUN:
            return self.get(f"bytes_{header.symbol}", 16)
        return f"({self.is_valid(header)} * {header.size})"

    def start(self, header: Header) -> str:
        """Where a parsed header began in the packet."""
        if header.home is Home.RUN:
            return f"({self.get(f'end_{header.symbol}', 16)} - {self.size(header)})"
        return f"offset_of(at_{header.symbol}, ctx)"

    def field(self, reference: list[str]) -> Field:
        header = self.headers[reference[0]]
        if header.home is Home.RUN:
            raise Unsupported("reading or writing varbit fields")
        if header.name == STANDARD and reference[1] not in STANDARD_FIELDS:
            raise Unsupported(f"{STANDARD}.{reference[1]}")
        return header.fields[reference[1]]

    def standard(self, name: str) -> Field:
        return self.field([STANDARD, name])

    def load(self, source: Field) -> Value:
        if source.header.home is Home.PACKET:
            return memory.load(f"at_{source.header.symbol}", source.offset, source.width)
        return Value(source.width, lambda index: self.get(*variable(source, index)))

    def assign(self, target: Field, value: Value) -> str:
        words = value.words(target.width)
        lines = [f"u64 word_{index} = {word};" for index, word in enumerate(words)]
        if target.header.home is Home.PACKET:
            self.edited.add(target.header)
            held = Value(target.width, lambda index: f"word_{index}")
            lines += memory.store(f"at_{target.header.symbol}", target.offset, target.width, held)
        elif len(words) == 1:
            return self.set(*variable(target, 0), words[0])
        else:
            lines += [self.set(*variable(target, at), f"word_{at}") for at in range(len(words))]
        return "{ " + " ".join(lines) + " }"

    def target(self, node: Json) -> Field:
        if node["type"] != "field":
            raise Unsupported("header stacks indexed at run time")
        return self.field(node["value"])

    def value(self, node: Json) -> Value:
        if "op" in node:
            return self._operation(node)
        content = node["value"]
        match node["type"]:
            case "expression":
                return self.value(content)
            case "hexstr":
                return values.constant(int(content, 16))
            case "bool":
                return values.constant(int(content))
            case "runtime_data" | "local":
                return self.arguments[content]
            case "lookahead":
                return memory.load("cursor", *content)
            case "field" if content[1] == "$valid$":
                return values.narrow(self.is_valid(self.headers.whole(content[0])), 1)
            case "field":
                return self.load(self.field(content))
        raise Unsupported(f"operands of the kind {node['type']}")

    def _operation(self, node: Json) -> Value:
        op = node["op"]
        if op == "usat_cast":
            return self._saturated(node)
        if op in ("two_comp_mod", "sat_cast"):
            raise Unsupported("signed arithmetic")
        if op not in _OPERATORS:
            raise Unsupported(f"the operator {op}")

        right = self.value(node["right"])
        match op:
            case "b2d":
                return right
            case "d2b":
                return values.compared("!=", right, values.constant(0))
            case "not":
                return values.truth(f"!{right.scalar}")
            case "~":
                return values.inverted(right)
        left = self.value(node["left"]) if node["left"] else values.constant(0)
        match op:
            case "?":
                return values.chosen(self.value(node["cond"]), left, right)
            case "and" | "or":
                return values.truth(f"{left.scalar} {'&&' if op == 'and' else '||'} {right.scalar}")
            case "&" | "|" | "^":
                return values.bitwise(op, left, right)
            case "+" | "-" | "*":
                return values.arithmetic(op, left, right)
            case "<<" | ">>":
                return values.shift(op, left, right)
        return values.compared(op, left, right)

    def _saturated(self, node: Json) -> Value:
        inner, width = node["left"], self.value(node["right"]).constant
        while "op" not in inner and inner["type"] == "expression":
            inner = inner["value"]
        if width is None or inner.get("op") not in ("+", "-"):
            raise Unsupported("saturating casts")
        operands = self.value(inner["left"]), self.value(inner["right"])
        return values.saturated(inner["op"], *operands, width)


_OPERATORS = {"b2d", "d2b", "not", "~", "?", "and", "or", "&", "|", "^", "+", "-", "*", "<<", ">>"}
_OPERATORS |= {"==", "!=", "<", "<=", ">", ">="}


def variable(source: Field, index: int) -> tuple[str, int]:
    """The C variable for one word of a field, and the bits that it holds."""
    name = f"w{index}_{symbol(f'{source.header.name}.{source.name}')}"
    return name, min(WORD, source.width - index * WORD)
