"""Declares the variables of a lowered function."""

from levee_xdp.lowering.headers import Home
from levee_xdp.lowering.liveness import analyse
from levee_xdp.lowering.scope import Scope

# A variable that lives through this many meetings of paths is kept in memory.
LONG_LIVED = 4

# What the deparser needs to know, with its widths in bits.
_BOOKKEEPING = {"reshaped": 1, "moved": 1, "removed": 16, "cut": 32, "clone_to": 32}
_BOOKKEEPING |= {"parsed_bytes": 16, "in_port": 16, "out_port": 16, "group": 16, "dropped": 1}


def members(widths: dict[str, int]) -> str:
    """Widest first, so that there are no holes to clear."""
    ordered = sorted(widths.items(), key=lambda member: (-member[1], member[0]))
    cells = (f"u{max(8, 1 << (bits - 1).bit_length())} {name};" for name, bits in ordered)
    return " ".join(cells) or "u8 nothing;"


def with_variables(body: list[str], scope: Scope, shared: dict[str, int]) -> list[str]:
    """The body, after its declarations. All variables start at zero."""
    in_place = [header.symbol for header in scope.headers.all() if header.home is Home.PACKET]
    # Only on the stack does the verifier follow pointers, and see which of them go together.
    pointers = [f"at_{name}" for name in in_place]
    flags = [f"valid_{name}" for name in in_place if f"valid_{name}" in scope.widths]

    widths = {name: bits for name, bits in scope.widths.items() if name not in [*shared, *flags]}
    widths |= _BOOKKEEPING
    liveness = analyse(body, {*widths, *pointers, *flags})
    long_lived = {
        name for name, count in liveness.meetings_lived_through.items() if count >= LONG_LIVED
    }
    held = {name: bits for name, bits in widths.items() if name in long_lived}
    cleared = {name: bits for name, bits in held.items() if name in liveness.at_start}
    assigned = {name: bits for name, bits in held.items() if name not in cleared}
    stacked = dict.fromkeys(pointers, "u8 *") | dict.fromkeys(flags, "u64 ")
    homes = {
        **dict.fromkeys(shared, "frame->shared"),
        **dict.fromkeys(cleared, "frame->cleared"),
        **dict.fromkeys(assigned, "frame->assigned"),
        **{name: "headers" for name in stacked if name in long_lived},
    }
    return [
        "struct {",
        "struct shared shared;",
        f"struct {{ {members(cleared)} }} ALIGNED(8) cleared;",
        f"struct {{ {members(assigned)} }} assigned;",
        "} *frame = frame_of_cpu();",
        '_Static_assert(sizeof *frame <= FRAME_BYTES, "too much metadata");',
        f"struct {{ {' '.join(f'{stacked[name]}{name};' for name in stacked if name in homes)} }} headers;",
        "CLEAR(frame->shared); CLEAR(frame->cleared); IN_MEMORY(headers);",
        *(f"#define {name} {home}.{name}" for name, home in homes.items()),
        *(f"u64 {name} = 0;" for name in widths if name not in homes),
        *(f"{kind}{name};" for name, kind in stacked.items() if name not in homes),
        *(f"{name} = absent_header;" for name in pointers if name in liveness.at_start),
        *(f"{name} = 0;" for name in flags if name in liveness.at_start),
        "u8 *data = packet_start(ctx), *end = packet_end(ctx), *cursor = data;",
        *(f"{line} PATHS_MEET;" if line[:-2] in liveness.meetings else line for line in body),
        *(f"#undef {name}" for name in homes),
    ]
