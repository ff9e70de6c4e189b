"""Runs pieces of lowered C on this machine, with the primitives that the switch itself uses."""

import subprocess
from importlib.resources import files

from levee_xdp.storage import Layout
from xdp.probe import pipeline

_BEFORE = """
#include <stdio.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#undef SEC
#define SEC(name)
"""
# The first drops all that only eBPF can run. The others stop at a shift that C leaves undefined.
_FLAGS = ("-fwhole-program", "-fsanitize=shift", "-fsanitize-undefined-trap-on-error")


def printed(statements, directory):
    """The lines that the statements print."""
    primitives = files("levee_xdp.lowering").joinpath("primitives.h").read_text()
    source = [_BEFORE, Layout(pipeline()).c_source(), primitives, "int main(void) {", *statements]
    (directory / "main.c").write_text("\n".join([*source, "}"]))
    subprocess.run(["gcc", "-w", "-Og", *_FLAGS, "main.c"], cwd=directory, check=True)
    return subprocess.check_output([directory / "a.out"], text=True).splitlines()


def print_words(words):
    """Prints the number in hexadecimal; `words` begin with the least significant."""
    return f'printf("{"%016llx" * len(words)}\\n", {", ".join(f"(u64){w}" for w in words[::-1])});'
