"""Builds the benchmark's own eBPF programs, and makes the calls of libbpf that only it needs."""

import ctypes
import time
from ctypes import addressof, byref, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from levee_xdp import libbpf
from levee_xdp.compiler import compile_source
from levee_xdp.libbpf import Descriptor

_PRELUDE = """
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
char licence[] SEC("license") = "Dual BSD/GPL";
"""
_LONGEST_OUTPUT = 4096


class Verdict(IntEnum):
    ABORTED = 0
    DROP = 1
    PASS = 2
    TX = 3
    REDIRECT = 4


@dataclass(frozen=True)
class Run:
    """The verdict and the output are those of the last repetition."""

    cpu_ns: int
    verdict: Verdict
    output: bytes


class _RunOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("data_in", c_void_p),
        ("data_out", c_void_p),
        ("data_in_size", c_uint32),
        ("data_out_size", c_uint32),
        ("context_in", c_void_p),
        ("context_out", c_void_p),
        ("context_in_size", c_uint32),
        ("context_out_size", c_uint32),
        ("verdict", c_uint32),
        ("repeat", c_uint32),
        ("duration", c_uint32),
    )


def build(name: str, **constants: int | str) -> Path:
    """The object file for NAME.bpf.c of this package."""
    defines = "".join(f"#define {key} {value}\n" for key, value in constants.items())
    source = Path(__file__).with_name(f"{name}.bpf.c").read_text()
    return compile_source(_PRELUDE + defines + source)


def test_run(program: Descriptor, frame: bytes, ifindex: int, repeat: int) -> Run:
    """Runs a frame as if it came in on an interface of this thread's namespace. Sends nothing."""
    given = ctypes.create_string_buffer(frame)
    output = ctypes.create_string_buffer(_LONGEST_OUTPUT)
    xdp_md = (c_uint32 * 6)(0, len(frame), 0, ifindex)
    options = _RunOptions(
        size=sizeof(_RunOptions),
        data_in=addressof(given),
        data_in_size=len(frame),
        data_out=addressof(output),
        data_out_size=sizeof(output),
        context_in=addressof(xdp_md),
        context_in_size=sizeof(xdp_md),
        repeat=repeat,
    )
    began = time.thread_time_ns()
    libbpf.call("bpf_prog_test_run_opts", program.fd, byref(options))
    spent = time.thread_time_ns() - began
    return Run(spent, Verdict(options.verdict), output.raw[: options.data_out_size])


def copy_entry(table: Descriptor, key: bytes, others: list[bytes]) -> None:
    """Gives more keys of a map the value that one has."""
    value = ctypes.create_string_buffer(1 << 16)  # A value may have a part for each CPU.
    libbpf.call("bpf_map_lookup_elem", table.fd, key, value)
    for other in others:
        libbpf.call("bpf_map_update_elem", table.fd, other, value, c_uint64(0))


def locked_bytes(descriptor: Descriptor) -> int:
    """The memory that the kernel charges for a map or a program."""
    return proc_number(Path(f"/proc/self/fdinfo/{descriptor.fd}"), "memlock")


def proc_number(file: Path, field: str) -> int:
    lines = file.read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
