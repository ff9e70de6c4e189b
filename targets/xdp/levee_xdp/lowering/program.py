"""Puts parser, controls and deparser together as v1model runs them."""

import json
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import clones, values
from levee_xdp.lowering.actions import DROP_PORT, ZERO, Actions
from levee_xdp.lowering.code import ABSENT, RESTART, Code, Route, Statement
from levee_xdp.lowering.controls import Control
from levee_xdp.lowering.deparser import Deparser
from levee_xdp.lowering.frames import function_body, members
from levee_xdp.lowering.headers import Field, Headers, Home, Json
from levee_xdp.lowering.lanes import FORK, Lanes
from levee_xdp.lowering.parser import Loop, Parser
from levee_xdp.lowering.scope import STANDARD, Scope
from levee_xdp.lowering.values import Value

EGRESS_CLONE, REPLICATION = values.constant(2), values.constant(5)
_ON_ARRIVAL = {
    "packet_length": "(u64)bpf_xdp_get_buff_len(ctx)",
    "ingress_global_timestamp": "clock_us()",
}


def lower(pipeline: Json, for_host: bool = False) -> str:
    """The C for a pipeline, to follow that of its storage. Raises `Unsupported`.

    `for_host` gives the tc programs for what the host itself sends, in place of the XDP ones.
    """
    return Program(pipeline, for_host).source()


class Program:
    def __init__(self, pipeline: Json, for_host: bool) -> None:
        self.for_host = for_host
        for key, feature in (("checksums", "checksum controls"), ("extern_instances", "externs")):
            if pipeline.get(key):
                raise Unsupported(feature)
        if pipeline["deparsers"][0].get("primitives"):
            raise Unsupported("statements in the deparser")
        self.pipeline = pipeline
        self.headers = Headers(pipeline)
        self.in_place = [header for header in self.headers.all() if header.home is Home.PACKET]
        self.parser = Parser(pipeline, self.headers)
        self.ingress, self.egress = Control(pipeline, "ingress"), Control(pipeline, "egress")
        self.kept = clones.kept_fields(self._actions(Code("")), self.egress.calls())
        if any(
            call["op"] == "assign" and call["parameters"][0]["value"] == [STANDARD, "mcast_grp"]
            for call in self.ingress.calls()
        ):
            _check_same_for_replicas(self.egress)
        hints = self.parser.hints() | self.ingress.hints() | self.egress.hints()
        self.lanes = Lanes(hints, self.ingress.successors)
        self.shared = self._shared()

    def source(self) -> str:
        longest = max([8, *(header.size for header in self.in_place)])
        lines = [
            _header("primitives.h"),
            f"#define KEPT_BYTES {clones.kept_bytes(self.kept or [])}",
            "" if self.for_host else _header("bundles.h"),
            f"u8 {ABSENT}[{longest}] ALIGNED(8);",
            f"struct shared {{ {members(self.shared)} }};",
            *(line for loop in self.parser.loops for line in _loop_function(loop, self.shared)),
            "SEPARATE int any_packet(struct xdp_md *ctx) {",
            *self._body(self._main(Code("any", copies_headers=True))),
            "}",
        ]
        clone = ["return XDP_DROP;"] if self.kept is None else self._body(self._clone(self.kept))
        if self.for_host:
            lines += ["SEPARATE int levee_clone(struct xdp_md *ctx) {", *clone, "}"]
            return "\n".join([*lines, _header("host_programs.h")])
        lines += [
            *self._fast_functions(),
            "INLINE int levee_clone(struct xdp_md *ctx) {",
            "if (take_clone(ctx)) return XDP_DROP;",
        ]
        return "\n".join([*lines, *clone, "}", ""])

    def _fast_functions(self) -> Iterator[str]:
        """What is for none of their lanes goes to the general copy.

        The first calls the others in turn, since the stacks of nested calls share 512 bytes.
        """
        forks = [name for name, hints in self.parser.hints().items() if FORK in hints]
        first, *others = self.lanes.families(forks) or [self.lanes.route]
        for number, route in enumerate(others):
            yield f"SEPARATE int lanes_{number}(struct xdp_md *ctx) {{"
            yield from self._lanes(route)
            yield "return -1; }"
        yield 'SEC("xdp.frags") int levee(struct xdp_md *ctx) {'
        yield "int verdict; if (is_injected(ctx)) return XDP_PASS;"
        yield from self._lanes(first)
        for number in range(len(others)):
            yield f"if ((verdict = lanes_{number}(ctx)) >= 0) return verdict;"
        yield "return any_packet(ctx); }"

    def _lanes(self, route: Route) -> Iterator[str]:
        if self.lanes.fast:
            yield from self._body(self._main(Code("fast", route), may_defer=True))
        yield f"{RESTART}:"

    def _actions(self, code: Code) -> Actions:
        return Actions(self.pipeline, Scope(self.headers, code))

    def _body(self, code: Code) -> list[str]:
        return function_body(code, self.shared, self.in_place)

    def _shared(self) -> dict[str, int]:
        """The variables that a parser loop has in common with any other function."""
        self.shared = {n: w for loop in self.parser.loops for n, w in loop.code.widths.items()}
        users = Counter(name for loop in self.parser.loops for name in loop.code.widths)
        users.update(self._main(Code("", copies_headers=True)).named)
        return {name: width for name, width in self.shared.items() if users[name] > 1}

    def _main(self, code: Code, may_defer: bool = False) -> Code:
        actions = self._actions(code)
        scope = actions.scope
        code.set("in_port", 9, values.narrow("(u64)ingress_port(ctx)", 9))
        scope.assign(scope.standard("ingress_port"), code.get("in_port", 9))
        for name, source in _ON_ARRIVAL.items():
            scope.assign(scope.standard(name), values.narrow(source, scope.standard(name).width))
        self._note_offload(scope)

        def parse_for(step: list[Json]) -> None:
            deferred = self.parser.deferred
            if deferred and code.get("deferred", 1).constant != 0 and deferred.needed_by(step):
                self.parser.resume(actions, self.shared)

        for _ in code.each_lane(self.lanes.order):
            self.parser.lower(actions, self.shared, may_defer)
            if self.ingress.lower(actions, parse_for):
                self._replicate(scope)
            if code.known:
                self.parser.resume(actions, self.shared)
            if self.egress.lower(actions):
                self._send(scope)
        return code

    def _note_offload(self, scope: Scope) -> None:
        """A checksum that the NIC has yet to finish is wrong as it stands."""
        if self.for_host:
            scope.assign(scope.standard("checksum_error"), values.narrow("is_unsummed(ctx)", 1))
            scope.code.say("data = packet_start(ctx), end = packet_end(ctx), cursor = data;")

    def _replicate(self, scope: Scope) -> None:
        code, spec = scope.code, scope.standard("egress_spec")
        code.set("out_port", 9, scope.load(spec))
        code.set("group", 16, scope.load(scope.standard("mcast_grp")))
        multicast = values.is_set(code.get("group", 16))
        for _ in code.when(values.both(values.negated(multicast), _dropped(scope))):
            code.finish("XDP_DROP")
        if code.known:
            scope.assign(scope.standard("egress_port"), code.get("out_port", 9))
            scope.assign(spec, ZERO)
            kind = scope.standard("instance_type")
            scope.assign(kind, values.chosen(multicast, REPLICATION, ZERO))
            code.facts.update(values.compared("==", scope.load(kind), EGRESS_CLONE).implies[0])

    def _send(self, scope: Scope) -> None:
        code = scope.code
        Deparser(scope).lower()
        arrival, port = code.get("in_port", 9).scalar, code.get("out_port", 9).scalar
        group = code.get("group", 16)
        if self.kept is not None:
            ports = f"{group.scalar} ? group_ports({group.scalar}) : shift_up(1, {port})"
            clones.send_both(scope, self.kept, f"{_dropped(scope).scalar} ? 0 : {ports}")
        multicast = f"send_group(ctx, {arrival}, group_ports({group.scalar}))"
        unicast = f"send(ctx, {arrival}, {port})"
        sent = f"UNLIKELY({group.scalar}) ? {multicast} : {unicast}"
        code.finish(f"{_dropped(scope).scalar} ? XDP_DROP : {sent}")

    def _clone(self, kept: list[Field]) -> Code:
        """A clone keeps its headers and the listed metadata, and then goes through egress."""
        code = Code("clone", copies_headers=self.for_host)
        actions = self._actions(code)
        scope = actions.scope
        self.parser.lower(actions, self.shared)
        for header in self.headers.all():
            for field in header.fields.values() if header.home is Home.METADATA else ():
                scope.assign(field, ZERO)
        clones.unpack(scope, kept)
        scope.assign(scope.standard("instance_type"), EGRESS_CLONE)
        scope.assign(scope.standard("egress_port"), values.narrow("(u64)egress_port(ctx)", 9))
        self._note_offload(scope)
        self.egress.lower(actions)
        Deparser(scope).lower()
        code.finish(f"{_dropped(scope).scalar} ? XDP_DROP : XDP_PASS")
        return code


