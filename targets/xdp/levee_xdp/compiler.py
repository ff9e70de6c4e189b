"""Compiles C to an eBPF object, and keeps the result for the next start."""

import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from levee_xdp import cache
from levee_xdp.errors import SwitchError

# Debian's default, clang 14, cannot assemble the atomic instructions that it writes.
_COMPILER = "clang-19"
_TARGET = ("-target", "bpf", "-mcpu=v3")
# The verifier needs the type information of -g to check global functions separately.
_FLAGS = (*_TARGET, "-O2", "-g", "-fno-strict-aliasing", "-fno-stack-protector")
_INSTRUCTION = re.compile(rb"\t(\w+|\*)")
_LABEL_IN_LOOP = re.compile(rb"\.?LBB\w+:.*Loop")
_WIDENING_MOVE = re.compile(rb"^\tr(\d+ = w\d+)$", re.MULTILINE)
_RECIPE = Path(__file__).read_bytes()


def find_clang() -> str | None:
    return shutil.which(_COMPILER)


def compile_source(source: str) -> Path:
    """The object file for `source`."""
    return compile_file(cache.fetch(f"{cache.name_for(source.encode())}.c", source.encode))


def compile_file(source: Path) -> Path:
    name = cache.name_for(_RECIPE, source.read_bytes())
    return cache.fetch(f"{name}.o", lambda: _compile(source))


def _compile(source: Path) -> bytes:
    headers = f"-I/usr/include/{platform.machine()}-linux-gnu"
    assembly = b"".join(_jump_into_loops(_clang([*_FLAGS, headers, "-S", str(source)])))
    # clang cannot read its own spelling of this instruction, which is a plain 32-bit move.
    assembly = _WIDENING_MOVE.sub(rb"\tw\1", assembly)
    return _clang([*_TARGET, "-x", "assembler", "-c", "-"], assembly)


def _jump_into_loops(assembly: bytes) -> Iterator[bytes]:
    """Linux 6.1 refuses a loop that closes by falling through to its entry, as clang's may.

    A jump to the next instruction satisfies it, and the kernel then removes that jump.
    """
    falls_through = False
    for line in assembly.splitlines(keepends=True):
        if falls_through and _LABEL_IN_LOOP.match(line):
            yield b"\tgoto +0\n"
        if instruction := _INSTRUCTION.match(line):
            falls_through = instruction[1] not in (b"goto", b"exit", b"if")
        yield line


def _clang(arguments: list[str], given: bytes = b"") -> bytes:
    clang = find_clang()
    if clang is None:
        raise SwitchError("clang-19 is not installed; run: apt-get install clang-19")
    result = subprocess.run([clang, *arguments, "-o", "-"], input=given, capture_output=True)
    if result.returncode:
        report = result.stderr.decode(errors="replace")[:2000]
        raise SwitchError(f"clang could not compile the pipeline:\n{report}")
    return result.stdout
