"""Lowers the deparser. Fields were edited in place, so it has work only if headers came or went."""

from levee_xdp.lowering import memory, values
from levee_xdp.lowering.headers import Header, Home
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value


def _contents(scope: Scope, header: Header) -> Value:
    return values.joined([(scope.load(field), field.width) for field in header.fields.values()])


def _gather(scope: Scope, header: Header) -> list[str]:
    """Appends a header to the scratch buffer."""
    if header.home is not Home.VARIABLES:
        size = scope.size(header) if header.home is Home.RUN else header.size
        return [f"gather_bytes(ctx, {scope.start(header)}, {size});"]
    contents = _contents(scope, header)
    lines = []
    for done in range(0, header.size, 8):
        size = min(8, header.size - done)
        word = values.shifted(contents, -(header.size - done - size) * 8).word(0)
        lines.append(f"gather_word({word}, {size});")
    return lines


def lower_deparser(scope: Scope) -> list[str]:
    headers = scope.headers
    front = headers.emitted[: len(headers.emitted) - len(headers.tail)]
    lines = [
        "if (reshaped) {",
        f"u64 tail_bytes = {' + '.join(map(scope.size, headers.tail)) or 0};",
        "u64 front_bytes = parsed_bytes - removed;",
        "if (UNLIKELY(moved)) {",
        "gather_begin();",
    ]
    for header in front:
        lines += [f"if ({scope.is_valid(header)}) {{", *_gather(scope, header), "}"]
    lines += [
        "long gathered = put_gathered(ctx, parsed_bytes, tail_bytes);",
        "if (gathered < 0) return XDP_DROP;",
        "front_bytes = gathered;",
        "} else if (removed != tail_bytes) {",
        "if (resize_tail(ctx, front_bytes, removed, tail_bytes, cut)) return XDP_DROP;",
        "}",
        "cursor = packet_start(ctx) + (opaque(front_bytes) & LAST_OFFSET);",
        "end = packet_end(ctx);",
    ]
    for header in headers.tail:
        lines += [
            f"if ({scope.is_valid(header)}) {{",
            f"if (!within(cursor, {header.size}, end)) return XDP_DROP;",
            *memory.store("cursor", 0, header.size * 8, _contents(scope, header)),
            f"cursor += {header.size}; }}",
        ]
    return [*lines, "if (cut != UNCUT && cut_to(ctx, cut)) return XDP_DROP;", "}"]
