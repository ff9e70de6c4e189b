"""Loads a few lines of C over the storage of a made-up pipeline, and runs frames through it."""

import ctypes
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from levee_xdp import libbpf
from levee_xdp.compiler import compile_source
from levee_xdp.program import Program
from levee_xdp.storage import Layout
from levee_xdp.storage.region import Json

WIDTHS = (1, 4, 8, 9, 12, 16, 20, 32, 48, 64, 100, 128)
FRAME_WORDS = 16

NO_CLONES = """
INLINE int levee_main_copy(struct xdp_md *ctx) { return XDP_DROP; }
INLINE int levee_clone(struct xdp_md *ctx) { return XDP_DROP; }
"""


def pipeline(tables: Sequence[Json] = (), **sections: Sequence[Json]) -> Json:
    """Has a field fN of each width N, and the actions none() and mark(16, 100, 8 bits)."""
    return {
        "header_types": [{"name": "h_t", "fields": [[f"f{n}", n, False] for n in WIDTHS]}],
        "headers": [{"name": "h", "header_type": "h_t"}],
        "actions": [
            {"id": 7, "name": "none", "runtime_data": []},
            {"id": 3, "name": "mark", "runtime_data": [{"bitwidth": n} for n in (16, 100, 8)]},
        ],
        "pipelines": [{"tables": tables}],
        **sections,
    }


def table(key: Sequence[tuple[str, int]], size: int = 64, **overrides: object) -> Json:
    return {
        "id": 0,
        "name": "t",
        "type": "simple",
        "max_size": size,
        "support_timeout": False,
        "key": [{"match_type": kind, "target": ["h", f"f{width}"]} for kind, width in key],
        "action_ids": [7, 3],
        "default_entry": {"action_id": 7, "action_data": [], "action_entry_const": False},
        **overrides,
    }


def main(body: str, clones: str = NO_CLONES) -> str:
    """`body` sees the frame as the words w[]."""
    return f"""{clones}
SEC("xdp.frags") int levee(struct xdp_md *ctx) {{
    u64 *w = (void *)(long)ctx->data;
    if ((void *)(w + {FRAME_WORDS}) > (void *)(long)ctx->data_end)
        return XDP_ABORTED;
    {body}
    return XDP_DROP;
}}
"""


def build(json: Json, source: str) -> tuple[Layout, Path]:
    layout = Layout(json)
    return layout, compile_source(layout.c_source() + source)


def load(
    json: Json, source: str, inherited: Mapping[str, libbpf.Descriptor] | None = None
) -> Program:
    return Program(*build(json, source), inherited or {})


class _TestRun(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("data_in", ctypes.c_char_p),
        ("data_out", ctypes.c_void_p),
        ("size_in", ctypes.c_uint32),
        ("size_out", ctypes.c_uint32),
        ("context", ctypes.c_uint64 * 3),
        ("verdict", ctypes.c_uint32),
        ("repeat", ctypes.c_uint32),
        ("duration", ctypes.c_uint64),
    )


_LIBRARY = ctypes.CDLL(libbpf.LIBRARY)


def run(program: Program, *words: int, repeat: int = 1) -> tuple[int, ...]:
    """Runs a frame that starts with `words`, sends nothing, and returns the frame's words."""
    frame = struct.pack(f"{FRAME_WORDS}Q", *words, *[0] * (FRAME_WORDS - len(words)))
    result = ctypes.create_string_buffer(len(frame))
    options = _TestRun(
        ctypes.sizeof(_TestRun), frame, ctypes.addressof(result), len(frame), len(frame)
    )
    options.repeat = repeat
    assert _LIBRARY.bpf_prog_test_run_opts(program.descriptor.fd, ctypes.byref(options)) == 0
    return struct.unpack(f"{FRAME_WORDS}Q", result.raw)
