"""Puts parser, controls and deparser together as v1model runs them."""

import json
from importlib.resources import files

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import clones, values
from levee_xdp.lowering.actions import DROP_PORT, Actions
from levee_xdp.lowering.controls import Control
from levee_xdp.lowering.deparser import lower_deparser
from levee_xdp.lowering.frames import members, with_variables
from levee_xdp.lowering.headers import Field, Headers, Home, Json
from levee_xdp.lowering.parser import Loop, find_loops, lower_loop, lower_parser
from levee_xdp.lowering.scope import STANDARD, Scope, variable

EGRESS_CLONE, REPLICATION = 2, 5


def lower(pipeline: Json) -> str:
    """The C for a pipeline, to follow that of its storage. Raises `Unsupported`."""
    return Program(pipeline).source()


class Program:
    def __init__(self, pipeline: Json) -> None:
        for key, feature in (("checksums", "checksum controls"), ("extern_instances", "externs")):
            if pipeline.get(key):
                raise Unsupported(feature)
        if pipeline["deparsers"][0].get("primitives"):
            raise Unsupported("statements in the deparser")
        self.pipeline = pipeline
        self.headers = Headers(pipeline)
        self.loops = find_loops(self.headers, pipeline["parsers"][0]["init_state"])
        for loop in self.loops:
            lower_loop(pipeline, loop)

        actions = Actions(pipeline, Scope(self.headers))
        egress = Control(actions, "egress")
        self.kept = clones.kept_fields(actions, egress.calls())
        self.multicasts = any(
            call["op"] == "assign" and call["parameters"][0]["value"] == [STANDARD, "mcast_grp"]
            for call in Control(actions, "ingress").calls()
        )
        if self.multicasts:
            _check_same_for_replicas(egress)

    def source(self) -> str:
        main = Scope(self.headers)
        main_body = self._main(main)
        shared = self._shared(main)
        lines = [
            files(__package__).joinpath("primitives.h").read_text(),
            f"u8 absent_header[{self._longest_header()}] ALIGNED(8);",
            f"struct shared {{ {members(shared)} }} ALIGNED(8);",
            *(line for loop in self.loops for line in _loop_function(loop, shared)),
            'SEC("xdp.frags") int levee(struct xdp_md *ctx) {',
            *with_variables(main_body, main, shared),
            "}",
            "INLINE int levee_main_copy(struct xdp_md *ctx) {",
            f"return unbundle(ctx, {clones.kept_bytes(self.kept or [])}, 0); }}",
            "INLINE int levee_clone(struct xdp_md *ctx) {",
        ]
        if self.kept is None:
            lines.append("return XDP_DROP;")
        else:
            clone = Scope(self.headers)
            lines += clones.take_copy(self.kept)
            lines += with_variables(self._clone(clone, self.kept, shared), clone, shared)
        return "\n".join([*lines, "}", ""])

    def _longest_header(self) -> int:
        return max([8, *(h.size for h in self.headers.all() if h.home is Home.PACKET)])

    def _shared(self, main: Scope) -> dict[str, int]:
        """The variables that a parser loop has in common with any other function."""
        scopes = [main, *(loop.scope for loop in self.loops)]
        return {
            name: width
            for loop in self.loops
            for name, width in loop.scope.widths.items()
            if any(name in scope.widths for scope in scopes if scope is not loop.scope)
        }

    def _parser(self, scope: Scope) -> list[str]:
        start = ["cut = UNCUT;"] + ([] if self.headers.keeps_order else ["reshaped = moved = 1;"])
        return start + lower_parser(self.pipeline, scope, self.loops)

    def _main(self, scope: Scope) -> list[str]:
        actions = Actions(self.pipeline, scope)

        def standard(name: str) -> str:
            return scope.load(scope.standard(name)).scalar

        def put(name: str, text: str) -> str:
            return scope.assign(scope.standard(name), values.narrow(text, 64))

        body = self._parser(scope) + Control(actions, "ingress").lower()
        body += [
            f"out_port = {standard('egress_spec')};",
            f"group = {standard('mcast_grp')};",
            f"if (!group && out_port == {DROP_PORT}) return XDP_DROP;",
            put("egress_port", "out_port"),
            put("egress_spec", "0"),
            put("instance_type", f"(group ? {REPLICATION}ULL : 0ULL)"),
            *Control(actions, "egress").lower(),
            f"dropped = {standard('egress_spec')} == {DROP_PORT};",
            "if (dropped && !clone_to) return XDP_DROP;",
            *lower_deparser(scope),
        ]
        if self.kept is not None:
            ports = "dropped ? 0 : group ? group_ports(group) : shift_up(1, out_port)"
            body += [*clones.pack(scope, self.kept, ports), "if (dropped) return XDP_DROP;"]
        body += [
            "if (UNLIKELY(group)) return send_group(ctx, in_port, group_ports(group));",
            "return send(ctx, in_port, out_port);",
        ]

        start = ["in_port = ingress_port(ctx);", put("ingress_port", "in_port")]
        read = scope.read.union(*(loop.scope.read for loop in self.loops))
        for name, source in _COSTLY_FIELDS.items():
            if variable(scope.standard(name), 0)[0] in read:
                start.append(put(name, source))
        return start + body

    def _clone(self, scope: Scope, kept: list[Field], shared: dict[str, int]) -> list[str]:
        """A clone keeps its headers and the listed metadata, and then goes through egress."""
        body = self._parser(scope)
        parsed = scope.written | set(shared)
        body += [
            scope.assign(field, values.constant(0))
            for header in self.headers.all()
            if header.home is Home.METADATA
            for field in header.fields.values()
            if variable(field, 0)[0] in parsed
        ]
        return [
            *body,
            *clones.unpack(scope, kept),
            scope.assign(scope.standard("instance_type"), values.constant(EGRESS_CLONE)),
            scope.assign(scope.standard("egress_port"), values.narrow("(u64)egress_port(ctx)", 32)),
            *Control(Actions(self.pipeline, scope), "egress").lower(),
            f"if ({scope.load(scope.standard('egress_spec')).scalar} == {DROP_PORT}) return XDP_DROP;",
            *lower_deparser(scope),
            "return XDP_PASS;",
        ]


