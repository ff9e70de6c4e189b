"""Gives each variable of a function its home, and leaves out the stores that nothing reads.

eBPF has ten registers. Left to itself, clang copies every long-lived value from one stack slot to
another wherever paths meet, and overflows the stack. So those values get one narrow cell each in
a frame, and only short-lived ones are left to the registers.
"""

import re
from collections.abc import Collection, Sequence

from levee_xdp.lowering.code import COPY, POINTER, RESTART, Code, Jump, Label, store
from levee_xdp.lowering.headers import Header

# A variable that lives through this many meetings of paths in a row is kept in the frame.
# More is no faster, and makes Linux 6.1's verifier follow more values.
LONG_LIVED = 12

_NAME = re.compile(r"\w+")


def members(widths: dict[str, int]) -> str:
    ordered = sorted(widths.items(), key=lambda member: (-member[1], member[0]))
    cells = (f"u{max(8, 1 << (bits - 1).bit_length())} {name};" for name, bits in ordered)
    return " ".join(cells) or "u8 nothing;"


def _pruned(code: Code) -> tuple[list[str], set[str], set[str]]:
    """The lines, their variables, and those of them that are long-lived."""
    lines: list[str] = []
    used: set[str] = set()
    live: set[str] = set()
    at_label: dict[str, set[str]] = {RESTART: set()}
    meetings: dict[str, int] = {}
    long_lived: set[str] = set()
    for item in reversed(code.items):
        if isinstance(item, Label):
            at_label[item.name] = live
            lines.append(f"{item.name}:{' PATHS_MEET' * (item.ways_in > 1)};")
            if item.ways_in > 1:
                meetings = {name: meetings.get(name, 0) + 1 for name in live}
                long_lived.update(name for name in live if meetings[name] >= LONG_LIVED)
            continue
        if isinstance(item, Jump):
            needed = at_label[item.target]
            stores = [
                store(name, item.stores[name]) for name in sorted(needed & item.stores.keys())
            ]
            text = " ".join([*stores, f"goto {item.target};"])
            lines.append(f"if ({item.condition}) {{ {text} }}" if item.condition else text)
            live = (live if item.condition else set()) | needed - item.stores.keys()
            used |= needed & item.stores.keys()
            reads = item.condition or ""
        elif item.defines and item.defines not in live:
            continue
        else:
            lines.append(item.text)
            live = set() if item.ends else live - {item.defines}
            reads = item.text.partition("=")[2] if item.defines else item.text
        live = live | (code.widths.keys() & _NAME.findall(reads))
        used |= live
    return lines[::-1], used, long_lived


def function_body(code: Code, shared: Collection[str], parsed: Sequence[Header]) -> list[str]:
    """The verifier must follow any pointers to headers, and the flags that tell which are set."""
    followed = [f"valid_{header.symbol}" for header in parsed if not code.copies_headers]
    copies = " ".join(
        f"u8 {COPY}{header.symbol}[{header.size}] ALIGNED(8);"
        for header in parsed
        if code.copies_headers
    )
    lines, used, long_lived = _pruned(code)
    pointers = {name for name in used if name.startswith(POINTER)}
    held = long_lived.difference(pointers, followed, shared)
    homes = dict.fromkeys(shared, "frame->shared.") | dict.fromkeys(sorted(held), "frame->")
    return [
        "{",
        f"struct {{ struct shared shared; {members({name: code.widths[name] for name in held})}",
        f"{copies} }} *frame = frame_of_cpu();",
        '_Static_assert(sizeof *frame <= FRAME_BYTES, "too much metadata");',
        *(f"#define {name} {home}{name}" for name, home in homes.items()),
        *(
            f"{'u8 *' if name in pointers else 'u64 '}{name};"
            for name in sorted(used - homes.keys())
        ),
        "u8 *data = packet_start(ctx), *end = packet_end(ctx), *cursor = data;",
        "const void *entry; long long_result; u64 step;",
        *lines,
        *(f"#undef {name}" for name in homes),
        "}",
    ]