def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def _dropped(scope: Scope) -> Value:
    port = scope.load(scope.standard("egress_spec"))
    return values.compared("==", port, values.constant(DROP_PORT))


def _check_same_for_replicas(egress: Control) -> None:
    """Egress runs once, before the kernel copies the frame."""
    text = json.dumps([egress.graph, egress.calls()])
    per_copy = ('"egress_port"]', '"egress_rid"]', '"count"', '"register_write"')
    if any(mention in text for mention in per_copy):
        raise Unsupported("multicast with an egress control that tells or counts its copies")


def _loop_function(loop: Loop, shared: dict[str, int]) -> list[str]:
    """It returns the cursor's offset and, above that, the way out.

    What the loop reads is held in registers; what it only writes goes straight to memory.
    """
    code = loop.code
    stored = sorted(code.widths.keys() & shared.keys() - code.read)
    held = sorted(code.read & shared.keys())
    return [
        *(f"#define {name} shared->{name}" for name in stored),
        f"SEPARATE int {loop.name}(",
        "struct xdp_md *ctx, struct shared *shared, u32 start, u32 way_in) {",
        "IN_USE(way_in);",
        "if (!shared) return 0;",
        "u8 *data = packet_start(ctx), *end = packet_end(ctx);",
        "u8 *cursor = data + (start & LAST_OFFSET);",
        "u64 way_out = 0, step;",
        *(f"u64 {name} = shared->{name};" for name in held),
        *(f"u64 {name} = 0;" for name in code.widths if name not in shared),
        *(item.text for item in code.items if isinstance(item, Statement)),
        "done:",
        *(f"shared->{name} = {name};" for name in held if name in code.written),
        "return way_out << 16 | offset_in(cursor, data);",
        "}",
        *(f"#undef {name}" for name in stored),
    ]