_COSTLY_FIELDS = {
    "packet_length": "(u64)bpf_xdp_get_buff_len(ctx)",
    "ingress_global_timestamp": "clock_us()",
}


def _check_same_for_replicas(egress: Control) -> None:
    """Egress runs once, before the kernel copies the frame."""
    text = json.dumps([egress.graph, egress.calls()])
    per_copy = ('"egress_port"]', '"egress_rid"]', '"count"', '"register_write"')
    if any(mention in text for mention in per_copy):
        raise Unsupported("multicast with an egress control that tells or counts its copies")


def _loop_function(loop: Loop, shared: dict[str, int]) -> list[str]:
    """What the loop reads is held in registers; what it only writes goes straight to memory."""
    scope = loop.scope
    stored = sorted(name for name in scope.widths if name in shared and name not in scope.read)
    held = sorted(name for name in scope.read if name in shared)
    return [
        *(f"#define {name} shared->{name}" for name in stored),
        f"SEPARATE int {loop.name}(struct xdp_md *ctx, struct shared *shared, u32 start, u32 way_in) {{",
        "IN_USE(way_in);",
        "if (!shared) return 0;",
        "u8 *data = packet_start(ctx), *end = packet_end(ctx);",
        "u8 *cursor = data + (start & LAST_OFFSET);",
        "u64 way_out = 0;",
        *(f"u64 {name} = shared->{name};" for name in held),
        *(f"u64 {name} = 0;" for name in scope.widths if name not in shared),
        *loop.body,
        "done:",
        *(f"shared->{name} = {name};" for name in held if name in scope.written),
        "return way_out << 16 | offset_in(cursor, data);",
        "}",
        *(f"#undef {name}" for name in stored),
    ]
